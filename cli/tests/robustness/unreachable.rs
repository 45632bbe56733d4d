//! Peers that cannot be reached, and peers that only seem so. Two network namespaces play two
//! machines, with no route to anywhere else.

use std::{env, thread};

use crate::support::{Outcome, Shell, fabrics, skip};

/// Joins this namespace (192.0.2.1) to that of the process `$far` (192.0.2.2), and defines `there`,
/// which runs a command in it. Each machine lists a docker0 first, which leads nowhere.
const TWO_MACHINES: &str = r#"
    unshare --net --mount sh -c 'mount -t sysfs sys /sys && exec sleep 300' & far=$!
    trap 'kill $far' EXIT
    until [[ $(</proc/$far/comm) == sleep ]]; do sleep 0.01; done
    there() { nsenter -t $far --net --mount "$@"; }
    docker='link set lo up\nlink add docker0 up type bridge\naddress add 172.17.0.%d/16 dev docker0
        link add inner up type veth peer name outer\nlink set outer up master docker0\n'
    printf "$docker" 1 | ip -batch -
    printf "$docker" 2 | there ip -batch -
    ip link add near up type veth peer name far netns $far
    ip address add 192.0.2.1/24 dev near
    there ip address add 192.0.2.2/24 dev far
    there ip link set far up
    until [[ $(</sys/class/net/near/operstate)$(there cat /sys/class/net/far/operstate) == upup ]]
    do sleep 0.05; done
    # Otherwise each rank of libfabric reads the kernel's symbols.
    mount --bind /dev/null /proc/kallsyms; there mount --bind /dev/null /proc/kallsyms
"#;
const NO_BRIDGES: &str = "ip link delete docker0; there ip link delete docker0";

/// One job of `gated.c`, with rank 1 on the far machine.
struct Case {
    mode: &'static str,
    before_start: String,
    /// Runs while the ranks wait for `go`.
    before_go: &'static str,
}

fn seconds_allowed() -> u32 {
    30 * env::var("TEST_SLOWDOWN").map_or(1, |it| it.parse().unwrap())
}

/// Runs every case on every network at once, since they mostly sleep. Each outcome's last line is
/// how many seconds the job took after `go`.
fn run_all(cases: &[Case], check: impl Fn(&Outcome, u32) -> bool + Sync) {
    let Ok(mpich) = env::var("MPICH_PREFIX") else {
        skip("MPICH_PREFIX is not set");
        return;
    };
    let built = Shell::new().with_programs("gated");
    let program = built.path().join("gated");
    let run = |fabric: &str, Case { mode, before_start, before_go }: &Case| {
        let (fabric, program) = (fabric.split(' ').next().unwrap(), program.display());
        let limit = seconds_allowed() + 60;
        // Hydra may drop what ranks print as the job ends, so their errors go through a file.
        let script = format!(
            r#"{TWO_MACHINES} {before_start}
            place='[ $PMI_RANK = 0 ] || set -- nsenter -t $0 --net --mount --wd=$PWD "$@"
                exec "$@" 2>>errors'
            {fabric} timeout {limit} {mpich}/bin/mpiexec -launcher fork -localhost 127.0.0.1 \
                -hosts 192.0.2.1,192.0.2.2 -n 2 sh -c "$place" $far {program} {mode} & job=$!
            until [[ -s ready.0 && -s ready.1 ]] || ! kill -0 $job; do sleep 0.05; done
            {before_go}
            touch go; SECONDS=0 status=0; wait $job || status=$?
            echo $SECONDS; cat errors >&2; exit $status"#
        );
        let Some(outcome) = Shell::with_limit(limit + 30).run_contained(&script) else { return };
        let seconds = outcome.stdout.lines().last().and_then(|it| it.parse().ok());
        let what = format!("{fabric} {mode} after `{before_start}` and `{before_go}`");
        println!("{what}: {seconds:?} s\n{}", outcome.stderr);
        assert!(seconds.is_some_and(|it| check(&outcome, it)), "{what}: {outcome:#?}");
    };
    thread::scope(|scope| {
        for fabric in fabrics().into_iter().skip(1) {
            cases.iter().for_each(|case| _ = scope.spawn(|| run(fabric, case)));
        }
    });
}

#[test]
fn an_unreachable_peer_ends_the_job_with_both_addresses_and_the_cure() {
    let case = |mode, more: &str, before_go| Case {
        mode,
        before_start: format!("{NO_BRIDGES}; {more}"),
        before_go,
    };
    let cases = [
        case("first", "ip route flush dev near; there ip route flush dev far", ""),
        // Packets vanish, with no error for the sender.
        case(
            "first",
            "ip neighbour add 192.0.2.2 lladdr 2:0:0:0:0:1 dev near
             there ip neighbour add 192.0.2.1 lladdr 2:0:0:0:0:1 dev far",
            "",
        ),
        case("put", "", "there ip link set far down"),
        case("receive", "", "there ip link set far down"),
    ];
    run_all(&cases, |outcome, seconds| {
        let parts = [" to rank ", "192.0.2.1 (near)", "192.0.2.2 (far)", "check the link"];
        let is_explained = parts.iter().all(|part| outcome.stderr.contains(part));
        outcome.status != 0 && is_explained && seconds <= seconds_allowed()
    });
}

#[test]
fn bridges_a_stopped_peer_and_a_brief_outage_are_no_error() {
    let case = |mode, before_go| Case { mode, before_start: String::new(), before_go };
    let stop = "kill -STOP $(<ready.1); touch go; sleep 25; kill -CONT $(<ready.1)";
    let outage = "there ip link set far down; touch go; sleep 5; there ip link set far up";
    let cases = [case("first", stop), case("put", stop), case("put", outage)];
    run_all(&cases, |outcome, _| outcome.status == 0);
}

#[test]
fn too_few_descriptors_end_the_job_and_name_the_limit() {
    let shell = Shell::with_limit(4 * seconds_allowed()).with_programs("gated");
    for fabric in fabrics().into_iter().skip(1) {
        let fabric = fabric.replace("NODE=2", "NODE=1");
        let outcome = shell.run(&format!(
            "touch go; {fabric} timeout {} farside run -n 6 sh -c 'ulimit -n 20; exec ./gated first'",
            seconds_allowed()
        ));
        println!("{fabric}: {}", outcome.stderr);
        let has_failed = ![0, 124].contains(&outcome.status);
        assert!(has_failed && outcome.stderr.contains("ulimit -n"), "{fabric}: {outcome:#?}");
    }
}

#[test]
fn the_doctor_reports_a_pair_that_cannot_reach_each_other() {
    let Ok(mpich) = env::var("MPICH_PREFIX") else {
        skip("MPICH_PREFIX is not set");
        return;
    };
    let script = format!(
        r#"{TWO_MACHINES} {NO_BRIDGES}; ip route flush dev near; there ip route flush dev far
        place='[ $PMI_RANK = 0 ] || set -- nsenter -t $0 --net --mount --wd=$PWD "$@"; exec "$@" >>report'
        ! {mpich}/bin/mpiexec -launcher fork -localhost 127.0.0.1 -hosts 192.0.2.1,192.0.2.2 -n 2 \
            sh -c "$place" $far farside doctor >&2 && tr -s ' \n' ' ' <report"#
    );
    let Some(outcome) = Shell::with_limit(seconds_allowed() + 35).run_contained(&script) else {
        return;
    };
    let report = outcome.ok();
    for part in ["0 of 1 pairs passed", "rank 1 at 192.0.2.2", "FI_TCP_IFACE", "Problems found: 1."]
    {
        assert!(report.contains(part), "no `{part}` in {report}");
    }
}

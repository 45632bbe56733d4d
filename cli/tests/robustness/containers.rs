//! Jobs in the cramped and forbidding places that containers and batch systems make.

use crate::support::{NOBODY, Shell, fabrics, is_full_matrix, sh};

const NO_CROSS_MEMORY: &str = "./deny process_vm_readv,process_vm_writev";
const NO_MEMBARRIER: &str = "./deny membarrier";

/// Runs two jobs side by side under `confinement`, with a 1 MiB `/dev/shm`, 64 KiB of locked memory
/// and 256 descriptors, as a user other than root.
fn work_out(shell: &Shell, fabric: &str, confinement: &str) {
    let job = format!("{fabric} {NOBODY} {confinement} bin/farside run -n 3 ./workout 64");
    let script = format!("ulimit -l 64 -n 256; {job} & {job}; wait $!");
    let Some(outcome) = shell.run_contained(&script) else { return };
    assert_eq!(outcome.stderr, "", "{job}");
    assert_eq!(outcome.ok(), "verified\nverified\n");
}

#[test]
fn two_jobs_work_side_by_side_under_every_restriction() {
    let shell = Shell::with_limit(300).open_to_all().with_programs("workout deny");
    let everything = format!("{NO_CROSS_MEMORY} {NO_MEMBARRIER} ./deny pidfd_open,unshare");
    for fabric in fabrics() {
        work_out(&shell, fabric, &everything);
        if is_full_matrix() {
            ["", NO_CROSS_MEMORY].into_iter().for_each(|less| work_out(&shell, fabric, less));
        }
    }
}

#[test]
fn ranks_need_not_share_their_restrictions() {
    let shell = Shell::new().with_programs("workout deny");
    let ranks =
        format!("./workout 1 : {NO_CROSS_MEMORY} ./workout 1 : {NO_MEMBARRIER} ./workout 1");
    assert_eq!(shell.run(&format!("mpiexec {ranks}")).ok(), "verified\n");
}

#[test]
fn ranks_that_are_closed_to_each_other_in_proc_still_share_memory() {
    let shell = Shell::new().with_programs("workout fresh_memory routes");
    let no_proc = r#"unshare -Urm sh -c 'mount -t tmpfs none /proc && exec "$@"' sh"#;
    for wrapper in ["unshare -Ur", "unshare -pf", "unshare -Urpfn --mount-proc", no_proc] {
        // Without /proc, the loader cannot tell where a program is.
        let script = format!(
            "export LD_LIBRARY_PATH=$(mpicc -showme:libdirs)
             mpiexec -n 3 {wrapper} ./workout 16; mpiexec ./fresh_memory : {wrapper} ./fresh_memory
             FARSIDE_STATS=1 mpiexec -n 2 {wrapper} ./routes > /dev/null; ls /dev/shm"
        );
        let Some(outcome) = shell.run_contained(&script) else { return };
        assert!(outcome.stderr.contains("load/store"), "{wrapper}: {outcome:#?}");
        assert_eq!(outcome.ok(), "verified\n", "{wrapper}");
    }
}

#[test]
fn ranks_that_cannot_share_memory_at_all_end_the_job_and_say_why() {
    let shell = Shell::with_limit(30).with_programs("workout unmappable");
    let apart = r#"unshare -Urnm sh -c 'mount -t tmpfs none /dev/shm && exec "$@"' sh"#;
    let Some(outcome) = shell.run_contained(&format!("mpiexec -n 3 {apart} ./workout 1")) else {
        return;
    };
    assert!(![0, 124].contains(&outcome.status), "{outcome:#?}");
    assert!(outcome.stderr.contains("cannot share memory with rank"), "{outcome:#?}");

    for call in ["collective", "request"] {
        let outcome = shell.run(&format!("mpiexec -n 6 ./unmappable {call}"));
        assert!(![0, 124].contains(&outcome.status), "{call}: {outcome:#?}");
        assert!(outcome.stderr.contains("raise `ulimit -v`"), "{call}: {outcome:#?}");
    }
}

#[test]
fn running_out_of_addresses_or_file_size_is_an_error_on_every_rank() {
    let shell = Shell::new().with_programs("exhaust");
    for (ranks, limit) in [(1, "-f 70000"), (4, "-f 70000"), (1, "-v 600000"), (4, "-v 600000")] {
        let job = format!("farside run -n {ranks} ./exhaust 4000000");
        shell.run(&format!("ulimit -n 64 {limit}; MALLOC_ARENA_MAX=1 {job}")).ok();
    }
}

/// The control group is a mock, since a test should not risk the out-of-memory killer.
#[test]
fn windows_large_and_small_stop_short_of_the_memory_limit() {
    const LIMIT: usize = 48 << 20;
    let shell = Shell::new().with_programs("exhaust");
    for (ranks, bytes) in [(1, 30_000), (4, 30_000), (4, 3_000_000)] {
        let script = format!(
            "mount -t tmpfs groups /sys/fs/cgroup; cd /sys/fs/cgroup
             echo {LIMIT} > memory.max; echo 0 > memory.current; touch memory.stat
             ulimit -n 64; farside run -n {ranks} $OLDPWD/exhaust {bytes} memory.current {LIMIT}"
        );
        let Some(outcome) = shell.run_contained(&script) else { return };
        outcome.ok();
    }
}

#[test]
fn settings_are_forgiving_and_loud() {
    let shell = Shell::new().with_job();
    let run = |settings| shell.run(&format!("{settings} farside run -n 3 ./job"));
    run("FARSIDE_FABRIC=' ShM ' FARSIDE_REPORT_LEAKS=On FARSIDE_UNEXPECTED_BUDGET=1.5g").ok();
    let bad = run("FARSIDE_FABRIC=ib");
    let choices = "FARSIDE_FABRIC is `ib`, but must be one of auto, shm, verbs, ofi, ucx";
    assert!(bad.status != 0 && bad.stderr.contains(choices), "{bad:#?}");
    let misspelt = run("FARSIDE_FABIRC=shm");
    misspelt.fails(0, "did you mean FARSIDE_FABRIC?");
    assert_eq!(misspelt.stderr.lines().count(), 1);
}

#[test]
fn a_launcher_with_few_descriptors_keeps_its_promises() {
    let shell = Shell::new().with_programs("deny");
    let run = |script: &str| shell.run(&format!("ulimit -n 64; {script}"));
    let ranks =
        run("echo 0 | farside run -n 40 sh -c '[ $PMI_RANK = 0 ] && cat || echo $PMI_RANK'");
    let mut ranks = Vec::from_iter(ranks.ok().lines().map(|line| line.parse::<u32>().unwrap()));
    ranks.sort_unstable();
    assert_eq!(ranks, Vec::from_iter(0..40));
    for rank in [1, 39] {
        run(&format!("farside run -n 40 sh -c '[ $PMI_RANK = {rank} ] && exit 3; exec sleep 999'"))
            .fails(3, &format!("rank {rank} exited with status 3"));
    }
    run("mpiexec -n 30 sleep 999 : -n 10 no-such-program").fails(127, "cannot start");
    run("mpiexec -n 10 no-such-program : -n 30 sleep 999").fails(127, "cannot start");
    for denied in ["unshare", "close_range"] {
        run(&format!("./deny {denied} farside run -n 40 true")).ok();
    }
    run("./deny unshare,close_range farside run -n 40 true").fails(1, "ulimit -Hn");
    sh("ulimit -n 256; farside run -n 2000 true").fails(1, "the hard limit (ulimit -Hn) is 256");
}

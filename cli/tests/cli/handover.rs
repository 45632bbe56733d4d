//! Jobs that name other machines. `PATH` holds only mock launchers, so nothing leaves this one.

use crate::existing::{assert_ours, with_peers};
use crate::support::{Outcome, PREFIX, Shell};

/// Runs `mpiexec` where the only launchers are mocks of these names, which print their arguments.
fn hand_over(launchers: &str, variables: &str, arguments: &str) -> Outcome {
    let shell = Shell::new();
    shell.write("mock", "#!/bin/sh\necho \"${0##*/}\" \"$@\"\n");
    let mut outcome = shell.run(&format!(
        "chmod +x mock; mkdir bin; for name in {launchers}; do cp mock bin/$name; done
         env -i PATH=$PWD/bin {variables} $(type -p mpiexec) {arguments}"
    ));
    let farside = PREFIX.join("bin/farside").canonicalize().unwrap();
    outcome.stdout = outcome.stdout.trim_end().replace(farside.to_str().unwrap(), "farside");
    outcome
}

const ALL: &str = "srun mpiexec.hydra prterun";

#[test]
fn slurm_gets_the_job_inside_an_allocation() {
    assert_eq!(
        hand_over(ALL, "SLURM_JOB_ID=1", "-hosts a.invalid:2,b.invalid -l --timeout 90 app -x")
            .ok(),
        "srun --label --mpi=pmi2 --kill-on-bad-exit --distribution=arbitrary \
         --nodelist=a.invalid,a.invalid,b.invalid --time=0:90 -n 3 farside exec -- app -x"
    );
}

#[test]
fn otherwise_hydra_or_prrte_does() {
    let job = "-H a.invalid,b.invalid -n 3 -genv A 1 -wdir /w app : -n 1 other";
    assert_eq!(
        hand_over(ALL, "", job).ok(),
        "mpiexec.hydra -hosts a.invalid:2,b.invalid:1,a.invalid:1 -n 3 -wdir /w env A=1 farside \
         exec -- app : -n 1 env A=1 farside exec -- other"
    );
    let job = "-H a.invalid,b.invalid -ppn 2 -x A --report-bindings --keep-mpi app";
    assert_eq!(
        hand_over(ALL, "A=1 FARSIDE_STATS=1", job).ok(),
        "prterun --report-bindings --host a.invalid:2,b.invalid:2 -x FARSIDE_STATS -x A -n 4 \
         farside exec --keep-mpi -- app"
    );
}

#[test]
fn what_cannot_be_handed_over_is_refused() {
    hand_over("srun", "", "-H a.invalid app")
        .fails(1, "a.invalid is not this machine, and there is no");
    hand_over("mpiexec.hydra", "", "-H a.invalid --stdin all app")
        .fails(1, "-stdin cannot be handed");
    hand_over(ALL, "", "-H a.invalid -n 2 --nooversubscribe app").fails(1, "the 1 slots");
}

/// `-launcher fork` starts the ranks of "another" host here, in a network that has only loopback.
#[test]
fn the_real_hydra_runs_an_open_mpi_program_on_farside() {
    let Some(shell) = with_peers("") else { return };
    let script = r#"mkdir bin; ln -s "$MPICH_PREFIX"/bin/{mpiexec.hydra,hydra_pmi_proxy} bin
        unshare -rn sh -c 'ip link set lo up && exec "$@"' sh env -u SLURM_JOB_ID PATH=$PWD/bin \
            $(type -p mpiexec) -launcher fork -localhost 127.0.0.1 -hosts 127.2:3 ./openmpi"#;
    assert_ours(shell.run(script).ok());
}

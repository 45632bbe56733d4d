//! Jobs under the launchers of clusters. `MPICH_PREFIX` and `OPENMPI_PREFIX` say where two are.

use crate::store::{RANK, assert_job_of};
use crate::support::{Shell, TOTAL_OF_3, skip};

/// Leaves only loopback in sight, since these launchers listen on every interface.
const ISOLATED: &str = r#"unshare -rn sh -c 'ip link set lo up && exec "$@"' sh"#;

const MPIRUN: &str = "$OPENMPI_PREFIX/bin/mpirun --allow-run-as-root --oversubscribe";

fn has_peer(variable: &str) -> bool {
    std::env::var_os(variable).is_some() || skip(&format!("{variable} is not set"))
}

fn runs_jobs(shell: &Shell, launcher: &str) {
    assert_job_of(3, &shell.run(&format!("{launcher} -n 3 {RANK}")).ok());
    assert_eq!(shell.run(&format!("{launcher} -n 3 ./job")).ok(), TOTAL_OF_3);
    let aborted = shell.run(&format!("{launcher} -n 3 ./job abort"));
    assert_eq!(aborted.status, 7, "{aborted:?}");
}

/// Builds one of the C ABI's test programs as `./NAME`.
fn with_mpi_test(name: &str) -> Shell {
    let shell = Shell::new();
    shell
        .run(&format!(
            r#"c=$PROGRAMS/../../../cabi/tests/c; mpicc -I "$c" "$c/mpi/{name}.c" -o {name}"#
        ))
        .ok();
    shell
}

#[test]
fn ranks_spawn_under_hydra_under_prrte_and_with_no_launcher() {
    let shell = with_mpi_test("spawn");
    shell.run("./spawn").ok();
    if has_peer("MPICH_PREFIX") && has_peer("OPENMPI_PREFIX") {
        shell.run(&format!("{ISOLATED} $MPICH_PREFIX/bin/mpiexec -n 2 ./spawn elsewhere")).ok();
        shell.run(&format!("{ISOLATED} {MPIRUN} -n 2 ./spawn elsewhere")).ok();
    }
}

#[test]
fn ranks_outlive_a_death_under_hydra_and_prrte() {
    if has_peer("MPICH_PREFIX") && has_peer("OPENMPI_PREFIX") {
        let shell = with_mpi_test("survival");
        let hydra = "$MPICH_PREFIX/bin/mpiexec -disable-auto-cleanup -genv FARSIDE_SURVIVE 1";
        // Hydra ends the job if a child of its own dies of a signal, whatever its options say.
        let behind_a_shell = format!("{hydra} -n 4 sh -c 'trap : USR1; ./survival file; exit'");
        for job in [behind_a_shell, format!("{MPIRUN} --with-ft ulfm -n 4 ./survival file")] {
            let outcome = shell.run(&format!("{ISOLATED} {job}"));
            assert_eq!(outcome.stdout.matches("has recovered").count(), 3, "{outcome:#?}");
        }
    }
}

#[test]
fn hydra_by_descriptor_and_by_port() {
    if has_peer("MPICH_PREFIX") {
        let shell = Shell::new().with_job();
        for mode in ["", "-pmi-port -hosts localhost"] {
            runs_jobs(&shell, &format!("{ISOLATED} $MPICH_PREFIX/bin/mpiexec {mode}"));
        }
    }
}

#[test]
fn hydra_says_which_ranks_share_a_host() {
    if has_peer("MPICH_PREFIX") {
        let hosts = "-launcher fork -localhost 127.0.0.1 -hosts 127.0.0.2:2,127.0.0.3:1";
        let job = format!("{ISOLATED} $MPICH_PREFIX/bin/mpiexec {hosts} -n 7 {RANK}");
        let output = Shell::new().run(&job).ok();
        assert!(output.contains("<machines [0, 0, 1, 0, 0, 1, 0]>"), "{output}");
    }
}

#[test]
fn open_mpi() {
    if has_peer("OPENMPI_PREFIX") {
        runs_jobs(&Shell::new().with_job(), &format!("{ISOLATED} {MPIRUN}"));
    }
}

#[test]
fn slurm() {
    let shell = Shell::new().with_job();
    let is_root = rustix::process::geteuid().is_root();
    if !(shell.has("slurmctld slurmd srun") && (is_root || skip("slurmd needs root"))) {
        return;
    }
    shell.write(
        "steps",
        &format!(
            "for plugin in pmi2 pmix; do
                 srun --mpi=$plugin -n 3 {RANK} > $plugin
                 srun --mpi=$plugin -n 3 ./job
                 if srun --mpi=$plugin -n 3 ./job abort >&2; then exit 1; fi
             done
             for setting in FARSIDE_FABRIC=shm FARSIDE_RANKS_PER_NODE=1; do
                 env $setting srun --mpi=pmi2 -n 3 ./job abort >&2 || echo $? >> statuses
             done
             srun --mpi=none -n 1 farside run -n 3 ./job
             ! srun --mpi=none -n 3 ./job 2> none"
        ),
    );
    assert_eq!(shell.run(r#"sh "$PROGRAMS/slurm.sh" sh -e steps"#).ok(), TOTAL_OF_3.repeat(3));
    assert_job_of(3, &shell.run("cat pmi2").ok());
    assert_job_of(3, &shell.run("cat pmix").ok());
    assert_eq!(shell.run("cat statuses").ok(), "7\n7\n");
    assert!(shell.run("cat none").ok().contains("offers neither PMI-1 nor PMIx"));
}

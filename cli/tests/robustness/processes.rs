//! What a rank's process may do or suffer: forking, dying, and running under Valgrind.

use crate::support::{Shell, fabrics, skip};

/// Each fabric, with a network between any two ranks.
fn apart() -> impl Iterator<Item = String> {
    fabrics().into_iter().map(|it| it.replace("PER_NODE=2", "PER_NODE=1"))
}

#[test]
fn operations_on_the_same_bytes_keep_their_order() {
    let shell = Shell::new().with_programs("order");
    apart().for_each(|fabric| _ = shell.run(&format!("{fabric} mpiexec -n 2 ./order")).ok());
    let checked = shell.run("farside run -n 2 --check ./order");
    assert!(checked.status == 1 && checked.stderr.contains("shmem_int_put"), "{checked:#?}");
}

#[test]
fn a_forked_child_has_its_own_copy_of_allocated_memory() {
    let shell = Shell::new().with_programs("fork");
    for fabric in fabrics() {
        let outcome = shell.run(&format!("{fabric} mpiexec -n 3 ./fork"));
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""), "{fabric}");
    }
}

#[test]
fn a_global_exit_loses_no_output() {
    let shell = Shell::new().with_programs("global_exit");
    for fabric in fabrics() {
        let lines = shell.run(&format!("{fabric} oshrun -n 3 ./global_exit")).sorted_lines();
        assert_eq!(lines, ["PE 0", "PE 1", "PE 2"], "{fabric}");
    }
}

#[test]
fn ranks_notice_a_dead_neighbour_under_a_launcher_that_does_not() {
    let shell = Shell::with_limit(60).with_programs("dead_neighbour");
    let is_root = rustix::process::geteuid().is_root();
    if !(shell.has("slurmctld slurmd srun") && (is_root || skip("slurmd needs root"))) {
        return;
    }
    shell.write(
        "steps",
        "! srun --mpi=pmi2 -n 5 ./dead_neighbour wait
         ! srun --mpi=pmi2 -n 3 unshare -Urpf ./dead_neighbour wait
         ! srun --mpi=pmi2 -n 3 ./dead_neighbour compute 2> computing",
    );
    let output = shell.run(r#"sh "$PROGRAMS/slurm.sh" sh -e steps"#).ok();
    let named = |rank| output.matches(&format!("rank {rank} has died")).count();
    let is_prompt = |line: &str| line.ends_with("after 0 s") || line.ends_with("after 1 s");
    assert!((named(4), named(2)) == (4, 2) && output.lines().all(is_prompt), "{output}");
    assert!(shell.run("cat computing").ok().contains("ends the job: rank 2 has died"));
}

#[test]
fn a_correct_program_is_clean_under_memcheck() {
    let shell = Shell::with_limit(100).with_programs("fresh_memory");
    if shell.has("valgrind") {
        let valgrind = "valgrind -q --leak-check=full --error-exitcode=9";
        let outcome = shell.run(&format!("mpiexec -n 2 {valgrind} ./fresh_memory"));
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""));
    }
}

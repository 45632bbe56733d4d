//! Start-up from the rank's side. The first two tests pass alone, and are the ranks of other tests.

use std::process::Command;
use std::{env, thread};

use farside_fabrics::launch;

use crate::support::sh;

/// The words that run [`ranks_exchange_values`] from a script.
pub const RANK: &str = r#""$TESTS" --exact store::ranks_exchange_values --nocapture"#;

/// Checks that the output is that of one job of `size` such ranks on one machine.
#[track_caller]
pub fn assert_job_of(size: usize, output: &str) {
    let seen = |rank| output.matches(&format!("<rank {rank} of {size}>")).count();
    assert!((0..size).all(|rank| seen(rank) == 1), "{output}");
    assert!(output.contains(&format!("<machines {:?}>", vec![0; size])), "{output}");
}

fn value(rank: usize, length: usize) -> Vec<u8> {
    (0..length).map(|at| (at * 7 + rank) as u8).collect()
}

#[test]
fn ranks_exchange_values() {
    let launcher = launch::connect().unwrap();
    let (rank, size) = (launcher.rank(), launcher.size());
    let next = (rank + 1) % size;
    let machines = launcher.machines().unwrap();
    let machines = Vec::from_iter((0..size).map(|rank| machines.of(rank)));
    // Several rounds, since a launcher may cache what it has fetched.
    for length in [3, 0, 5000] {
        let key = format!("value{length}");
        launcher.put(&key, &value(rank, length)).unwrap();
        launcher.fence().unwrap();
        assert_eq!(launcher.get(next, &key).unwrap(), value(next, length));
    }
    // One thread fetches while another waits in a fence.
    thread::scope(|scope| {
        scope.spawn(|| launcher.fence().unwrap());
        for _ in 0..20 {
            assert_eq!(launcher.get(0, "value3").unwrap(), value(0, 3));
        }
    });
    if rank == size - 1 {
        // Through a shell, which adds a generation.
        let script = r#""$0" --exact store::a_process_of_its_own_is_a_job_of_one && true"#;
        let child =
            Command::new("sh").args(["-c", script]).arg(env::current_exe().unwrap()).output();
        let child = child.unwrap();
        assert!(String::from_utf8_lossy(&child.stdout).contains("1 passed"), "{child:?}");
    }
    launcher.fence().unwrap();
    launcher.finalize().unwrap();
    println!("<rank {rank} of {size}> <program {:?}>", launcher.application());
    if rank == 0 {
        println!("<machines {machines:?}>");
    }
}

#[test]
fn a_process_of_its_own_is_a_job_of_one() {
    let launcher = launch::connect().unwrap();
    assert_eq!((launcher.rank(), launcher.size()), (0, 1));
    assert!(launcher.get(0, "unpublished").is_err());
}

#[test]
fn a_job_of_256_ranks_needs_no_more_than_256_descriptors() {
    assert_job_of(256, &sh(&format!("ulimit -Sn 256; farside run -n 256 {RANK}")).ok());
}

#[test]
fn a_script_can_run_one_program_after_another() {
    let output = sh(&format!("farside run -n 2 sh -c '{RANK} > /dev/null && {RANK} && true'"));
    assert_job_of(2, &output.ok());
}

#[test]
fn each_program_knows_its_number() {
    let output = sh(&format!("mpiexec -n 1 {RANK} : -n 2 {RANK}")).ok();
    for (rank, program) in [(0, 0), (1, 1), (2, 1)] {
        assert!(
            output.contains(&format!("<rank {rank} of 3> <program Some({program})>")),
            "{output}"
        );
    }
}

#[test]
fn one_of_several_with_no_line_to_the_launcher_is_an_error() {
    sh(&format!("SLURM_STEP_NUM_TASKS=4 {RANK}")).fails(101, "use `srun --mpi=pmi2`");
    let closing = format!(r#"farside run -n 2 bash -c 'eval "exec $PMI_FD>&-"; {RANK}'"#);
    sh(&closing).fails(101, "must pass that descriptor on");
}

//! Files and partitioned messages, on shared memory and over libfabric.

use std::env;

use farside_launcher::Output;
use tempfile::TempDir;

use crate::harness::{Program, launch};

/// Runs a program in an empty folder: on each number of ranks, and then over libfabric on the last,
/// with two to a node. Every job must succeed. A machine without libfabric skips that, except in CI.
fn run(name: &str, rank_counts: &[usize], arguments: &[&str]) -> Vec<Output> {
    let program = Program::build(name);
    let over_ofi = [("FARSIDE_FABRIC", "ofi"), ("FARSIDE_RANKS_PER_NODE", "2")];
    let given = rank_counts.iter().map(|&ranks| (ranks, &[][..]));
    let mut outputs = Vec::new();
    for (ranks, settings) in given.chain([(rank_counts[rank_counts.len() - 1], &over_ofi[..])]) {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = program.command(arguments);
        command.current_dir(&folder).envs(settings.iter().copied());
        let output = launch(ranks, command);
        let is_missing = !settings.is_empty() && output.stderr.contains("FARSIDE_FABRIC");
        if is_missing && env::var_os("CI").is_none() {
            eprintln!("skipped over libfabric: {}", output.stderr);
            continue;
        }
        assert!(output.ending.success(), "on {ranks} ranks with {settings:?}: {output}");
        outputs.push(output);
    }
    outputs
}

#[test]
fn random_views_reach_their_bytes_and_no_others() {
    run("files/views.c", &[1, 2, 3], &[]);
}

#[test]
fn pointers_and_atomic_mode() {
    run("files/pointers.c", &[1, 3], &[]);
}

#[test]
fn data_representations() {
    run("files/representations.c", &[1, 3], &[]);
}

#[test]
fn system_calls_and_memory_do_not_follow_the_records() {
    run("files/costs.c", &[3], &[]);
}

#[test]
fn a_failure_reaches_every_rank_that_it_affects() {
    for output in run("files/faults.c", &[3], &[]) {
        assert!(!output.stderr.contains("lost"), "{output}");
    }
}

#[test]
fn under_the_default_handler_the_first_loss_prints_one_line() {
    for output in run("files/faults.c", &[3], &["careless"]) {
        let lines = Vec::from_iter(output.stderr.lines().filter(|line| line.contains("lost")));
        assert!(lines.len() == 1 && lines[0].contains("\"data\": No space left"), "{output}");
    }
}

#[test]
fn partitioned_messages() {
    run("mpi/partitions.c", &[1, 3], &[]);
}

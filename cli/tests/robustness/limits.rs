//! Very many of everything, and very large ones. `limits.c` has the trials.

use crate::support::{Shell, fabrics, is_full_matrix};

fn trials() -> Shell {
    Shell::with_limit(600).with_programs("limits")
}

fn run(shell: &Shell, setup: &str, ranks: usize, trial: &str, count: usize) -> String {
    let outcome = shell.run(&format!("{setup} farside run -n {ranks} ./limits {trial} {count}"));
    assert_eq!(outcome.status, 0, "{setup} {trial} {count}: {outcome:#?}");
    print!("{setup}: {}", outcome.stdout);
    outcome.stdout
}

/// Runs a trial on two ranks of each fabric. The full matrix has `count` on shared memory. TCP gets
/// a tenth of what shared memory does, and so does any other run of what the full matrix does.
fn on_each_fabric(trial: &str, count: usize) {
    let (shell, count) = (trials(), if is_full_matrix() { count } else { count / 10 });
    for fabric in fabrics() {
        let fabric = fabric.replace("NODE=2", "NODE=1");
        let count = if fabric.ends_with("shm") { count } else { count / 10 };
        run(&shell, &format!("ulimit -n 256; {fabric}"), 2, trial, count);
    }
}

#[test]
fn ten_thousand_windows_live_at_once() {
    on_each_fabric("windows", 10_000);
}

#[test]
fn a_hundred_thousand_regions_are_attached_at_once() {
    on_each_fabric("regions", 100_000);
}

#[test]
fn a_hundred_thousand_requests_are_open_at_once() {
    on_each_fabric("requests", 100_000);
}

#[test]
fn ten_million_operations_fit_one_epoch_in_bounded_memory() {
    on_each_fabric("operations", if is_full_matrix() { 10_000_000 } else { 1_000_000 });
}

#[test]
fn memory_mappings_and_descriptors_level_off_over_ten_thousand_cycles() {
    on_each_fabric("cycles", 10_000);
}

#[test]
fn datatypes_nest_to_any_depth_and_cost_what_their_description_does() {
    run(&trials(), "", 2, "datatypes", 100_000);
}

/// One test, so that these never hold their memory at the same time.
#[test]
fn sizes_above_four_gibibytes_are_exact() {
    let shell = trials();
    let (transfer, window) =
        if is_full_matrix() { ((4 << 30) + 4099, 8_500_000_000) } else { (10 << 20, 10 << 20) };
    for fabric in fabrics() {
        run(&shell, &fabric.replace("NODE=2", "NODE=1"), 2, "transfer", transfer);
    }
    run(&shell, "", 1, "window_size", window);
    assert!(!run(&shell, "", 1, "window_size", (1 << 44) + 8).contains("allocated"));
}

#[test]
fn a_job_has_as_many_ranks_as_it_has_descriptors() {
    let ranks = if is_full_matrix() { 256 } else { 64 };
    run(&trials(), &format!("ulimit -n {ranks};"), ranks, "ranks", ranks);
}

#[test]
fn ranks_that_share_a_core_give_it_up_while_they_wait() {
    let one_core =
        r"taskset -c $(sed -n 's/^Cpus_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)";
    run(&trials(), one_core, 8, "crowding", 200);
}

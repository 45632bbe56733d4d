//! `farside bench`. Its rows check their own data; nothing here looks at a time.

use crate::support::sh;

/// The rows that have a figure in the output.
fn rows_in(output: &str) -> Vec<&str> {
    let timed = output.lines().filter(|line| line.contains(" ns +-"));
    timed.filter_map(|line| line.split(' ').next()).collect()
}

#[test]
fn a_lone_copy_of_the_command_runs_every_row_that_it_lists() {
    let listed = sh("farside bench --list").ok();
    let output = sh(r#"cp "$(command -v farside)" .; PATH= ./farside bench --brief"#).ok();
    assert!(output.starts_with("# Farside"), "{output}");
    assert!(listed.contains("strided-sum/heap/computing\n"), "{listed}");
    assert_eq!(rows_in(&output), Vec::from_iter(listed.lines()));
}

#[test]
fn under_a_launcher_it_is_one_rank_of_the_job() {
    let rows = "'put-4k/a*' pscw-put/heap allreduce-64k";
    let output = sh(&format!("mpiexec -n 3 farside bench --brief --threads {rows}")).ok();
    assert!(output.contains("to rank 2 on"), "{output}");
    let expected = ["put-4k/allocated", "put-4k/alloc-mem", "pscw-put/heap", "allreduce-64k"];
    assert_eq!(rows_in(&output), expected);
}

#[test]
fn mistakes_are_named() {
    sh("farside bench put-9").fails(2, "no row or option is called put-9");
    sh("farside run -n 1 farside bench").fails(2, "at least 2 ranks");
    assert!(sh("farside bench --help").ok().contains("--threads"));
}

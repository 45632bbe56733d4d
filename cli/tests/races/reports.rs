//! What the reports say. `programs/races/cases.h` explains the programs.

use std::fs;

use crate::MPICC;
use crate::support::{PROGRAMS, Shell, fabrics, is_full_matrix};

const RANKS: usize = 3;
/// Networks are slow to start, so by default only one wrong program in this many runs over them.
const NETWORK_SAMPLE: usize = 9;

/// A function of a program, and what its report must contain.
struct Case<'a> {
    name: &'a str,
    /// The comment above it, and the place of each marked line.
    expected: Vec<String>,
}

fn cases<'a>(file: &str, text: &'a str) -> Vec<Case<'a>> {
    let lines = Vec::from_iter(text.lines());
    let names = lines.iter().filter_map(|it| it.trim().strip_prefix("CASE(")?.strip_suffix("),"));
    let case = |name| {
        let start = format!("static void {name}(void) {{");
        let start = lines.iter().position(|it| *it == start).unwrap();
        let body = (start..).take_while(|&at| lines[at] != "}");
        let marked = body.filter(|&at| lines[at].ends_with("// !"));
        let phrase = lines[start - 1].trim_start_matches("/* ").trim_end_matches(" */");
        let places = marked.map(|at| format!("{file}:{} in {name}", at + 1));
        Case { name, expected: places.chain([phrase.into()]).collect() }
    };
    names.map(case).collect()
}

/// The wrong cases are built with `flags`, and their twins with `--check` too.
fn tells_wrong_from_right(file: &str, flags: &str, count: usize) {
    let (shell, path) = (Shell::new(), format!("{PROGRAMS}/races/{file}"));
    let text = fs::read_to_string(&path).unwrap();
    let cases = cases(file, &text);
    assert_eq!(cases.len(), count);
    let build = format!("{MPICC} $PROGRAMS/races/{file}");
    shell.run(&format!("{build} {flags} -o cases; {build} {flags} --check -o instrumented")).ok();
    for (at, fabric) in fabrics().into_iter().take(2).enumerate() {
        let run = |program: &str| {
            shell.run(&format!("{fabric} farside run --check -n {RANKS} ./{program}"))
        };
        for twins in ["cases", "instrumented"].map(run) {
            assert_eq!(twins.stderr, "");
            assert_eq!(twins.ok().matches(" passed").count(), RANKS * count);
        }
        let step = if at == 0 || is_full_matrix() { 1 } else { NETWORK_SAMPLE };
        for Case { name, expected } in cases.iter().step_by(step) {
            let outcome = run(&format!("cases {name}"));
            let count = |kind| outcome.stderr.matches(&format!("farside: {kind}")).count();
            let findings: usize = ["conflict", "mismatch", "deadlock"].map(count).iter().sum();
            assert!(outcome.status == 1 && findings == 1, "{name}: {outcome:#?}");
            for part in expected {
                assert!(
                    outcome.stderr.contains(part),
                    "{name}: no `{part}` in\n{}",
                    outcome.stderr
                );
            }
        }
    }
}

#[test]
fn conflicts_between_calls_of_mpi() {
    tells_wrong_from_right("conflicts.c", "", 37);
}

#[test]
fn mismatches_and_deadlocks() {
    tells_wrong_from_right("collectives.c", "", 15);
}

#[test]
fn conflicts_between_calls_of_openshmem() {
    tells_wrong_from_right("symmetric.c", "", 8);
}

#[test]
fn loads_stores_and_threads() {
    tells_wrong_from_right("accesses.c", "--check", 12);
}

#[test]
fn the_same_under_clang_and_its_openmp() {
    if Shell::new().has("clang-19") {
        tells_wrong_from_right("accesses.c", "--check -cc=clang-19", 12);
    }
}

#[test]
fn strings_and_streams_count_to_their_last_byte() {
    const ROWS: usize = 22;
    let shell = Shell::new();
    shell.run(&format!("{MPICC} --check -O2 $PROGRAMS/races/text.c -o text")).ok();
    let run = |row: &str| shell.run(&format!("farside run --check -n 2 ./text {row}"));
    assert!(run("").ok().contains(&format!("{ROWS} rows")));
    for row in 0..ROWS {
        let outcome = run(&row.to_string());
        let is_found = outcome.status == 1 && outcome.stderr.contains("farside: conflict");
        assert!(is_found, "row {row}: {outcome:#?}");
    }
}

#[test]
fn an_array_that_fortran_prints_is_loaded() {
    let shell = Shell::new();
    if shell.has("gfortran") {
        shell.run("mpifort --check -Wall -Werror $PROGRAMS/races/printing.f90 -o printing").ok();
        shell.run("farside run --check -n 1 ./printing 3").ok();
        let outcome = shell.run("farside run --check -n 1 ./printing 2");
        let parts = ["by MPI_Get at", "a load at", "by MPI_Win_create at"];
        assert!(parts.iter().all(|it| outcome.stderr.contains(it)), "{outcome:#?}");
    }
}

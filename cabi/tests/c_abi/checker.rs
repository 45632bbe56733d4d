//! `FARSIDE_CHECK`: wrong programs, their corrected twins, and programs that were right all along.

use std::{env, fs};

use farside_launcher::Output;

use crate::harness::{Program, launch, source};

const RANKS: usize = 3;
/// libfabric is slow to start, so by default only one wrong program in this many runs over it.
const NETWORK_SAMPLE: usize = 9;

#[derive(Clone, Copy, PartialEq)]
enum Fabric {
    /// Shared memory, unless the environment says otherwise.
    Given,
    Ofi,
}

fn run_checked(program: &Program, arguments: &[&str], fabric: Fabric) -> Output {
    let mut command = program.command(arguments);
    command.env("FARSIDE_CHECK", "1");
    if fabric == Fabric::Ofi {
        command.envs([("FARSIDE_FABRIC", "ofi"), ("FARSIDE_RANKS_PER_NODE", "1")]);
    }
    launch(RANKS, command)
}

/// The fabrics to test on. A machine without libfabric skips it, except in CI.
fn fabrics(program: &Program, twins: impl Fn(&Output)) -> Vec<Fabric> {
    let runs_here = |&fabric: &Fabric| {
        let output = run_checked(program, &[], fabric);
        let is_missing = output.stderr.contains("FARSIDE_FABRIC") && output.stdout.is_empty();
        if fabric == Fabric::Ofi && is_missing && env::var_os("CI").is_none() {
            eprintln!("skipped over libfabric: {}", output.stderr);
            return false;
        }
        twins(&output);
        true
    };
    [Fabric::Given, Fabric::Ofi].into_iter().filter(runs_here).collect()
}

fn assert_silent(output: &Output) {
    let has_report = ["conflict", "mismatch"].iter().any(|it| output.stderr.contains(it));
    assert!(output.ending.success() && !has_report, "{output}");
}

/// A function of a file in `tests/c/checker`, and what its report must contain.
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

fn tells_wrong_from_right(file: &str, count: usize) {
    let path = format!("checker/{file}");
    let (program, text) = (Program::build(&path), fs::read_to_string(source(&path)).unwrap());
    let cases = cases(file, &text);
    assert_eq!(cases.len(), count);
    let twins = |output: &Output| {
        assert_silent(output);
        assert_eq!(output.stdout.matches(" passed").count(), RANKS * count, "{output}");
    };
    let is_full = env::var_os("FULL_MATRIX").is_some_and(|it| it == "1");
    for fabric in fabrics(&program, twins) {
        let step = if fabric == Fabric::Ofi && !is_full { NETWORK_SAMPLE } else { 1 };
        for Case { name, expected } in cases.iter().step_by(step) {
            let output = run_checked(&program, &[name], fabric);
            let is_finding = |line: &&str| {
                line.starts_with("farside: conflict") || line.starts_with("farside: mismatch")
            };
            let findings = output.stderr.lines().filter(is_finding).count();
            assert!(output.ending.status() == 1 && findings == 1, "{name}: {output}");
            for part in expected {
                assert!(output.stderr.contains(part), "{name}: no `{part}` in {output}");
            }
        }
    }
}

#[test]
fn conflicts_in_mpi_are_reported_and_their_twins_are_not() {
    tells_wrong_from_right("conflicts.c", 27);
}

#[test]
fn mismatched_collectives_are_reported_and_their_twins_are_not() {
    tells_wrong_from_right("collectives.c", 10);
}

#[test]
fn conflicts_in_openshmem_are_reported_and_their_twins_are_not() {
    tells_wrong_from_right("symmetric.c", 8);
}

#[test]
fn right_programs_pass() {
    let example = |name| format!("{}/../examples/c/{name}", env!("CARGO_MANIFEST_DIR")).into();
    let programs = [
        (example("gups.c"), &["300"][..]),
        (example("halo.c"), &[]),
        (source("mpi/windows.c"), &[]),
        (source("shmem/notified_access.c"), &[]),
    ];
    for (file, arguments) in programs {
        let program = Program::build_with(|cc| cc.arg(file));
        assert_silent(&run_checked(&program, arguments, Fabric::Given));
    }
}

//! The header and the exports, against MPICH's rendering of the standard ABI.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::{INCLUDE, Program, launch, required_variable, source, succeed};

/// A header's macros and declarations, without comments or other headers' macros.
fn preprocess(header: &Path) -> String {
    succeed(Command::new("cc").args(["-E", "-P", "-dD"]).arg(header))
}

/// The standard's names, which leaves out extensions and the tags of opaque structs.
fn names(header: &str) -> BTreeSet<&str> {
    let lines = header.lines().filter(|line| !line.contains("MPIX_"));
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let is_tag = |word: &str| {
        word.starts_with("MPI_ABI_") && !word.ends_with("VERSION") || word.ends_with("_t")
    };
    words.filter(|it| it.trim_start_matches('P').starts_with("MPI_") && !is_tag(it)).collect()
}

#[test]
fn every_name_value_and_prototype_is_as_in_mpich() {
    let Some(mpich) = required_variable("MPICH_PREFIX") else { return };
    let theirs = preprocess(&mpich.join("include/mpi_abi.h"));
    let ours = preprocess(&Path::new(INCLUDE).join("mpi.h"));
    let (their_names, our_names) = (names(&theirs), names(&ours));
    // The Forum's reference header has these twins, and MPICH's has not.
    let is_twin = |name: &str| name.ends_with("_Psend_init_c") || name.ends_with("_Precv_init_c");
    // The standard ABI leaves out what C knows of Fortran.
    let is_fortran = |name: &str| {
        ["_c2f", "_f2c", "_f2f08", "_f082", "MPI_Fint", "MPI_F08_"]
            .iter()
            .any(|it| name.contains(it))
            || ["MPI_F_STATUS_IGNORE", "MPI_F_STATUSES_IGNORE"].contains(&name)
    };
    let differences = their_names.symmetric_difference(&our_names);
    let differences: Vec<_> = differences.filter(|it| !is_twin(it) && !is_fortran(it)).collect();
    assert!(differences.is_empty(), "only one header has {differences:?}");

    // C lets a function or a type be declared again only if nothing differs.
    let (mut declarations, mut checks) = (String::new(), Vec::new());
    for line in theirs.lines().map(str::trim).filter(|line| !line.contains("MPIX_")) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#define", name, ref value @ ..] if our_names.contains(name) && !value.is_empty() => {
                checks.push(format!("SAME({name}, {});", value.join(" ")));
            }
            [name, "=", value] if our_names.contains(name) => {
                checks.push(format!("SAME({name}, {});", value.trim_end_matches(',')));
            }
            [first, second, ..] if line.contains("MPI_") && line.ends_with(");") => {
                declarations += &format!("{line}\n");
                if let Some((name, _)) = second.split_once('(').filter(|_| first != "typedef") {
                    checks
                        .push(format!("CHECK(dlsym(RTLD_DEFAULT, \"{name}\") == (void *){name});"));
                }
            }
            _ => {}
        }
    }
    assert!(checks.len() > 1600, "only {} constants and functions were found", checks.len());
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let opening = fs::read_to_string(source("abi/comparison.h")).unwrap();
    fs::write(&file, format!("{opening}{declarations}int main() {{ {} }}", checks.join("\n")))
        .unwrap();
    let flags = ["-Wno-array-parameter", "-fPIE", "-pie"];
    succeed(&mut Program::build_with(|cc| cc.args(flags).arg(file.path())).command(&[]));
}

fn build_with_mpich(mpich: &Path, name: &str) -> Program {
    let mut compiler = Command::new(mpich.join("bin/mpicc_abi"));
    // MPICH's run path must yield to LD_LIBRARY_PATH.
    compiler.env("MPICH_CC", "cc").arg(source(name)).arg("-Wl,--enable-new-dtags");
    Program::link(compiler.arg("-I").arg(source("")))
}

#[test]
fn types_are_laid_out_as_in_mpich() {
    let Some(mpich) = required_variable("MPICH_PREFIX") else { return };
    let theirs = succeed(&mut build_with_mpich(&mpich, "abi/layout.c").command(&[]));
    assert_eq!(succeed(&mut Program::build("abi/layout.c").command(&[])), theirs);
}

#[test]
fn a_program_built_with_mpich_runs() {
    let Some(mpich) = required_variable("MPICH_PREFIX") else { return };
    let output = launch(3, build_with_mpich(&mpich, "abi/tour.c").command(&[]));
    assert!(output.ending.success() && output.stdout.starts_with("Farside"), "{output}");
}

#[test]
fn a_wrapper_sees_each_of_the_programs_calls_and_no_other() {
    let wrapper = source("abi/wrapper.c");
    let library = Program::build_with(|cc| cc.args(["-shared", "-fPIC"]).arg(&wrapper));
    let tour = Program::build("abi/tour.c");
    let mut preloaded = tour.command(&[]);
    preloaded.env("LD_PRELOAD", library.path());
    let linked = Program::build_with(|cc| cc.arg(source("abi/tour.c")).arg(&wrapper));
    for command in [preloaded, linked.command(&[])] {
        let output = launch(2, command);
        let reports = output.stdout.matches("seen: 3 puts, 0 others").count();
        assert!(output.ending.success() && reports == 2, "{output}");
    }
}

#[test]
fn the_library_refers_to_none_of_its_own_exports() {
    let library = std::env::current_exe().unwrap().with_file_name("libmpi_abi.so");
    let relocations = succeed(Command::new("readelf").arg("-rW").arg(library));
    assert!(relocations.contains("malloc") && !relocations.contains("MPI_"));
}

#[test]
fn the_header_is_strict_c89_and_cxx() {
    for language in [["-xc", "-std=c89"], ["-xc++", "-std=c++11"]] {
        let strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"];
        succeed(Command::new("cc").args(language).args(strict).arg(format!("{INCLUDE}/mpi.h")));
    }
}

#[test]
fn the_coverage_page_is_current() {
    let generated = concat!(env!("OUT_DIR"), "/mpi-coverage.md");
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/mpi-coverage.md");
    assert!(fs::read(generated).ok() == fs::read(page).ok(), "run: cp {generated} {page}");
}

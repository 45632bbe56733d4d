//! The correct programs of the other tests and of the examples, instrumented.

use crate::MPICC;
use crate::support::Shell;

fn are_silent(compiler: &str, folder: &str, programs: &[&str]) {
    let shell = Shell::new();
    for program in programs {
        let (file, arguments) = program.split_once(' ').unwrap_or((program, ""));
        let outcome = shell.run(&format!(
            "{compiler} --check -O2 $PROGRAMS/../../../{folder}/{file} -o program -lm
             farside run --check -n 3 ./program {arguments}"
        ));
        assert!(outcome.status == 0 && outcome.stderr.is_empty(), "{program}: {outcome:#?}");
    }
}

#[test]
fn the_examples() {
    are_silent(MPICC, "examples/c", &["gups.c 300", "halo.c", "resilient.c"]);
}

#[test]
fn programs_of_mpi() {
    let programs =
        ["windows.c", "threads.c", "collective_forms.c", "partitions.c", "spawn.c", "sessions.c"];
    are_silent(MPICC, "cabi/tests/c/mpi", &programs);
}

#[test]
fn programs_of_openshmem() {
    let programs =
        ["notified_access.c", "contexts.c", "new_in_1_6.c", "deprecated.c", "with_mpi.c MSsm"];
    are_silent(MPICC, "cabi/tests/c/shmem", &programs);
}

#[test]
fn programs_in_fortran() {
    if Shell::new().has("gfortran") {
        are_silent(
            "mpifort",
            "cli/tests/programs/fortran",
            &["sections.f90", "files.f90", "fixed_form.f"],
        );
    }
}

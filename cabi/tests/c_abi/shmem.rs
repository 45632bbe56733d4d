//! OpenSHMEM, and notified access in MPI.

use std::process::Command;

use crate::harness::{INCLUDE, Program, launch, programs, source, succeed};

programs! { "shmem":
    new_in_1_6 on [1, 3],
    progress on [2, 4],
    deprecated on [3],
    notified_access on [1, 3],
}

#[test]
fn memory_is_symmetric_wherever_the_program_is_loaded() {
    for flags in [["-fPIE", "-pie"], ["-fno-PIE", "-no-pie"]] {
        Program::build_with(|cc| cc.args(flags).arg(source("shmem/memory.c"))).passes_on(&[2]);
    }
}

#[test]
fn mpi_and_openshmem_start_and_end_in_any_order() {
    let program = Program::build("shmem/with_mpi.c");
    for order in ["MSsm", "SMms", "MSms", "SMsm", "SsMSsmSs"] {
        let output = launch(2, program.command(&[order]));
        assert!(output.ending.success(), "{order}: {output}");
    }
}

#[test]
fn a_mistake_ends_the_job_and_names_the_call_and_the_cause() {
    let program = Program::build("shmem/mistakes.c");
    for (mistake, call, cause) in [
        ("early", "shmem_my_pe", "not initialized"),
        ("sizes", "shmem_malloc", "different sizes"),
        ("free", "shmem_free", "not an object of the symmetric heap"),
        ("pe", "shmem_long_p", "PE 2 is out of range"),
        ("address", "shmem_long_atomic_add", "not a symmetric address"),
        ("length", "shmem_getmem", "pass the end of symmetric memory"),
        ("null", "shmem_long_put", "`source` is a null pointer"),
        ("context", "shmem_ctx_long_p", "context is invalid or was destroyed"),
        ("team", "shmem_team_sync", "team is invalid"),
        ("comparison", "shmem_long_test", "99 is not one of"),
        ("signal", "shmem_signal_add", "not aligned"),
        ("lock", "shmem_clear_lock", "not held"),
        ("set", "shmem_barrier", "does not fit the job's 2 PEs"),
    ] {
        let output = launch(2, program.command(&[mistake]));
        let says = |line: &str| line.contains(&format!("{call}: ")) && line.contains(cause);
        assert!(output.ending.status() == 1 && output.stderr.lines().any(says), "{output}");
    }
    let output = launch(2, program.command(&["verdict"]));
    assert!(output.ending.status() == 3 && output.stdout.contains("words"), "{output}");
    for status in [42, 0] {
        let output = launch(2, program.command(&["exit", &status.to_string()]));
        assert!(output.ending.status() == status && output.stdout.contains("words"), "{output}");
    }

    let with = |name: &str, value: &str| {
        let mut command = program.command(&["none"]);
        command.env(name, value);
        launch(2, command)
    };
    for (name, value) in [("SHMEM_SYMMETRIC_SIZE", "lots"), ("SMA_SYMMETRIC_SIZE", "9000T")] {
        let output = with(name, value);
        assert!(!output.ending.success() && output.stderr.contains("SYMMETRIC_SIZE"), "{output}");
    }
    for (name, value, mentions) in [("SHMEM_SYMMETRIC_SIZE", ".5mb", 0), ("SHMEM_VERSION", "", 1)] {
        let output = with(name, value);
        let printed = output.stdout.matches("OpenSHMEM 1.6").count();
        assert!(output.ending.success() && printed == mentions, "{output}");
    }
}

#[test]
fn cxx_has_the_generic_forms_and_a_profiler_can_replace_a_call() {
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++11", "-Wall", "-Werror", "-I", INCLUDE, "-I"]).arg(source(""));
    Program::link(compiler.arg(source("shmem/overloads.cpp")).arg("-lmpi_abi")).passes_on(&[2]);
}

#[test]
fn the_headers_are_strict_c() {
    for standard in ["-std=c99", "-std=c11"] {
        let strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"];
        let headers = ["pshmem.h", "mpp/shmemx.h", "mpi-ext.h"].map(|it| format!("{INCLUDE}/{it}"));
        succeed(Command::new("cc").args(["-xc", standard]).args(strict).args(headers));
    }
}

#[test]
fn the_examples_verify_themselves() {
    for (example, arguments) in [("gups", &["3000"][..]), ("halo", &[])] {
        let file = format!("{}/../examples/c/{example}.c", env!("CARGO_MANIFEST_DIR"));
        let output = launch(3, Program::build_with(|cc| cc.arg(file)).command(arguments));
        assert!(output.ending.success() && output.stdout.contains("verified"), "{output}");
    }
}

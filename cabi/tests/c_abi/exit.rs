//! How a process leaves its job.

use std::process::Command;

use crate::harness::{INCLUDE, Program, launch, source};

#[test]
fn the_programs_exit_handlers_and_destructors_run_before_ours() {
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++11", "-Wall", "-Werror", "-I", INCLUDE, "-I"]).arg(source(""));
    let program = Program::link(compiler.arg(source("exit/handlers.cpp")).arg("-lmpi_abi"));
    for place in ["atexit", "static", "destructor"] {
        for interface in ["shmem", "shmem unfinalized", "session"] {
            let output = launch(2, program.command(&[&format!("{place} {interface}")]));
            let passed = output.ending.success() && output.stdout.matches("left").count() == 2;
            assert!(passed, "{place} {interface}: {output}");
        }
    }
}

#[test]
fn a_forked_child_leaves_its_parents_job_alone() {
    let program = Program::build("exit/child.c");
    for interface in ["world", "session", "shmem"] {
        let output = launch(2, program.command(&[interface]));
        assert!(output.ending.success() && output.stderr.is_empty(), "{interface}: {output}");

        let output = launch(2, program.command(&[interface, "communicate"]));
        let refusals = output.stderr.matches("is a child of fork").count();
        assert!(output.ending.success() && refusals == 2, "{interface}: {output}");
    }
}

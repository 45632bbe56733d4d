//! Each example checks its own answer. `cargo test` builds them unless it is told to build only
//! this test; then run `cargo build --examples` first.

use std::process::Command;
use std::time::Duration;

use crate::harness;

fn program(example: &str) -> Command {
    Command::new(std::env::current_exe().unwrap().with_file_name(format!("../examples/{example}")))
}

fn passes(example: &str) {
    let limit = Duration::from_secs(120) * harness::slowdown();
    for ranks in 1..=3 {
        let job = farside_launcher::Job::new(ranks, program(example));
        let output = job.timeout(limit).output().unwrap();
        assert!(output.ending.success() && output.stdout.contains("all are right"), "{output}");
    }
}

macro_rules! examples {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            passes(stringify!($name));
        }
    )*};
}

examples!(gups, halo, hash_table, histogram, jacobi, kmers, matmul, search);

#[test]
fn a_program_starts_its_own_ranks_and_exits_as_they_do() {
    let limited = |example: &str, arguments: [&str; 2]| {
        let mut command = Command::new("timeout");
        command.arg((120 * harness::slowdown()).to_string()).arg(program(example).get_program());
        command.args(arguments).output().unwrap()
    };
    let output = limited("jacobi", ["6", "2"]);
    assert!(output.status.success() && output.stdout.starts_with(b"[2, 2, 1] ranks"), "{output:?}");
    // So small a cube cannot be cut up.
    let output = limited("jacobi", ["1", "2"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("cannot fill"), "{output:?}");
}

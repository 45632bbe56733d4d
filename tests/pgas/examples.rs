//! Each example checks its own answer. `cargo test` builds them unless it is told to build only
//! this test; then run `cargo build --examples` first.

use std::process::Command;
use std::time::Duration;

use crate::harness;

fn passes(example: &str) {
    let program = std::env::current_exe().unwrap().with_file_name(format!("../examples/{example}"));
    let limit = Duration::from_secs(120) * harness::slowdown();
    for ranks in 1..=3 {
        let job = farside_launcher::Job::new(ranks, Command::new(&program));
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

examples!(gups, halo, hash_table, histogram, matmul);

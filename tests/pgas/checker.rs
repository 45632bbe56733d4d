//! `FARSIDE_CHECK` on Rust programs. Most of its tests are C programs, in `cabi/tests`.

use std::env;
use std::process::Command;
use std::time::Duration;

use farside::{GlobalArray, Layout};
use farside_launcher::{Job, Output};

use crate::harness;

/// In a rank, says whether to leave out the barrier.
const MISTAKE: &str = "TEST_CHECKER_MISTAKE";

fn run_checked(mut command: Command) -> Output {
    command.env("FARSIDE_CHECK", "1");
    let limit = Duration::from_secs(120) * harness::slowdown();
    Job::new(3, command).timeout(limit).output().unwrap()
}

const PUT_LINE: u32 = line!() + 4;
fn write_then_read(is_wrong: bool) -> farside::Result<()> {
    farside::run(|world| {
        let array = GlobalArray::<u32>::new(world, 30, Layout::Block)?;
        (world.rank() == 0).then(|| array.put(21, &[7, 7])).transpose()?;
        if is_wrong { array.flush() } else { array.barrier() }?;
        (world.rank() == 1).then(|| array.get(22, &mut [0; 4])).transpose()?;
        array.barrier()
    })
}

#[test]
fn a_report_gives_the_lines_of_both_calls() {
    if let Ok(mistake) = env::var(MISTAKE) {
        return write_then_read(mistake == "yes").unwrap();
    }
    let [wrong, right] = ["yes", "no"].map(|mistake| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact"]).env(MISTAKE, mistake);
        run_checked(command)
    });
    assert!(right.ending.success() && right.stdout.contains("1 passed"), "{right}");
    let names = |call: &str, line: u32| {
        let place = format!("{}:{line} in ", file!());
        wrong.stderr.lines().any(|it| it.contains(call) && it.contains(&place))
    };
    assert!(
        wrong.ending.status() == 1 && wrong.stderr.contains("bytes 8 to 11 of rank 2"),
        "{wrong}"
    );
    assert!(names("rank 0: a put", PUT_LINE) && names("rank 1: a get", PUT_LINE + 2), "{wrong}");
}

#[test]
fn the_examples_pass() {
    let examples = ["matmul", "halo", "histogram"];
    for example in &examples[..if harness::is_full_matrix() { examples.len() } else { 1 }] {
        let program = env::current_exe().unwrap().with_file_name(format!("../examples/{example}"));
        let output = run_checked(Command::new(program));
        assert!(output.ending.success() && output.stdout.contains("all are right"), "{output}");
    }
}

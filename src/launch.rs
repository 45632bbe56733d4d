//! Programs and tests that start their own ranks, as copies of themselves.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use farside_core::{Error, Result, ensure, error};
use farside_fabrics::launch::is_launched;
use farside_fabrics::say;
use farside_launcher::Job;

use crate::{Communicator, run};

/// In a rank of a test, says which of that test's jobs it belongs to. Settings start with `FARSIDE_`.
const JOB: &str = "RANK_OF_FARSIDE_TEST";
/// What each rank of a test prints last, so that a job that never reached the body cannot pass.
const FAREWELL: &str = "this rank has passed";
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// [`run`] for a program that starts its own `ranks` on this machine, so that `cargo run` is enough.
/// Under a launcher it is just `run`, and the launcher decides how many there are.
///
/// Each rank is a copy of the program with the same arguments, so call this first in `main`, before
/// there are other threads. The first process only supervises, and exits with the job's status.
///
/// ```no_run
/// fn main() -> farside::Result<()> {
///     farside::launch(4, |world| {
///         println!("hello from rank {} of {}", world.rank(), world.size());
///         Ok(())
///     })
/// }
/// ```
///
/// # Errors
/// As for `run`, and if the ranks cannot be started.
pub fn launch<T, E: From<Error>>(
    ranks: usize,
    body: impl FnOnce(&Communicator) -> Result<T, E>,
) -> Result<T, E> {
    ensure!(ranks != 0, Arg, "a job has at least one rank");
    if is_launched() {
        return run(body);
    }
    let start = || {
        let mut program = Command::new(env::current_exe()?);
        program.args(env::args_os().skip(1));
        Job::new(ranks, program).bind(true).run()
    };
    let ending = start().map_err(|cause| error!(Other, "cannot start {ranks} ranks: {cause}"))?;
    if !ending.success() {
        say(&ending.to_string());
    }
    process::exit(ending.status().into())
}

/// Runs `body` as a job of so many real `ranks`, from within a `#[test]`. It needs no launcher.
///
/// Each rank is a copy of the test program that runs the calling test from its start. It passes
/// over any earlier call of this function, and exits at the end of this one. The ranks' output
/// becomes the test's.
///
/// ```no_run
/// #[test]
/// fn the_ranks_add_up() {
///     farside::test(4, |world| {
///         let mut sum = [world.rank()];
///         world.all_reduce(&mut sum, farside::Op::Sum)?;
///         assert_eq!(sum, [6]);
///         Ok(())
///     });
/// }
/// ```
///
/// # Panics
/// If a rank panics or fails, with what it has said, or if the job takes more than two minutes.
#[track_caller]
pub fn test(ranks: usize, body: impl FnOnce(&Communicator) -> Result<()>) {
    test_within(TIME_LIMIT, ranks, body);
}

/// [`test()`] with another time limit.
#[track_caller]
pub fn test_within(limit: Duration, ranks: usize, body: impl FnOnce(&Communicator) -> Result<()>) {
    thread_local!(static JOBS: Cell<usize> = const { Cell::new(0) });
    let job = JOBS.replace(JOBS.get() + 1).to_string();
    match env::var(JOB) {
        Ok(wanted) if wanted == job => be_rank(body),
        Ok(_) => {}
        Err(_) => supervise(limit, NonZeroUsize::new(ranks).expect("a job has a rank"), &job),
    }
}

fn be_rank(body: impl FnOnce(&Communicator) -> Result<()>) -> ! {
    // The test runner would take a panic for a success, in a test that should panic.
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(body))) {
        Ok(Ok(())) => println!("\n{FAREWELL}"),
        Ok(Err(error)) => {
            eprintln!("Error: {error:?}");
            process::exit(1)
        }
        Err(_) => process::exit(101),
    }
    process::exit(0)
}

#[track_caller]
fn supervise(limit: Duration, ranks: NonZeroUsize, job: &str) {
    let mut program = Command::new(env::current_exe().expect("the test program has a path"));
    // The test runner names each test's thread after it. A program without one has a single test.
    match thread::current().name().expect("farside::test is called on the test's own thread") {
        "main" => program.args(env::args_os().skip(1)),
        test => program.args([
            test,
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--quiet",
            "--test-threads=1",
        ]),
    };
    program.env(JOB, job);
    let job = Job::new(ranks.get(), program).label(true).timeout(limit);
    let output = job.output().unwrap_or_else(|cause| panic!("cannot start {ranks} ranks: {cause}"));
    let is_own = |line: &&str| {
        let text = line.split_once("] ").map_or(*line, |(_, text)| text);
        !["", "running 1 test", FAREWELL].contains(&text)
    };
    output.stdout.lines().filter(is_own).for_each(|line| println!("{line}"));
    assert!(output.ending.success(), "{}\n{}", output.ending, output.stderr);
    eprint!("{}", output.stderr);
    let passed = output.stdout.matches(FAREWELL).count();
    assert!(passed == ranks.get(), "only {passed} of {ranks} ranks came as far as farside::test");
}

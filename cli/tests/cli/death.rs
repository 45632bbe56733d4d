//! However a job ends, it ends whole, says why and leaves nothing behind.
//!
//! Ranks that would otherwise run on sleep for far longer than a test may take.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::store::RANK;
use crate::support::{Outcome, Shell, sh};

/// Starts three ranks, each a script that runs `setup` and then waits for a child. Once all are up,
/// runs `action`. Returns the launcher's outcome after checking that all six processes are gone.
fn disturb(setup: &str, action: &str) -> Outcome {
    let shell = Shell::new();
    shell.write("rank", &format!("{setup}\nsleep 999 &\necho $$ $! > pids$PMI_RANK\nwait"));
    let outcome = shell.run(&format!(
        "set -m; farside run -n 3 sh rank & launcher=$!
         until [ -s pids0 -a -s pids1 -a -s pids2 ]; do sleep 0.01; done
         {action}
         wait $launcher"
    ));
    let deadline = Instant::now() + Duration::from_secs(30);
    for pid in shell.run("cat pids?").ok().split_whitespace() {
        while fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|s| !s.contains(") Z ")) {
            assert!(Instant::now() < deadline, "process {pid} stayed behind: {outcome:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }
    outcome
}

#[test]
fn a_killed_rank_is_named_even_if_the_rest_ignore_signals() {
    disturb("trap '' TERM", "read rank _ < pids1; kill -SEGV $rank")
        .fails(139, "rank 1 was killed by signal 11 (SIGSEGV)");
}

#[test]
fn killing_the_launcher_ends_the_ranks_and_their_children() {
    assert_eq!(disturb("", "kill -KILL $launcher").status, 137);
}

#[test]
fn an_interrupt_ends_the_job_even_if_ranks_ignore_it() {
    disturb("trap '' INT", "kill -INT $launcher").fails(130, "ended by signal 2 (SIGINT)");
}

#[test]
fn ranks_see_the_launchers_signals() {
    let outcome = disturb("trap 'echo saved; exit' TERM", "kill -TERM $launcher");
    assert_eq!((outcome.status, &*outcome.stdout), (143, "saved\nsaved\nsaved\n"));
    let outcome = disturb("trap 'echo noted; exit 0' USR1", "kill -USR1 $launcher");
    assert_eq!(outcome.ok(), "noted\nnoted\nnoted\n");
}

#[test]
fn suspending_the_launcher_suspends_the_ranks() {
    let action = r#"read rank _ < pids2
        in_state() { until grep -q "^State:.$2" /proc/$1/status; do sleep 0.01; done; }
        kill -TSTP $launcher; in_state $rank T; in_state $launcher T
        kill -CONT $launcher; in_state $rank S
        kill -TERM $launcher"#;
    disturb("", action).fails(143, "SIGTERM");
}

#[test]
fn a_reader_that_does_not_read_cannot_keep_a_failed_job_alive() {
    sh(r#"farside run -n 2 sh -c 'echo $$ > pid$PMI_RANK; exec yes' | {
              until [ -s pid0 -a -s pid1 ]; do sleep 0.01; done
              kill -KILL $(cat pid0)
              while [ -e /proc/$(cat pid1) ]; do sleep 0.01; done
          }"#)
    .fails(0, "rank 0 was killed by signal 9");
}

#[test]
fn a_failing_status_is_passed_on() {
    sh("farside run -n 3 sh -c '[ $PMI_RANK = 2 ] && exit 42; sleep 999'")
        .fails(42, "rank 2 exited with status 42");
}

#[test]
fn a_failure_after_finalize_lets_the_rest_finish() {
    let rank = format!("{RANK} > /dev/null; [ $PMI_RANK = 1 ] && exit 3; sleep 1; echo finished");
    let outcome = sh(&format!("farside run -n 2 sh -c '{rank}'"));
    outcome.fails(3, "rank 1 exited with status 3");
    assert_eq!(outcome.stdout, "finished\n");
}

#[test]
fn a_rank_that_never_initialises_does_not_hang_the_rest() {
    sh(&format!("farside run -n 3 sh -c '[ $PMI_RANK = 1 ] || exec {RANK}'"))
        .fails(1, "rank 1 exited while other ranks waited");
}

#[test]
fn a_request_that_is_not_served_ends_the_job() {
    sh("farside run -n 1 bash -c 'echo cmd=spawn >&$PMI_FD; sleep 999'")
        .fails(1, r#"rank 0 sent the unsupported PMI request "cmd=spawn""#);
}

#[test]
fn the_time_limit_ends_the_job() {
    sh("farside run -n 2 --timeout 0.1 sleep 999").fails(124, "time limit");
}

#[test]
fn a_failure_inside_a_fence_ends_the_job() {
    let shell = Shell::new().with_job();
    let aborted = shell.run("farside run -n 3 ./job abort");
    aborted.fails(7, "rank 2 aborted the job with code 7");
    assert_eq!(aborted.stdout, "last words\n");
    shell.run("farside run -n 3 ./job kill").fails(137, "rank 2 was killed by signal 9 (SIGKILL)");
    shell.run("farside run -n 3 ./job return").fails(1, "without calling finalize");
}

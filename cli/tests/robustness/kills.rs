//! Ranks of a real MPI job die at any moment, on every fabric.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{Shell, fabrics, is_full_matrix};

/// The words after `first`, on each line that starts with it.
pub fn said<'a>(output: &'a str, first: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    output.lines().filter_map(move |line| Some(line.strip_prefix(first)?.split(' ').collect()))
}

#[test]
fn a_rank_that_is_killed_at_any_moment_is_named_and_ends_the_job() {
    let (shell, fabrics) = (Shell::new().with_programs("busy"), fabrics());
    let mut delays = Vec::new();
    for seed in 0..if is_full_matrix() { 200 } else { 12 } {
        // A network takes far longer to start, so every other job is on shared memory.
        let fabric = fabrics[if seed % 2 == 0 { 0 } else { seed / 2 % 2 + 1 } % fabrics.len()];
        let job = format!("{fabric} farside run -n {} ./busy {seed}", 3 + seed % 3);
        let outcome = shell.run(&format!("ulimit -c 0; {job}"));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let death = said(&outcome.stdout, "dies ").next();
        let Some(&[rank, signal, time]) = death.as_deref() else { panic!("{job}: {outcome:#?}") };
        let blame = format!("farside: rank {rank} was killed by signal {signal} (SIG");
        let status = 128 + signal.parse::<i32>().unwrap();
        assert!(outcome.status == status && outcome.stderr.contains(&blame), "{job}: {outcome:#?}");
        for process in said(&outcome.stdout, "process ") {
            assert!(!Path::new("/proc").join(process[0]).exists(), "{job} left {process:?}");
        }
        delays.push(now - time.parse::<f64>().unwrap());
    }
    delays.sort_by(f64::total_cmp);
    let [median, longest] = [delays[delays.len() / 2], delays[delays.len() - 1]];
    println!(
        "{} jobs ended {median:.2} s after the death, and {longest:.2} s at most",
        delays.len()
    );
}

#[test]
fn no_ending_leaves_a_file_or_a_process_or_hinders_the_next_job() {
    let shell = Shell::new().with_job().with_programs("busy");
    for fabric in fabrics().into_iter().take(if is_full_matrix() { usize::MAX } else { 1 }) {
        let script = format!(
            r#"set -m; export {fabric} TMPDIR=/dev/shm
               for signal in INT TERM KILL; do
                   rm -f said; farside run -n 8 ./busy > said &
                   until grep -qs running said; do kill -0 $!; sleep 0.02; done
                   kill -$signal $!; wait $! || echo $?
                   for process in $(sed -n 's/^process //p' said); do
                       while grep -qs '^State:.[^Z]' /proc/$process/status; do sleep 0.02; done
                   done
               done
               farside run -n 8 ./busy abort > said || echo $?
               ls -A /dev/shm; tail -qn +2 /proc/sysvipc/*
               farside run -n 3 ./job"#
        );
        let Some(outcome) = shell.run_contained(&script) else { return };
        assert_eq!(outcome.ok(), "130\n143\n137\n7\nFarside: 3 ranks, total 6\n", "{fabric}");
    }
}

/// A script hides the death from the launcher, as the failure of a distant machine might.
#[test]
fn a_lost_connection_is_an_error_that_names_the_peer() {
    let shell = Shell::new().with_programs("lost");
    let calls = ["put", "large-get", "fence", "lock", "get", "large-put", "atomic"];
    let (calls, moments) =
        if is_full_matrix() { (&calls[..], "before during") } else { (&calls[..3], "during") };
    for fabric in fabrics().into_iter().skip(1) {
        let outcome = shell.run(&format!(
            "export {fabric} FARSIDE_RANKS_PER_NODE=1
             for call in {}; do for moment in {moments}; do
                 farside run -n 2 --timeout 90 sh -c \"./lost $call $moment || exec sleep 999\" &
             done; done; wait",
            calls.join(" ")
        ));
        let named = outcome.stdout.matches("lost the connection to rank 1").count();
        assert_eq!(named, calls.len() * moments.split(' ').count(), "{fabric}: {outcome:#?}");
    }
}

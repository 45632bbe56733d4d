//! Real jobs that outlive the `SIGKILL` of one or two ranks, at any moment and on every fabric.

use crate::kills::said;
use crate::support::{Shell, fabrics, is_full_matrix};

#[test]
fn the_survivors_of_a_kill_keep_every_flushed_update() {
    let (shell, fabrics) = (Shell::new().with_programs("survivors"), fabrics());
    let mut longest = 0_f64;
    for seed in 0..if is_full_matrix() { 200 } else { 18 } {
        let (fabric, ranks) = (fabrics[seed / 3 % fabrics.len()], 3 + seed % 3);
        let job = format!("{fabric} farside run --survive -n {ranks} ./survivors {seed}");
        let outcome = shell.run(&job);
        let times = |first| {
            Vec::from_iter(said(&outcome.stdout, first).map(|it| it[0].parse::<f64>().unwrap()))
        };
        let (deaths, losses) = (times("dies "), times("survives "));
        let named = outcome.stderr.matches("(SIGKILL); the others go on").count();
        let is_right =
            outcome.status == 0 && named == deaths.len() && named + losses.len() == ranks;
        assert!(is_right, "{job}: {outcome:#?}");
        if fabric == fabrics[0] {
            let first = deaths.into_iter().fold(f64::MAX, f64::min);
            longest = losses.into_iter().fold(longest, |longest, loss| longest.max(loss - first));
        }
    }
    println!("within a node, every survivor had an error {longest:.3} s after the death at most");
}

#[test]
fn a_death_during_a_spawn_leaves_the_parents_running() {
    let (shell, fabrics) = (Shell::new().with_programs("orphans"), fabrics());
    for seed in 0..if is_full_matrix() { 30 } else { 6 } {
        let fabric = fabrics[seed / 3 % fabrics.len()];
        for (victim, survivors) in [("parent", 2), ("child", 3)] {
            let job = format!("{fabric} farside run --survive -n 3 ./orphans {seed} {victim}");
            // UCX reports a lost connection on standard output too.
            let output = shell.run(&job).ok();
            let finished = output.lines().filter(|&line| line == "survives").count();
            assert_eq!(finished, survivors, "{job}: {output}");
        }
    }
}

#[test]
fn a_stopped_rank_is_waited_for() {
    let shell = Shell::new().with_programs("stopped");
    for fabric in fabrics() {
        let outcome = shell.run(&format!("{fabric} farside run --survive -n 3 ./stopped"));
        assert_eq!(outcome.ok(), "3\n".repeat(3), "{fabric}");
    }
}

#[test]
fn the_example_replaces_a_rank_and_gets_the_same_answer() {
    let shell = Shell::new();
    shell
        .run(r#"mpicc -Wall -Werror "$PROGRAMS/../../../examples/c/resilient.c" -o resilient"#)
        .ok();
    let undisturbed = shell.run("farside run -n 4 ./resilient").ok();
    assert!(undisturbed.contains("the sum of squares"), "{undisturbed}");
    for (fabric, victim) in fabrics().into_iter().zip(["2 130", "0 0", "3 399"]) {
        let outcome =
            shell.run(&format!("{fabric} mpiexec --with-ft ulfm -n 4 ./resilient {victim}"));
        assert!(outcome.stderr.contains("is replaced"), "{fabric}: {outcome:#?}");
        assert_eq!(outcome.ok(), undisturbed, "{fabric}");
    }
}

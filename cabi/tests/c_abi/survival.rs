//! The calls of ULFM, after a real death.

use std::time::Duration;

use farside_launcher::{Ending, Job, OnDeath};

use crate::harness::Program;

/// Runs a build of `survival.c` under each policy.
pub fn outlives_a_death(program: &Program) {
    let file = program.path().with_file_name("file");
    let killed = Ending::Killed { rank: 3, signal: 9 };
    for (on_death, ending) in [
        (OnDeath::Survive, Ending::Success),
        (OnDeath::SurviveAndFail, killed.clone()),
        (OnDeath::End, killed),
    ] {
        let job = Job::new(4, program.command(&[file.to_str().unwrap()])).on_death(on_death);
        let output = job.timeout(Duration::from_secs(120)).output().unwrap();
        let recovered = if on_death == OnDeath::End { 0 } else { 3 };
        assert!(
            output.ending == ending && output.stdout.lines().count() == recovered,
            "{on_death:?}: {output}"
        );
    }
}

#[test]
fn survivors_recover_their_messages_windows_and_files() {
    outlives_a_death(&Program::build("mpi/survival.c"));
}

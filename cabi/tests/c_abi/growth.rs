//! Jobs that spawn others or meet them, and sessions that begin late.

use std::thread;

use crate::harness::{Program, launch};

/// The settings for shared memory, and for a network between every two processes.
const FABRICS: [&[(&str, &str)]; 2] =
    [&[], &[("FARSIDE_FABRIC", "ofi"), ("FARSIDE_RANKS_PER_NODE", "1")]];

#[test]
fn spawned_jobs_share_windows_with_their_parents() {
    let program = Program::build("mpi/spawn.c");
    for (settings, ranks) in [(FABRICS[0], 1), (FABRICS[0], 3), (FABRICS[1], 2)] {
        let mut command = program.command(&[]);
        command.envs(settings.iter().copied());
        let output = launch(ranks, command);
        assert!(output.ending.success(), "{settings:?}: {output}");
    }
}

#[test]
fn separate_jobs_meet_at_a_port_only_with_its_secret() {
    let program = Program::build("mpi/ports.c");
    for (index, settings) in FABRICS.into_iter().enumerate() {
        let file = program.path().with_file_name(format!("port{index}"));
        let run = |role, ranks| {
            let mut command = program.command(&[role, file.to_str().unwrap()]);
            command.envs(settings.iter().copied());
            launch(ranks, command)
        };
        let (server, client) = thread::scope(|scope| {
            let server = scope.spawn(|| run("server", 2));
            let client = run("client", 3);
            (server.join().unwrap(), client)
        });
        assert!(server.ending.success() && client.ending.success(), "{server}\n{client}");
    }
}

#[test]
fn a_session_needs_no_other_rank_and_may_follow_finalize() {
    let program = Program::build("mpi/late_sessions.c");
    for arguments in [&[][..], &["after"]] {
        let mut command = program.command(arguments);
        command.env_remove("FARSIDE_FABRIC").env_remove("FARSIDE_RANKS_PER_NODE");
        let output = launch(5, command);
        assert!(output.ending.success(), "{arguments:?}: {output}");
    }
}

//! What a blocked call says. Each job goes on only once the expected words have been printed.

use std::fs;

use tempfile::NamedTempFile;

use crate::harness::{Program, launch};

/// The way to stall, and the end of the message about it, on three ranks.
const STALLS: &[(&str, &str)] = &[
    ("fence", "for a fence of window \"halo\": rank 2 has not reached it"),
    ("free", "for the freeing of window \"halo\": rank 2 has not reached it"),
    ("lock", "for the lock of rank 1 in window \"halo\": rank 2 holds it"),
    ("post", "for a post from rank 2 in window \"halo\""),
    ("complete", "exposure epoch in window \"halo\": rank 2 has not called complete"),
    ("barrier", "for a barrier on the world communicator: rank 2 has not reached it"),
    ("barrier", "rank 2 has not reached it; rank 1 waits too"),
    ("broadcast", "for a broadcast on a communicator of ranks 0-2: rank 2 has not reached it"),
    ("reduce", "for a reduce on the world communicator: rank 2 has not reached it"),
    ("receive", "for a message from rank 2 with tag 7 on a communicator of ranks 0-2"),
    ("send", "for rank 2 to receive its message with tag 8 on the world communicator"),
    ("finalize", "for the end of the job (finalize): rank 2 has not reached it"),
    ("signal", "for its signal at 0 in window \"halo\" to be >= 4: it is 1"),
    ("flush", "for a flush of rank 2"),
    ("stopped", "for the freeing of window 1: rank 2 does not answer"),
    ("shmem_wait", "to be >= 5 in shmem_int_wait_until: it is -3"),
    ("shmem_lock", ": rank 2 holds it or is ahead in its queue"),
];

fn stall(program: &Program, ranks: usize, way: &str, expected: &str) {
    let messages = NamedTempFile::new().unwrap();
    let mut command = program.command(&[way, messages.path().to_str().unwrap(), expected]);
    command.env("FARSIDE_STALL_WARNING", "40ms");
    let output = launch(ranks, command);
    let messages = fs::read_to_string(messages).unwrap();
    assert!(output.ending.success() && messages.contains(expected), "{way}: {output}\n{messages}");
}

#[test]
fn a_stalled_call_says_what_it_waits_for_and_then_completes() {
    let program = Program::build("observe/stalls.c");
    STALLS.iter().for_each(|(way, expected)| stall(&program, 3, way, expected));
}

#[test]
fn a_rank_beyond_the_first_block_of_a_roll_call_is_named() {
    stall(
        &Program::build("observe/stalls.c"),
        66,
        "barrier",
        "communicator: rank 65 has not reached it",
    );
}

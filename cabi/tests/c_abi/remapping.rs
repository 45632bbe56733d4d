//! Busy private memory moves to shared memory, and the program cannot tell.

use crate::harness::{Program, launch};

fn passes_on_one_node(file: &str, case: &str, ranks: usize) {
    let program = Program::build(file);
    let mut command = program.command(&[case]);
    command.env_remove("FARSIDE_FABRIC").env_remove("FARSIDE_RANKS_PER_NODE");
    let output = launch(ranks, command);
    assert!(output.ending.success(), "{output}");
}

macro_rules! cases {
    ($($name:ident: $case:literal,)+) => {$(
        #[test]
        fn $name() {
            passes_on_one_node("mpi/remapping.c", $case, 2);
        }
    )+};
}

cases! {
    heap_and_globals_move_but_stacks_and_files_do_not: "kinds",
    restored_memory_is_ordinary_again: "later",
    a_child_of_fork_gets_its_own_copy: "fork",
    no_store_of_another_thread_is_lost: "threads",
    no_store_of_a_signal_handler_is_lost: "signals",
    system_calls_reach_the_same_memory: "calls",
    pages_that_the_kernel_holds_stay: "pinning",
}

#[test]
fn the_globals_of_openshmem_move() {
    passes_on_one_node("shmem/remapping.c", "", 3);
}

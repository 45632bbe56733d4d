//! MPI's behaviour, as a C program sees it.

use crate::harness::{Program, launch, programs, succeed};

programs! { "mpi":
    attributes on [1],
    bad_handles on [1],
    collective_forms on [1, 2, 5],
    communicators on [1, 4, 5],
    datatypes on [1],
    disjoint_reads on [2],
    environment on [2],
    errors on [2],
    few_words on [3],
    groups on [4],
    info on [1],
    lower_bound on [1, 3],
    many_requests on [3],
    operations on [2],
    packing on [1],
    requests on [2],
    rma_misuse on [1, 2],
    sessions on [1, 3],
    shared_buffers on [2, 3, 4, 7],
    threads on [3],
    tools on [2],
    topologies on [1, 2, 6],
    unequal_counts on [2, 5, 14],
    windows on [1, 3],
}

#[test]
fn ending_completes_freed_requests_and_buffered_sends() {
    let program = Program::build("mpi/endings.c");
    for ending in ["disconnect", "finalize", "session", "free"] {
        let output = launch(2, program.command(&[ending]));
        assert!(output.ending.success(), "{ending}: {output}");
    }
}

#[test]
fn messages_and_collectives_finish_while_a_rank_computes() {
    let program = Program::build("mpi/background.c");
    let flag = program.path().with_file_name("flag");
    for fabric in ["auto", "ofi", "ucx"] {
        let mut command = program.command(&[flag.to_str().unwrap()]);
        if fabric != "auto" {
            command.env("FARSIDE_FABRIC", fabric).env("FARSIDE_RANKS_PER_NODE", "1");
        }
        let output = launch(2, command);
        if output.stderr.contains("FARSIDE_FABRIC") && std::env::var_os("CI").is_none() {
            eprintln!("skipped over {fabric}: {}", output.stderr);
            continue;
        }
        assert!(output.ending.success(), "{fabric}: {output}");
    }
}

#[test]
fn a_program_with_no_launcher_is_one_rank() {
    for program in ["abi/tour.c", "mpi/windows.c"] {
        succeed(&mut Program::build(program).command(&[]));
    }
}

#[test]
fn a_failure_ends_the_job_and_says_why() {
    let program = Program::build("mpi/failures.c");
    for (failure, status, message) in [
        ("abort", 42, "rank 1: MPI_Abort was called with the code 42"),
        ("fatal", 6, "rank 1: invalid rank (MPI_Send: "),
        ("late", 5, "was freed or finalized"),
        ("early", 5, "exists only between MPI_Init and MPI_Finalize"),
    ] {
        let output = launch(2, program.command(&[failure]));
        assert!(output.ending.status() == status && output.stderr.contains(message), "{output}");
        assert!(output.stdout.contains("unflushed"), "{output}");
    }
}

#[test]
fn a_setting_lists_leaked_handles() {
    let report = |program: &Program, arguments, setting| {
        let mut command = program.command(arguments);
        command.env("FARSIDE_REPORT_LEAKS", setting);
        let output = launch(1, command);
        assert!(output.ending.success(), "{output}");
        output.stderr
    };
    let leaky = Program::build("mpi/failures.c");
    let expected = "farside: rank 0 did not free 1 communicator, 2 datatypes\n";
    assert_eq!(report(&leaky, &["leak"], "on"), expected);
    assert_eq!(report(&leaky, &["leak"], "off"), "");
    assert_eq!(report(&Program::build("abi/tour.c"), &[], "on"), "");
}

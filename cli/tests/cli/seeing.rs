//! Statistics, the timeline, the log, and the message of a stalled start.

use crate::support::Shell;

fn with_routes() -> Shell {
    let shell = Shell::new();
    shell.run(r#"mpicc "$PROGRAMS/routes.c" -o routes"#).ok();
    shell
}

/// What a successful script prints to standard error, with single spaces.
#[track_caller]
fn messages(shell: &Shell, script: &str) -> String {
    let outcome = shell.run(&format!("unset ${{!FARSIDE_@}}; {script}"));
    assert_eq!(outcome.status, 0, "{outcome:#?}");
    Vec::from_iter(outcome.stderr.split(' ').filter(|word| !word.is_empty())).join(" ")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}

#[test]
fn one_table_counts_every_call_by_route_and_says_why_any_was_slow() {
    let shell = with_routes();
    let table = messages(&shell, "farside run -n 3 --stats ./routes");
    assert_eq!(table.matches("farside:").count(), 1, "{table}");
    assert_has(
        &table,
        &[
            "\"halo\" put load/store shm 3000 24000 ",
            "\"halo\" fetching atomic atomic by CPU shm 3000 24000 ",
            "\"halo\" accumulate lock by CPU shm 3 24 ",
            "\"halo\" accumulate bulk by CPU shm 3 768 ",
            "\"halo\" flush 3000 ",
            " get kernel or agent shm 3 24 ",
            " fence 6 ",
            "\"symmetric heap\" put load/store shm 30 240 ",
            "\"symmetric heap\" put with signal load/store shm 3 12 ",
            "\"symmetric heap\" accumulate atomic by agent shm 3 24 ",
            "3 in window \"halo\": misaligned by 4 bytes",
            " and 1 more: memory not from Alloc_mem",
            "What to change:\n",
        ],
    );
    assert_eq!(messages(&shell, "farside run -n 3 ./routes"), "");
}

#[test]
fn one_trace_holds_every_rank_though_only_rank_0_can_reach_its_folder() {
    let shell = with_routes();
    if !shell.has("python3") {
        return;
    }
    shell.write("rank", "((PMI_RANK == 0)) || cd elsewhere; exec $0.program");
    let script = r#"mkdir traces elsewhere; mv routes rank.program; seq 999999 >traces/job.json
        FARSIDE_TRACE=traces/job.json farside run -n 4 bash $PWD/rank
        python3 "$PROGRAMS/trace.py" traces/job.json; rmdir elsewhere"#;
    assert_eq!(messages(&shell, script), "");
}

#[test]
fn a_trace_that_cannot_be_written_is_reported() {
    let shell = with_routes();
    let outcome = shell.run("farside run -n 2 --trace no/such.json ./routes");
    assert!(
        outcome.status != 0 && outcome.stderr.contains("no/such.json`, which cannot be written"),
        "{outcome:#?}"
    );
    let full = messages(&shell, "farside run -n 2 --trace /dev/full ./routes");
    assert_has(&full, &["cannot write the trace to /dev/full: No space left"]);
}

#[test]
fn ranks_that_disagree_on_recording_are_refused_instead_of_hanging() {
    let outcome = with_routes().run("mpiexec ./routes : -env FARSIDE_STATS 1 ./routes");
    assert!(outcome.status != 0 && outcome.stderr.contains("FARSIDE_STATS=1"), "{outcome:#?}");
}

#[test]
fn the_log_shows_what_its_filter_allows_with_the_rank() {
    let shell = with_routes();
    let log = messages(&shell, "farside run -n 2 --log 'info,window=debug,start=off' ./routes");
    assert_has(
        &log,
        &["farside: rank 1: debug window: created window 2: ", "farside: rank 0: info fabric: "],
    );
    assert!(
        !log.contains(" start: ") && !log.contains(" connection: ") && !log.contains(" trace "),
        "{log}"
    );
    shell.run("farside run -n 1 --log windwo ./routes").fails(2, "one of start, fabric,");
}

#[test]
fn a_stalled_start_names_the_ranks_that_are_missing() {
    let shell = with_routes();
    let expected = "for the job to start: ranks 0, 2 have not reached it";
    let rank = format!(
        "until ((PMI_RANK % 2)) || grep -q '{expected}' said; do sleep 0.02; done; exec ./routes 2>>said"
    );
    shell.write("rank", &rank);
    let said = messages(
        &shell,
        "touch said; FARSIDE_STALL_WARNING=30ms farside run -n 4 bash rank; cat said >&2",
    );
    assert_has(&said, &[expected, "rank 1 has waited"]);
}

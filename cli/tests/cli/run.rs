//! `farside run`: streams, binding and limits.

use crate::support::{Shell, sh, skip};

#[test]
fn arguments_reach_the_program_untouched() {
    let output = sh(r#"farside run -n 1 printf '%s|' -n 3 : --help -- '' 'a b'"#);
    assert_eq!(output.ok(), "-n|3|:|--help|--||a b|");
}

#[test]
fn lines_of_different_ranks_never_mix() {
    let shell = Shell::new();
    // Rank 0 begins alone. Until the launcher has seen a line in several calls it waits only 10 ms
    // for the end of one, and a busy machine can keep a rank waiting for longer.
    shell.write(
        "rank",
        "until [ $PMI_RANK = 0 ] || [ -e begun ]; do sleep 0.001; done
         for i in $(seq 200); do
             for j in 1 2 3; do printf $PMI_RANK; done; echo
             [ $i != 10 ] || : > begun
         done",
    );
    let lines = shell.run("farside run -n 4 sh rank").sorted_lines();
    assert_eq!(lines, ["000", "111", "222", "333"].map(|line| [line; 200]).as_flattened());
    assert_eq!(sh("farside run -n 2 printf unended").ok(), "unendedunended");
}

#[test]
fn a_line_that_a_full_buffer_cut_short_stays_whole() {
    let shell = Shell::new();
    shell.write(
        "rank",
        "if [ $PMI_RANK = 0 ]; then dd if=first bs=8192 status=none; touch cut; fi
         until [ -e cut ]; do sleep 0.01; done
         if [ $PMI_RANK = 0 ]; then sleep 1; echo ' zero z'; else echo one; fi",
    );
    // Rank 0 writes 4,096 bytes as C does, or nearly 8,192 as Python does, and the rest much later.
    for whole_lines in [341, 682] {
        shell.write("first", &format!("{}zero", "zero zero z\n".repeat(whole_lines)));
        let mut lines = shell.run("rm -f cut; farside run -n 2 sh rank").sorted_lines();
        lines.dedup();
        assert_eq!(lines, ["one", "zero zero z"]);
    }
}

#[test]
fn parts_of_a_line_that_ranks_print_in_turn_stay_in_order() {
    let shell = Shell::new().with_programs("turns");
    for (argument, end) in [("", "\n"), ("first", " \n")] {
        let lines = String::from_iter((0..100).map(|it| format!("{it}.0 {it}.1 {it}.2{end}")));
        assert_eq!(shell.run(&format!("farside run -n 3 ./turns {argument}")).ok(), lines);
    }
}

#[test]
fn no_byte_is_added_to_output_without_newlines() {
    assert_eq!(sh("farside run -n 4 head -c 10000000 /dev/zero | wc -c").ok(), "40000000\n");
}

/// Each rank goes on only once its text has come out.
#[test]
fn an_unfinished_line_is_passed_on_while_the_rank_runs() {
    let rank = r#"sh -c 'for text in "name? " "\r50"; do
            printf "$text"; until grep -qF "${text#??}" out; do sleep 0.01; done
        done'"#;
    let output = sh(&format!("farside run -n 1 --timeout 30 {rank} > out; cat out"));
    assert_eq!(output.ok(), "name? \r50");
}

#[test]
fn a_rank_that_reads_the_terminal_fails_and_does_not_hang() {
    let job = "farside run -n 2 --timeout 30 cat /dev/tty";
    let outcome = sh(&format!("script -qec '{job}' /dev/null"));
    assert!(outcome.status == 1 && outcome.stdout.contains("cat: /dev/tty: "), "{outcome:?}");
}

#[test]
fn labels_and_streams_are_kept_apart() {
    let output = sh("farside run -n 2 --label sh -c 'echo a; echo b; echo problem >&2'");
    assert!(output.stderr.contains("[1] problem\n"), "{output:?}");
    assert_eq!(output.sorted_lines(), ["[0] a", "[0] b", "[1] a", "[1] b"]);
}

#[test]
fn input_goes_to_rank_0_and_any_bytes_pass_through() {
    sh(r#"{ head -c 3000000 /dev/zero; cat "$TESTS"; } > data
          farside run -n 3 cat < data | cmp - data"#)
    .ok();
}

#[test]
fn on_a_terminal_ranks_read_it_and_buffer_by_line() {
    let shell = Shell::new();
    shell.write("rank", r#"test -t 1 && read word && echo "got $word""#);
    let output = shell.run("echo hello | script -qec 'farside run -n 1 sh rank' /dev/null").ok();
    assert!(output.contains("got hello\r\n"), "{output:?}");
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    sh("farside run -n 2 echo lost > /dev/full").fails(1, "cannot write the job's output");
    sh("set -o pipefail; farside run -n 2 yes | head -1").fails(141, "SIGPIPE");
}

#[test]
fn ranks_divide_the_allowed_cpus_if_there_are_enough() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&at| allowed.is_set(at)).collect();
    let [.., a, b] = cpus[..] else {
        skip("there is only one CPU");
        return;
    };
    let counts = |mask: &str, options: &str| {
        let rank = "sh -c 'echo $(nproc) $(grep Cpus_allowed_list /proc/self/status)'";
        sh(&format!("taskset -c {mask} farside run {options} {rank}")).sorted_lines()
    };
    let only = |cpu| format!("1 Cpus_allowed_list: {cpu}");
    let both = format!("{a},{b}");
    let bound = counts(&both, "-n 2");
    assert!(bound.contains(&only(a)) && bound.contains(&only(b)), "{bound:?}");
    assert_eq!(counts(&b.to_string(), "-n 2"), [only(b), only(b)]);
    for options in ["-n 1", "-n 3", "-n 2 --bind none"] {
        assert!(counts(&both, options).iter().all(|line| line.starts_with("2 ")), "{options}");
    }
}

#[test]
fn ranks_inherit_limits_and_descriptors_and_none_of_the_launchers() {
    assert_eq!(sh("ulimit -Sn 100; farside run -n 1 sh -c 'ulimit -Sn'").ok(), "100\n");
    assert_eq!(sh("farside run -n 1 sh -c 'cat <&3' 3<<< kept").ok(), "kept\n");
    let count = |launcher| sh(&format!("{launcher} ls /proc/self/fd")).ok().lines().count();
    assert_eq!(count("farside run -n 3"), 3 * (count("") + 1));
}

#[test]
fn bad_command_lines_are_explained() {
    sh("farside run -n 0 true").fails(2, "at least 1");
    sh("farside run -n 2 no-such-program").fails(127, "cannot start no-such-program");
    sh("touch plain; farside run -n 2 ./plain").fails(126, "Permission denied");
}

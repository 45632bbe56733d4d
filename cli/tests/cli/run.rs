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
    shell.write(
        "rank",
        "for i in $(seq 200); do for j in 1 2 3; do printf $PMI_RANK; done; echo; done",
    );
    let lines = shell.run("farside run -n 4 sh rank").sorted_lines();
    assert_eq!(lines, ["000", "111", "222", "333"].map(|line| [line; 200]).as_flattened());
    assert_eq!(sh("farside run -n 2 printf unended").ok(), "unended\nunended");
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

//! Command lines written for MPICH and Open MPI.

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::{Shell, sh, skip};

const SHOW: &str = "sh -c 'echo $PMI_RANK/$PMI_SIZE ${A-} ${B-} ${PWD##*/}'";

#[test]
fn options_apply_to_their_program_or_to_the_job() {
    let output = sh(&format!(
        "mkdir one two; cd one
         mpiexec -n 1 -env A first {SHOW} : -genv B all -np 2 -wdir ../two {SHOW}"
    ));
    assert_eq!(output.sorted_lines(), ["0/3 first all one", "1/3 all two", "2/3 all two"]);
}

#[test]
fn the_peers_habits_are_accepted() {
    for options in [
        "--allow-run-as-root --oversubscribe --mca btl self,vader --map-by core -x A=1 -c 2",
        "--bind-to=none --host localhost:2 --np 2 -x A=1 -x HOME --",
        "-hosts $(hostname) -ppn 2 -bind-to core -genvall -genv A=1",
        "-f ../hosts -launcher fork -n 2 -env A 1",
    ] {
        let script = format!(
            "printf '# here\nlocalhost slots=2\n' > hosts; mkdir x; cd x; mpirun {options} {SHOW}"
        );
        assert_eq!(sh(&script).sorted_lines(), ["0/2 1 x", "1/2 1 x"], "{options}");
    }
    assert!(sh("mpiexec --version").ok().contains("Farside"));
    sh("MPIEXEC_TIMEOUT=0.1 mpiexec sleep 999").fails(124, "time limit");
}

#[test]
fn a_program_in_the_current_folder_is_found() {
    sh("cp /bin/true mine; mkdir sub; mpiexec -n 2 mine : -wdir sub ./mine").ok();
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    sh("mpiexec --frobnicate true").fails(1, "--frobnicate: unknown option");
    sh("MPIEXEC_TIMEOUT=soon mpiexec true").fails(1, "MPIEXEC_TIMEOUT: ");
    sh("mpiexec -n").fails(1, "-n: a value is missing");
    sh("mpiexec -n two true").fails(1, "-n: expected a whole number");
    sh("mpiexec -n 2 true :").fails(1, "no program to run");
    sh("mpiexec --bind-to sockit true").fails(1, r#"socket or node, not "sockit""#);
    sh("mpiexec --cpu-set 1000 true").fails(1, "there is no core 1000");
    sh("mpiexec -n 2 --stdin 2 true").fails(1, "the last rank is 1");
    sh("mpiexec -H localhost:2 -n 3 --nooversubscribe true").fails(1, "the 2 slots");
    sh("mpiexec -f absent true").fails(1, "-f: absent: No such file");
    sh("echo localhost:x > h; mpiexec -f h true").fails(1, "h: line 1: expected a whole number");
    sh("echo --app again > again; mpiexec --app again").fails(1, "without end");
    sh("touch plain; mpiexec -outfile-pattern plain/x true").fails(1, "cannot create plain/x");
}

#[test]
fn slots_and_mappings_give_the_number_of_ranks() {
    let shell = Shell::new();
    shell.write("hydra", "\u{feff}localhost:2\r\n\r\nLOCALHOST # one more");
    shell.write("open", "localhost slots=3 max_slots=4\n");
    for options in [
        "-host localhost:3",
        "-H localhost,localhost,127.0.0.1",
        "-f hydra",
        "--hostfile open",
        "--map-by ppr:3:node",
        "--host localhost:6 --map-by slot:PE=2",
        "-hosts localhost:8 -ppn 3",
        "-host localhost:8 -n 3",
    ] {
        let sizes = shell.run(&format!("mpiexec {options} printenv PMI_SIZE"));
        assert_eq!(sizes.ok(), "3\n3\n3\n", "{options}");
    }
}

#[test]
fn a_config_file_holds_a_program_on_each_line() {
    let shell = Shell::new();
    let lines = format!("\u{feff}# two\r\n-n 1 -env A 'a b' {SHOW}\r\n\r\n-np 2 \\\r\n {SHOW}");
    shell.write("job", &lines);
    shell.run("mkdir x").ok();
    for options in ["-genv B c -configfile ../job", "--app ../job -x B=c"] {
        let output = shell.run(&format!("cd x; mpiexec {options}"));
        assert_eq!(output.sorted_lines(), ["0/3 a b c x", "1/3 c x", "2/3 c x"], "{options}");
    }
}

#[test]
fn a_prefix_or_path_leads_to_the_program() {
    let setup = "mkdir -p p/bin; cp $(type -P printenv) p/bin/mine";
    let output = sh(&format!("{setup}; mpiexec --prefix p mine LD_LIBRARY_PATH PATH")).ok();
    assert!(output.contains("/p/lib\n") && output.contains("/p/bin:"), "{output}");
    assert_eq!(sh(&format!("{setup}; mpiexec -path none:p/bin mine PMI_RANK")).ok(), "0\n");
}

#[test]
fn input_goes_to_the_chosen_ranks() {
    let counts =
        |to| sh(&format!("seq 100000 | mpiexec -l -n 2 --stdin {to} wc -l")).sorted_lines();
    assert_eq!(counts("1"), ["[0] 0", "[1] 100000"]);
    assert_eq!(counts("all"), ["[0] 100000", "[1] 100000"]);
    assert_eq!(counts("none"), ["[0] 0", "[1] 0"]);
    // Rank 0 reads nothing, and waits for rank 1 to have read everything.
    let job = "--stdin all sh -c 'until [ -s n ]; do sleep 0.01; done' : sh -c 'wc -l > n'";
    assert_eq!(sh(&format!("seq 100000 | mpiexec {job}; cat n")).ok(), "100000\n");
}

#[test]
fn output_is_labelled_and_sent_to_files() {
    let run = |options: &str, then: &str| {
        let rank = "sh -c 'echo o$PMI_RANK; echo e$PMI_RANK >&2'";
        sh(&format!("mpiexec -n 2 {options} {rank} | sort; echo :; {then}")).ok().replace('\n', " ")
    };
    assert_eq!(run("-outfile-pattern o.%r -errfile-pattern e", "cat o.1; sort e"), ": o1 e0 e1 ");
    assert_eq!(run("--output-filename d", "cat d/1/rank.1/std{out,err}"), "o0 o1 : o1 e1 ");
    assert_eq!(run("--output file=f:nocopy", "cat f.1.0.out f.1.1.err"), ": o0 e1 ");
    assert_eq!(run("--merge-stderr-to-stdout", ""), "e0 e1 o0 o1 : ");
    assert_eq!(run("-prepend-pattern '%r%%>'", ""), "0%>o0 1%>o1 : ");
    sh(r"mpiexec --timestamp-output -l echo a | grep -E '^\[.*:..:.. ....\]\[0\] a$'").ok();
    sh("mpiexec -print-all-exitcodes true : sh -c 'sleep 0.2; exit 3'").fails(3, "codes: 0,3\n");
}

#[test]
fn ranks_are_bound_as_asked() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&at| allowed.is_set(at)));
    let place = |cpu: usize| {
        let sysfs = format!("/sys/devices/system/cpu/cpu{cpu}/topology");
        let read = |file| std::fs::read(format!("{sysfs}/{file}")).unwrap();
        (read("physical_package_id"), read("core_id"))
    };
    let (a, (socket, core)) = (cpus[0], place(cpus[0]));
    let Some(&b) = cpus.iter().find(|&&cpu| place(cpu).0 == socket && place(cpu).1 != core) else {
        skip("no two cores share a socket");
        return;
    };
    let both = format!("{a}{}{b}", if b == a + 1 { '-' } else { ',' });
    let (a, b) = (a.to_string(), b.to_string());
    for (options, expected) in [
        ("--bind-to socket", [&both, &both]),
        ("--bind-to core", [&a, &b]),
        ("--bind-to hwthread", [&a, &b]),
        ("--map-by slot:PE=2", [&both, &both]),
        ("--cpu-set 1", [&b, &b]),
        (&format!("-bind-to user:{b},{a}"), [&b, &a]),
    ] {
        let rank = "grep Cpus_allowed_list /proc/self/status";
        let outcome =
            sh(&format!("taskset -c {both} mpiexec -l -n 2 --report-bindings {options} {rank}"));
        outcome.fails(0, &format!("rank 1 bound to CPUs {}\n", expected[1]));
        let line = |rank: usize| format!("[{rank}] Cpus_allowed_list:\t{}", expected[rank]);
        assert_eq!(outcome.sorted_lines(), [line(0), line(1)], "{options}");
    }
}

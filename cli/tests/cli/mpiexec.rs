//! Command lines written for MPICH and Open MPI.

use crate::support::sh;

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
    sh("mpiexec -host elsewhere.invalid true").fails(1, "elsewhere.invalid is not this machine");
    sh("mpiexec --frobnicate true").fails(1, "--frobnicate: unknown option");
    sh("MPIEXEC_TIMEOUT=soon mpiexec true").fails(1, "MPIEXEC_TIMEOUT: ");
    sh("mpiexec -n").fails(1, "-n: a value is missing");
    sh("mpiexec -n two true").fails(1, "-n: expected a whole number");
    sh("mpiexec -n 2 true :").fails(1, "no program to run");
}

//! The ways of getting Farside. Those that compile it again run only with `FULL_MATRIX=1`, and see
//! only what is committed.

use std::io::Write;

use crate::existing::{assert_ours, with_peers};
use crate::support::{FARSIDE, Shell, TOTAL_OF_3, is_full_matrix};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Runs each kind of program on the installation in `prefix`. Python's needs a download, and so
/// `FULL_MATRIX=1`.
fn assert_programs_run(shell: &Shell) {
    let total = |script: &str| shell.run(&format!("PATH=$PWD/prefix/bin:$PATH; {script}")).ok();
    assert_eq!(total(r#"mpicc "$PROGRAMS/job.c"; mpiexec -n 3 ./a.out"#), TOTAL_OF_3);
    let checked = r#"mpicc --check "$PROGRAMS/job.c"; farside run --check -n 3 ./a.out"#;
    assert_eq!(total(checked), TOTAL_OF_3);
    if shell.has("gfortran") {
        let fortran = r#"mpifort "$PROGRAMS/fortran/job.f90"; mpiexec -n 3 ./a.out"#;
        assert_eq!(total(fortran), TOTAL_OF_3);
    }
    if let Some(built) = with_peers("") {
        for peer in ["mpich", "openmpi"] {
            assert_ours(total(&format!("mpiexec -n 3 '{}/{peer}'", built.path().display())));
        }
    }
    if is_full_matrix() {
        assert_ours(total(
            r#"python3 -m venv venv; venv/bin/pip -q install --only-binary :all: mpi4py==4.1.2
               mpiexec -n 3 venv/bin/python "$PROGRAMS/job.py""#,
        ));
    }
}

/// A folder with a clone of the repository in `clone`, if the long tests are wanted.
fn with_clone() -> Option<Shell> {
    if !is_full_matrix() {
        _ = writeln!(std::io::stderr(), "left out: this test runs with FULL_MATRIX=1");
        return None;
    }
    let shell = Shell::with_limit(1800);
    shell.run(&format!("git clone -q '{CHECKOUT}' clone")).ok();
    Some(shell)
}

#[test]
fn a_release_tarball_works_wherever_it_is_unpacked() {
    let shell = Shell::new();
    let output = shell.run(&format!(
        "tarball=$('{CHECKOUT}/cli/make-tarball' . '{FARSIDE}')
         mkdir prefix; tar -xf $tarball -C prefix --strip-components=1
         test -s prefix/share/doc/farside/LICENSE-MIT"
    ));
    output.ok();
    assert_programs_run(&shell);
}

#[test]
fn cargo_install_brings_the_c_library() {
    let Some(shell) = with_clone() else { return };
    let output = shell.run(
        "export CARGO_TARGET_DIR=target
         cargo install -q --debug --locked --git file://$PWD/clone --root . farside-cli
         rm -rf clone target
         bin/farside install --prefix prefix",
    );
    output.ok();
    assert_programs_run(&shell);
}

#[test]
fn an_outside_crate_depends_on_it_by_git_url() {
    let Some(shell) = with_clone() else { return };
    let output = shell.run(
        r#"cargo new -q --vcs none outside; cd outside
           echo "farside = { git = \"file://$OLDPWD/clone\" }" >> Cargo.toml
           cp ../clone/examples/histogram.rs src/main.rs
           cargo build -q --target-dir target
           farside run -n 3 target/debug/outside"#,
    );
    assert!(output.ok().contains("3 ranks"));
}

#[test]
fn the_workspace_packages() {
    let Some(shell) = with_clone() else { return };
    shell.run("cd clone; cargo package -q --workspace --locked --target-dir target").ok();
}

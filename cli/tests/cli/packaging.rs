//! The ways of getting Farside. Those that compile it again run only with `FULL_MATRIX=1`, and see
//! only what is committed.

use std::io::Write;

use crate::support::{FARSIDE, Shell, TOTAL_OF_3};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const BUILD_AND_RUN: &str = r#"prefix/bin/mpicc "$PROGRAMS/job.c"; prefix/bin/mpiexec -n 3 ./a.out
    prefix/bin/mpicc --check "$PROGRAMS/job.c"; prefix/bin/farside run --check -n 3 ./a.out"#;

/// A folder with a clone of the repository in `clone`, if the long tests are wanted.
fn with_clone() -> Option<Shell> {
    if std::env::var_os("FULL_MATRIX").is_none() {
        _ = writeln!(std::io::stderr(), "left out: this test runs with FULL_MATRIX=1");
        return None;
    }
    let shell = Shell::with_limit(1800);
    shell.run(&format!("git clone -q '{CHECKOUT}' clone")).ok();
    Some(shell)
}

#[test]
fn a_release_tarball_works_wherever_it_is_unpacked() {
    let output = Shell::new().run(&format!(
        "tarball=$('{CHECKOUT}/cli/make-tarball' . '{FARSIDE}')
         mkdir prefix; tar -xf $tarball -C prefix --strip-components=1
         test -s prefix/share/doc/farside/LICENSE-MIT
         {BUILD_AND_RUN}"
    ));
    assert_eq!(output.ok(), TOTAL_OF_3.repeat(2));
}

#[test]
fn cargo_install_brings_the_c_library() {
    let Some(shell) = with_clone() else { return };
    let output = shell.run(&format!(
        "export CARGO_TARGET_DIR=target
         cargo install -q --debug --locked --git file://$PWD/clone --root . farside-cli
         rm -rf clone target
         bin/farside install --prefix prefix >&2
         {BUILD_AND_RUN}"
    ));
    assert_eq!(output.ok(), TOTAL_OF_3.repeat(2));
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

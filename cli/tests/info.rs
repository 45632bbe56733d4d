//! `farside info`, as a user runs it.

use std::process::{Command, Output};

fn info(variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new("timeout");
    command.args(["120", env!("CARGO_BIN_EXE_farside"), "info"]);
    command.envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn it_explains_an_unusable_fabric_and_lists_routes_and_settings() {
    let output = info(&[
        ("FARSIDE_FABRIC", "verbs"),
        ("FARSIDE_VERBS_DEVICE", "absent0"),
        ("FARSIDE_ATOMIC", "cpu"),
    ]);
    assert!(output.status.success(), "{output:?}");
    let report = String::from_utf8(output.stdout).unwrap();
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "verbs unusable: ",
        "none: FARSIDE_FABRIC=verbs cannot start",
        "I64 U64 aligned: atomic, up to 16 Sum NoOp CompareSwap",
        "misaligned: lock every operation",
        "FARSIDE_FABRIC verbs (default: auto)",
        "did you mean FARSIDE_ATOMICS?",
    ] {
        assert!(words.contains(expected), "no `{expected}` in:\n{report}");
    }
}

#[test]
fn a_bad_setting_is_an_error() {
    let output = info(&[("FARSIDE_VERBS_PORT", "first")]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("FARSIDE_VERBS_PORT is `first`"));
}

//! `farside doctor`. Its checks verify their own data; nothing here looks at a time.

use crate::support::{fabrics, sh};

/// The report on one line, since it is wrapped to fit a page.
fn words(report: &str) -> String {
    Vec::from_iter(report.split_whitespace()).join(" ")
}

#[test]
fn it_checks_within_each_node_and_between_every_two() {
    let report = words(&sh("farside run -n 2 farside doctor").ok());
    assert!(
        report.contains("Within nodes: 1 of 1 pairs passed") && !report.contains("Between"),
        "{report}"
    );
    if fabrics().len() > 1 {
        let report = words(&sh("FARSIDE_RANKS_PER_NODE=2 mpiexec -n 5 farside doctor").ok());
        for part in
            ["pretend nodes: 3", "2 of 2 pairs passed", "Between nodes: 3 of 3", "No problem"]
        {
            assert!(report.contains(part), "no `{part}` in {report}");
        }
    }
}

#[test]
fn alone_it_tries_this_machines_network_and_names_the_cure() {
    let outcome =
        sh("FARSIDE_FABRIC=verbs FARSIDE_VERBS_DEVICE=absent0 FARSIDE_ATOMIC=cpu farside doctor");
    let report = words(&outcome.stdout);
    assert_eq!(outcome.status, 1, "{outcome:#?}");
    for part in [
        "FARSIDE_FABRIC=verbs cannot start on rank 0",
        "did you mean FARSIDE_ATOMICS?",
        "found: 1.",
    ] {
        assert!(report.contains(part), "no `{part}` in {report}");
    }
}

//! What a job's neighbours on a machine can and cannot do to it.

use crate::support::{NOBODY, Shell, TOTAL_OF_3, fabrics};

/// Runs `action` while a job of four ranks waits. The job must then end well.
fn beside_a_job(shell: &Shell, fabric: &str, action: &str) -> Option<String> {
    let outcome = shell.run_contained(&format!(
        "rm -f go ready.*; {fabric} farside run -n 4 ./patient & job=$!
         for rank in 0 1 2 3; do until [ -s ready.$rank ]; do kill -0 $job; sleep 0.02; done; done
         {action}
         touch go; wait $job"
    ))?;
    assert_eq!(outcome.status, 0, "{fabric}: {outcome:#?}");
    Some(outcome.stdout)
}

#[test]
fn another_user_cannot_open_a_ranks_memory() {
    let shell = Shell::new().open_to_all().with_programs("patient");
    let action = format!(
        "arena=$(find /proc/$(< ready.0)/fd -lname '/memfd:farside (deleted)')
         head -c 1 $arena | wc -c
         LC_ALL=C {NOBODY} head -c 1 $arena 2>&1 | grep -c 'Permission denied'"
    );
    let Some(seen) = beside_a_job(&shell, "", &action) else { return };
    assert_eq!(seen, "1\n1\n");
}

#[test]
fn a_job_has_no_named_socket_but_its_networks_and_survives_garbage_on_those() {
    let shell = Shell::new().with_programs("patient stray");
    let action = "awk 'NR > 1 && NF > 7' /proc/net/unix; tail -qn +2 /proc/net/udp; ./stray";
    for fabric in fabrics() {
        let Some(seen) = beside_a_job(&shell, fabric, action) else { return };
        let ports = seen.strip_suffix(" ports\n").and_then(|count| count.parse::<u32>().ok());
        let is_right = |ports| if fabric.ends_with("shm") { ports == 0 } else { ports >= 4 };
        assert!(ports.is_some_and(is_right), "{fabric}: {seen}");
    }
}

#[test]
fn without_libfabric_only_a_job_that_names_ucx_gets_its_tcp() {
    if !fabrics().iter().any(|fabric| fabric.contains("ucx")) {
        return;
    }
    let shell = Shell::new().with_job();
    // The loader stops at these, and finds no library in them.
    shell.run("touch libfabric.so.1 libibverbs.so.1").ok();
    let job = "LD_LIBRARY_PATH=$PWD FARSIDE_RANKS_PER_NODE=1 farside run -n 3 ./job";
    let refused = shell.run(job);
    let parts = ["checks no keys", "install libfabric"];
    assert!(
        refused.status != 0 && parts.iter().all(|it| refused.stderr.contains(it)),
        "{refused:#?}"
    );
    assert_eq!(shell.run(&format!("FARSIDE_FABRIC=ucx {job}")).ok(), TOTAL_OF_3);
}

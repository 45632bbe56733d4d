//! The libfabric providers that need a card, played by `provider.c` over TCP.

use std::path::Path;

use crate::support::{Shell, skip};

#[test]
fn each_is_used_in_the_way_that_suits_it_and_serves_a_busy_target() {
    if !Path::new("/usr/include/rdma/fabric.h").exists() && !skip("no headers of libfabric") {
        return;
    }
    let shell = Shell::new().with_programs("constant");
    shell
        .run(r#"cc -D_GNU_SOURCE -Wall -Werror -shared -fPIC "$PROGRAMS/provider.c" -o mock"#)
        .ok();
    let run = |settings: &str, command: &str| {
        let script = format!(
            "export FARSIDE_FABRIC=ofi FARSIDE_RANKS_PER_NODE=1 {settings}
             farside run -n 2 env LD_PRELOAD=$PWD/mock {command}"
        );
        shell.run_contained(&script)
    };
    // Only a newer release than Debian's shows which version is asked for.
    let newer = std::env::var("OPENMPI_PREFIX").map(|it| format!("LD_LIBRARY_PATH={it}/lib"));
    let newer = newer.inspect_err(|_| _ = skip("OPENMPI_PREFIX is not set")).unwrap_or_default();
    for (provider, settings) in [("cxi", ""), ("efa", &*newer), ("psm3", "FI_PROVIDER=^udp")] {
        let settings = format!("PROVIDER={provider} {settings}");
        let Some(report) = run(&settings, "farside doctor") else { return };
        let report = report.ok();
        assert!(report.contains(&format!("ofi ({provider} on lo)")), "{report}");
        run(&settings, "./constant").unwrap().ok();
    }
    run("PROVIDER=psm3", "./constant").unwrap().fails(16, "has no provider");
}

//! Compiles the MPI benchmark for `farside bench`, here because this is where `mpi.h` is.

use std::path::Path;

/// `bench` is a link to `benches/mpi`, so that the sources are packaged with this crate.
const SOURCES: [&str; 3] = ["bench/bench.c", "bench/rma.c", "bench/messages.c"];

/// Makes a shared object that takes its MPI functions from whichever library is loaded before it.
pub fn compile(out: &Path) {
    println!("cargo::rerun-if-changed=bench");
    let mut build = cc::Build::new();
    build.include(out.join("include")).define("main", "bench_main").debug(false);
    let mut compiler = build.get_compiler().to_command();
    let status = compiler.arg("-shared").args(SOURCES).arg("-o").arg(out.join("bench.so")).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{} failed",
        compiler.get_program().display()
    );
}

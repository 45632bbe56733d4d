//! Generates the C headers, the entry points and the coverage page from the tables in `table/`.

mod bench;
mod export;
mod mpi;
mod peers;
mod shmem;

use std::path::PathBuf;
use std::{env, fs};

const LONG_DOUBLE: &str = "src/shmem/long_double.c";

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    // Its threads and exit handlers outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::create_dir_all(out.join("include/mpp")).expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed={LONG_DOUBLE}");
    cc::Build::new().file(LONG_DOUBLE).compile("farside_long_double");
    let extension = ("include/mpi-ext.h", include_str!("../include/mpi-ext.h").into());
    let fixed = shmem::generate().into_iter().chain([extension]);
    for (name, text) in fixed.map(|(name, text)| (name.into(), text)).chain(mpi::generate()) {
        fs::write(out.join(name), text).expect("OUT_DIR is writable");
    }
    bench::compile(&out);
    peers::compile(&out);
}

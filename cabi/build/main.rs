//! Generates the C headers, the entry points and the coverage page from the tables in `table/`.

mod export;
mod mpi;

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    println!("cargo::rerun-if-changed=src/mpi");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::create_dir_all(out.join("include")).expect("OUT_DIR is writable");
    for (name, text) in mpi::generate() {
        fs::write(out.join(name), text).expect("OUT_DIR is writable");
    }
}

//! `farside bench`: the MPI benchmark of `benches/mpi`, on the C library that this command carries.
//!
//! Both are loaded from memory, so a compute node needs no compiler, installation or scratch space.

use std::env;
use std::ffi::{CString, OsString, c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStringExt;
use std::process::{self, ExitCode};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use farside_fabrics::launch::is_launched;
use farside_launcher::Job;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Result, content, run};

static BENCHMARK: &[u8] = farside_embed::generated!("bench.so");

/// With any of these the benchmark only prints, so it needs no job.
const QUERIES: [&str; 3] = ["-h", "--help", "--list"];

pub fn command() -> Command {
    let words = Arg::new("ARG").action(ArgAction::Append).value_parser(value_parser!(OsString));
    Command::new("bench")
        .about("Time operations between two ranks here, or between those of a launcher")
        // The benchmark reads its own arguments, and explains them.
        .disable_help_flag(true)
        .arg(words.help("See `farside bench --help`").allow_hyphen_values(true))
}

pub fn main(matches: &ArgMatches) -> Result {
    let words = Vec::from_iter(matches.get_many::<OsString>("ARG").into_iter().flatten().cloned());
    // Under a launcher with no PMI the library will say so, which is better than a job on each rank.
    if is_launched() || words.iter().any(|word| QUERIES.iter().any(|it| word == it)) {
        return call_benchmark(words);
    }
    let mut rank = process::Command::new(env::current_exe()?);
    rank.arg("bench").args(words);
    run::launch(Job::new(2, rank).bind(true), None)
}

fn call_benchmark(words: Vec<OsString>) -> Result {
    type Main = unsafe extern "C" fn(c_int, *mut *mut c_char) -> c_int;
    load("libmpi_abi.so.1", content::LIBRARY)?;
    // SAFETY: this is the benchmark's `main`, under the name that its build gives it.
    let main = *unsafe { load("bench.so", BENCHMARK)?.get::<Main>(b"bench_main") }?;

    let mut argv = Vec::new();
    for word in [OsString::from("farside bench")].into_iter().chain(words) {
        argv.push(CString::new(word.into_vec())?.into_raw());
    }
    let argc = argv.len() as c_int;
    argv.push(std::ptr::null_mut());
    // SAFETY: the arguments are as C's `main` expects them, and neither object is ever unloaded.
    Ok(ExitCode::from(unsafe { main(argc, argv.as_mut_ptr()) } as u8))
}

/// Loads a shared object for good, and offers its symbols to those loaded later.
fn load(name: &str, object: &[u8]) -> Result<&'static Library> {
    let attempt = || -> Result<Library> {
        let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
        file.write_all(object)?;
        // It stays open, since the loader takes two objects with one path for the same.
        let path = format!("/proc/self/fd/{}", file.into_raw_fd());
        // SAFETY: the object is our own, and any program may load it.
        Ok(unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }?)
    };
    let library = attempt().map_err(|cause| format!("cannot load {name} from memory: {cause}"))?;
    Ok(Box::leak(Box::new(library)))
}

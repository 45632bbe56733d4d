//! The `farside` command. Under the names that `farside install` links to it, it is also the
//! compiler wrappers and `mpiexec`.

mod bench;
mod compiler;
mod content;
mod doctor;
mod exec;
mod info;
mod install;
mod instrument;
mod lookup;
mod modules;
mod mpiexec;
mod run;
mod substitute;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Command;

const VERSION: &str = env!("CARGO_PKG_VERSION");

type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error>>;
type Tool = fn(Vec<OsString>) -> Result;

/// Our other names.
const TOOLS: &[(&str, Tool)] = &[
    ("mpicc", compiler::c),
    ("mpicxx", compiler::cxx),
    ("mpic++", compiler::cxx),
    ("mpifort", compiler::fortran),
    ("mpif90", compiler::fortran),
    ("mpif77", compiler::fortran),
    ("mpiexec", mpiexec::main),
    ("mpirun", mpiexec::main),
    ("oshcc", compiler::c),
    ("oshcxx", compiler::cxx),
    ("oshc++", compiler::cxx),
    ("oshrun", mpiexec::main),
];

fn main() -> ExitCode {
    let mut arguments = env::args_os().peekable();
    let invoked = arguments.next().unwrap_or_default();
    // Distributions add a suffix, as in `mpicc.farside`.
    let invoked = Path::new(&invoked).file_stem().unwrap_or_default();
    let tool = TOOLS.iter().find(|(name, _)| invoked == *name);
    // A wheel can hold no link, so its `mpiexec` is a script that runs `farside mpiexec`.
    let tool =
        tool.or_else(|| TOOLS.iter().find(|it| arguments.next_if(|word| word == it.0).is_some()));
    let (name, tool) = tool.copied().unwrap_or(("farside", farside));
    tool(arguments.collect()).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "{name}: {error}");
        ExitCode::FAILURE
    })
}

fn farside(arguments: Vec<OsString>) -> Result {
    let matches = Command::new("farside")
        .about("One-sided communication for MPI, OpenSHMEM and Rust programs")
        .version(VERSION)
        .bin_name("farside")
        .no_binary_name(true)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([run::command(), exec::command()])
        .subcommands([install::command(), info::command(), doctor::command(), bench::command()])
        // The library starts it to spawn for a process whose launcher cannot.
        .subcommand(Command::new("adopt").hide(true))
        .get_matches_from(arguments);
    match matches.subcommand() {
        Some(("run", matches)) => run::main(matches),
        Some(("adopt", _)) => run::launch(farside_launcher::Job::adopt(), None),
        Some(("bench", matches)) => bench::main(matches),
        Some(("doctor", _)) => doctor::main(),
        Some(("exec", matches)) => exec::main(matches),
        Some(("info", matches)) => match matches.get_one::<OsString>("PROGRAM") {
            Some(program) => substitute::report(program),
            None => info::main(),
        },
        Some(("install", matches)) => install::main(matches),
        _ => unreachable!("clap insists on a known subcommand"),
    }
}

/// Prints the one answer that a command was asked for.
fn answer(text: impl std::fmt::Display) -> Result {
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

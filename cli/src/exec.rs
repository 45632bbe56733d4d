//! `farside exec`.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;

use clap::{ArgMatches, Command};

use crate::{Result, run, substitute};

pub fn command() -> Command {
    Command::new("exec")
        .about("Run one rank on Farside, under another launcher such as srun")
        .args([substitute::keep_flag(), run::program_argument()])
}

pub fn main(matches: &ArgMatches) -> Result {
    let mut program = run::program(matches)?;
    let cause = program.exec();
    _ = writeln!(
        io::stderr(),
        "farside: cannot start {}: {cause}",
        program.get_program().display()
    );
    Ok(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into())
}

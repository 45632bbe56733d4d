//! Starts a job's ranks on this machine, serves them PMI-1 and sees the job to its end.
//!
//! This crate is internal: it is `farside run`, and the way Farside's tests start jobs.

mod binding;
mod crew;
mod ending;
mod input;
mod output;
mod pmi;
mod ranks;
mod signals;
mod supervisor;
mod sys;

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;

pub use ending::Ending;
use signals::Signals;

/// A job that has not started yet.
pub struct Job {
    programs: Vec<Program>,
    bind: bool,
    label: bool,
    timeout: Option<Duration>,
}

struct Program {
    ranks: usize,
    command: Command,
}

/// How a job ended, and what it wrote.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub ending: Ending,
    /// The lines of all ranks' standard output.
    pub stdout: String,
    /// The lines of all ranks' standard error.
    pub stderr: String,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.ending, self.stdout, self.stderr)
    }
}

impl Job {
    /// A job of `ranks` processes with the program, arguments, variables and folder of `command`.
    pub fn new(ranks: usize, command: Command) -> Self {
        Self { programs: Vec::new(), bind: false, label: false, timeout: None }.and(ranks, command)
    }

    /// Adds another program, whose ranks follow those so far.
    pub fn and(mut self, ranks: usize, command: Command) -> Self {
        self.programs.push(Program { ranks, command });
        self
    }

    /// Whether each rank gets its own share of the cores, when there are enough.
    pub fn bind(self, bind: bool) -> Self {
        Self { bind, ..self }
    }

    /// Whether each line of output starts with its rank.
    pub fn label(self, label: bool) -> Self {
        Self { label, ..self }
    }

    /// Ends the job if it runs for longer than this.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Runs the job with no input and collects its output. Threads may each run one at once.
    pub fn output(self) -> io::Result<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let no_input = || Ok(Stdio::null());
        let ending = crew::run(&self, no_input, [&mut stdout, &mut stderr], false, None)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output { ending, stdout: text(&stdout), stderr: text(&stderr) })
    }

    /// Runs the job with this process's standard streams and signals. The caller must be the
    /// process's only thread.
    pub fn run(self) -> io::Result<Ending> {
        let signals = Signals::intercept()?;
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let terminal = stdout.is_terminal();
        crew::run(
            &self,
            input::for_rank_0,
            [&mut stdout, &mut io::stderr()],
            terminal,
            Some(signals),
        )
    }

    /// For each rank, the number and the command of its program.
    fn ranks(&self) -> impl Iterator<Item = (usize, &Command)> {
        let programs = self.programs.iter().enumerate();
        programs
            .flat_map(|(at, program)| std::iter::repeat_n((at, &program.command), program.ranks))
    }
}

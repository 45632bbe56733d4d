//! Starts a job's ranks on this machine, serves them PMI-1 and supervises them until the job ends.
//!
//! This crate is internal: it is `farside run`, and the way Farside's tests start jobs.

mod binding;
mod ending;
mod input;
mod output;
mod pmi;
mod ranks;
mod shards;
mod signals;
mod supervisor;
pub mod syntax;
mod sys;
mod topology;

use std::fmt;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

pub use binding::{Bind, Placement};
pub use ending::Ending;
pub use input::Stdin;
use output::Reader;
pub use output::{Channel, PerRank, Routing};
use signals::Signals;
pub use topology::Level;

/// A job that has not started yet.
pub struct Job {
    programs: Vec<Program>,
    placement: Placement,
    routing: Routing,
    stdin: Stdin,
    report_exits: bool,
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
        Self {
            programs: vec![Program { ranks, command }],
            placement: Placement { bind: Bind::None, ..Placement::default() },
            routing: Routing::default(),
            stdin: Stdin::Rank(0),
            report_exits: false,
            timeout: None,
        }
    }

    /// Adds another program, whose ranks follow those so far.
    pub fn and(mut self, ranks: usize, command: Command) -> Self {
        self.programs.push(Program { ranks, command });
        self
    }

    /// Whether each rank gets its own share of the cores, when there are enough.
    pub fn bind(self, bind: bool) -> Self {
        let bind = if bind { Bind::Auto } else { Bind::None };
        self.place(Placement { bind, ..Placement::default() })
    }

    /// Which CPUs each rank may use.
    pub fn place(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Where output goes, and in what form.
    pub fn route(self, routing: Routing) -> Self {
        Self { routing, ..self }
    }

    /// Which ranks read standard input. By default rank 0 does.
    pub fn stdin(self, stdin: Stdin) -> Self {
        Self { stdin, ..self }
    }

    /// Whether to print every rank's exit status at the end.
    pub fn report_exits(self, report_exits: bool) -> Self {
        Self { report_exits, ..self }
    }

    /// Whether each line of output starts with its rank.
    pub fn label(mut self, label: bool) -> Self {
        self.routing.label = label.then(|| Box::new(|rank| format!("[{rank}] ")) as _);
        self
    }

    /// Ends the job if it runs for longer than this.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Runs the job with no input and collects its output. Threads may each run one at once.
    pub fn output(self) -> io::Result<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let job = self.stdin(Stdin::Nobody);
        let ending = shards::run(&job, [&mut stdout, &mut stderr], Reader::Afterwards, None)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output { ending, stdout: text(&stdout), stderr: text(&stderr) })
    }

    /// Runs the job with this process's standard streams and signals. The caller must be the
    /// process's only thread.
    pub fn run(self) -> io::Result<Ending> {
        let signals = Signals::intercept()?;
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let reader = if stdout.is_terminal() { Reader::Terminal } else { Reader::Live };
        shards::run(&self, [&mut stdout, &mut io::stderr()], reader, Some(signals))
    }

    /// For each rank, the number and the command of its program.
    fn ranks(&self) -> impl Iterator<Item = (usize, &Command)> {
        let programs = self.programs.iter().enumerate();
        programs
            .flat_map(|(at, program)| std::iter::repeat_n((at, &program.command), program.ranks))
    }
}

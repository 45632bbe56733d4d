//! Starts a job's ranks on this machine, serves them PMI-1 and supervises them until the job ends.
//!
//! This crate is internal: it is `farside run`, and the way Farside's tests start jobs.

mod binding;
mod ending;
mod input;
mod output;
#[doc(hidden)]
pub mod pmi;
mod ranks;
mod shards;
mod signals;
mod state;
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
    on_death: OnDeath,
    universe_size: Option<usize>,
    origin: Origin,
}

/// What follows when a rank is killed, or exits without finalizing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDeath {
    /// The job ends.
    #[default]
    End,
    /// The others go on, and the job succeeds if they do.
    Survive,
    /// The others go on, but the job fails in the end.
    SurviveAndFail,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Launched,
    /// The ranks' output is numbered on from `first`, after that of all earlier jobs.
    Spawned {
        first: usize,
    },
    /// Its one rank has started us.
    Adopted,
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
            on_death: OnDeath::End,
            universe_size: None,
            origin: Origin::Launched,
        }
    }

    /// A job of our parent process, which talks PMI-1 on our standard input and may spawn others.
    pub fn adopt() -> Self {
        Self { origin: Origin::Adopted, ..Self::new(1, Command::new("")) }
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

    /// What the death of a rank leads to, in the programs so far.
    pub fn on_death(mut self, on_death: OnDeath) -> Self {
        if on_death != OnDeath::End {
            self.programs.iter_mut().for_each(|it| _ = it.command.env("FARSIDE_SURVIVE", "1"));
        }
        Self { on_death, ..self }
    }

    /// How many processes a job that spawns should aim for. By default it is the number of CPUs, and more than the ranks.
    pub fn universe_size(self, universe_size: Option<usize>) -> Self {
        Self { universe_size, ..self }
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

    fn size(&self) -> usize {
        self.programs.iter().fold(0, |size, program| program.ranks.saturating_add(size))
    }

    /// The job that `rank` asks for, which gets that rank's variables.
    fn spawned(&self, rank: usize, request: &pmi::Spawn, first: usize) -> Self {
        let (_, parent) = self.ranks().nth(rank).expect("the rank is of this job");
        let programs = request.programs.iter().map(|it| {
            let mut command = ranks::with_variables_of(parent, &it.executable);
            command.args(&it.arguments);
            it.folder.as_ref().map(|folder| command.current_dir(folder));
            Program { ranks: it.ranks, command }
        });
        let (programs, origin) = (programs.collect(), Origin::Spawned { first });
        Self { programs, origin, stdin: Stdin::Nobody, ..Self::new(0, Command::new("")) }
    }

    /// For each rank, the number and the command of its program.
    fn ranks(&self) -> impl Iterator<Item = (usize, &Command)> {
        let programs = self.programs.iter().enumerate();
        programs
            .flat_map(|(at, program)| std::iter::repeat_n((at, &program.command), program.ranks))
    }
}

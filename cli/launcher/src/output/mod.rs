//! Carries the ranks' standard output and error to where they go.
//!
//! [`stream`] reads the writes of all ranks in the order in which they were made, [`merge`] decides
//! the order in which they go out, and [`sink`] labels and writes them.

mod merge;
mod sink;
mod stream;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use sink::{Sink, Target};
pub use stream::Streams;

/// One of a rank's two streams of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Text that depends on the rank.
pub type PerRank<T> = Box<dyn Fn(usize) -> T + Send + Sync>;

/// Where the ranks' output goes, and in what form. By default it goes unchanged to the launcher's.
#[derive(Default)]
pub struct Routing {
    /// What starts each line.
    pub label: Option<PerRank<String>>,
    /// Whether each line starts with the time, before any label.
    pub timestamps: bool,
    /// Whether standard error goes where standard output does.
    pub merge_stderr: bool,
    /// The file for each rank's standard output, and for its standard error. Ranks may share one.
    pub files: [Option<PerRank<PathBuf>>; 2],
    /// Whether what goes to a file also goes to the launcher's own stream.
    pub copy: bool,
}

/// Who reads the launcher's own output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// A person. Ranks get a terminal too, since C buffers by line only then.
    Terminal,
    /// A pipe or a file, which someone may be following.
    Live,
    /// The caller, once the job has ended. An unfinished line can wait for its end.
    Afterwards,
}

/// Every destination of a job's output.
pub struct Sinks<'a> {
    all: Vec<Mutex<Sink<'a>>>,
    /// For each rank and channel, indices into `all`.
    routes: Vec<[Vec<usize>; 2]>,
    reader: Reader,
}

impl<'a> Sinks<'a> {
    /// Creates or empties the files that `routing` names.
    pub fn new(
        ours: [&'a mut (dyn Write + Send); 2],
        reader: Reader,
        routing: &'a Routing,
        ranks: usize,
    ) -> io::Result<Self> {
        let sink = |target| Mutex::new(Sink::new(target, routing));
        let mut all = Vec::from(ours.map(|to| sink(Target::Stream(to))));
        let mut by_path = HashMap::new();
        let mut route = |rank, channel: Channel| -> io::Result<Vec<usize>> {
            let own = if routing.merge_stderr { Channel::Stdout } else { channel } as usize;
            let Some(file) = &routing.files[own] else { return Ok(vec![own]) };
            let path = file(rank);
            let index = *by_path.entry(path.clone()).or_insert(all.len());
            if index == all.len() {
                all.push(sink(Target::create(path)?));
            }
            Ok([index].into_iter().chain(routing.copy.then_some(own)).collect())
        };
        let both = |rank| Ok([route(rank, Channel::Stdout)?, route(rank, Channel::Stderr)?]);
        let routes = (0..ranks).map(both).collect::<io::Result<_>>()?;
        Ok(Self { all, routes, reader })
    }

    /// Writes whatever is still held, and says whether all output was written.
    pub fn finish(&self) -> io::Result<()> {
        self.each().map(|mut sink| sink.finish()).fold(Ok(()), Result::and)
    }

    /// Writes what is due, and says when more will be.
    fn write_due(&self) -> Option<Instant> {
        self.each().filter_map(|mut sink| sink.write_due()).min()
    }

    fn of(&self, rank: usize, channel: Channel) -> impl Iterator<Item = MutexGuard<'_, Sink<'a>>> {
        self.route(rank, channel).iter().map(|&index| self.lock(index))
    }

    /// The output of spawned jobs goes where rank 0's does.
    fn route(&self, rank: usize, channel: Channel) -> &[usize] {
        &self.routes.get(rank).unwrap_or(&self.routes[0])[channel as usize]
    }

    fn each(&self) -> impl Iterator<Item = MutexGuard<'_, Sink<'a>>> {
        (0..self.all.len()).map(|index| self.lock(index))
    }

    fn lock(&self, index: usize) -> MutexGuard<'_, Sink<'a>> {
        self.all[index].lock().expect("writing does not panic")
    }
}

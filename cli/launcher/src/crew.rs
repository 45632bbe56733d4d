//! Runs a job in crews: runs of ranks that one thread starts, serves and listens to.
//!
//! The limit on open files counts for each table of descriptors. Most jobs are one crew, on the
//! caller's thread. A job that does not fit one table has more, and each of the other threads has a
//! table of its own. So nothing that crews share holds a descriptor that was opened after the first
//! crew began.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;

use crate::output::{self, Sink};
use crate::ranks::{self, Crew, Input, Starter};
use crate::signals::Signals;
use crate::supervisor::Supervisor;
use crate::{Ending, Job, pmi, sys};

/// A PMI socket, two streams of output and the notice of its exit.
const DESCRIPTORS_PER_RANK: usize = 4;
/// What each table holds besides those and a bell for each crew.
const OUR_OWN: usize = 24;
const MOST_CREWS: usize = 32;

/// What the crews share.
struct Shared<'a> {
    starter: Starter<'a>,
    supervisor: Supervisor,
    sinks: [Mutex<Sink<'a>>; 2],
    terminal: bool,
    /// Set when every crew has started, or one could not.
    all_started: OnceLock<bool>,
}

/// Returns when every rank has exited and its output has been written.
pub fn run<'a>(
    job: &'a Job,
    stdin: Input,
    sinks: [&'a mut (dyn Write + Send); 2],
    terminal: bool,
    signals: Option<Signals>,
) -> io::Result<Ending> {
    let size = job.programs.iter().fold(0, |size, program| program.ranks.saturating_add(size));
    let crews = count_crews(size, ranks::raise_descriptor_limit()?)?;
    let share = |crew: usize| size * crew / crews..size * (crew + 1) / crews;
    let server = pmi::Server::new(job.ranks().map(|(application, _)| application));
    let shared = &Shared {
        starter: Starter::new(job, size, stdin, terminal)?,
        supervisor: Supervisor::new(server, crews, job.timeout)?,
        sinks: sinks.map(|to| Mutex::new(Sink::new(to, job.label))),
        terminal,
        all_started: OnceLock::new(),
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        let start_apart = |index| {
            let (report, started) = mpsc::channel();
            threads.push(thread::Builder::new().spawn_scoped(scope, move || {
                match shared.start_apart(share(index)) {
                    Ok(crew) => {
                        _ = report.send(Ok(()));
                        shared.see_through(index, crew, None)
                    }
                    Err(cause) => report.send(Err(cause)).or(Ok(())),
                }
            })?);
            started.recv().expect("starting does not panic")
        };
        // Ours comes last, so that no other table copies its descriptors.
        let last = crews - 1;
        let crew = (0..last).try_for_each(start_apart).and_then(|()| shared.start(share(last)));
        shared.all_started.get_or_init(|| crew.is_ok());
        shared.see_through(last, crew?, signals)?;
        threads.into_iter().try_for_each(|it| it.join().expect("a crew does not panic"))
    })?;
    shared.sinks.iter().try_for_each(|sink| sink.lock().unwrap().outcome())?;
    Ok(shared.supervisor.ending())
}

/// The fewest crews that each fit a table of `limit` descriptors.
fn count_crews(ranks: usize, limit: usize) -> io::Result<usize> {
    let needed =
        |crews| ranks.div_ceil(crews).saturating_mul(DESCRIPTORS_PER_RANK).saturating_add(crews);
    let mut choices = 1..=MOST_CREWS;
    let least = choices.clone().map(needed).min().unwrap_or(0).saturating_add(OUR_OWN);
    choices.find(|&crews| needed(crews).saturating_add(OUR_OWN) <= limit).ok_or_else(|| {
        io::Error::other(format!(
            "{ranks} ranks need {least} open files, but the hard limit (ulimit -Hn) is {limit}"
        ))
    })
}

impl Shared<'_> {
    fn start(&self, ranks: Range<usize>) -> io::Result<Crew> {
        self.supervisor.with_ranks(|all| self.starter.start(ranks, all))
    }

    /// Starts a crew in a table of descriptors that is the calling thread's alone.
    fn start_apart(&self, ranks: Range<usize>) -> io::Result<Crew> {
        // SAFETY: this thread is new. It borrows descriptors that are open already and stay so, and
        // hands none of its own to another thread but those that it starts, which share its table.
        unsafe { sys::unshare_descriptors() }.map_err(|cause| {
            io::Error::other(format!(
                "so many ranks need more open files than the hard limit (ulimit -Hn), and the \
                 system refuses a second table of them: {cause}"
            ))
        })?;
        self.start(ranks)
    }

    fn see_through(&self, index: usize, crew: Crew, signals: Option<Signals>) -> io::Result<()> {
        if !self.all_started.wait() {
            return Ok(());
        }
        let Crew { members, streams, tripwire: _tripwire } = crew;
        thread::scope(|scope| {
            // Output has its own thread, so that a slow reader cannot delay the end of a job.
            let forwarding = UnixStream::pair().and_then(|(ours, theirs)| {
                let forward = || output::forward(streams, &self.sinks, self.terminal, theirs);
                Ok((ours, thread::Builder::new().spawn_scoped(scope, forward)?))
            });
            let (line, forwarder) = forwarding.inspect_err(|_| self.supervisor.close())?;
            let watched = self.supervisor.watch(index, members, signals);
            output::await_end(&line);
            self.supervisor.close();
            drop(line);
            forwarder.join().expect("forwarding does not panic").and(watched)
        })
    }
}

//! Runs a job in *shards*: ranges of ranks whose descriptors one thread opens and polls.
//!
//! The limit on open files counts for each table of descriptors. Most jobs are one shard, on the
//! caller's thread. A job that does not fit one table has more, and each of the other threads has a
//! table of its own. So nothing that shards share holds a descriptor that was opened after the first
//! shard began.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread::{self, Scope};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::input::Stdin;
use crate::output::{Reader, Sinks};
use crate::pmi::Spawn;
use crate::ranks::{self, Ranks, Shard, Spawner};
use crate::signals::Signals;
use crate::supervisor::{Post, Supervisor};
use crate::{Ending, Job, sys};

/// A PMI socket, two streams of output and a pidfd.
const DESCRIPTORS_PER_RANK: usize = 4;
/// What each table holds besides those and an eventfd for each shard.
const FIXED_DESCRIPTORS: usize = 24;
const MOST_SHARDS: usize = 32;
/// How long the ranks' own children may go on writing after the last rank has exited.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

/// What the shards share.
struct Shared<'a> {
    spawner: Spawner<'a>,
    supervisor: Supervisor,
    sinks: Sinks<'a>,
    /// Set when every shard has started, or one could not.
    all_started: OnceLock<bool>,
    /// How many ranks all jobs have had. Relaxed: it guards no other data.
    ranks: AtomicUsize,
}

/// Returns when every rank has exited and its output has been written.
pub fn run<'a>(
    job: &'a Job,
    sinks: [&'a mut (dyn Write + Send); 2],
    reader: Reader,
    signals: Option<Signals>,
) -> io::Result<Ending> {
    let size = job.size();
    let per_rank = DESCRIPTORS_PER_RANK + usize::from(job.stdin == Stdin::All);
    let shards = count_shards(size, per_rank, ranks::raise_descriptor_limit()?)?;
    let share = |shard: usize| size * shard / shards..size * (shard + 1) / shards;

    let shared = &Shared {
        spawner: Spawner::new(job)?,
        supervisor: Supervisor::new(job, shards)?,
        sinks: Sinks::new(sinks, reader, &job.routing, size)?,
        all_started: OnceLock::new(),
        ranks: size.into(),
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        let start_unshared = |index| {
            let (report, started) = mpsc::channel();
            threads.push(thread::Builder::new().spawn_scoped(scope, move || {
                match shared.start_unshared(share(index)) {
                    Ok(shard) => {
                        _ = report.send(Ok(()));
                        shared.supervise(scope, job, Post::First(index), shard, None)
                    }
                    Err(cause) => report.send(Err(cause)).or(Ok(())),
                }
            })?);
            started.recv().expect("starting does not panic")
        };
        // Ours comes last, so that no other table copies its descriptors.
        let last = shards - 1;
        let shard = (0..last).try_for_each(start_unshared).and_then(|()| shared.start(share(last)));
        shared.all_started.get_or_init(|| shard.is_ok());
        shared.supervise(scope, job, Post::First(last), shard?, signals)?;
        threads.into_iter().try_for_each(|it| it.join().expect("a shard does not panic"))
    })?;
    shared.sinks.finish()?;
    let state = shared.supervisor.state();
    if job.report_exits {
        let codes = Vec::from_iter(state.exit_codes.iter().map(i32::to_string)).join(",");
        _ = writeln!(io::stderr(), "farside: exit codes: {codes}");
    }
    Ok(state.ending())
}

/// The fewest shards that each fit a table of `limit` descriptors.
fn count_shards(ranks: usize, per_rank: usize, limit: usize) -> io::Result<usize> {
    let needed = |shards| ranks.div_ceil(shards).saturating_mul(per_rank).saturating_add(shards);
    let mut choices = 1..=MOST_SHARDS;
    let least = choices.clone().map(needed).min().unwrap_or(0).saturating_add(FIXED_DESCRIPTORS);
    let fewest = choices.find(|&shards| needed(shards).saturating_add(FIXED_DESCRIPTORS) <= limit);
    fewest.ok_or_else(|| {
        io::Error::other(format!(
            "{ranks} ranks need {least} open files, but the hard limit (ulimit -Hn) is {limit}"
        ))
    })
}

impl Shared<'_> {
    fn start(&self, ranks: Range<usize>) -> io::Result<Shard> {
        let mut state = self.supervisor.state();
        self.spawner.start(
            ranks,
            &mut state.job(0).expect("nothing has ended yet").ranks,
            &self.sinks,
        )
    }

    /// Starts a shard in a table of descriptors that is the calling thread's alone.
    fn start_unshared(&self, ranks: Range<usize>) -> io::Result<Shard> {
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

    /// Starts what `rank` of `parent` asks for, on a thread that lasts as long. Returns its number.
    fn spawn<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        parent: &Job,
        rank: usize,
        request: Spawn,
    ) -> io::Result<usize> {
        let size = request.programs.iter().fold(0, |size, it| it.ranks.saturating_add(size));
        if count_shards(size, DESCRIPTORS_PER_RANK, ranks::raise_descriptor_limit()?)? > 1 {
            return Err(io::Error::other(format!(
                "{size} more ranks need more open files (ulimit -Hn)"
            )));
        }
        let job = parent.spawned(rank, &request, self.ranks.fetch_add(size, Ordering::Relaxed));
        let (report, started) = mpsc::channel();
        thread::Builder::new().spawn_scoped(scope, move || {
            let start = || {
                let mut ranks = Ranks::default();
                let shard = Spawner::new(&job)?.start(0..size, &mut ranks, &self.sinks)?;
                Ok((self.supervisor.state().add(&job, ranks, request)?, shard))
            };
            match start() {
                Ok((number, shard)) => {
                    _ = report.send(Ok(number));
                    // After an error the job has been closed, which its parent sees as deaths.
                    _ = self.supervise(scope, &job, Post::Spawned(number), shard, None);
                }
                Err(cause) => _ = report.send(Err(cause)),
            }
        })?;
        started.recv().expect("starting does not panic")
    }

    fn supervise<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        job: &Job,
        post: Post,
        shard: Shard,
        signals: Option<Signals>,
    ) -> io::Result<()> {
        if !self.all_started.wait() {
            return Ok(());
        }
        let Shard { connections, streams, kill_on_close: _kill_on_close } = shard;
        let spawn = |rank, request| self.spawn(scope, job, rank, request);
        thread::scope(|scope| {
            // Output has its own thread, so that a slow reader cannot delay the end of a job.
            let forwarding = UnixStream::pair().and_then(|(ours, theirs)| {
                let forward = || streams.forward(&self.sinks, theirs);
                Ok((ours, thread::Builder::new().spawn_scoped(scope, forward)?))
            });
            let (stop, forwarder) =
                forwarding.inspect_err(|_| self.supervisor.close(post.job()))?;
            let watched = self.supervisor.watch(post, connections, signals, spawn);
            // The forwarder closes its end when every stream has ended.
            _ = sys::wait_for_any(vec![PollFd::new(&stop, PollFlags::IN)], Some(OUTPUT_GRACE));
            self.supervisor.close(post.job());
            drop(stop);
            forwarder.join().expect("forwarding does not panic").and(watched)
        })
    }
}

//! Watches a running job, and ends it when it cannot go on.
//!
//! The ranks are divided into one or more *shards*, each polled by a thread of its own.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::process::{self, Signal};

use crate::pmi::Stage;
use crate::ranks::{Connection, Exit, Ranks};
use crate::signals::Signals;
use crate::{Ending, pmi, sys};

/// After a failure, the time that other ranks get to print their own errors and exit.
const TERMINATE_AFTER: Duration = Duration::from_millis(100);
/// With the wait for late output, this keeps the end of a job within a second.
const KILL_AFTER: Duration = Duration::from_millis(600);
/// How often to look for exits that no descriptor announces.
const EXIT_POLL: Duration = Duration::from_millis(20);

/// A number is an index among the shard's connections.
#[derive(Clone, Copy)]
enum Event {
    Wakeup,
    Signal,
    Exit(usize),
    Request(usize),
}

/// Each shard's thread watches its own ranks, and acts for the whole job.
pub struct Supervisor {
    state: Mutex<State>,
    /// An eventfd for each shard, if there are several.
    wakeups: Vec<OwnedFd>,
}

struct State {
    ranks: Ranks,
    server: pmi::Server,
    running: Vec<bool>,
    /// For each rank that has exited, its status by the shell's conventions.
    exit_codes: Vec<i32>,
    timeout: Option<(Duration, Instant)>,
    ending: Ending,
    /// The ranks that were already exiting when the first failure was seen, and may be its cause.
    already_exiting: Vec<usize>,
    /// Once the job is being ended, the signals still to be sent.
    shutdown: Option<VecDeque<(Instant, Signal)>>,
}

impl Supervisor {
    pub fn new(server: pmi::Server, shards: usize, timeout: Option<Duration>) -> io::Result<Self> {
        let wakeup = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let wakeups = (0..shards).filter(|_| shards > 1).map(wakeup).collect::<Result<_, _>>()?;
        let state = State {
            ranks: Ranks::default(),
            running: vec![true; server.size()],
            exit_codes: vec![0; server.size()],
            server,
            timeout: timeout.and_then(|limit| Some((limit, Instant::now().checked_add(limit)?))),
            ending: Ending::Success,
            already_exiting: Vec::new(),
            shutdown: None,
        };
        Ok(Self { state: Mutex::new(state), wakeups })
    }

    pub fn with_ranks<T>(&self, work: impl FnOnce(&mut Ranks) -> T) -> T {
        work(&mut self.state().ranks)
    }

    pub fn ending(&self) -> Ending {
        self.state().ending.clone()
    }

    /// The exit status of each rank, as in `0,0,139`.
    pub fn exit_codes(&self) -> String {
        Vec::from_iter(self.state().exit_codes.iter().map(i32::to_string)).join(",")
    }

    /// Serves the connections of one shard until every rank of the job has exited.
    pub fn watch(
        &self,
        shard: usize,
        mut connections: Vec<Connection>,
        signals: Option<Signals>,
    ) -> io::Result<()> {
        let (wakeup, mut events) = (self.wakeups.get(shard), Vec::new());
        loop {
            let mut job = self.state();
            for event in events {
                match event {
                    Event::Wakeup => _ = wakeup.map(|wakeup| rustix::io::read(wakeup, &mut [0; 8])),
                    Event::Signal => {
                        signals.iter().flat_map(Signals::take).for_each(|it| job.forward_signal(it))
                    }
                    Event::Exit(index) => job.look_for_exit(&mut connections[index])?,
                    Event::Request(index) => job.serve(&mut connections[index]),
                }
            }
            job.check_job();
            connections.retain(|connection| job.running[connection.rank]);
            connections
                .iter_mut()
                .for_each(|connection| connection.send(job.server.replies(connection.rank)));
            let is_over = !job.running.contains(&true);
            if job.server.take_release() || is_over {
                self.wake_all();
            }
            if is_over {
                return Ok(());
            }
            let wake_at = job.wake_at();
            drop(job);
            events = wait(&connections, wakeup, signals.as_ref(), wake_at)?;
        }
    }

    /// Kills and reaps whatever is left of the job, and so ends every [`Self::watch`].
    pub fn close(&self) {
        let mut job = self.state();
        job.running.fill(false);
        job.ranks = Ranks::default();
        self.wake_all();
    }

    fn wake_all(&self) {
        self.wakeups.iter().for_each(|wakeup| _ = rustix::io::write(wakeup, &1_u64.to_ne_bytes()));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("supervising does not panic")
    }
}

fn wait(
    connections: &[Connection],
    wakeup: Option<&OwnedFd>,
    signals: Option<&Signals>,
    wake_at: Option<Instant>,
) -> io::Result<Vec<Event>> {
    let mut watched: Vec<(Event, BorrowedFd)> = Vec::new();
    let mut events = Vec::new();
    watched.extend(wakeup.map(|wakeup| (Event::Wakeup, wakeup.as_fd())));
    watched.extend(signals.map(|signals| (Event::Signal, signals.as_fd())));
    for (index, connection) in connections.iter().enumerate() {
        match &connection.pidfd {
            Some(pidfd) => watched.push((Event::Exit(index), pidfd.as_fd())),
            None => events.push(Event::Exit(index)),
        }
        watched.extend(connection.socket.as_ref().map(|to| (Event::Request(index), to.as_fd())));
    }
    let left = wake_at.map(|wake_at| wake_at.saturating_duration_since(Instant::now()));
    let limit = left.into_iter().chain((!events.is_empty()).then_some(EXIT_POLL)).min();
    let descriptors = watched.iter().map(|(_, fd)| PollFd::new(fd, PollFlags::IN));
    let ready = sys::wait_for_any(descriptors.collect(), limit)?;
    events.extend(watched.iter().zip(ready).filter(|(_, ready)| *ready).map(|(on, _)| on.0));
    Ok(events)
}

impl State {
    fn serve(&mut self, connection: &mut Connection) {
        let mut buffer = [0; pmi::LONGEST_REQUEST];
        if let Err(ending) = self.server.serve(connection.rank, connection.receive(&mut buffer)) {
            self.fail(ending);
            connection.socket = None;
        }
    }

    fn look_for_exit(&mut self, connection: &mut Connection) -> io::Result<()> {
        let rank = connection.rank;
        if !self.running[rank] {
            return Ok(());
        }
        let Some(exit) = self.ranks.exit(rank)? else { return Ok(()) };
        self.running[rank] = false;
        self.exit_codes[rank] = match exit {
            Exit::Status(status) => status.into(),
            Exit::Signal(signal) => 128 + signal,
        };
        // Its last request may have been an abort.
        self.serve(connection);
        let ending = match (exit, self.server.stage(rank)) {
            (Exit::Signal(signal), _) => Ending::Killed { rank, signal },
            (Exit::Status(status), Stage::Initialised) => Ending::Unfinalized { rank, status },
            (Exit::Status(0), _) => return Ok(()),
            (Exit::Status(status), Stage::Started) => Ending::Failed { rank, status },
            (Exit::Status(status), Stage::Finalized) => {
                // Nobody needs this rank any more, and others may still be writing results.
                self.record_failure(Ending::Failed { rank, status });
                return Ok(());
            }
        };
        if self.already_exiting.contains(&rank) && ending.may_have_caused(&self.ending) {
            self.ending = ending.clone();
        }
        self.fail(ending);
        Ok(())
    }

    /// Acts on what no single event shows: a barrier that an exited rank can never join,
    /// and the passing of time.
    fn check_job(&mut self) {
        let absent = |&rank: &usize| !self.running[rank] && self.server.waits_for(rank);
        if let Some(rank) = (0..self.running.len()).find(absent) {
            self.fail(Ending::Absent { rank });
        }
        let now = Instant::now();
        if let Some((limit, _)) = self.timeout.filter(|&(_, deadline)| deadline <= now) {
            self.fail(Ending::TimedOut(limit));
        }
        let due = self.shutdown.as_mut().and_then(|steps| steps.pop_front_if(|step| step.0 <= now));
        if let Some((_, signal)) = due {
            self.ranks.signal(signal);
        }
    }

    /// When to [`Self::check_job`] again.
    fn wake_at(&self) -> Option<Instant> {
        let deadline = self.timeout.map(|(_, deadline)| deadline);
        self.shutdown.as_ref().map_or(deadline, |steps| Some(steps.front()?.0))
    }

    fn forward_signal(&mut self, signal: Signal) {
        self.ranks.signal(signal);
        match signal {
            Signal::USR1 | Signal::USR2 | Signal::CONT => {}
            Signal::TSTP => _ = process::kill_process(process::getpid(), Signal::STOP),
            _ => {
                let ending = Ending::Interrupted { signal: signal.as_raw() };
                self.shut_down(ending, &[(KILL_AFTER, Signal::KILL)]);
            }
        }
    }

    fn fail(&mut self, ending: Ending) {
        if self.ending.success() {
            // Peers lose a rank before the kernel tells us of its exit, so they may fail first.
            let is_exiting = |&rank: &usize| self.running[rank] && self.ranks.is_exiting(rank);
            self.already_exiting = (0..self.running.len()).filter(is_exiting).collect();
        }
        self.shut_down(ending, &[(TERMINATE_AFTER, Signal::TERM), (KILL_AFTER, Signal::KILL)]);
    }

    fn shut_down(&mut self, ending: Ending, steps: &[(Duration, Signal)]) {
        self.record_failure(ending);
        let schedule = steps.iter().map(|&(delay, signal)| (Instant::now() + delay, signal));
        self.shutdown.get_or_insert_with(|| schedule.collect());
    }

    fn record_failure(&mut self, ending: Ending) {
        if self.ending.success() {
            self.ending = ending;
        }
    }
}

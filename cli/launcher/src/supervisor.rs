//! Waits for the ranks' requests and exits.
//!
//! The first job's ranks are divided into one or more *shards*, each polled by a thread of its own.
//! Each job that is spawned is one more.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};

use crate::pmi::Spawn;
use crate::ranks::Connection;
use crate::signals::Signals;
use crate::state::State;
use crate::{Job, sys};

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

/// Which shard a thread polls.
#[derive(Clone, Copy)]
pub enum Post {
    /// The first job's shard of this index.
    First(usize),
    /// The spawned job of this number.
    Spawned(usize),
}

impl Post {
    pub fn job(self) -> usize {
        if let Self::Spawned(number) = self { number } else { 0 }
    }
}

/// Each shard's thread watches its own ranks, and acts for all jobs.
pub struct Supervisor {
    state: Mutex<State>,
    /// An eventfd for each of the first job's shards.
    wakeups: Vec<OwnedFd>,
}

impl Supervisor {
    pub fn new(job: &Job, shards: usize) -> io::Result<Self> {
        let wakeup = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let wakeups = (0..shards).map(wakeup).collect::<Result<_, _>>()?;
        Ok(Self { state: Mutex::new(State::new(job)), wakeups })
    }

    /// Serves the connections of one shard until its job is over. `spawn` starts what a rank asks for.
    pub fn watch(
        &self,
        post: Post,
        mut connections: Vec<Connection>,
        signals: Option<Signals>,
        spawn: impl Fn(usize, Spawn) -> io::Result<usize>,
    ) -> io::Result<()> {
        let wakeup = if let Post::First(index) = post { self.wakeups.get(index) } else { None };
        let (number, mut events) = (post.job(), Vec::new());
        loop {
            let mut state = self.state();
            for event in events {
                match event {
                    Event::Wakeup => _ = wakeup.map(|wakeup| rustix::io::read(wakeup, &mut [0; 8])),
                    Event::Signal => signals
                        .iter()
                        .flat_map(Signals::take)
                        .for_each(|it| state.forward_signal(it)),
                    Event::Exit(index) => state.look_for_exit(number, &mut connections[index])?,
                    Event::Request(index) => {
                        let Some(request) = state.serve(number, &mut connections[index]) else {
                            continue;
                        };
                        drop(state);
                        let rank = connections[index].rank;
                        let spawned = spawn(rank, request);
                        state = self.state();
                        state
                            .job(number)
                            .into_iter()
                            .zip([spawned])
                            .for_each(|(job, it)| job.server.answer_spawn(rank, it));
                    }
                }
            }
            state.check(number);
            let (is_over, wake_at) = (state.is_over(number), state.wake_at());
            let Some(server) = state.job(number).map(|job| &mut job.server) else { return Ok(()) };
            connections.retain(|connection| server.is_running(connection.rank));
            connections.iter_mut().for_each(|it| it.send(server.replies(it.rank)));
            if server.take_release() && self.wakeups.len() > 1 || is_over {
                self.wake_all();
            }
            if is_over {
                return Ok(());
            }
            drop(state);
            events = wait(&connections, wakeup, signals.as_ref(), wake_at)?;
        }
    }

    /// [`State::close`], which for the first job ends every [`Self::watch`].
    pub fn close(&self, number: usize) {
        self.state().close(number);
        self.wake_all();
    }

    fn wake_all(&self) {
        self.wakeups.iter().for_each(|wakeup| _ = rustix::io::write(wakeup, &1_u64.to_ne_bytes()));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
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

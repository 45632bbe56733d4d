//! Watches a running job, and ends it when it cannot go on.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::process::{self, Signal};

use crate::pmi::Stage;
use crate::ranks::{Exit, Member, Ranks};
use crate::signals::Signals;
use crate::{Ending, pmi, sys};

/// After a failure, the time that other ranks get to print their side of it and exit.
const TERMINATE_AFTER: Duration = Duration::from_millis(100);
/// With the wait for stragglers, this keeps the end of a job within a second.
const KILL_AFTER: Duration = Duration::from_millis(600);
/// How often to look for exits that no descriptor announces.
const EXIT_POLL: Duration = Duration::from_millis(20);

/// A number is an index among the crew's members.
#[derive(Clone, Copy)]
enum Event {
    Bell,
    Signal,
    Exit(usize),
    Request(usize),
}

/// Each crew's thread watches its own ranks, and acts for the whole job.
pub struct Supervisor {
    state: Mutex<State>,
    /// Wakes each crew, if there are several.
    bells: Vec<OwnedFd>,
}

struct State {
    ranks: Ranks,
    server: pmi::Server,
    running: Vec<bool>,
    timeout: Option<(Duration, Instant)>,
    ending: Ending,
    /// The ranks that were already dying when the first failure was seen, and may be its cause.
    suspects: Vec<usize>,
    /// Once the job is being ended, the signals still to be sent.
    shutdown: Option<VecDeque<(Instant, Signal)>>,
}

impl Supervisor {
    pub fn new(server: pmi::Server, crews: usize, timeout: Option<Duration>) -> io::Result<Self> {
        let bell = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bells = (0..crews).filter(|_| crews > 1).map(bell).collect::<Result<_, _>>()?;
        let state = State {
            ranks: Ranks::default(),
            running: vec![true; server.size()],
            server,
            timeout: timeout.and_then(|limit| Some((limit, Instant::now().checked_add(limit)?))),
            ending: Ending::Success,
            suspects: Vec::new(),
            shutdown: None,
        };
        Ok(Self { state: Mutex::new(state), bells })
    }

    pub fn with_ranks<T>(&self, work: impl FnOnce(&mut Ranks) -> T) -> T {
        work(&mut self.state().ranks)
    }

    pub fn ending(&self) -> Ending {
        self.state().ending.clone()
    }

    /// Serves the members of one crew until every rank of the job has exited.
    pub fn watch(
        &self,
        crew: usize,
        mut members: Vec<Member>,
        signals: Option<Signals>,
    ) -> io::Result<()> {
        let (bell, mut events) = (self.bells.get(crew), Vec::new());
        loop {
            let mut job = self.state();
            for event in events {
                match event {
                    Event::Bell => _ = bell.map(|bell| rustix::io::read(bell, &mut [0; 8])),
                    Event::Signal => {
                        signals.iter().flat_map(Signals::take).for_each(|it| job.pass_on(it))
                    }
                    Event::Exit(index) => job.look_for_exit(&mut members[index])?,
                    Event::Request(index) => job.serve(&mut members[index]),
                }
            }
            job.review();
            members.retain(|member| job.running[member.rank]);
            members.iter_mut().for_each(|member| member.send(job.server.replies(member.rank)));
            let is_over = !job.running.contains(&true);
            if job.server.take_release() || is_over {
                self.ring();
            }
            if is_over {
                return Ok(());
            }
            let alarm = job.alarm();
            drop(job);
            events = wait(&members, bell, signals.as_ref(), alarm)?;
        }
    }

    /// Kills and reaps whatever is left of the job, and so ends every [`Self::watch`].
    pub fn close(&self) {
        let mut job = self.state();
        job.running.fill(false);
        job.ranks = Ranks::default();
        self.ring();
    }

    fn ring(&self) {
        self.bells.iter().for_each(|bell| _ = rustix::io::write(bell, &1_u64.to_ne_bytes()));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("supervising does not panic")
    }
}

fn wait(
    members: &[Member],
    bell: Option<&OwnedFd>,
    signals: Option<&Signals>,
    alarm: Option<Instant>,
) -> io::Result<Vec<Event>> {
    let mut watched: Vec<(Event, BorrowedFd)> = Vec::new();
    let mut events = Vec::new();
    watched.extend(bell.map(|bell| (Event::Bell, bell.as_fd())));
    watched.extend(signals.map(|signals| (Event::Signal, signals.as_fd())));
    for (index, member) in members.iter().enumerate() {
        match &member.exit_notice {
            Some(notice) => watched.push((Event::Exit(index), notice.as_fd())),
            None => events.push(Event::Exit(index)),
        }
        watched.extend(member.socket.as_ref().map(|to| (Event::Request(index), to.as_fd())));
    }
    let left = alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
    let limit = left.into_iter().chain((!events.is_empty()).then_some(EXIT_POLL)).min();
    let descriptors = watched.iter().map(|(_, fd)| PollFd::new(fd, PollFlags::IN));
    let ready = sys::wait_for_any(descriptors.collect(), limit)?;
    events.extend(watched.iter().zip(ready).filter(|(_, ready)| *ready).map(|(on, _)| on.0));
    Ok(events)
}

impl State {
    fn serve(&mut self, member: &mut Member) {
        let mut buffer = [0; pmi::LONGEST_REQUEST];
        if let Err(ending) = self.server.serve(member.rank, member.receive(&mut buffer)) {
            self.fail(ending);
            member.socket = None;
        }
    }

    fn look_for_exit(&mut self, member: &mut Member) -> io::Result<()> {
        let rank = member.rank;
        if !self.running[rank] {
            return Ok(());
        }
        let Some(exit) = self.ranks.exit(rank)? else { return Ok(()) };
        self.running[rank] = false;
        // Its last words may have been an abort.
        self.serve(member);
        let ending = match (exit, self.server.stage(rank)) {
            (Exit::Signal(signal), _) => Ending::Killed { rank, signal },
            (Exit::Status(status), Stage::Initialised) => Ending::Unfinalized { rank, status },
            (Exit::Status(0), _) => return Ok(()),
            (Exit::Status(status), Stage::Started) => Ending::Failed { rank, status },
            (Exit::Status(status), Stage::Finalized) => {
                // Nobody needs this rank any more, and others may still be writing results.
                self.blame(Ending::Failed { rank, status });
                return Ok(());
            }
        };
        if self.suspects.contains(&rank) && ending.may_have_caused(&self.ending) {
            self.ending = ending.clone();
        }
        self.fail(ending);
        Ok(())
    }

    /// Acts on what no single event shows: a rank that is missed, and the passing of time.
    fn review(&mut self) {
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

    /// When to [`Self::review`] again.
    fn alarm(&self) -> Option<Instant> {
        let deadline = self.timeout.map(|(_, deadline)| deadline);
        self.shutdown.as_ref().map_or(deadline, |steps| Some(steps.front()?.0))
    }

    fn pass_on(&mut self, signal: Signal) {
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
            let is_dying = |&rank: &usize| self.running[rank] && self.ranks.is_dying(rank);
            self.suspects = (0..self.running.len()).filter(is_dying).collect();
        }
        self.shut_down(ending, &[(TERMINATE_AFTER, Signal::TERM), (KILL_AFTER, Signal::KILL)]);
    }

    fn shut_down(&mut self, ending: Ending, steps: &[(Duration, Signal)]) {
        self.blame(ending);
        let schedule = steps.iter().map(|&(delay, signal)| (Instant::now() + delay, signal));
        self.shutdown.get_or_insert_with(|| schedule.collect());
    }

    fn blame(&mut self, ending: Ending) {
        if self.ending.success() {
            self.ending = ending;
        }
    }
}

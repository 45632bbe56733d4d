//! Watches a running job, and ends it when it cannot go on.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{self, Signal};

use crate::pmi::Stage;
use crate::ranks::{Exit, Ranks};
use crate::signals::Signals;
use crate::{Ending, pmi, sys};

/// After a failure, the time that other ranks get to print their side of it and exit.
const TERMINATE_AFTER: Duration = Duration::from_millis(100);
/// With the wait for stragglers, this keeps the end of a job within a second.
const KILL_AFTER: Duration = Duration::from_millis(600);
/// How often to look for exits that no descriptor announces.
const EXIT_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
enum Event {
    Signal,
    Exit(usize),
    Request(usize),
}

struct Supervisor<'a> {
    ranks: &'a Ranks,
    server: pmi::Server,
    running: Vec<bool>,
    ending: Ending,
    /// Once the job is being ended, the signals still to be sent.
    shutdown: Option<VecDeque<(Instant, Signal)>>,
}

/// Returns when every rank has exited.
pub fn supervise(
    ranks: &Ranks,
    server: pmi::Server,
    signals: Option<Signals>,
    timeout: Option<Duration>,
) -> io::Result<Ending> {
    let running = vec![true; ranks.len()];
    let mut job = Supervisor { ranks, server, running, ending: Ending::Success, shutdown: None };
    let deadline = timeout.and_then(|limit| Instant::now().checked_add(limit));
    while job.running.contains(&true) {
        let alarm = job.shutdown.as_ref().map_or(deadline, |steps| Some(steps.front()?.0));
        for event in job.wait(signals.as_ref(), alarm)? {
            match event {
                Event::Signal => {
                    signals.iter().flat_map(Signals::take).for_each(|s| job.pass_on(s))
                }
                Event::Exit(rank) => job.look_for_exit(rank)?,
                Event::Request(rank) => job.serve(rank),
            }
        }
        let absent = |&rank: &usize| !job.running[rank] && job.server.waits_for(rank);
        if let Some(rank) = (0..ranks.len()).find(absent) {
            job.fail(Ending::Absent { rank });
        }
        let now = Instant::now();
        if let Some(limit) = timeout.filter(|_| deadline.is_some_and(|deadline| deadline <= now)) {
            job.fail(Ending::TimedOut(limit));
        }
        let due = job.shutdown.as_mut().and_then(|steps| steps.pop_front_if(|step| step.0 <= now));
        if let Some((_, signal)) = due {
            ranks.signal(signal);
        }
    }
    Ok(job.ending)
}

impl Supervisor<'_> {
    /// Exits come before requests, so that a death is blamed and not the abort that it provokes.
    fn wait(&self, signals: Option<&Signals>, alarm: Option<Instant>) -> io::Result<Vec<Event>> {
        let running = || (0..self.running.len()).filter(|&rank| self.running[rank]);
        let mut watched: Vec<(Event, BorrowedFd)> = Vec::new();
        let mut events = Vec::new();
        watched.extend(signals.map(|signals| (Event::Signal, signals.as_fd())));
        for rank in running() {
            match self.ranks.exit_notice(rank) {
                Some(notice) => watched.push((Event::Exit(rank), notice.as_fd())),
                None => events.push(Event::Exit(rank)),
            }
        }
        for rank in running() {
            watched.extend(self.server.socket(rank).map(|to| (Event::Request(rank), to.as_fd())));
        }
        let left = alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
        let limit = left.into_iter().chain((!events.is_empty()).then_some(EXIT_POLL)).min();
        let descriptors = watched.iter().map(|(_, fd)| PollFd::new(fd, PollFlags::IN));
        let ready = sys::wait_for_any(descriptors.collect(), limit)?;
        events.extend(watched.iter().zip(ready).filter(|(_, ready)| *ready).map(|(on, _)| on.0));
        Ok(events)
    }

    fn serve(&mut self, rank: usize) {
        if let Err(ending) = self.server.serve(rank) {
            self.fail(ending);
        }
    }

    fn look_for_exit(&mut self, rank: usize) -> io::Result<()> {
        let Some(exit) = self.ranks.exit(rank)? else { return Ok(()) };
        self.running[rank] = false;
        // Its last words may have been an abort.
        self.serve(rank);
        match (exit, self.server.stage(rank)) {
            (Exit::Signal(signal), _) => self.fail(Ending::Killed { rank, signal }),
            (Exit::Status(status), Stage::Initialised) => {
                self.fail(Ending::Unfinalized { rank, status })
            }
            (Exit::Status(0), _) => {}
            (Exit::Status(status), Stage::Started) => self.fail(Ending::Failed { rank, status }),
            // Nobody needs this rank any more, and others may still be writing results.
            (Exit::Status(status), Stage::Finalized) => self.blame(Ending::Failed { rank, status }),
        }
        Ok(())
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

//! Waiting. A thread that waits serves requests meanwhile, so that the agent can stay asleep.

use std::sync::atomic::{Ordering, fence};

use farside_core::Result;
use farside_core::host;
use farside_core::progress::{Backoff, Hooks, Patience};

use super::stall::{Timing, Watch};
use super::{Endpoint, Stall};
use crate::Job;
use crate::contract::Completion;

/// What a thread waits for, which decides what it may do meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    /// The fabric, an agent or a short critical section. No hook runs, so the caller may be a hook
    /// or hold a lock.
    Fabric,
    /// Another rank's application, which will ring our bell. Hooks run.
    Bell,
    /// A change in memory that rings no bell, so sleeps stay short. Hooks run.
    Memory,
}

/// One wait. Call [`Self::pause`] between looks at the condition.
///
/// Each way of waiting takes a `describe`, which is called only if the wait stalls.
pub struct Waiter<'a> {
    endpoint: &'a Endpoint,
    awaiting: Awaiting,
    backoff: Backoff,
    turns: u32,
    /// The turn at which neighbours are told that we poll.
    announcing_turn: u32,
    /// Taken when they first run.
    hooks: Option<Hooks>,
    watch: Option<Watch>,
    timing: Option<Box<Timing>>,
}

impl Waiter<'_> {
    /// A wait this short is over before telling neighbours that we poll would pay.
    const TURNS_UNANNOUNCED: u32 = 8;
    /// A wait that is too busy to sleep looks at the clock once in this many turns.
    const TURNS_UNWATCHED: u32 = 1 << 14;

    /// Makes progress, or else spins, yields or sleeps. Fails once a connection has been lost.
    pub fn pause(&mut self, describe: impl Fn() -> Stall) -> Result<()> {
        self.pause_unless(|| false, &describe);
        self.endpoint.check_health()
    }

    /// Puts off sleeping, because the condition is about to change.
    pub fn stay_awake(&mut self) {
        self.backoff.reset();
    }

    /// Before it sleeps it has a last look at `done`, so that no ring is missed.
    #[inline]
    fn pause_unless(&mut self, done: impl FnOnce() -> bool, describe: &impl Fn() -> Stall) {
        let endpoint = self.endpoint;
        self.turns = self.turns.saturating_add(1);
        if self.turns == self.announcing_turn {
            endpoint.shm.attend();
            if self.awaiting != Awaiting::Fabric {
                self.timing = endpoint.start_timing(describe);
            }
        } else if self.turns.is_multiple_of(Self::TURNS_UNWATCHED) {
            endpoint.keep_watch(&mut self.watch, describe);
        }
        if self.progress() {
            self.backoff.reset();
        } else if let Some(limit) = self.backoff.step() {
            endpoint.keep_watch(&mut self.watch, describe);
            let roused = endpoint.shm.bell().sleep_unless(limit, || {
                let news = self.progress() || done();
                endpoint.agents.take_over();
                news
            });
            if roused {
                self.backoff.reset();
            }
        }
    }

    #[inline]
    fn progress(&mut self) -> bool {
        let endpoint = self.endpoint;
        let served = endpoint.poll();
        if self.awaiting == Awaiting::Fabric {
            return served;
        }
        served | endpoint.announce(self.hooks.get_or_insert_with(|| endpoint.hooks.hold()).poll())
    }

    /// Pauses until `done`, or until a connection is lost.
    #[inline]
    pub fn until(
        mut self,
        mut done: impl FnMut() -> bool,
        describe: impl Fn() -> Stall,
    ) -> Result<()> {
        let mut finished = done();
        while !finished {
            self.endpoint.check_health()?;
            let look = || {
                finished = done();
                finished
            };
            self.pause_unless(look, &describe);
            finished = finished || done();
        }
        Ok(())
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.turns < self.announcing_turn {
            return;
        }
        if let Some(timing) = self.timing.take() {
            self.endpoint.stop_timing(*timing);
        }
        if let Some(notice) = self.watch.and_then(|watch| watch.notice) {
            self.endpoint.inquiries.take_down(notice);
        }
        if self.endpoint.shm.leave() {
            self.endpoint.hand_over_mail();
        }
    }
}

impl Endpoint {
    /// Starts a wait.
    #[inline]
    pub fn waiter(&self, awaiting: Awaiting) -> Waiter<'_> {
        let patience = match awaiting {
            Awaiting::Bell => self.patience,
            Awaiting::Fabric | Awaiting::Memory => self.patience.unannounced(),
        };
        // A neighbour's reply comes within the glances.
        let patient_turns = if awaiting == Awaiting::Fabric { patience.glances } else { 0 };
        Waiter {
            announcing_turn: Waiter::TURNS_UNANNOUNCED.max(patient_turns),
            endpoint: self,
            awaiting,
            backoff: Backoff::new(patience),
            turns: 0,
            hooks: None,
            watch: None,
            timing: None,
        }
    }

    /// Drives the hooks until `done`. Whoever makes it true rings our bell, or is a hook or a
    /// request. It is not called again once it has said yes.
    #[inline]
    pub fn wait(&self, done: impl FnMut() -> bool, describe: impl Fn() -> Stall) -> Result<()> {
        self.waiter(Awaiting::Bell).until(done, describe)
    }

    /// Waits, running no hook, until every ticket of `completion` has finished. It never returns
    /// before that, since the fabric still holds the buffers.
    #[inline]
    pub fn complete(&self, completion: &Completion) -> Result<()> {
        self.complete_as(completion, || self.awaited_operations())
    }

    #[inline]
    fn complete_as(&self, completion: &Completion, describe: impl Fn() -> Stall) -> Result<()> {
        let mut waiter = self.waiter(Awaiting::Fabric);
        while !completion.is_done() {
            waiter.pause_unless(|| completion.is_done(), &describe);
        }
        completion.result()
    }

    /// Lets `post` start operations on a completion, and waits for them even if it fails.
    #[inline]
    pub fn completing(&self, post: impl FnOnce(&Completion) -> Result<()>) -> Result<()> {
        self.completing_as(|| self.awaited_operations(), post)
    }

    /// [`Self::completing`] for a caller that can say what the operations are.
    #[inline]
    pub fn completing_as(
        &self,
        describe: impl Fn() -> Stall,
        post: impl FnOnce(&Completion) -> Result<()>,
    ) -> Result<()> {
        let done = Completion::new();
        let posted = post(&done);
        posted.and(self.complete_as(&done, describe))
    }

    /// Serves the fabrics and runs the hooks, once. Says whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        self.poll() | self.announce(self.hooks.poll())
    }

    /// [`Self::progress`] for a call that the application may be making in a loop, such as a test
    /// or a flush. With more ranks than cores it gives the CPU away if nothing happened.
    pub fn progress_or_yield(&self) {
        if !self.progress() {
            if self.is_crowded() { host::yield_now() } else { host::spin() }
        }
    }

    /// Whether this machine has more ranks than cores.
    pub fn is_crowded(&self) -> bool {
        self.patience.spins == Patience::CROWDED.spins
    }

    /// Serves the fabrics once. Says whether anything happened.
    #[inline]
    pub fn poll(&self) -> bool {
        let has_mail = self.shm.has_mail();
        let mut active = (has_mail || self.near.has_backlog()) && self.near.poll(self);
        if has_mail {
            self.shm.drop_in();
        }
        if let Some(port) = &self.far {
            self.agents.note_poll();
            active |= port.poll(self);
        }
        self.announce(active || self.has_parked_work() && self.resume_parked_work())
    }

    /// Wakes this rank's other threads if `active`, since what happened may be what they wait for.
    #[inline]
    pub(super) fn announce(&self, active: bool) -> bool {
        if active {
            self.shm.bell().ring();
        }
        active
    }

    /// Sees to requests whose senders counted on a thread that has now stopped waiting.
    #[cold]
    fn hand_over_mail(&self) {
        self.poll();
        fence(Ordering::SeqCst);
        if self.shm.has_mail() {
            self.near.fabric.wake();
        }
    }
}

/// How long this rank's waits should spin.
pub(super) fn patience(job: &Job) -> Patience {
    if job.ranks_on_machine > job.cores { Patience::CROWDED } else { Patience::ROOMY }
}

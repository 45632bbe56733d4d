//! Waiting. A thread that waits serves requests meanwhile, so that the agent can stay asleep.

use std::sync::atomic::{Ordering, fence};

use farside_core::progress::{Backoff, BackoffPolicy, Hooks};
use farside_core::words::Ranks;
use farside_core::{Result, host};

use super::Endpoint;
use super::stall::{Stall, StallTimer, Timing};
use crate::contract::Completion;

/// What a thread waits for, which decides what it may do meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    /// The fabric, an agent or a short critical section. No hook runs, so the caller may be a hook
    /// or hold a lock.
    Fabric,
    /// Another rank's application, which will ring our doorbell. Hooks run.
    Doorbell,
    /// A change in memory that rings no doorbell, so sleeps stay short. Hooks run.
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
    /// The turn at which neighbours are told that we poll. An earlier sleep skips to it.
    announcing_turn: u32,
    /// Taken when they first run.
    hooks: Option<Hooks<'a>>,
    timer: Option<StallTimer>,
    timing: Option<Box<Timing>>,
    /// Whether it counts among the endpoint's long waits.
    is_long: bool,
}

impl Waiter<'_> {
    /// A wait this short is over before telling neighbours that we poll would pay.
    const TURNS_UNANNOUNCED: u32 = 8;
    /// A wait that is too busy to sleep looks at the clock once in this many turns.
    const TURNS_PER_CLOCK_CHECK: u32 = 1 << 14;

    /// Makes progress, or else spins, yields or sleeps. Fails after a fatal failure.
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
            self.announce(describe);
        } else if self.turns.is_multiple_of(Self::TURNS_PER_CLOCK_CHECK) {
            self.check_clock(describe);
        }
        if self.progress() {
            self.backoff.reset();
        } else if let Some(limit) = self.backoff.step() {
            // A sender that finds a sleeper wakes no agent, so this wait must hand over what it leaves.
            if self.turns < self.announcing_turn {
                self.announce(describe);
            }
            self.check_clock(describe);
            let woken = endpoint.shm.header().application.sleep_unless(limit, || {
                let news = self.progress() || done();
                endpoint.agents.take_over();
                news
            });
            if woken {
                self.backoff.reset();
            }
        }
    }

    #[inline]
    fn announce(&mut self, describe: &impl Fn() -> Stall) {
        self.turns = self.announcing_turn;
        self.endpoint.shm.header().start_polling();
        if self.awaiting != Awaiting::Fabric {
            self.timing = self.endpoint.stalls.start_timing(describe);
        }
    }

    #[cold]
    fn check_clock(&mut self, describe: &dyn Fn() -> Stall) {
        if self.awaiting != Awaiting::Fabric && self.turns >= self.announcing_turn {
            self.endpoint.long_waits.turn(!std::mem::replace(&mut self.is_long, true), describe);
        }
        self.endpoint.stalls.check(self.endpoint, &mut self.timer, describe);
    }

    #[inline]
    fn progress(&mut self) -> bool {
        let endpoint = self.endpoint;
        let served = endpoint.poll();
        if self.awaiting == Awaiting::Fabric {
            return served;
        }
        served
            | endpoint.run_hooks(|| self.hooks.get_or_insert_with(|| endpoint.hooks.hold()).poll())
    }

    /// [`Self::until`], which also ends once `check` fails.
    #[inline]
    pub fn until_checked(
        self,
        mut done: impl FnMut() -> bool,
        check: impl Fn() -> Result<()>,
        describe: impl Fn() -> Stall,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let is_over = || {
            done() || {
                outcome = check();
                outcome.is_err()
            }
        };
        self.until(is_over, describe).and(outcome)
    }

    /// Pauses until `done`, or until a fatal failure.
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
        if self.is_long {
            self.endpoint.long_waits.end();
        }
        if let Some(timing) = self.timing.take() {
            self.endpoint.stalls.stop_timing(*timing);
        }
        if let Some(id) = self.timer.and_then(|timer| timer.wait_id) {
            self.endpoint.stalls.queries.remove_stalled(id);
        }
        if self.endpoint.shm.header().stop_polling() {
            self.endpoint.hand_over_mail();
        }
    }
}

impl Endpoint {
    /// Starts a wait.
    #[inline]
    pub fn waiter(&self, awaiting: Awaiting) -> Waiter<'_> {
        let policy = BackoffPolicy::for_machine(self.is_oversubscribed());
        let policy = match awaiting {
            Awaiting::Doorbell => policy,
            Awaiting::Fabric | Awaiting::Memory => policy.with_short_sleeps(),
        };
        // A neighbour's reply mostly comes within the first spins, which need no announcement.
        let quiet_turns = if awaiting == Awaiting::Fabric { policy.tight_spins } else { 0 };
        Waiter {
            announcing_turn: Waiter::TURNS_UNANNOUNCED.max(quiet_turns),
            endpoint: self,
            awaiting,
            backoff: Backoff::new(policy),
            turns: 0,
            hooks: None,
            timer: None,
            timing: None,
            is_long: false,
        }
    }

    /// Drives the hooks until `done`. Whoever makes it true rings our doorbell, or is a hook or a
    /// request. It is not called again once it has said yes.
    #[inline]
    pub fn wait(&self, done: impl FnMut() -> bool, describe: impl Fn() -> Stall) -> Result<()> {
        self.waiter(Awaiting::Doorbell).until(done, describe)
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
        completion.result().map_err(|error| self.after_loss(error))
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
        self.poll() | self.run_hooks(|| self.hooks.poll())
    }

    /// Has `poll` run the hooks for the application.
    #[inline(always)]
    fn run_hooks(&self, poll: impl FnOnce() -> bool) -> bool {
        self.background.note_poll();
        let active = poll();
        self.remap_wanted();
        self.wake_waiters_if(active)
    }

    /// [`Self::progress`] for a call that the application may be making in a loop, such as a test
    /// or a flush. It says whether anything happened. If not, and with more ranks than cores, it
    /// gives the CPU away.
    pub fn progress_or_yield(&self) -> bool {
        let active = self.progress();
        if !active && self.is_oversubscribed() {
            host::yield_now();
        }
        active
    }

    /// Serves the fabrics once. Says whether anything happened.
    #[inline]
    pub fn poll(&self) -> bool {
        let has_mail = self.shm.header().mailbox.has_mail();
        let mut active = (has_mail || self.node_poller.has_backlog())
            && self.node_poller.poll(self, &self.peers.node);
        if has_mail && !self.is_oversubscribed() {
            self.shm.header().note_frequent_polling();
        }
        if let Some(network) = &self.peers.network {
            self.agents.note_poll();
            active |= self.network_poller.poll(self, network);
        }
        self.wake_waiters_if(active || self.server.has_parked_work() && self.server.resume(self))
    }

    /// Wakes this rank's other threads if `active`, since what happened may be what they wait for.
    #[inline]
    pub(super) fn wake_waiters_if(&self, active: bool) -> bool {
        if active {
            self.shm.header().application.ring();
        }
        active
    }

    /// Sees to requests whose senders counted on a thread that has now stopped waiting.
    #[cold]
    fn hand_over_mail(&self) {
        self.poll();
        fence(Ordering::SeqCst);
        if self.shm.header().mailbox.has_mail() {
            self.peers.node.fabric.wake();
        }
    }

    /// Describes a wait for operations whose targets the caller does not know.
    fn awaited_operations(&self) -> Stall {
        match Ranks::from_iter(self.peers.awaited()) {
            nobody if nobody.is_empty() => Stall::new("the fabric to complete an operation"),
            ranks => Stall::new(format!("a reply from {ranks}")),
        }
    }
}

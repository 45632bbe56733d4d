//! Ending the waits that depend on a rank whose program has ended. See [`crate::Engine::leave`].

use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_core::{Rank, error, host};
use farside_rma::wait::Stall;

use super::{CollectiveId, Comm};
use crate::message::{Traffic, Transfer};
use crate::{Engine, Pattern, Source, Tag};

/// Tells a wait that it has become long, and seldom reads the clock to do so.
#[derive(Debug, Default)]
pub struct Watchdog {
    turns: u32,
    since: Option<Duration>,
}

impl Watchdog {
    const LONG: Duration = Duration::from_secs(1);
    const TURNS_PER_READING: u32 = 32;

    /// Counts a turn of the wait. Once that has lasted a second, this is true every few turns.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.turns = self.turns.wrapping_add(1);
        self.turns.is_multiple_of(Self::TURNS_PER_READING) && self.has_waited_long()
    }

    #[cold]
    fn has_waited_long(&mut self) -> bool {
        let now = host::now();
        now - *self.since.get_or_insert(now) >= Self::LONG
    }
}

/// What a wait on a communicator is for.
#[derive(Clone, Copy)]
pub(super) enum Awaited<'a> {
    Collective(CollectiveId),
    /// This job rank's part in a collective through shared buffers.
    Neighbour(CollectiveId, Rank),
    Transfer(&'a Transfer),
    Probe(Pattern),
}

/// How many threads the process had when its program began.
static FIRST_THREADS: OnceLock<usize> = OnceLock::new();

impl Engine {
    /// Makes a long wait fail if it depends on a rank that has called [`Self::leave`].
    pub fn watch_departures(&self) {
        FIRST_THREADS.get_or_init(|| host::thread_ids().count());
        self.watches_departures.store(true, Ordering::Relaxed);
    }
}

impl Comm {
    /// Makes progress until `done`. If that can never be, the operation ends with an error.
    #[inline]
    pub(super) fn wait(&self, mut done: impl FnMut() -> bool, awaited: Awaited) {
        let mut watchdog = Watchdog::default();
        let watched = || {
            let is_done = done();
            if !is_done && watchdog.is_due() {
                self.check_departures(awaited);
            }
            is_done
        };
        self.engine().wait(watched, || self.stalled(awaited));
    }

    pub(super) fn stalled(&self, awaited: Awaited) -> Stall {
        match awaited {
            Awaited::Collective(id) | Awaited::Neighbour(id, _) => self.stalled_collective(id),
            Awaited::Transfer(transfer) => self.stalled_transfer(transfer),
            Awaited::Probe(pattern) => self.stalled_receive(pattern),
        }
    }

    /// Fails this rank's waits if what is `awaited` depends on a rank that has left.
    #[cold]
    pub(super) fn check_departures(&self, awaited: Awaited) {
        // Ranks go on with the library's own collectives after they have left.
        if !self.engine().watches_departures.load(Ordering::Relaxed)
            || self.0.purpose.get().is_some()
        {
            return;
        }
        let messaging = &self.engine().messaging;
        let has_left = |&peer: &Rank| messaging.has_left(peer, self.context(Traffic::Messages), 0);
        let sender = |pattern: Pattern| match pattern.source {
            Source::Rank(rank) => Some(self.peers().job_rank(rank)).filter(has_left),
            _ => self.last_to_leave(Traffic::Messages),
        };
        // An answer is handled after the peer's messages, so look again at what is unmatched.
        let (peer, what) = match awaited {
            Awaited::Collective(CollectiveId { name, traffic, tag }) => {
                let context = self.context(traffic);
                let peers = || messaging.unmatched_peers(context, tag);
                let left = peers().into_iter().find(|&peer| messaging.has_left(peer, context, tag));
                (left.filter(|peer| peers().contains(peer)), name)
            }
            Awaited::Neighbour(CollectiveId { name, traffic, tag }, peer) => (
                Some(peer).filter(|&peer| messaging.has_left(peer, self.context(traffic), tag)),
                name,
            ),
            Awaited::Transfer(it) if it.receiver().is_some() => {
                (it.receiver().filter(has_left).filter(|_| !it.is_done()), "a send")
            }
            Awaited::Transfer(it) => {
                (sender(it.pattern()).filter(|_| messaging.is_unmatched(it.key)), "a receive")
            }
            Awaited::Probe(pattern) => {
                (sender(pattern).filter(|_| matches!(self.peek(pattern), Ok(None))), "a receive")
            }
        };
        if let Some(peer) = peer {
            self.fail_for_departure(peer, &format!("{what} on {}", self.title()));
        }
    }

    /// Answers [`Self::has_left_window`] once this rank has left. `is_done` is given the job rank
    /// that asks, and its `topic`.
    pub fn answer_for_window(&self, is_done: impl Fn(Rank, Tag) -> bool + Send + Sync + 'static) {
        self.0.state.window.get_or_init(|| Box::new(is_done));
    }

    /// Whether the job rank `peer` is known to have left, and to be done with the window that this
    /// communicator was made for. If not, asks it.
    pub fn has_left_window(&self, peer: Rank, topic: Tag) -> bool {
        self.engine().messaging.has_left(peer, self.context(Traffic::Window), topic)
    }

    /// One of the other members, if no rank or thread remains that could end a wait on the window.
    pub fn last_to_leave_window(&self) -> Option<Rank> {
        self.last_to_leave(Traffic::Window)
    }

    fn last_to_leave(&self, traffic: Traffic) -> Option<Rank> {
        let messaging = &self.engine().messaging;
        let others = || self.peers().iter().filter(|&peer| peer != messaging.rank());
        let all_have_left = others().all(|peer| messaging.has_left(peer, self.context(traffic), 0));
        // A thread that the program has started could still send to its own rank.
        let is_alone = || {
            FIRST_THREADS
                .get()
                .is_some_and(|&first| (1..=first).contains(&host::thread_ids().count()))
        };
        others().next().filter(|_| all_have_left && is_alone())
    }

    /// Fails this rank's waits, because the one in `call` depends on the job rank `peer`.
    pub fn fail_for_departure(&self, peer: Rank, call: &str) {
        let rank = self.engine().messaging.rank();
        self.engine().endpoint().fail_waits(error!(
            ProcAborted,
            "rank {peer} has returned from farside::run while rank {rank} waits for it in {call}"
        ));
    }
}

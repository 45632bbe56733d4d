//! The waits of fence and post epochs, which need the other ranks' programs.
//!
//! Each fails if a rank that it waits for has returned from `run`. The close in a drop may be
//! deferred, as [`crate::universe`] explains. A thread then carries it on, since other ranks may
//! need this one's later signals.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use farside_collectives::{Tag, Watchdog};
use farside_core::{Rank, Result, error, host};
use farside_rma::wait::Stall;
use farside_rma::{Awaited, FenceHints, FenceProgress};

use crate::retired::Shared;
use crate::universe::Universe;

/// What a rank that has left is asked: whether it is done with the window, and whether it has also
/// ignored the asker's post.
const IS_DONE: Tag = 0;
const IGNORED_POST: Tag = 1;

/// How far the close of an epoch has come.
#[derive(Clone, Copy)]
pub(super) enum Close {
    Fence(FenceProgress),
    PostAndStart,
}

impl Shared {
    pub(super) fn answer_departure_queries(self: &Arc<Self>) {
        let shared = Arc::downgrade(self);
        self.comm.answer_for_window(move |asker, topic| {
            shared.upgrade().is_none_or(|shared| {
                let has_post = |rank| shared.raw.has_unused_post(rank);
                let ignored_post = || shared.raw.group().index_of(asker).is_some_and(has_post);
                !shared.is_closing() && (topic == IS_DONE || ignored_post())
            })
        });
    }

    pub(super) fn open_fence(&self) -> Result<()> {
        let progress = &mut FenceProgress::default();
        self.raw.resume_fence(FenceHints::default(), progress, self.watch(|| false)).map(drop)
    }

    #[inline(never)]
    pub(super) fn await_post(&self, rank: Rank) -> Result<()> {
        self.raw.resume_start(rank, self.watch(|| false)).map(drop)
    }

    /// Says whether the epoch has closed. Once a wait has become long, `give_up` may end it.
    pub(super) fn close(&self, close: &mut Close, give_up: impl FnMut() -> bool) -> Result<bool> {
        self.resume(close, self.watch(give_up))
    }

    /// Closes the epoch of a guard that is being dropped, and cannot defer that. If the other ranks
    /// will never come, every later wait fails, and so does `run`.
    pub(super) fn close_unless_deadlocked(&self, mut close: Close, universe: &Universe) {
        let mut watch = None;
        let give_up = || {
            watch
                .get_or_insert_with(|| universe.watch_for_deadlock())
                .is_deadlocked(universe.endpoint())
        };
        // Any other failure leaves the epoch open, which the window's next call reports.
        if let Ok(false) = self.close(&mut close, give_up) {
            let (rank, window) = (universe.endpoint().job().rank, &self.raw);
            universe.endpoint().fail_waits(error!(
                ProcAborted,
                "rank {rank} has dropped an epoch of {window} that other ranks will never close: \
                 every rank is waiting"
            ));
        }
    }

    /// Closes the epoch of a guard that is being dropped, or defers that.
    pub(super) fn close_or_defer(self: &Arc<Self>, mut close: Close, universe: &Arc<Universe>) {
        let has_closed = match universe.is_deferring() {
            true => self.resume(&mut close, |_| true),
            false => self.close(&mut close, || true),
        };
        // A failure leaves the epoch open, which the window's next call reports.
        if has_closed.unwrap_or(true) {
            return;
        }
        // Relaxed: the end of the epoch's borrow orders it.
        self.is_closing.store(true, Ordering::Relaxed);
        let (shared, owner) = (Arc::clone(self), Arc::clone(universe));
        let finish = move || {
            let mut close = close;
            let mut watch = shared.watch(|| false);
            let closed = shared.resume(&mut close, |it| owner.has_failed() || watch(it));
            // The last signals land before this rank can say that it is done with the window.
            let flushed =
                closed.and_then(|closed| if closed { shared.raw.complete_all() } else { Ok(()) });
            shared.is_closing.store(false, Ordering::Release);
            let endpoint = owner.endpoint();
            let outcome = flushed.and(endpoint.ring(endpoint.job().rank));
            outcome.unwrap_or_else(|error| endpoint.fail_waits(error));
        };
        match host::spawn("farside-close", finish.clone()) {
            Ok(thread) => universe.defer(move |universe| {
                thread.join();
                universe.endpoint().check_health()
            }),
            Err(_) => finish(),
        }
    }

    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Acquire)
    }

    /// Waits for a deferred close, whichever thread dropped the epoch.
    #[inline]
    pub(super) fn await_close(&self) -> Result<()> {
        if !self.is_closing() {
            return Ok(());
        }
        let describe = || Stall::new(format!("the close of a dropped epoch of {}", self.raw));
        self.raw.runtime().endpoint().wait(|| !self.is_closing(), describe)
    }

    fn resume(&self, close: &mut Close, interrupt: impl FnMut(Awaited) -> bool) -> Result<bool> {
        let has_closed = match close {
            Close::Fence(at) => {
                self.raw.resume_fence(FenceHints { no_succeed: true }, at, interrupt)
            }
            Close::PostAndStart => self.raw.resume_complete_and_wait(interrupt),
        }?;
        self.in_epoch.store(!has_closed, Ordering::Release);
        Ok(has_closed)
    }

    /// What to do on each turn of a wait.
    fn watch(&self, mut give_up: impl FnMut() -> bool) -> impl FnMut(Awaited) -> bool {
        let (mut watchdog, mut suspect) = (Watchdog::default(), None);
        move |awaited| {
            if !watchdog.is_due() {
                return false;
            }
            let has_left = |peer, topic| self.comm.has_left_window(peer, topic);
            let left = match awaited {
                Awaited::Rank(peer) => has_left(peer, IS_DONE).then_some(peer),
                Awaited::Origins(all) => all.iter().find(|&peer| has_left(peer, IGNORED_POST)),
            };
            // Only the second finding counts: its last signal may have come with the first.
            if let Some(peer) = left.filter(|_| left == suspect) {
                self.comm.fail_for_departure(peer, &format!("an epoch of {}", self.raw));
            }
            suspect = left;
            give_up()
        }
    }
}

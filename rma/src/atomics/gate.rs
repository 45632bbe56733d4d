//! The gate in shared memory, which keeps single atomics and bulk updates of one stripe apart.
//!
//! A small update announces itself in a slot, sees the gate open, does its atomic and withdraws. A
//! bulk update takes the stripe's lock, closes the gate and waits for announcements to clear.
//! Either the small one sees the gate closed, or the bulk one sees the announcement. The gate then
//! stays closed, and small updates take the lock, until a run of them reopens it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU32, Backoff, REOPEN_AFTER};

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Stripe {
    locked: AtomicU32,
    /// 0 if the gate is open, else how many more small updates reopen it.
    closed: AtomicU32,
}

/// 0, or the stripe plus 1 that a thread is updating a word of.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Slot(AtomicU32);

#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    pub(crate) stripes: &'a [Stripe],
    /// As many as a power of two.
    pub(crate) slots: &'a [Slot],
}

impl Gate<'_> {
    /// Runs one atomic on a word of `stripe`, while no bulk update runs there. Threads that give
    /// different `slot`s share no cache line.
    #[inline(always)]
    pub(crate) fn word<T>(self, stripe: usize, slot: usize, atomic: impl Fn() -> T) -> T {
        self.word_if_open(stripe, slot, &atomic).unwrap_or_else(|| self.word_locked(stripe, atomic))
    }

    /// [`Self::word`], unless it would have to take the lock.
    #[inline(always)]
    pub(crate) fn word_if_open<T>(
        self,
        stripe: usize,
        slot: usize,
        atomic: impl FnOnce() -> T,
    ) -> Option<T> {
        let Slot(slot) = self.slots.get(slot & self.slots.len().wrapping_sub(1))?;
        // SeqCst, here and in `close`: each side writes its word before it reads the other's.
        // Claiming the slot is both the announcement and the fence.
        slot.compare_exchange(0, stripe as u32 + 1, SeqCst, Relaxed).ok()?;
        let outcome =
            if self.stripes[stripe].closed.load(SeqCst) == 0 { Some(atomic()) } else { None };
        // We withdraw before any wait for the lock, since its holder may be waiting for that.
        // Release: a bulk update that sees us gone sees the atomic too.
        slot.store(0, Release);
        outcome
    }

    #[inline(never)]
    fn word_locked<T>(self, stripe: usize, atomic: impl FnOnce() -> T) -> T {
        self.locked(stripe, false, || {
            let (outcome, closed) = (atomic(), &self.stripes[stripe].closed);
            // Release: whoever sees the gate open sees what was written while it was closed.
            closed.store(closed.load(Relaxed).saturating_sub(1), Release);
            outcome
        })
    }

    /// Runs `work` under the lock of `stripe`. With `words`, it keeps atomics out too.
    pub(crate) fn locked<T>(self, stripe: usize, words: bool, work: impl FnOnce() -> T) -> T {
        let state = &self.stripes[stripe];
        state.lock();
        if words {
            self.close(stripe);
        }
        let outcome = work();
        state.unlock();
        outcome
    }

    fn close(self, stripe: usize) {
        let closed = &self.stripes[stripe].closed;
        // Relaxed: only the lock's holder writes the gate.
        if closed.load(Relaxed) != 0 {
            return closed.store(REOPEN_AFTER, Relaxed);
        }
        closed.store(REOPEN_AFTER, SeqCst);
        for Slot(slot) in self.slots {
            let mut backoff = Backoff::brief();
            while slot.load(SeqCst) == stripe as u32 + 1 {
                backoff.pause();
            }
        }
    }
}

impl Stripe {
    /// Acquire here, and Release in `unlock`: the usual order of a lock.
    #[inline]
    fn lock(&self) {
        let mut backoff = Backoff::brief();
        while self.locked.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while self.locked.load(Relaxed) != 0 {
                backoff.pause();
            }
        }
    }

    #[inline]
    fn unlock(&self) {
        self.locked.store(0, Release);
    }
}

//! The gate in shared memory, which keeps single atomics and bulk updates of one stripe apart.
//!
//! A small update announces itself in its thread's slot, sees the gate open, does its atomic and
//! withdraws. A bulk update takes the stripe's lock, closes the gate and waits for announcements to
//! clear. Each side fences between its write and its read, so either the small one sees the gate
//! closed or the bulk one sees the announcement. The closing side pays for both fences.
//!
//! While the gate is closed, as it is at first, small updates take the lock. A run of them opens it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU32, Backoff, OPEN_AFTER, heavy_fence, light_fence};

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Stripe {
    /// 0, or the name of its holder, so that a dead one can be told.
    locked: AtomicU32,
    /// The small updates since the last bulk one, up to [`OPEN_AFTER`], at which the gate is open.
    /// Only the lock's holder writes it.
    small_updates: AtomicU32,
}

/// 0, or the stripe plus 1 that the slot's one thread is updating a word of.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Slot(AtomicU32);

impl Slot {
    /// Withdraws the announcement of a thread that has died.
    pub(crate) fn clear(&self) {
        // Relaxed: the kernel has ordered that thread's last atomic before the news of its death.
        self.0.store(0, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    pub(crate) stripes: &'a [Stripe],
    /// With none, every update takes the lock and no fence is needed.
    pub(crate) slots: &'a [Slot],
}

impl Gate<'_> {
    /// Runs one atomic on a word of `stripe`, while no bulk update runs there. `slot` is one of
    /// the gate's that is the calling thread's alone, if it has one.
    #[inline(always)]
    pub(crate) fn word<T>(
        self,
        stripe: usize,
        holder: u32,
        slot: Option<&Slot>,
        atomic: impl Fn() -> T,
    ) -> T {
        let outcome = slot.and_then(|slot| self.word_if_open(stripe, slot, &atomic));
        outcome.unwrap_or_else(|| self.word_locked(stripe, holder, atomic))
    }

    /// [`Self::word`], unless it would have to take the lock.
    #[inline(always)]
    pub(crate) fn word_if_open<T>(
        self,
        stripe: usize,
        Slot(slot): &Slot,
        atomic: impl FnOnce() -> T,
    ) -> Option<T> {
        // Release, both stores: a bulk update that sees either sees the atomics before it.
        slot.store(stripe as u32 + 1, Release);
        light_fence();
        // Acquire: pairs with `word_locked`.
        let open = self.stripes[stripe].small_updates.load(Acquire) == OPEN_AFTER;
        let outcome = if open { Some(atomic()) } else { None };
        // We withdraw before any wait for the lock, since its holder may be waiting for that.
        slot.store(0, Release);
        outcome
    }

    #[inline(never)]
    fn word_locked<T>(self, stripe: usize, holder: u32, atomic: impl FnOnce() -> T) -> T {
        self.locked(stripe, holder, false, || {
            let (outcome, small_updates) = (atomic(), &self.stripes[stripe].small_updates);
            // Release: whoever sees the gate open sees what was written while it was closed.
            small_updates.store(OPEN_AFTER.min(small_updates.load(Relaxed) + 1), Release);
            outcome
        })
    }

    /// Runs `work` under the lock of `stripe`, as the `holder` of that name, which is not 0. With `words`,
    /// it keeps atomics out too.
    #[inline]
    pub(crate) fn locked<T>(
        self,
        stripe: usize,
        holder: u32,
        words: bool,
        work: impl FnOnce() -> T,
    ) -> T {
        self.locked_all(std::iter::once(stripe), holder, words, work)
    }

    /// [`Self::locked`] for several stripes, which are in ascending order so that no deadlock arises.
    #[inline]
    pub(crate) fn locked_all<T>(
        self,
        stripes: impl Iterator<Item = usize> + Clone,
        holder: u32,
        words: bool,
        work: impl FnOnce() -> T,
    ) -> T {
        for stripe in stripes.clone() {
            let locked = &self.stripes[stripe].locked;
            let mut backoff = Backoff::brief();
            // Acquire here, and Release below: the usual order of a lock.
            while locked.compare_exchange(0, holder, Acquire, Relaxed).is_err() {
                while locked.load(Relaxed) != 0 {
                    backoff.pause();
                }
            }
            if words {
                self.close(stripe);
            }
        }
        let outcome = work();
        stripes.for_each(|stripe| self.stripes[stripe].locked.store(0, Release));
        outcome
    }

    /// Has `holder` release the locks of the `dead` one.
    pub(crate) fn take_over(self, dead: u32, holder: u32) {
        for Stripe { locked, small_updates } in self.stripes {
            // As in `locked_all`. Other survivors may be trying the same.
            if locked.compare_exchange(dead, holder, Acquire, Relaxed).is_ok() {
                // It may have shut the gate and not yet waited for those inside. Release: see `word_locked`.
                small_updates.store(OPEN_AFTER, Release);
                locked.store(0, Release);
            }
        }
    }

    fn close(self, stripe: usize) {
        // Relaxed: the lock orders its writers, and the fence this write before the reads below.
        let small_updates = &self.stripes[stripe].small_updates;
        let was_open = small_updates.load(Relaxed) == OPEN_AFTER;
        small_updates.store(0, Relaxed);
        if !was_open || self.slots.is_empty() {
            return;
        }
        heavy_fence();
        for Slot(slot) in self.slots {
            let mut backoff = Backoff::brief();
            // Acquire: pairs with `word_if_open`.
            while slot.load(Acquire) == stripe as u32 + 1 {
                backoff.pause();
            }
        }
    }
}

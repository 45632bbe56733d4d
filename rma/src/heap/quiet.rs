//! Ordering and completing operations. The cost follows the ranks that were touched since the last
//! time, and is one fence if those were all mapped.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use farside_core::{Lock, PeerTable, Rank, Result};
use parking_lot::Mutex;

use super::Heap;
use crate::check::Completion;

/// The ranks that operations may still be on their way to: all of a heap's, or those of one context.
#[derive(Default)]
pub struct Unflushed {
    /// Whether `ranks` has any, or a flush of some is under way. Acquire and Release: a thread that
    /// sees it clear sees what that flush fetched. Once set, it stays so under the checker, which
    /// must hear of every later quiet and fence. So those test only this.
    any: AtomicBool,
    /// The same for neighbours alone.
    any_near: AtomicBool,
    ranks: Mutex<Vec<Rank>>,
    /// Whether each rank is in `ranks`. It changes only under their lock.
    is_listed: PeerTable<AtomicBool>,
    /// Held for a whole flush, so that no thread overtakes one that covers its operations.
    flushing: Lock<Vec<Rank>>,
}

impl Unflushed {
    pub(super) fn new(is_checked: bool) -> Self {
        Self { any: is_checked.into(), ..Self::default() }
    }
}

impl Heap {
    /// Notes in `list` that an operation has been posted to `rank`.
    pub(super) fn note(&self, list: &Unflushed, rank: Rank) {
        let is_listed = list.is_listed.get_or_insert(rank, AtomicBool::default);
        // Pairs with the fence that starts a flush: if we find the rank still listed, the flush
        // that unlists it comes after our operation.
        fence(SeqCst);
        if is_listed.load(Acquire) {
            return;
        }
        let mut ranks = list.ranks.lock();
        list.any.store(true, Release);
        if self.is_near(rank) {
            list.any_near.store(true, Release);
        }
        // Release: whoever finds the rank listed finds `any` set.
        if !is_listed.swap(true, Release) {
            ranks.push(rank);
        }
    }

    /// Makes the operation on `rank` that has just returned one that a [`Self::quiet_context`] of this
    /// `context` completes.
    #[inline(always)]
    pub fn add_to_context<'a>(&self, context: impl FnOnce() -> &'a Unflushed, rank: Rank) {
        if self.unflushed.any.load(Acquire) {
            self.note(context(), rank);
        }
    }

    /// [`Self::quiet`] for the ranks in the `list` of one context. It waits for no other rank, and for no
    /// other context's quiet.
    #[inline(always)]
    pub fn quiet_context<'a>(
        &self,
        context: u64,
        list: impl FnOnce() -> &'a Unflushed,
    ) -> Result<()> {
        self.window.epochs.fence_memory();
        match self.unflushed.any.load(Acquire).then(list) {
            Some(list) if list.any.load(Acquire) => self.quiet_unflushed(context, list),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn quiet_unflushed(&self, context: u64, list: &Unflushed) -> Result<()> {
        self.flush_listed(list, |_| true)?;
        self.tell_checker(Completion::REMOTE.in_context(context))
    }

    /// Completes, here and at their targets, all operations that any thread has started. OpenSHMEM promises
    /// that only for the default context, and the checker holds programs to that.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.quiet_context(0, || &self.unflushed)
    }

    /// [`Self::quiet`], where the checker too counts every context.
    #[inline]
    pub fn quiet_all(&self) -> Result<()> {
        self.quiet().and_then(|()| self.tell_checker(Completion::REMOTE))
    }

    #[inline(always)]
    fn tell_checker(&self, completion: Completion) -> Result<()> {
        self.window.members().checked(|check| check.complete_all(completion))
    }

    /// [`Self::quiet`] for just these ranks.
    pub fn flush(&self, ranks: impl IntoIterator<Item = Rank, IntoIter: Clone>) -> Result<()> {
        let _timer = self.window.members().time("quiet", None);
        // A rank that we have never touched has nothing to complete.
        let mut targets = ranks.into_iter().filter_map(|it| self.window.members().targets.get(it));
        self.window.members().flush_each(targets.clone())?;
        self.window.members().checked(|check| {
            targets.try_for_each(|it| check.complete(it.peer(), Completion::REMOTE))
        })
    }

    /// Makes earlier writes and atomics land before later ones to the same rank.
    #[inline(always)]
    pub fn fence(&self, context: u64) -> Result<()> {
        // Release: a rank that sees a later store, and acquires, sees the earlier ones.
        fence(Release);
        if self.unflushed.any.load(Acquire) { self.fence_unflushed(context) } else { Ok(()) }
    }

    /// The endpoint orders what it carries, but a store to a neighbour's heap would not pass through
    /// it.
    #[inline(never)]
    fn fence_unflushed(&self, context: u64) -> Result<()> {
        self.tell_checker(Completion::FENCED.in_context(context))?;
        self.endpoint().fence();
        match self.unflushed.any_near.load(Acquire) {
            true => self.flush_listed(&self.unflushed, |rank| self.is_near(rank)),
            false => Ok(()),
        }
    }

    fn is_near(&self, rank: Rank) -> bool {
        self.endpoint().job().is_neighbour(self.window.group().job_rank(rank))
    }

    /// Flushes the listed ranks that are `wanted`, as all neighbours are.
    #[inline(never)]
    fn flush_listed(&self, list: &Unflushed, wanted: impl Fn(Rank) -> bool) -> Result<()> {
        let _timer = self.window.members().time("quiet", None);
        let Unflushed { any, any_near, ranks, is_listed, flushing } = list;
        let mut taken = flushing.lock();
        {
            let mut ranks = ranks.lock();
            taken.clear();
            taken.extend(ranks.extract_if(.., |rank| wanted(*rank)));
            for flag in taken.iter().filter_map(|&rank| is_listed.get(rank)) {
                // Relaxed: the fence that starts the flush orders it; see `note`.
                flag.store(false, Relaxed);
            }
        }
        self.window
            .members()
            .flush_each(taken.iter().filter_map(|&rank| self.window.members().targets.get(rank)))?;
        let ranks = ranks.lock();
        any.store(!ranks.is_empty() || self.window.members().check.is_some(), Release);
        any_near.store(ranks.iter().any(|&rank| self.is_near(rank)), Release);
        Ok(())
    }
}

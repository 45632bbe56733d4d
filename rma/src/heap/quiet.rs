//! Ordering and completing operations. The cost follows the ranks that were touched since the last
//! time, and is one fence if those were all mapped.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use farside_core::{Lock, Rank, Result};
use parking_lot::Mutex;

use super::Heap;
use super::peer::Span;
use crate::check::Completion;

/// The ranks that operations may still be on their way to.
#[derive(Default)]
pub(super) struct Unflushed {
    /// Whether `ranks` has any, or a flush of some is under way. Acquire and Release: a thread that
    /// sees it clear sees what that flush fetched.
    any: AtomicBool,
    /// The same for neighbours alone.
    any_near: AtomicBool,
    /// A peer's `is_unflushed` changes only under this lock, and says whether it is listed.
    ranks: Mutex<Vec<Rank>>,
    /// Held for a whole flush, so that no thread overtakes one that covers its operations.
    flushing: Lock<Vec<Rank>>,
}

impl Unflushed {
    /// Notes that an operation has been posted to the span's rank.
    pub(super) fn note(&self, span: &Span) {
        // Pairs with the fence that starts a flush: if we find the rank still listed, the flush
        // that unlists it comes after our operation.
        fence(SeqCst);
        if span.peer.is_unflushed.load(Acquire) {
            return;
        }
        let mut ranks = self.ranks.lock();
        self.any.store(true, Release);
        if span.origin().is_near() {
            self.any_near.store(true, Release);
        }
        // Release: whoever finds the rank listed finds `any` set.
        if !span.peer.is_unflushed.swap(true, Release) {
            ranks.push(span.target.rank);
        }
    }
}

impl Heap {
    /// Completes, here and at their targets, all operations that any thread has started.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.window.epochs.fence_memory();
        if self.unflushed.any.load(Acquire) { self.flush_unflushed(|_| true) } else { Ok(()) }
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
    pub fn fence(&self) -> Result<()> {
        // Release: a rank that sees a later store, and acquires, sees the earlier ones.
        fence(Release);
        if self.unflushed.any.load(Acquire) { self.fence_unflushed() } else { Ok(()) }
    }

    /// The endpoint orders what it carries, but a store to a neighbour's heap would not pass through
    /// it. The checker knows no order but completion.
    #[inline(never)]
    fn fence_unflushed(&self) -> Result<()> {
        if self.window.members().check.is_some() {
            return self.flush_unflushed(|_| true);
        }
        self.endpoint().fence();
        match self.unflushed.any_near.load(Acquire) {
            true => self.flush_unflushed(|rank| self.is_near(rank)),
            false => Ok(()),
        }
    }

    fn is_near(&self, rank: Rank) -> bool {
        self.endpoint().job().is_neighbour(self.window.group().job_rank(rank))
    }

    /// Flushes the listed ranks that are `wanted`, as all neighbours are.
    #[inline(never)]
    fn flush_unflushed(&self, wanted: impl Fn(Rank) -> bool) -> Result<()> {
        let _timer = self.window.members().time("quiet", None);
        let Unflushed { any, any_near, ranks, flushing } = &self.unflushed;
        let mut taken = flushing.lock();
        {
            let mut ranks = ranks.lock();
            taken.clear();
            taken.extend(ranks.extract_if(.., |rank| wanted(*rank)));
            for peer in taken.iter().filter_map(|&rank| self.peers.get(rank)) {
                // Relaxed: the fence that starts the flush orders it; see `note`.
                peer.is_unflushed.store(false, Relaxed);
            }
        }
        self.window
            .members()
            .flush_each(taken.iter().filter_map(|&rank| self.window.members().targets.get(rank)))?;
        self.window.members().checked(|check| check.complete_all(Completion::REMOTE))?;
        let ranks = ranks.lock();
        any.store(!ranks.is_empty(), Release);
        any_near.store(ranks.iter().any(|&rank| self.is_near(rank)), Release);
        Ok(())
    }
}

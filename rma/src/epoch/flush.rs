//! Completing operations inside an epoch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use farside_core::{Rank, Result, ensure};
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::Endpoint;
use smallvec::SmallVec;

use crate::atomics::lease::Settling;
use crate::check::{self, Channel, WindowCheck};
use crate::window::{Access, Target};
use crate::{Express, Flavour, Window};

/// A flush that has nothing to wait for makes progress once in this many calls. A loop of flushes
/// still drives everything, and a single one costs almost nothing.
const FLUSHES_PER_PROGRESS: u32 = 1024;

/// Counts flushes since the last that made progress. Relaxed, and not in one atomic step: a lost
/// count only shifts the next progress.
#[derive(Default)]
pub(crate) struct Flushes(AtomicU32);

impl Flushes {
    /// Counts one more and returns true, unless this one must make progress.
    #[inline(always)]
    pub(crate) fn count_unless_due(&self) -> bool {
        let count = self.0.load(Ordering::Relaxed) + 1;
        if count < FLUSHES_PER_PROGRESS {
            self.0.store(count, Ordering::Relaxed);
        }
        count < FLUSHES_PER_PROGRESS
    }
}

/// The completion of operations that have been started. Dropping it waits for them.
#[must_use]
pub struct Request {
    pending: Option<Box<(Completion, Arc<Endpoint>)>>,
    /// What a wait tells the checker.
    checked: Option<Box<(Arc<WindowCheck>, Rank, check::Completion)>>,
}

impl Request {
    /// A request with nothing to wait for.
    pub const DONE: Self = Self { pending: None, checked: None };

    /// Whether the operations are complete. It makes no progress.
    pub fn is_complete(&self) -> bool {
        self.pending.as_ref().is_none_or(|pending| pending.0.is_done())
    }

    /// Waits until they are.
    pub fn wait(&self) -> Result<()> {
        self.pending.as_ref().map_or(Ok(()), |pending| pending.1.complete(&pending.0))?;
        let Some((check, target, completion)) = self.checked.as_deref() else { return Ok(()) };
        check.complete(*target, completion.clone())
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // The fabric holds a pointer to the completion. An error shows again at the next flush.
        let _ = self.wait();
    }
}

impl Window {
    /// Completes all operations on `rank`, here and there.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.express(rank).and_then(Express::flush).map_or_else(|| self.flush_slowly(rank), Ok)
    }

    #[inline(never)]
    fn flush_slowly(&self, rank: Rank) -> Result<()> {
        let _timed = self.time("flush", Some(rank));
        let target = self.locked(rank)?;
        self.progress_now_and_then(&target.flushes);
        self.flush_target(target)?;
        self.checked(|check| check.complete(target.peer(), check::Completion::REMOTE))
    }

    /// Completes all operations on `rank` so far that their buffers are free again.
    #[inline]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        let _timed = self.time("flush_local", Some(rank));
        let target = self.locked(rank)?;
        self.progress_now_and_then(&target.flushes);
        if target.has_borrowed_buffers() {
            self.flush_target(target)?;
        }
        self.checked(|check| check.complete(target.peer(), check::Completion::LOCAL))
    }

    /// [`Self::flush`] for every rank.
    pub fn flush_all(&self) -> Result<()> {
        let _timed = self.time("flush_all", None);
        self.flush_locked(|_| true)?;
        self.checked(|check| check.complete_all(check::Completion::REMOTE))
    }

    /// [`Self::flush_local`] for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        let _timed = self.time("flush_local_all", None);
        self.flush_locked(Target::has_borrowed_buffers)?;
        self.checked(|check| check.complete_all(check::Completion::LOCAL))
    }

    /// Orders this thread's loads and stores with the operations of other ranks.
    #[inline]
    pub fn sync(&self) {
        self.fence_memory();
        if self.flavour() == Flavour::Shared {
            // A lost connection shows again at the next flush.
            let _ = self.checked(|check| {
                let first = self.group().job_rank(0);
                check.release(first, Channel::Sync).and(check.acquire(first, Channel::Sync))
            });
        }
    }

    /// [`Self::sync`] for a window whose ranks share no flags.
    #[inline]
    pub(crate) fn fence_memory(&self) {
        fence(Ordering::SeqCst);
        self.progress_now_and_then(&self.epochs.flushes);
    }

    /// A request that completes when the buffers of all operations on `rank` so far are free
    /// again, and what they fetch is there. It follows an operation to make a request-based one.
    pub fn request(&self, rank: Rank) -> Result<Request> {
        let Some(target) = self.targets.get(rank) else { return Ok(Request::DONE) };
        let checked =
            self.check.as_ref().map(|it| Box::new((it.clone(), target.peer(), it.so_far())));
        if !target.has_borrowed_buffers() {
            return Ok(Request { pending: None, checked });
        }
        let pending = Box::new((Completion::new(), Arc::clone(self.runtime.endpoint())));
        // SAFETY: the completion is boxed, and the request waits for it before dropping it.
        let started = unsafe { self.endpoint().start_flush(target.peer(), &pending.0) };
        let request = Request { pending: Some(pending), checked };
        started.map(|()| request)
    }

    /// The target of a flush. Under lock_all, that takes its lock.
    #[inline]
    fn locked(&self, rank: Rank) -> Result<&Target> {
        let target = self.target(rank)?;
        if target.access() <= Access::Active {
            let lock_all = self.epochs.mode().is_lock_all();
            ensure!(lock_all, RmaSync, "a flush needs a lock of rank {rank}, or a lock_all");
            self.open(target)?;
        }
        Ok(target)
    }

    fn flush_locked(&self, wanted: impl Fn(&Target) -> bool) -> Result<()> {
        let passive = self.epochs.mode().is_lock_all() || self.locked_target().is_some();
        ensure!(passive, RmaSync, "a flush needs a lock or a lock_all");
        self.progress_now_and_then(&self.epochs.flushes);
        let targets = self.targets.iter().map(|(_, target)| target);
        self.flush_targets(
            targets.filter(|target| target.access() > Access::Active && wanted(target)),
        )
    }

    pub(crate) fn flush_target(&self, target: &Target) -> Result<()> {
        // Acquire: pairs with `note_borrowing`, so this flush comes after those operations.
        let borrowing = target.borrowing.load(Ordering::Acquire);
        let _settling = self.settling(target);
        self.endpoint().flush(target.peer())?;
        // Release: pairs with `has_borrowed_buffers`. An older count only costs another flush.
        target.returned.store(borrowing, Ordering::Release);
        Ok(())
    }

    /// Flushes the targets side by side.
    #[inline]
    pub(crate) fn flush_targets<'a>(
        &self,
        targets: impl Iterator<Item = &'a Target> + Clone,
    ) -> Result<()> {
        // Our stores reach every CPU before any later load or store of ours.
        fence(Ordering::SeqCst);
        if self.synchronous {
            return Ok(());
        }
        let endpoint = self.endpoint();
        let targets = targets.filter(|target| !target.synchronous);
        let describe = || self.stalled_flush(targets.clone());
        let mut settling = SmallVec::<[_; 16]>::new();
        endpoint.completing_as(describe, |done| {
            targets.clone().try_for_each(|target| {
                settling.extend(self.settling(target));
                // SAFETY: the completion outlives the wait.
                unsafe { endpoint.start_flush(target.peer(), done) }
            })
        })?;
        endpoint.check_health()
    }

    #[inline]
    fn settling(&self, target: &Target) -> Option<Settling<'_>> {
        self.served.leases.get(target.rank)?.settling()
    }

    #[inline(always)]
    pub(super) fn progress_now_and_then(&self, flushes: &Flushes) {
        if !flushes.count_unless_due() {
            self.progress(flushes);
        }
    }

    #[cold]
    fn progress(&self, flushes: &Flushes) {
        flushes.0.store(0, Ordering::Relaxed);
        self.endpoint().progress_or_yield();
    }
}

impl Target {
    /// Notes that an operation has been posted which may still use a buffer of the caller.
    pub(crate) fn note_borrowing(&self) {
        self.borrowing.fetch_add(1, Ordering::Release);
    }

    #[inline]
    fn has_borrowed_buffers(&self) -> bool {
        self.returned.load(Ordering::Acquire) != self.borrowing.load(Ordering::Acquire)
    }
}

//! A window's synchronisation calls. [`crate::epoch`] carries them out.

use farside_core::{Group, Rank, Result};

use super::Window;
use super::fast::FastPath;
use crate::epoch::{Awaited, FenceHints, FenceProgress, Request};
use crate::properties::LockKind;

impl Window {
    /// Completes every rank's operations since the last fence, and lets new ones begin. Collective.
    pub fn fence(&self, hints: FenceHints) -> Result<()> {
        self.resume_fence(hints, &mut FenceProgress::default(), |_| false).map(drop)
    }

    /// [`Self::fence`] from `at` on, which the caller may leave unfinished. Each turn of a wait tells
    /// `interrupt` what is awaited, and it answers whether to return. Says whether it finished.
    pub fn resume_fence(
        &self,
        hints: FenceHints,
        at: &mut FenceProgress,
        interrupt: impl FnMut(Awaited) -> bool,
    ) -> Result<bool> {
        self.epochs.fence(hints, at, interrupt)
    }

    /// Waits for every rank, and completes nothing. Collective.
    pub fn barrier(&self) -> Result<()> {
        FenceProgress::default().advance(self.members(), "a barrier", |_| false).map(drop)
    }

    /// Opens this rank's memory to `origins`, until [`Self::wait`] or [`Self::test`] says that all
    /// have completed.
    pub fn post(&self, origins: &Group) -> Result<()> {
        self.epochs.post(origins)
    }

    /// Begins an access epoch on `targets`. It does not wait: the first operation on each target,
    /// or else [`Self::complete`], waits for that target's post.
    pub fn start(&self, targets: &Group) -> Result<()> {
        self.epochs.start(targets)
    }

    /// Whether `rank` has posted to this rank, and no access epoch here has used that post.
    pub fn has_unused_post(&self, rank: Rank) -> bool {
        self.members().served.posts.has_unused(rank)
    }

    /// Waits until an operation on `rank` would not have to wait for its post. It is interrupted
    /// like [`Self::resume_fence`].
    pub fn resume_start(&self, rank: Rank, interrupt: impl FnMut(Awaited) -> bool) -> Result<bool> {
        self.epochs.await_post(self.members().target(rank)?, interrupt)
    }

    /// Ends the epoch that [`Self::start`] began.
    pub fn complete(&self) -> Result<()> {
        self.epochs.complete(|_| false).map(drop)
    }

    /// Ends the epoch that [`Self::post`] began, once every origin has completed.
    pub fn wait(&self) -> Result<()> {
        self.epochs.wait(|_| false).map(drop)
    }

    /// [`Self::complete`] unless that has been done, and then [`Self::wait`]. It is interrupted like
    /// [`Self::resume_fence`].
    pub fn resume_complete_and_wait(
        &self,
        mut interrupt: impl FnMut(Awaited) -> bool,
    ) -> Result<bool> {
        let is_complete = !self.epochs.is_started() || self.epochs.complete(&mut interrupt)?;
        Ok(is_complete && self.epochs.wait(interrupt)?)
    }

    /// [`Self::wait`] if it would not block. Says whether the epoch has ended.
    pub fn test(&self) -> Result<bool> {
        self.epochs.test()
    }

    /// Begins an access epoch on `rank`, and holds its lock when it returns.
    #[inline]
    pub fn lock(&self, rank: Rank, kind: LockKind) -> Result<()> {
        self.epochs.lock(rank, kind)
    }

    /// Completes the operations on `rank` and ends the epoch.
    #[inline]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        self.epochs.unlock(rank)
    }

    /// Begins a shared access epoch on every rank. When it returns it holds the locks of the ranks
    /// that the user can reach by load and store; it takes the others on first touch.
    ///
    /// With `unchecked`, the caller promises that no exclusive lock conflicts with the epoch.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.epochs.lock_all(unchecked)
    }

    /// Completes all operations and ends the epoch that [`Self::lock_all`] began.
    pub fn unlock_all(&self) -> Result<()> {
        self.epochs.unlock_all()
    }

    /// Completes all operations on `rank`, here and there.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.fast_path(rank).and_then(FastPath::flush).map_or_else(|| self.epochs.flush(rank), Ok)
    }

    /// Completes all operations on `rank` so far that their buffers are free again.
    #[inline]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        let fast = self.fast_path(rank).and_then(FastPath::flush_local);
        fast.map_or_else(|| self.epochs.flush_local(rank), Ok)
    }

    /// [`Self::flush`] for every rank.
    pub fn flush_all(&self) -> Result<()> {
        self.epochs.flush_all()
    }

    /// [`Self::flush_local`] for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        self.epochs.flush_local_all()
    }

    /// Orders this thread's loads and stores with the operations of other ranks.
    #[inline]
    pub fn sync(&self) {
        self.epochs.sync();
    }

    /// A request that completes when the buffers of all operations on `rank` so far are free
    /// again, and what they fetch is there. It follows an operation to make a request-based one.
    pub fn request(&self, rank: Rank) -> Result<Request> {
        Request::new(self.members(), rank)
    }

    /// Fails unless some access epoch is open. For operations that name no target.
    pub fn check_epoch(&self) -> Result<()> {
        self.epochs.check_open()
    }
}

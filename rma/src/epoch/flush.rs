//! Completing operations inside an epoch.

use std::sync::atomic::{Ordering, fence};

use farside_core::{Rank, Result, ensure};

use super::Epochs;
use crate::check::{self, Channel};
use crate::properties::Flavour;
use crate::target::{Access, IdleFlushes, Target};

impl Epochs {
    #[inline(never)]
    pub(crate) fn flush(&self, rank: Rank) -> Result<()> {
        let _timer = self.members.time("flush", Some(rank));
        let target = self.locked(rank)?;
        self.members.flush(target)?;
        self.progress_now_and_then(&target.flushes);
        self.members.checked(|check| check.complete(target.peer(), check::Completion::REMOTE))
    }

    pub(crate) fn flush_local(&self, rank: Rank) -> Result<()> {
        let _timer = self.members.time("flush_local", Some(rank));
        let target = self.locked(rank)?;
        if !target.borrowing.is_empty() {
            self.members.flush(target)?;
        }
        self.members.check_target(target)?;
        self.progress_now_and_then(&target.flushes);
        self.members.checked(|check| check.complete(target.peer(), check::Completion::LOCAL))
    }

    pub(crate) fn flush_all(&self) -> Result<()> {
        let _timer = self.members.time("flush_all", None);
        self.flush_locked(|target| !target.unflushed.is_empty())?;
        self.members.checked(|check| check.complete_all(check::Completion::REMOTE))
    }

    pub(crate) fn flush_local_all(&self) -> Result<()> {
        let _timer = self.members.time("flush_local_all", None);
        self.flush_locked(|target| !target.borrowing.is_empty())?;
        self.members.checked(|check| check.complete_all(check::Completion::LOCAL))
    }

    #[inline]
    pub(crate) fn sync(&self) {
        self.fence_memory();
        if self.members.flavour == Flavour::Shared {
            // A lost connection shows again at the next flush.
            let _ = self.members.checked(|check| {
                let first = self.members.group.job_rank(0);
                check.release(first, Channel::Sync).and(check.acquire(first, Channel::Sync))
            });
        }
    }

    /// [`Self::sync`] for a window whose ranks share no flags.
    #[inline]
    pub(crate) fn fence_memory(&self) {
        fence(Ordering::SeqCst);
        self.progress_now_and_then(&self.flushes);
    }

    /// The target of a flush. Under lock_all, that takes its lock.
    #[inline]
    fn locked(&self, rank: Rank) -> Result<&Target> {
        let target = self.members.target(rank)?;
        if target.access() <= Access::Active {
            self.members.check_target(target)?;
            let may_open = self.mode().is_lock_all() || target.refused.lock().is_some();
            ensure!(may_open, RmaSync, "a flush needs a lock of rank {rank}, or a lock_all");
            self.open(target)?;
        }
        Ok(target)
    }

    fn flush_locked(&self, wanted: impl Fn(&Target) -> bool) -> Result<()> {
        let passive = self.mode().is_lock_all() || self.locked_target().is_some();
        ensure!(passive, RmaSync, "a flush needs a lock or a lock_all");
        self.progress_now_and_then(&self.flushes);
        let targets = self.members.targets.iter().map(|(_, target)| target);
        self.members.flush_each(
            targets.filter(|target| target.access() > Access::Active && wanted(target)),
        )?;
        self.members.check_revoked()
    }

    #[inline(always)]
    pub(super) fn progress_now_and_then(&self, flushes: &IdleFlushes) {
        if !flushes.count_unless_due() {
            self.progress(flushes);
        }
    }

    #[cold]
    fn progress(&self, flushes: &IdleFlushes) {
        flushes.reset();
        self.members.endpoint().progress_or_yield();
    }
}

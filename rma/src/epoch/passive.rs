//! Passive-target epochs: lock and lock_all.

use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_core::{Rank, Result, ensure, host};
use farside_fabrics::contract::Atomic;
use farside_fabrics::endpoint::{Awaiting, Waiter};

use super::{Epochs, Mode};
use crate::check::{Channel, Completion};
use crate::control::Control;
use crate::loss::{despite_loss, each_despite_loss};
use crate::members::Members;
use crate::properties::{Flavour, LockKind};
use crate::robust_lock::RobustLock;
use crate::rwlock::{self, Word};
use crate::stall;
use crate::target::{Access, Target};

impl Epochs {
    #[inline(always)]
    pub(crate) fn note_single_lock(&self) {
        self.maybe_locked.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn lock(&self, rank: Rank, kind: LockKind) -> Result<()> {
        let _timer = self.members.time("lock", Some(rank));
        let target = self.members.target(rank)?;
        if !self.is_idle() {
            self.check_no_mode("lock")?;
            self.set_mode(Mode::Idle);
        }
        ensure!(target.access() == Access::Closed, RmaSync, "rank {rank} is already locked");
        self.note_single_lock();
        let acquired = self.members.check_target(target).and_then(|()| self.acquire(target, kind));
        if self.members.survives {
            // A program may go on as if it had the lock, which its first operation then takes.
            *target.refused.lock() = acquired.is_err().then_some(kind);
        }
        target.set_access(acquired?);
        Ok(())
    }

    #[inline]
    pub(crate) fn unlock(&self, rank: Rank) -> Result<()> {
        let _timer = self.members.time("unlock", Some(rank));
        let target = self.members.target(rank)?;
        let access = target.access();
        let locked = access > Access::Active && self.is_idle();
        if !locked {
            self.members.check_target(target)?;
            ensure!(
                target.refused.lock().take().is_some(),
                RmaSync,
                "unlock needs a lock of rank {rank} before it"
            );
            return Ok(());
        }
        let close = || {
            self.members.checked(|check| check.complete(target.peer(), Completion::REMOTE))?;
            target.set_access(Access::Closed);
            self.release(target, access)
        };
        // On a synchronous target, the release of a real lock is all the flush that is needed.
        if target.is_synchronous() && access != Access::Unchecked {
            close()?;
        } else {
            let release = || despite_loss(self.release_leases(target), close);
            self.members.flush_and_release(std::iter::once(target), release)?;
        }
        self.members.check_target(target)?;
        self.progress_now_and_then(&target.flushes);
        Ok(())
    }

    pub(crate) fn lock_all(&self, unchecked: bool) -> Result<()> {
        let _timer = self.members.time("lock_all", None);
        self.check_no_access_epoch("lock_all")?;
        self.set_mode(if unchecked { Mode::LockAllUnchecked } else { Mode::LockAll });
        self.members.check_revoked()?;
        if unchecked {
            return Ok(());
        }
        let is_alive = |peer| !self.members.endpoint().has_ended(peer);
        if self.members.flavour == Flavour::Shared {
            let living = self.members.group.iter().enumerate().filter(|&(_, peer)| is_alive(peer));
            return each_despite_loss(living, |(rank, _)| self.accessible(rank).map(drop));
        }
        self.members.target(self.members.rank)?;
        // Relaxed: `lock_eagerly` takes the lock itself if it comes too late for us.
        let shared = self.members.targets.iter().filter(|(_, it)| {
            it.is_shared_with_user.load(Ordering::Relaxed) && is_alive(it.peer())
        });
        each_despite_loss(shared, |(_, target)| self.open(target))
    }

    /// Puts a new window into the unchecked epoch that it will never leave.
    pub(crate) fn open_for_good(&self) {
        self.set_mode(Mode::LockAllUnchecked);
    }

    pub(crate) fn unlock_all(&self) -> Result<()> {
        let _timer = self.members.time("unlock_all", None);
        ensure!(self.mode().is_lock_all(), RmaSync, "unlock_all needs a lock_all before it");
        self.close_opened(|target| self.release(target, target.access()))?;
        self.progress_now_and_then(&self.flushes);
        Ok(())
    }

    /// Makes every lock_all epoch, the present one too, hold the lock of `target`.
    pub(crate) fn lock_eagerly(&self, target: &Target) -> Result<()> {
        target.is_shared_with_user.store(true, Ordering::Relaxed);
        if self.mode() == Mode::LockAll { self.open(target) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn acquire(&self, target: &Target, kind: LockKind) -> Result<Access> {
        let word = &mut self.lock_word(target);
        let access = match kind {
            LockKind::Unchecked => return Ok(Access::Unchecked),
            _ if self.members.survives => RobustLock::new(&self.members, target).lock(kind),
            LockKind::Exclusive => rwlock::lock_exclusive(word).map(|()| Access::Exclusive),
            LockKind::Shared if rwlock::try_lock_shared(word)? => Ok(Access::Shared),
            LockKind::Shared => {
                rwlock::lock_shared(word, &mut target.grace.lock()).map(|()| Access::Shared)
            }
        }?;
        self.members.checked(|check| {
            if access == Access::Exclusive {
                check.acquire(target.peer(), Channel::SharedUnlock)?;
            }
            check.acquire(target.peer(), Channel::ExclusiveUnlock)
        })?;
        Ok(access)
    }

    #[inline(always)]
    fn release(&self, target: &Target, access: Access) -> Result<()> {
        self.members.checked(|check| match access {
            Access::Exclusive => check.release(target.peer(), Channel::ExclusiveUnlock),
            Access::Shared => check.release(target.peer(), Channel::SharedUnlock),
            Access::Closed | Access::Active | Access::Unchecked => Ok(()),
        })?;
        match access {
            Access::Exclusive | Access::Shared if self.members.survives => {
                RobustLock::new(&self.members, target).unlock(access)
            }
            Access::Exclusive => rwlock::unlock_exclusive(&mut self.lock_word(target)),
            Access::Shared => rwlock::unlock_shared(&mut self.lock_word(target)),
            Access::Closed | Access::Active | Access::Unchecked => Ok(()),
        }
    }

    #[inline(always)]
    fn lock_word<'a>(&'a self, target: &'a Target) -> LockWord<'a> {
        LockWord { members: &self.members, target, wait: None }
    }
}

/// A target's lock word. Its control block stays exposed until every rank has freed the window.
struct LockWord<'a> {
    members: &'a Members,
    target: &'a Target,
    /// The wait, and the value that it saw last.
    wait: Option<(Waiter<'a>, u64)>,
}

impl LockWord<'_> {
    #[inline(always)]
    fn fetch(&self, atomic: Atomic) -> Result<u64> {
        let control = &self.target.control;
        // SAFETY: the word is aligned, and exposed as the type says.
        unsafe {
            match control.mapped_for_atomics() {
                Some(control) => Ok(atomic.execute(control.add(Control::LOCK))),
                None => self.members.endpoint().at(control).fetch(Control::LOCK, atomic),
            }
        }
    }
}

impl Word for LockWord<'_> {
    #[inline(always)]
    fn fetch_add(&mut self, value: u64) -> Result<u64> {
        self.fetch(Atomic::add(value))
    }

    #[inline(always)]
    fn compare_swap(&mut self, expected: u64, new: u64) -> Result<u64> {
        self.fetch(Atomic::compare_swap(expected, new))
    }

    fn look_again(&mut self) -> Result<u64> {
        let fresh = || (self.members.endpoint().waiter(Awaiting::Memory), 0);
        let (mut waiter, last) = self.wait.take().unwrap_or_else(fresh);
        waiter.pause(|| stall::lock(&self.members.name, &self.members.group, self.target))?;
        self.members.check_whole()?;
        let seen = self.fetch(Atomic::READ)?;
        if seen != last {
            // The queue is moving. Asleep, we would hold it up when our turn comes.
            waiter.stay_awake();
        }
        self.wait = Some((waiter, seen));
        Ok(seen)
    }

    #[inline(always)]
    fn add(&mut self, value: u64) -> Result<()> {
        let (endpoint, control) = (self.members.endpoint(), &self.target.control);
        if control.mapped_for_atomics().is_some() {
            return self.fetch_add(value).map(drop);
        }
        // SAFETY: freeing the window flushes this.
        unsafe { endpoint.at(control).add(Control::LOCK, value) }
    }

    fn now(&mut self) -> Duration {
        host::now()
    }
}

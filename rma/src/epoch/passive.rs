//! Passive-target epochs: lock and lock_all.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use farside_core::{Rank, Result, ensure, host};
use farside_fabrics::contract::Atomic;
use farside_fabrics::endpoint::{Awaiting, Waiter};

use super::Mode;
use super::rwlock::{self, Word};
use crate::check::{Channel, Completion};
use crate::control::Control;
use crate::window::{Access, Target};
use crate::{Express, Flavour, Window};

/// What a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// Exclusive locks.
    Shared,
    /// All other locks.
    Exclusive,
    /// Nothing: the caller promises that no lock conflicts with this epoch.
    Unchecked,
}

impl Window {
    /// Begins an access epoch on `rank`, and holds its lock when it returns.
    #[inline]
    pub fn lock(&self, rank: Rank, kind: LockKind) -> Result<()> {
        let _timed = self.time("lock", Some(rank));
        let target = self.target(rank)?;
        if !self.epochs.is_idle() {
            self.check_no_mode("lock")?;
            self.epochs.set_mode(Mode::Idle);
        }
        ensure!(target.access() == Access::Closed, RmaSync, "rank {rank} is already locked");
        self.epochs.maybe_locked.store(true, Ordering::Relaxed);
        target.set_access(self.acquire(target, kind)?);
        Ok(())
    }

    /// Completes the operations on `rank` and ends the epoch.
    #[inline]
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let _timed = self.time("unlock", Some(rank));
        let target = self.target(rank)?;
        let access = target.access();
        let locked = access > Access::Active && self.epochs.is_idle();
        ensure!(locked, RmaSync, "unlock needs a lock of rank {rank} before it");
        // On a synchronous target, the release of a real lock is all the flush that is needed.
        if !target.synchronous || access == Access::Unchecked {
            self.flush_target(target)?;
            self.surrender_leases(target)?;
        }
        self.checked(|check| check.complete(target.peer(), Completion::REMOTE))?;
        target.set_access(Access::Closed);
        self.release(target, access)?;
        self.progress_now_and_then(&target.flushes);
        Ok(())
    }

    /// Begins a shared access epoch on every rank. When it returns it holds the locks of the ranks
    /// that the user can reach by load and store; it takes the others on first touch.
    ///
    /// With `unchecked`, the caller promises that no exclusive lock conflicts with the epoch.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let _timed = self.time("lock_all", None);
        self.check_no_access_epoch("lock_all")?;
        self.epochs.set_mode(if unchecked { Mode::LockAllUnchecked } else { Mode::LockAll });
        if unchecked {
            return Ok(());
        }
        if self.flavour() == Flavour::Shared {
            return (0..self.group().size()).try_for_each(|rank| self.accessible(rank).map(drop));
        }
        self.target(self.rank())?;
        // Relaxed: `lock_eagerly` takes the lock itself if it comes too late for us.
        let mut lent =
            self.targets.iter().filter(|(_, it)| it.lent_to_user.load(Ordering::Relaxed));
        lent.try_for_each(|(_, target)| self.open(target))
    }

    /// Puts a new window into the unchecked epoch that it will never leave.
    pub(crate) fn open_for_good(&self) {
        self.epochs.set_mode(Mode::LockAllUnchecked);
    }

    /// Completes all operations and ends the epoch that [`Self::lock_all`] began.
    pub fn unlock_all(&self) -> Result<()> {
        let _timed = self.time("unlock_all", None);
        ensure!(self.epochs.mode().is_lock_all(), RmaSync, "unlock_all needs a lock_all before it");
        self.close_opened(|target| self.release(target, target.access()))?;
        self.progress_now_and_then(&self.epochs.flushes);
        Ok(())
    }

    /// Makes every lock_all epoch, the present one too, hold the lock of `target`.
    pub(crate) fn lock_eagerly(&self, target: &Target) -> Result<()> {
        target.lent_to_user.store(true, Ordering::Relaxed);
        if self.epochs.mode() == Mode::LockAll { self.open(target) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn acquire(&self, target: &Target, kind: LockKind) -> Result<Access> {
        let word = &mut self.lock_word(target);
        let access = match kind {
            LockKind::Unchecked => return Ok(Access::Unchecked),
            LockKind::Exclusive => rwlock::lock_exclusive(word).map(|()| Access::Exclusive),
            LockKind::Shared if rwlock::try_lock_shared(word)? => Ok(Access::Shared),
            LockKind::Shared => {
                rwlock::lock_shared(word, &mut target.grace.lock()).map(|()| Access::Shared)
            }
        }?;
        self.checked(|check| {
            if access == Access::Exclusive {
                check.acquire(target.peer(), Channel::SharedUnlock)?;
            }
            check.acquire(target.peer(), Channel::ExclusiveUnlock)
        })?;
        Ok(access)
    }

    #[inline(always)]
    fn release(&self, target: &Target, access: Access) -> Result<()> {
        self.checked(|check| match access {
            Access::Exclusive => check.release(target.peer(), Channel::ExclusiveUnlock),
            Access::Shared => check.release(target.peer(), Channel::SharedUnlock),
            Access::Closed | Access::Active | Access::Unchecked => Ok(()),
        })?;
        match access {
            Access::Exclusive => rwlock::unlock_exclusive(&mut self.lock_word(target)),
            Access::Shared => rwlock::unlock_shared(&mut self.lock_word(target)),
            Access::Closed | Access::Active | Access::Unchecked => Ok(()),
        }
    }

    #[inline(always)]
    fn lock_word<'a>(&'a self, target: &'a Target) -> LockWord<'a> {
        LockWord { window: self, target, wait: None }
    }
}

impl Express<'_> {
    /// [`Window::lock`] of a kind that takes the lock, if nobody else holds it.
    #[inline(always)]
    pub fn lock(self, kind: LockKind) -> Option<()> {
        let exclusive = kind == LockKind::Exclusive;
        let word = self.lock_word().filter(|_| self.target.access() == Access::Closed)?;
        // SeqCst, here and in `unlock`, as in the general path.
        word.compare_exchange(
            0,
            rwlock::held_alone(exclusive),
            Ordering::SeqCst,
            Ordering::Relaxed,
        )
        .ok()?;
        self.window.epochs.maybe_locked.store(true, Ordering::Relaxed);
        self.target.set_access(if exclusive { Access::Exclusive } else { Access::Shared });
        Some(())
    }

    /// [`Window::unlock`] of a lock that was taken.
    #[inline(always)]
    pub fn unlock(self) -> Option<()> {
        let access = self.target.access();
        let word = self.lock_word().filter(|_| access >= Access::Shared)?;
        self.flush_local()?;
        self.target.set_access(Access::Closed);
        word.fetch_sub(rwlock::held_alone(access == Access::Exclusive), Ordering::SeqCst);
        Some(())
    }

    /// The word, if this CPU may update it and single locks are allowed now.
    #[inline(always)]
    fn lock_word(&self) -> Option<&AtomicU64> {
        let control = self.target.control_for_cpu().filter(|_| self.window.epochs.is_idle())?;
        // SAFETY: the word is aligned, and the control block stays mapped until the free.
        Some(unsafe { AtomicU64::from_ptr(control.add(Control::LOCK).cast()) })
    }
}

/// A target's lock word. Its control block stays exposed until every rank has freed the window.
struct LockWord<'a> {
    window: &'a Window,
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
                None => self.window.endpoint().fetch(control, Control::LOCK, atomic),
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
        let fresh = || (self.window.endpoint().waiter(Awaiting::Memory), 0);
        let (mut waiter, last) = self.wait.take().unwrap_or_else(fresh);
        waiter.pause(|| self.window.stalled_lock(self.target))?;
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
        let (endpoint, control) = (self.window.endpoint(), &self.target.control);
        if control.mapped_for_atomics().is_some() {
            return self.fetch_add(value).map(drop);
        }
        let no_result = std::ptr::null_mut();
        // SAFETY: there is no result, and freeing the window flushes this.
        unsafe { endpoint.atomic(control, Control::LOCK, Atomic::add(value), no_result, None) }
    }

    fn now(&mut self) -> Duration {
        host::now()
    }
}

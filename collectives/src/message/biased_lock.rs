//! A mutex that costs no atomic read-modify-write for as long as only one thread uses it.
//!
//! Such an instruction waits for all earlier stores, and a message's store is a cache miss. Most
//! programs communicate from one thread, so the first to take the lock owns it, and enters with
//! plain loads and stores. The first other thread ends that for good, with one [`remote_fence`].

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, compiler_fence};

use farside_core::arch::thread_token;
use farside_core::progress::Backoff;
use farside_rma::one_sided::remote_fence;

/// Values of [`BiasedLock::owner`] that are no thread's token.
const UNUSED: usize = 0;
const SHARED: usize = usize::MAX;

/// Like [`farside_core::Lock`], it may be held across a wait.
#[derive(Default)]
pub(super) struct BiasedLock<T> {
    /// It changes only under `taken`.
    owner: AtomicUsize,
    /// Whether the owner holds the lock, or is about to find out whether it may.
    entered: AtomicBool,
    /// The ordinary lock, for all but the owner.
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time reaches the value, and each is ordered after the one before.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    pub fn new(value: T) -> Self {
        let (owner, entered, taken) = Default::default();
        Self { owner, entered, taken, value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let flag = if self.enter_as_owner() { &self.entered } else { self.take()? };
        Some(Guard { value: &self.value, flag })
    }

    #[inline]
    fn enter_as_owner(&self) -> bool {
        // Relaxed, both times: only this thread stores its token, and `take` fences the end of it.
        let is_owner = || self.owner.load(Ordering::Relaxed) == thread_token();
        // Acquire: pairs with the guard's release.
        if !is_owner() || self.entered.load(Ordering::Acquire) {
            return false;
        }
        self.entered.store(true, Ordering::Relaxed);
        // With the remote fence: we see that the bias has ended, or its ender sees us inside.
        compiler_fence(Ordering::SeqCst);
        let is_still_owner = is_owner();
        if !is_still_owner {
            // Release: whoever reads this is still ordered after our last guard.
            self.entered.store(false, Ordering::Release);
        }
        is_still_owner
    }

    /// Takes the lock the ordinary way, and returns the flag that holds it.
    #[inline(never)]
    fn take(&self) -> Option<&AtomicBool> {
        // Acquire: pairs with each release of `taken`, which also orders `owner`.
        if self.taken.swap(true, Ordering::Acquire) {
            return None;
        }
        let owner = self.owner.load(Ordering::Relaxed);
        if owner == UNUSED && remote_fence::register() {
            self.owner.store(thread_token(), Ordering::Relaxed);
            self.entered.store(true, Ordering::Relaxed);
            self.taken.store(false, Ordering::Release);
            return Some(&self.entered);
        }
        // The owner comes here only while it holds the lock already.
        let is_reentered = owner == thread_token();
        if owner != SHARED && !is_reentered {
            self.owner.store(SHARED, Ordering::Relaxed);
            if owner != UNUSED {
                remote_fence::fence();
            }
        }
        // Acquire: pairs with the release of the owner's last guard.
        if is_reentered || self.entered.load(Ordering::Acquire) {
            self.taken.store(false, Ordering::Release);
            return None;
        }
        Some(&self.taken)
    }

    #[cold]
    fn lock_contended(&self) -> Guard<'_, T> {
        let mut backoff = Backoff::brief();
        loop {
            backoff.pause();
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
    }
}

pub(super) struct Guard<'a, T> {
    value: &'a UnsafeCell<T>,
    flag: &'a AtomicBool,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // Release: the next holder sees what this one did.
        self.flag.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_owner_keeps_out_itself_and_a_second_thread() {
        let lock = BiasedLock::new(());
        let is_free_elsewhere =
            || thread::scope(|scope| scope.spawn(|| lock.try_lock().is_some()).join().unwrap());
        drop(lock.lock());
        for _ in ["as its owner", "once it is shared"] {
            let guard = lock.lock();
            assert!(lock.try_lock().is_none());
            assert!(!is_free_elsewhere());
            drop(guard);
            assert!(is_free_elsewhere());
        }
    }

    #[test]
    fn no_update_is_lost_while_the_bias_ends() {
        const TURNS: usize = 2000;
        let locks = Vec::from_iter((0..300).map(|_| BiasedLock::new(0)));
        let count = || locks.iter().for_each(|lock| (0..TURNS).for_each(|_| *lock.lock() += 1));
        thread::scope(|scope| {
            scope.spawn(count);
            count();
        });
        assert!(locks.iter().all(|lock| *lock.lock() == 2 * TURNS));
    }
}

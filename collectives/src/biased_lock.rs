//! A mutex that costs no atomic read-modify-write for as long as only one thread uses it.
//!
//! Such an instruction waits for all earlier stores, and a message's store is a cache miss. Most
//! programs communicate from one thread, so the first to take the lock many times in a row owns it, and
//! enters with plain loads and stores. Another thread ends that with one [`remote_fence`], until the
//! same owner has again had a streak.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, compiler_fence};

use farside_core::arch::thread_token;
use farside_core::progress::Backoff;
use farside_rma::one_sided::remote_fence;

/// No thread's token.
const NOBODY: usize = 0;
/// The streak that a thread needs. It doubles whenever the bias ends, since that costs a fence.
const FIRST_STREAK: u32 = 16;
const MOST_DOUBLINGS: u32 = 10;

/// Like [`farside_core::Lock`], it may be held across a wait.
#[derive(Default)]
pub struct BiasedLock<T> {
    /// It changes only under `taken`.
    owner: AtomicUsize,
    /// Whether the owner holds the lock, or is about to find out whether it may.
    entered: AtomicBool,
    /// The ordinary lock, for all but the owner.
    taken: AtomicBool,
    /// Guarded by `taken`.
    history: UnsafeCell<History>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct History {
    /// The one thread that may ever own the lock, since it may write `entered` at any time.
    candidate: usize,
    last: usize,
    streak: u32,
    biases: u32,
}

impl History {
    /// Notes that `thread` has taken the lock, and says whether it should own it.
    fn earns_bias(&mut self, thread: usize) -> bool {
        self.streak = if self.last == thread { self.streak.saturating_add(1) } else { 1 };
        self.last = thread;
        let has_earned = self.streak == FIRST_STREAK << self.biases.min(MOST_DOUBLINGS)
            && [NOBODY, thread].contains(&self.candidate)
            && remote_fence::register();
        if has_earned {
            (self.candidate, self.biases) = (thread, self.biases.saturating_add(1));
        }
        has_earned
    }
}

// SAFETY: one guard at a time reaches the value, and each is ordered after the one before.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// An unlocked one.
    pub fn new(value: T) -> Self {
        let (owner, entered, taken, history) = Default::default();
        Self { owner, entered, taken, history, value: UnsafeCell::new(value) }
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// Takes the lock if it is free.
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
        let (owner, thread) = (self.owner.load(Ordering::Relaxed), thread_token());
        // The owner comes here only while it holds the lock already.
        if owner != NOBODY && owner != thread {
            self.owner.store(NOBODY, Ordering::Relaxed);
            remote_fence::fence();
        }
        // Acquire: pairs with the release of the owner's last guard.
        if owner == thread || self.entered.load(Ordering::Acquire) {
            self.taken.store(false, Ordering::Release);
            return None;
        }
        // SAFETY: we hold `taken`.
        if !unsafe { &mut *self.history.get() }.earns_bias(thread) {
            return Some(&self.taken);
        }
        self.owner.store(thread, Ordering::Relaxed);
        self.entered.store(true, Ordering::Relaxed);
        self.taken.store(false, Ordering::Release);
        Some(&self.entered)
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

/// A held [`BiasedLock`].
pub struct Guard<'a, T> {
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
        for streak in [FIRST_STREAK, 0, 2 * FIRST_STREAK] {
            (0..streak).for_each(|_| drop(lock.lock()));
            assert_eq!(lock.owner.load(Ordering::Relaxed) == thread_token(), streak != 0);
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

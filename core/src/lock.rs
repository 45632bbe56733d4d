//! A mutex that may be held across a wait.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::lock_api::{self, GuardSend, RawMutex};

use crate::progress::Backoff;

/// A mutex whose waiters go through [`crate::host`].
///
/// Use it wherever the holder may wait or post to a fabric. A plain mutex would stop a simulator,
/// whose threads all share one operating-system thread. It has nobody to wake, so unlocking it is a
/// plain store.
pub type Lock<T> = lock_api::Mutex<RawLock, T>;

/// A held [`Lock`].
pub type Guard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;

/// The flag inside a [`Lock`].
pub struct RawLock(AtomicBool);

// SAFETY: only the thread that finds the flag clear as it sets it holds the lock.
unsafe impl RawMutex for RawLock {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        // Acquire here, and Release in `unlock`: the usual order of a lock.
        !self.0.swap(true, Ordering::Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Ordering::Release);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        // Relaxed: the answer is only a hint.
        self.0.load(Ordering::Relaxed)
    }
}

impl RawLock {
    #[cold]
    fn lock_contended(&self) {
        let mut backoff = Backoff::brief();
        while self.is_locked() || !self.try_lock() {
            backoff.pause();
        }
    }
}

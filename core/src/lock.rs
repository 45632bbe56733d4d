//! A mutex that may be held across a wait.

use parking_lot::{Mutex, MutexGuard};

use crate::progress::Backoff;

/// A mutex whose waiters go through [`crate::host`].
///
/// Use it wherever the holder may wait or post to a fabric. A plain mutex would stop a simulator,
/// whose threads all share one operating-system thread.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    /// An unlocked `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Takes the lock, waiting for it if need be.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }

    /// The value, which `&mut` proves nobody else holds.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        let mut backoff = Backoff::brief();
        loop {
            backoff.pause();
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
    }
}

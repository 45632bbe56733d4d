//! The shared memory in which a rank's neighbours leave events for its checker.
//!
//! They all append under one lock, so the events lie in an order that agrees with every order between
//! their causes. The owner takes them before it looks at its ledger.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use farside_core::host;

const CAPACITY: usize = (64 << 10) - 16;

/// All zeros is an empty one.
#[repr(C)]
pub(crate) struct Log {
    /// Acquire and Release: it guards the bytes.
    is_locked: AtomicBool,
    /// Relaxed: whatever tells the owner of an event's cause was written after it.
    len: AtomicUsize,
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

// SAFETY: the bytes are touched only under the lock.
unsafe impl Sync for Log {}

impl Log {
    pub(super) fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }

    /// Says whether there was room.
    pub(super) fn append(&self, events: &[u8]) -> bool {
        self.locked(|bytes, len| {
            let room = bytes.get_mut(*len..*len + events.len());
            room.map(|room| room.copy_from_slice(events))
                .inspect(|()| *len += events.len())
                .is_some()
        })
    }

    pub(super) fn take(&self) -> Vec<u8> {
        self.locked(|bytes, len| bytes[..std::mem::take(len)].into())
    }

    fn locked<T>(&self, work: impl FnOnce(&mut [u8], &mut usize) -> T) -> T {
        while self.is_locked.swap(true, Ordering::Acquire) {
            host::yield_now();
        }
        let mut len = self.len();
        // SAFETY: we hold the lock.
        let result = work(unsafe { &mut *self.bytes.get() }, &mut len);
        self.len.store(len, Ordering::Relaxed);
        self.is_locked.store(false, Ordering::Release);
        result
    }
}

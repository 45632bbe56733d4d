//! The shared memory in which a rank's neighbours leave events for its checker.
//!
//! They all append under one lock, so the events lie in an order that agrees with every order between
//! their causes. The owner takes them before it looks at its ledger. It needs no lock for that, so an
//! owner that is stopped holds nobody up until its log is full.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use farside_core::arch::prefetch_for_write;
use farside_core::host;

const CAPACITY: usize = (64 << 10) - 24;
const CACHE_LINE: usize = 64;
const LINES_AHEAD: usize = 4;

/// A circular buffer. All zeros is an empty one.
#[repr(C)]
pub(crate) struct Log {
    /// Acquire and Release: it orders the writers.
    is_locked: AtomicBool,
    /// How many bytes there have ever been. Acquire and Release: it publishes them.
    appended: AtomicUsize,
    /// Acquire and Release: their places are written again only after they have been read.
    taken: AtomicUsize,
    /// Those from `taken` to `appended` are the owner's, and the rest belong to the lock.
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

impl Log {
    pub(super) fn len(&self) -> usize {
        let taken = self.taken.load(Acquire);
        self.appended.load(Acquire) - taken
    }

    /// Says whether there was room.
    pub(super) fn append(&self, events: &[u8]) -> bool {
        while self.is_locked.swap(true, Acquire) {
            host::yield_now();
        }
        let has_room = self.len() + events.len() <= CAPACITY;
        if has_room {
            let end = self.appended.load(Acquire);
            let [first, second] = self.places(end, events.len());
            let (front, back) = events.split_at(first.len());
            for (place, part) in [(first, front), (second, back)] {
                // SAFETY: we hold the lock, and the owner has taken what was there.
                unsafe { &mut *place }.copy_from_slice(part);
            }
            self.appended.store(end + events.len(), Release);
            // The owner's cache has the next lines from the last lap, and a store would wait for them.
            let ahead = (1..=LINES_AHEAD).map(|line| end + events.len() + line * CACHE_LINE);
            ahead.for_each(|position| prefetch_for_write(self.places(position, 0)[0].cast()));
        }
        self.is_locked.store(false, Release);
        has_room
    }

    /// # Safety
    /// Only the owner takes, and one thread at a time.
    pub(super) unsafe fn take(&self) -> Vec<u8> {
        let (start, len) = (self.taken.load(Acquire), self.len());
        // SAFETY: these have been appended, and no writer has them until we count them as taken.
        let events = self.places(start, len).map(|place| unsafe { &*place }).concat();
        self.taken.store(start + len, Release);
        events
    }

    /// Where `len` bytes from `position` on lie: up to the end of the buffer, and then from its start.
    fn places(&self, position: usize, len: usize) -> [*mut [u8]; 2] {
        let (start, offset) = (self.bytes.get().cast::<u8>(), position % CAPACITY);
        let front = len.min(CAPACITY - offset);
        [(start.wrapping_add(offset), front), (start, len - front)]
            .map(|(at, len)| std::ptr::slice_from_raw_parts_mut(at, len))
    }
}

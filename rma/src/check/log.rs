//! The shared memory in which a rank's neighbours leave events for its checker.
//!
//! They all append under one lock, so the events lie in an order that agrees with every order between
//! their causes. The owner takes them before it looks at its ledger. It needs no lock for that, so an
//! owner that is stopped holds nobody up until its log is full.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use farside_core::host;

const CAPACITY: usize = (64 << 10) - 24;

/// A circular buffer. All zeros is an empty one.
#[repr(C)]
pub(crate) struct Log {
    /// Acquire and Release: it orders the writers.
    is_locked: AtomicBool,
    /// How many bytes there have ever been. Acquire and Release: it publishes them.
    appended: AtomicUsize,
    /// Acquire and Release: their places are written again only after they have been read.
    taken: AtomicUsize,
    /// Relaxed: the two counts order them.
    bytes: [AtomicU8; CAPACITY],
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
            self.places_from(end).zip(events).for_each(|(place, &byte)| place.store(byte, Relaxed));
            self.appended.store(end + events.len(), Release);
        }
        self.is_locked.store(false, Release);
        has_room
    }

    /// For one thread of the owner at a time.
    pub(super) fn take(&self) -> Vec<u8> {
        let (start, len) = (self.taken.load(Acquire), self.len());
        let events = Vec::from_iter(self.places_from(start).take(len).map(|it| it.load(Relaxed)));
        self.taken.store(start + len, Release);
        events
    }

    fn places_from(&self, position: usize) -> impl Iterator<Item = &AtomicU8> {
        let (before, after) = self.bytes.split_at(position % CAPACITY);
        after.iter().chain(before)
    }
}

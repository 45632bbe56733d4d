//! Stands in for the `sync` module of the production code.

use std::sync::atomic::Ordering::{self, SeqCst};

/// Low, so that the gate reopens within a model.
pub const REOPEN_AFTER: u32 = 1;

pub struct Backoff;

impl Backoff {
    pub fn brief() -> Self {
        Self
    }

    pub fn pause(&mut self) {
        loom::thread::yield_now();
    }
}

/// Loom takes a `SeqCst` access for an `AcqRel` one, but knows `SeqCst` fences. So a `SeqCst` write
/// is followed by one here, as it is on x86-64. A weaker write gets none.
#[derive(Default)]
pub struct AtomicU32(loom::sync::atomic::AtomicU32);

impl std::ops::Deref for AtomicU32 {
    type Target = loom::sync::atomic::AtomicU32;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl AtomicU32 {
    pub fn store(&self, value: u32, order: Ordering) {
        self.0.store(value, order);
        fence_if_sequential(order);
    }

    pub fn compare_exchange(
        &self,
        old: u32,
        new: u32,
        order: Ordering,
        failure: Ordering,
    ) -> Result<u32, u32> {
        self.0.compare_exchange(old, new, order, failure).inspect(|_| fence_if_sequential(order))
    }
}

fn fence_if_sequential(order: Ordering) {
    if order == SeqCst {
        loom::sync::atomic::fence(SeqCst);
    }
}

//! Stands in for the `sync` module of the production code.

use std::sync::atomic::Ordering::SeqCst;

pub use loom::sync::atomic::AtomicU32;

/// Low, so that the gate opens within a model.
pub const OPEN_AFTER: u32 = 1;

pub struct Backoff;

impl Backoff {
    pub fn brief() -> Self {
        Self
    }

    pub fn pause(&mut self) {
        loom::thread::yield_now();
    }
}

/// `membarrier` promises that a light and a heavy fence together act as two full ones.
pub fn light_fence() {
    loom::sync::atomic::fence(SeqCst);
}

pub use light_fence as heavy_fence;

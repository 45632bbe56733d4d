//! Accumulate, fetch-and-op and compare-and-swap.
//!
//! Each element is updated by one of three [routes](route::Route), and all three are atomic with
//! each other. A target's memory is interleaved over a few *stripes*. Each has a lock, which the
//! locked route takes, and a *gate*, which keeps the other two out meanwhile: [`gate`] where CPUs
//! execute the atomics, and [`lease`] where the NIC does.

pub(crate) mod cpu;
pub(crate) mod gate;
pub(crate) mod lease;
mod lease_state;
pub(crate) mod pieces;
pub(crate) mod route;
pub(crate) mod slots;
pub(crate) mod stripes;
pub(crate) mod update;

/// What the model checker replaces in [`gate`] and [`lease_state`].
mod sync {
    pub(super) use std::sync::atomic::AtomicU32;
    use std::sync::atomic::{Ordering, compiler_fence};

    pub(super) use farside_core::progress::Backoff;
    pub(super) use farside_fabrics::shm::remote_fence::fence as heavy_fence;

    /// Closing the gate takes microseconds, so a long run of small updates must pay for it.
    pub(super) const OPEN_AFTER: u32 = 512;

    /// A full fence as far as any [`heavy_fence`] is concerned.
    #[inline(always)]
    pub(super) fn light_fence() {
        compiler_fence(Ordering::SeqCst);
    }
}

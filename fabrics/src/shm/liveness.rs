//! Noticing that a neighbour has died, with no descriptor, process id or polling.
//!
//! Each rank has a monitor thread, which owns a robust futex in the rank's shared memory. However
//! the process ends, the kernel then marks that futex and wakes whoever waits on it. The monitors
//! of a node form a ring: each waits on the next rank's futex, and passes a death on by marking its
//! own.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use farside_core::{Rank, host};
use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

/// Lies in a rank's shared memory. All zeros means that the rank has not joined, or has left.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Liveness {
    /// Acquire and Release: it publishes `first_dead`.
    futex: AtomicU32,
    /// If the rank has passed on another's death, that rank plus 1.
    first_dead: AtomicUsize,
}

/// The kernel's `robust_list_head`, for a list of one entry.
#[repr(C)]
struct RobustList {
    first: *const *const RobustList,
    futex_offset: isize,
    pending: usize,
}

impl Liveness {
    /// Runs `body` on this thread. If the process ends meanwhile, [`Self::await_death`] returns.
    /// The thread can use no robust mutex of the C library afterwards.
    pub(crate) fn while_alive(&self, body: impl FnOnce()) {
        let set_list = |list: *const RobustList| {
            // SAFETY: the kernel reads the list only when this thread ends, and it is null by then
            // unless the process is killed inside `body`.
            unsafe { libc::syscall(libc::SYS_set_robust_list, list, size_of::<RobustList>()) }
        };
        let mut entry: *const RobustList = std::ptr::null();
        let futex_offset = self.futex.as_ptr().addr().wrapping_sub((&raw const entry).addr());
        let list =
            RobustList { first: &raw const entry, futex_offset: futex_offset as isize, pending: 0 };
        // SAFETY: it is our variable. The write is volatile because only the kernel reads it.
        unsafe { (&raw mut entry).write_volatile(&raw const list) };
        set_list(&raw const list);
        self.futex.fetch_or(rustix::thread::gettid().as_raw_nonzero().get() as u32, AcqRel);
        body();
        self.futex.fetch_and(!FUTEX_TID_MASK, AcqRel);
        set_list(std::ptr::null());
    }

    /// Whether the rank has joined, and has neither left nor died.
    pub(crate) fn is_present(&self) -> bool {
        self.futex.load(Acquire) & FUTEX_TID_MASK != 0
    }

    /// Whether the rank has died, or has passed on a death.
    pub(crate) fn has_died(&self) -> bool {
        self.futex.load(Acquire) & FUTEX_OWNER_DIED != 0
    }

    /// Sleeps until `owner` dies or passes on a death, and returns the rank that died. Returns
    /// `None` if `is_cancelled`, which it asks again after each [`Self::interrupt`].
    pub(crate) fn await_death(&self, owner: Rank, is_cancelled: impl Fn() -> bool) -> Option<Rank> {
        loop {
            let seen = self.futex.fetch_or(FUTEX_WAITERS, AcqRel) | FUTEX_WAITERS;
            if is_cancelled() {
                return None;
            } else if seen & FUTEX_OWNER_DIED != 0 {
                return Some(self.first_dead.load(Relaxed).checked_sub(1).unwrap_or(owner));
            }
            host::sleep_while(&self.futex, seen, Duration::MAX);
        }
    }

    /// Wakes the thread in [`Self::await_death`], even one that is about to sleep.
    pub(crate) fn interrupt(&self) {
        self.futex.fetch_and(!FUTEX_WAITERS, AcqRel);
        host::wake_all(&self.futex);
    }

    /// Tells whoever watches this rank that `dead` has died.
    pub(crate) fn pass_on(&self, dead: Rank) {
        self.first_dead.store(dead + 1, Relaxed);
        self.futex.fetch_or(FUTEX_OWNER_DIED, Release);
        host::wake_all(&self.futex);
    }
}

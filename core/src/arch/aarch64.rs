//! AArch64.

use std::arch::asm;
use std::sync::atomic::{Ordering, fence};

use super::DenseLoop;

/// Copies `N` bytes, a power of two up to 16, with one load and one store at any alignment.
#[inline(always)]
pub(crate) unsafe fn copy_fixed<const N: usize>(to: *mut u8, from: *const u8) {
    macro_rules! through {
        ($class:ident, $load:literal, $store:literal) => {
            asm!($load, $store, from = in(reg) from, to = in(reg) to, value = out($class) _,
                 options(nostack, preserves_flags))
        };
    }
    // SAFETY: the instructions touch only the `N` bytes at each pointer, which the caller vouches
    // for, and need no alignment in normal memory.
    unsafe {
        match N {
            1 => through!(reg, "ldrb {value:w}, [{from}]", "strb {value:w}, [{to}]"),
            2 => through!(reg, "ldrh {value:w}, [{from}]", "strh {value:w}, [{to}]"),
            4 => through!(reg, "ldr {value:w}, [{from}]", "str {value:w}, [{to}]"),
            8 => through!(reg, "ldr {value:x}, [{from}]", "str {value:x}, [{to}]"),
            16 => through!(vreg, "ldr {value:q}, [{from}]", "str {value:q}, [{to}]"),
            _ => unreachable!(),
        }
    }
}

/// Runs the loop. NEON is part of the baseline, so there is nothing to choose.
pub(crate) unsafe fn vectorised<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
    // SAFETY: the caller meets the loop's conditions.
    unsafe { L::run(target, operand, count) }
}

/// The bytes of a `long double` that are not padding.
pub const LONG_DOUBLE_BYTES: usize = 16;

/// A nonzero number that no other live thread of this process has.
#[inline(always)]
pub fn thread_token() -> usize {
    let token;
    // SAFETY: it only reads the thread pointer.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) token, options(nostack, preserves_flags, nomem, pure))
    };
    token
}

/// A full fence. This CPU may reorder any two accesses, so it can never be left out.
#[derive(Debug, Default)]
pub struct LazyFence(());

impl LazyFence {
    /// Follows plain stores that the next [`Self::fence`] must cover.
    #[inline(always)]
    pub fn note_stores(&self) {}

    /// Orders this thread's loads, read-modify-writes and noted stores before all that follows.
    #[inline(always)]
    pub fn fence(&self) {
        fence(Ordering::SeqCst);
    }
}

/// Whether the C library may copy these ranges far more slowly than others.
#[inline(always)]
pub(super) fn copies_slowly(_to: *mut u8, _from: *const u8, _len: usize) -> bool {
    false
}

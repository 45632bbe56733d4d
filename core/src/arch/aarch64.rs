//! AArch64.

use std::arch::asm;
use std::sync::atomic::{Ordering, fence};

use super::{DenseLoop, racy};

pub(crate) type Vector128 = std::arch::aarch64::uint8x16_t;

racy! {
    u8: reg, "ldrb {value:w}, [{at}]", "strb {value:w}, [{at}]";
    u16: reg, "ldrh {value:w}, [{at}]", "strh {value:w}, [{at}]";
    u32: reg, "ldr {value:w}, [{at}]", "str {value:w}, [{at}]";
    u64: reg, "ldr {value:x}, [{at}]", "str {value:x}, [{at}]";
    f32: vreg, "ldr {value:s}, [{at}]", "str {value:s}, [{at}]";
    f64: vreg, "ldr {value:d}, [{at}]", "str {value:d}, [{at}]";
    Vector128: vreg, "ldr {value:q}, [{at}]", "str {value:q}, [{at}]";
}

/// Runs the loop. NEON is part of the baseline, so there is nothing to choose.
pub(crate) unsafe fn vectorised<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
    // SAFETY: the caller meets the loop's conditions.
    unsafe { L::run::<Vector128>(target, operand, count) }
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

/// Asks for a cache line that is about to be written.
#[inline(always)]
pub fn prefetch_for_write(at: *mut u8) {
    // SAFETY: it is only a hint, at any address.
    unsafe {
        asm!("prfm pstl1keep, [{}]", in(reg) at, options(nostack, preserves_flags, readonly))
    };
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

/// Begins to load the cache line at any address.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: it never faults, and changes no state that a program can see.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
    };
}

/// Whether the C library may copy these ranges far more slowly than others.
#[inline(always)]
pub(super) fn copies_slowly(_to: *mut u8, _from: *const u8, _len: usize) -> bool {
    false
}

/// Makes a client request of Valgrind, and returns its answer. Outside Valgrind that is 0.
#[inline(always)]
pub(crate) fn valgrind_request(request: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so natively this changes nothing.
    unsafe {
        asm!("ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61",
             "orr x10, x10, x10", in("x4") request, inout("x3") answer, options(nostack))
    };
    answer
}

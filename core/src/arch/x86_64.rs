//! x86-64.

use std::arch::asm;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};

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
    // for, and need no alignment.
    unsafe {
        match N {
            1 => through!(reg, "movzx {value:e}, byte ptr [{from}]", "mov [{to}], {value:l}"),
            2 => through!(reg, "movzx {value:e}, word ptr [{from}]", "mov [{to}], {value:x}"),
            4 => through!(reg, "mov {value:e}, [{from}]", "mov [{to}], {value:e}"),
            8 => through!(reg, "mov {value}, [{from}]", "mov [{to}], {value}"),
            16 => through!(xmm_reg, "movups {value}, [{from}]", "movups [{to}], {value}"),
            _ => unreachable!(),
        }
    }
}

/// Whether the C library may copy these ranges far more slowly than others. Before 2.40 glibc uses
/// `rep movsb` for them, which on Zen 3 and 4 takes 20 times as long if the destination is just
/// ahead of the source within a page: as a large `malloc` is of a window.
#[inline(always)]
pub(super) fn copies_slowly(to: *mut u8, from: *const u8, len: usize) -> bool {
    (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096)) && len < 1 << 20
}

/// Runs the loop with AVX2 if this processor has it. AVX-512 gains only while both arrays are in
/// the first-level cache, and loses beyond the second.
pub(crate) unsafe fn vectorised<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
    #[target_feature(enable = "avx2")]
    unsafe fn with_avx2<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
        // SAFETY: the caller meets the loop's conditions.
        unsafe { L::run(target, operand, count) }
    }
    // SAFETY: the caller meets the loop's conditions, and AVX2 is used only where it is present.
    unsafe {
        if is_x86_feature_detected!("avx2") {
            with_avx2::<L>(target, operand, count)
        } else {
            L::run(target, operand, count)
        }
    }
}

/// The bytes of a `long double` that are not padding.
pub const LONG_DOUBLE_BYTES: usize = 10;

/// A nonzero number that no other live thread of this process has.
#[inline(always)]
pub fn thread_token() -> usize {
    let token;
    // SAFETY: the ABI keeps the thread pointer in the first word of the thread's own block.
    unsafe {
        asm!("mov {}, fs:0", out(reg) token, options(nostack, preserves_flags, readonly, pure))
    };
    token
}

/// A full fence that costs nothing here unless plain stores have been noted since the last.
///
/// This CPU reorders only a plain store with a later load, and makes stores visible in order. So a
/// thread that finds the note clear, whoever cleared it, knows that its own note has left its store
/// buffer, and so have the stores before that.
#[derive(Debug, Default)]
pub struct LazyFence(AtomicBool);

impl LazyFence {
    /// Follows plain stores that the next [`Self::fence`] must cover.
    #[inline(always)]
    pub fn note_stores(&self) {
        // Release: keeps the compiler from moving those stores after it.
        self.0.store(true, Ordering::Release);
    }

    /// Orders this thread's loads, read-modify-writes and noted stores before all that follows.
    #[inline(always)]
    pub fn fence(&self) {
        compiler_fence(Ordering::SeqCst);
        // Acquire: keeps the compiler from moving later loads before it.
        if self.0.load(Ordering::Acquire) {
            self.0.store(false, Ordering::Relaxed);
            fence(Ordering::SeqCst);
        }
    }
}

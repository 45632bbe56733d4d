//! x86-64.

use std::arch::asm;
use std::arch::x86_64::{__m128i, __m256i, __m512i};
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};

use super::{DenseLoop, racy};

pub(crate) type Vector128 = __m128i;

racy! {
    u8: reg_byte, "mov {value}, [{at}]", "mov [{at}], {value}";
    u16: reg, "movzx {value:e}, word ptr [{at}]", "mov [{at}], {value:x}";
    u32: reg, "mov {value:e}, [{at}]", "mov [{at}], {value:e}";
    u64: reg, "mov {value}, [{at}]", "mov [{at}], {value}";
    f32: xmm_reg, "movss {value}, [{at}]", "movss [{at}], {value}";
    f64: xmm_reg, "movsd {value}, [{at}]", "movsd [{at}], {value}";
    __m128i: xmm_reg, "movups {value}, [{at}]", "movups [{at}], {value}";
    #[target_feature(enable = "avx2")]
    __m256i: ymm_reg, "vmovups {value}, [{at}]", "vmovups [{at}], {value}";
    #[target_feature(enable = "avx512f")]
    __m512i: zmm_reg, "vmovups {value}, [{at}]", "vmovups [{at}], {value}";
}

/// Begins to load the cache line at any address.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: it never faults, and changes no state that a program can see.
    unsafe {
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
    };
}

/// Whether the C library may copy these ranges far more slowly than others. Before 2.40 glibc uses
/// `rep movsb` for them, which on Zen 3 and 4 takes 20 times as long if the destination is just
/// ahead of the source within a page: as a large `malloc` is of a window.
#[inline(always)]
pub(super) fn copies_slowly(to: *mut u8, from: *const u8, len: usize) -> bool {
    (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096)) && len < 1 << 20
}

/// Runs the loop with the vectors that suit this processor and the arrays' length.
pub(crate) unsafe fn vectorised<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
    /// AVX-512 loses once the arrays leave the second-level cache.
    const LONGEST_FOR_AVX512: usize = 256 << 10;

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn with_avx512<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
        // SAFETY: the caller meets the loop's conditions.
        unsafe { L::run::<__m512i>(target, operand, count) }
    }
    #[target_feature(enable = "avx2")]
    unsafe fn with_avx2<L: DenseLoop>(target: *mut u8, operand: *const u8, count: usize) {
        // SAFETY: the caller meets the loop's conditions.
        unsafe { L::run::<__m256i>(target, operand, count) }
    }
    // SAFETY: the caller meets the loop's conditions, and each extension is used only where it is
    // present.
    unsafe {
        if count * L::WIDTH <= LONGEST_FOR_AVX512 && has_fast_avx512() {
            with_avx512::<L>(target, operand, count)
        } else if is_x86_feature_detected!("avx2") {
            with_avx2::<L>(target, operand, count)
        } else {
            L::run::<__m128i>(target, operand, count)
        }
    }
}

/// Processors from before VBMI2 lower their clock for a while after any 512-bit arithmetic.
#[inline(always)]
fn has_fast_avx512() -> bool {
    is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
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

/// Asks for a cache line that is about to be written.
#[inline(always)]
pub fn prefetch_for_write(at: *mut u8) {
    // SAFETY: it is only a hint, at any address.
    unsafe { asm!("prefetchw [{}]", in(reg) at, options(nostack, preserves_flags, readonly)) };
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

/// Makes a client request of Valgrind, and returns its answer. Outside Valgrind that is 0.
#[inline(always)]
pub(crate) fn valgrind_request(request: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so natively this changes only the flags.
    unsafe {
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
             in("rax") request, inout("rdx") answer, options(nostack))
    };
    answer
}

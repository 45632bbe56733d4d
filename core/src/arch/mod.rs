//! Everything that depends on the processor.

use std::ffi::c_void;
use std::sync::atomic::fence;

mod acquire;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use acquire::acquiring;
pub use native::{LONG_DOUBLE_BYTES, LazyFence, prefetch, prefetch_for_write, thread_token};
pub(crate) use native::{Vector128, valgrind_request, vectorised};

/// A register's worth of memory that another process, thread or NIC may be writing at the same time.
///
/// Both accesses are assembly, so a race yields stale or mixed bytes rather than undefined
/// behaviour. They work at any alignment, and order nothing.
pub(crate) trait Racy: Copy {
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut u8);
}

impl<T: Racy> Racy for [T; 2] {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for both halves.
        unsafe { [T::load(from), T::load(from.add(size_of::<T>()))] }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: as above.
        unsafe {
            self[0].store(to);
            self[1].store(to.add(size_of::<T>()));
        }
    }
}

/// Implements [`Racy`] for each type, from its class of register and its two instructions.
macro_rules! racy {
    ($($(#[$attribute:meta])* $type:ty: $class:ident, $load:literal, $store:literal;)*) => {$(
        impl super::Racy for $type {
            $(#[$attribute])*
            #[inline]
            unsafe fn load(from: *const u8) -> Self {
                let value;
                // SAFETY: it reads only the value's bytes, which the caller vouches for.
                unsafe {
                    asm!($load, at = in(reg) from, value = lateout($class) value,
                         options(nostack, preserves_flags, readonly))
                };
                value
            }

            $(#[$attribute])*
            #[inline]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: it writes only the value's bytes, which the caller vouches for.
                unsafe {
                    asm!($store, at = in(reg) to, value = in($class) self,
                         options(nostack, preserves_flags))
                };
            }
        }
    )*};
}
use racy;

/// A loop over two arrays that is worth compiling once for each width of SIMD register.
pub(crate) trait DenseLoop {
    /// The bytes of one element.
    const WIDTH: usize;

    /// Must be `#[inline(always)]`, to take on the instruction set of its caller.
    unsafe fn run<Vector: Racy>(target: *mut u8, operand: *const u8, count: usize);
}

/// Copies `N` bytes, a power of two up to 16, with one load and one store.
#[inline(always)]
pub(crate) unsafe fn copy_fixed<const N: usize>(to: *mut u8, from: *const u8) {
    // SAFETY: each arm moves `N` bytes, which the caller vouches for.
    unsafe {
        match N {
            1 => u8::load(from).store(to),
            2 => u16::load(from).store(to),
            4 => u32::load(from).store(to),
            8 => u64::load(from).store(to),
            16 => Vector128::load(from).store(to),
            _ => unreachable!(),
        }
    }
}

/// Copies `len` bytes that another process, thread or NIC may be writing at the same time.
///
/// The compiler cannot see into the copy, so a race yields stale or mixed bytes rather than
/// undefined behaviour. It orders nothing. In a copy of 1, 2, 4, 8 or 16 bytes no aligned word is
/// torn. The two ranges may overlap.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
pub unsafe fn copy_racy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm copies exactly `len` bytes, which the caller vouches for.
    unsafe {
        // The commonest length skips the jump table.
        if len == 8 {
            return u64::load(from).store(to);
        }
        std::hint::cold_path();
        match len {
            0 => {}
            1 => u8::load(from).store(to),
            2 => u16::load(from).store(to),
            3 => copy_ends::<u16>(to, from, len),
            4 => u32::load(from).store(to),
            5..8 => copy_ends::<u32>(to, from, len),
            8..=16 => copy_ends::<u64>(to, from, len),
            17..=32 => copy_ends::<Vector128>(to, from, len),
            _ => copy_any(to, from, len),
        }
    }
}

/// [`copy_racy`] out of memory that other ranks write, which the caller's later loads and stores
/// cannot overtake.
///
/// # Safety
///
/// As for [`copy_racy`].
#[inline(always)]
pub unsafe fn copy_acquire(to: *mut u8, from: *const u8, len: usize) {
    acquiring(
        #[inline(always)]
        // SAFETY: passed on from the caller.
        || unsafe { copy_racy(to, from, len) },
    )
}

/// Copies from one to two `T`s' worth of bytes with two moves that overlap: far faster than a call.
#[inline(always)]
pub(crate) unsafe fn copy_ends<T: Racy>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<T>();
    // SAFETY: both moves lie within the `len` bytes, which the caller vouches for.
    unsafe {
        let (head, tail) = (T::load(from), T::load(from.add(last)));
        head.store(to);
        tail.store(to.add(last));
    }
}

/// [`copy_racy`] without the cases for short lengths.
#[inline(always)]
pub(crate) unsafe fn copy_any(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        match len > SAFE_STEP && native::copies_slowly(to, from, len) {
            true => copy_in_steps(to, from, len),
            false => call_memmove(to, from, len),
        }
    }
}

/// The C library copies this much with vector loops, which no placing of the ranges upsets.
const SAFE_STEP: usize = 2048;

#[cold]
unsafe fn copy_in_steps(to: *mut u8, from: *const u8, len: usize) {
    let step = if to.addr().abs_diff(from.addr()) < len { len } else { SAFE_STEP };
    for at in (0..len).step_by(step) {
        // SAFETY: each step lies within the ranges, which are copied whole if they overlap.
        unsafe { call_memmove(to.add(at), from.add(at), step.min(len - at)) };
    }
}

#[inline(always)]
unsafe fn call_memmove(to: *mut u8, from: *const u8, len: usize) {
    type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    unsafe extern "C" {
        fn memmove(to: *mut c_void, from: *const c_void, len: usize) -> *mut c_void;
    }
    static MEMMOVE: Memmove = memmove;
    // SAFETY: the static is initialised, and the caller vouches for the ranges. The volatile read
    // keeps the compiler from recognising the function and assuming that nothing races with it.
    unsafe { (&raw const MEMMOVE).read_volatile()(to.cast(), from.cast(), len) };
}

/// The addresses of scattered elements that are to be written, each asked for well before its turn.
/// A CPU by itself would get the right to write their cache lines one after another.
#[inline(always)]
pub fn prefetching(places: impl Iterator<Item = *mut u8> + Clone) -> impl Iterator<Item = *mut u8> {
    const AHEAD: usize = 32;
    let mut later = places.clone();
    later.by_ref().take(AHEAD).for_each(prefetch_for_write);
    places.inspect(move |_| later.next().map_or((), prefetch_for_write))
}

/// The bytes of a C `long double` as those of an IEEE binary128.
pub fn long_double_to_binary128(value: [u8; 16]) -> [u8; 16] {
    let mut result = [0; 16];
    farside_long_double_to_binary128(&mut result, &value);
    result
}

/// The inverse of [`long_double_to_binary128`], rounded to nearest and padded with zeros.
pub fn long_double_from_binary128(value: [u8; 16]) -> [u8; 16] {
    let mut result = [0; 16];
    farside_long_double_from_binary128(&mut result, &value);
    result
}

// SAFETY: these match wide_float.c, and touch at most 16 bytes at each pointer.
unsafe extern "C" {
    safe fn farside_long_double_to_binary128(to: &mut [u8; 16], from: &[u8; 16]);
    safe fn farside_long_double_from_binary128(to: &mut [u8; 16], from: &[u8; 16]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_copy_is_exact_at_any_distance() {
        const LEN: usize = 5001;
        let before = Vec::from_iter((0..4 * 4096).map(|index| (index % 251) as u8));
        for distance in [1, 16, 32, 4096 + 16, 8192, 8192 + 1, 8192 + 31, 8192 + 32] {
            for (to, from) in [(distance, 0), (0, distance)] {
                let (mut found, mut expected) = (before.clone(), before.clone());
                expected.copy_within(from..from + LEN, to);
                let start = found.as_mut_ptr();
                // SAFETY: both ranges lie in the vector.
                unsafe { copy_racy(start.add(to), start.add(from), LEN) };
                assert!(found == expected, "from {from} to {to}");
            }
        }
    }
}

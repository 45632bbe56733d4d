//! Loading and storing the elements of a target.

use std::mem::MaybeUninit;

use half::f16;

use crate::arch::{Racy, copy_racy};

/// A value that fills `size_of::<Self>()` bytes of a target, any pattern of which is valid. A put
/// may race an update, so both accesses are [`Racy`].
pub(super) trait Stored: Copy {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        let mut value = MaybeUninit::<Self>::uninit();
        // SAFETY: the caller vouches for the bytes, and any pattern is valid.
        unsafe {
            copy_racy(value.as_mut_ptr().cast(), from, size_of::<Self>());
            value.assume_init()
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller vouches for the bytes.
        unsafe { copy_racy(to, (&raw const self).cast(), size_of::<Self>()) }
    }
}

/// Moves each type in a register, as the type after `as`.
macro_rules! stored_in_registers {
    ($($type:ty as $bits:ty),*) => {$(
        impl Stored for $type {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: passed on from the caller.
                bytemuck::cast(unsafe { <$bits as Racy>::load(from) })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: passed on from the caller.
                unsafe { Racy::store(bytemuck::cast::<_, $bits>(self), to) }
            }
        }
    )*};
}

stored_in_registers!(u8 as u8, u16 as u16, u32 as u32, u64 as u64, f32 as f32, f64 as f64);
stored_in_registers!(i8 as u8, i16 as u16, i32 as u32, i64 as u64, f16 as u16);
impl Stored for i128 {}
impl Stored for u128 {}

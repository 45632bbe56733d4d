//! `long double` and IEEE binary128, whose arithmetic is in `arch/wide_float.c`.

use std::cmp::Ordering;
use std::ffi::c_int;

use super::rules::{Arithmetic, Real};
use super::stored::Stored;
use crate::arch::{LONG_DOUBLE_BYTES, copy_racy};

macro_rules! wide_float {
    ($name:ident, $prefix:literal, $significant_bytes:expr) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(super) struct $name([u8; 16]);

        const _: () = {
            // SAFETY: these match wide_float.c, and touch no more than the values referred to.
            unsafe extern "C" {
                #[link_name = concat!($prefix, "_add")]
                safe fn add(target: &mut $name, operand: &$name);
                #[link_name = concat!($prefix, "_subtract")]
                safe fn subtract(target: &mut $name, operand: &$name);
                #[link_name = concat!($prefix, "_multiply")]
                safe fn multiply(target: &mut $name, operand: &$name);
                #[link_name = concat!($prefix, "_from_double")]
                safe fn from_double(to: &mut $name, from: &f64);
                #[link_name = concat!($prefix, "_compare")]
                safe fn compare(left: &$name, right: &$name) -> c_int;
            }

            impl Stored for $name {
                #[inline(always)]
                unsafe fn store(self, to: *mut u8) {
                    // SAFETY: the caller vouches for 16 bytes, and this writes no more.
                    unsafe { copy_racy(to, self.0.as_ptr(), $significant_bytes) }
                }
            }

            impl PartialEq for $name {
                fn eq(&self, other: &Self) -> bool {
                    compare(self, other) == 0
                }
            }

            impl PartialOrd for $name {
                fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                    let sign = compare(self, other);
                    (sign != 2).then(|| sign.cmp(&0))
                }
            }

            impl Arithmetic for $name {
                fn plus(mut self, other: Self) -> Self {
                    add(&mut self, &other);
                    self
                }

                fn times(mut self, other: Self) -> Self {
                    multiply(&mut self, &other);
                    self
                }
            }

            impl Real for $name {
                fn from_bool(truth: bool) -> Self {
                    let mut value = Self([0; 16]);
                    from_double(&mut value, &truth.into());
                    value
                }
            }

            impl std::ops::Sub for $name {
                type Output = Self;

                fn sub(mut self, other: Self) -> Self {
                    subtract(&mut self, &other);
                    self
                }
            }
        };
    };
}

wide_float!(LongDouble, "farside_long_double", LONG_DOUBLE_BYTES);
wide_float!(Quad, "farside_binary128", 16);

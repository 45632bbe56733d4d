//! What each operation does to one element.

use std::marker::PhantomData;

use half::f16;

use super::loops::{Elementwise, Rule};
use super::stored::Stored;

pub(super) trait Arithmetic: Stored {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub(super) trait Real: Arithmetic + PartialOrd {
    fn from_bool(truth: bool) -> Self;

    #[inline(always)]
    fn is_true(self) -> bool {
        self != Self::from_bool(false)
    }
}

macro_rules! primitives {
    ($plus:path, $times:path: $($type:ty),*) => {$(
        impl Real for $type {
            #[inline(always)]
            fn from_bool(truth: bool) -> Self {
                truth.into()
            }
        }

        impl Arithmetic for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )*};
}

primitives!(Self::wrapping_add, Self::wrapping_mul: i8, i16, i32, i64, i128);
primitives!(Self::wrapping_add, Self::wrapping_mul: u8, u16, u32, u64, u128);
primitives!(std::ops::Add::add, std::ops::Mul::mul: f32, f64);

impl Real for f16 {
    fn from_bool(truth: bool) -> Self {
        u8::from(truth).into()
    }
}

impl Arithmetic for f16 {
    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T>(T, T);

impl<T: Stored> Stored for Complex<T> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for both halves.
        unsafe { Self(T::load(from), T::load(from.add(size_of::<T>()))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller vouches for both halves. Each knows its own padding.
        unsafe {
            self.0.store(to);
            self.1.store(to.add(size_of::<T>()));
        }
    }
}

impl<T: Real + std::ops::Sub<Output = T>> Arithmetic for Complex<T> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0.plus(other.0), self.1.plus(other.1))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let (Self(a, b), Self(c, d)) = (self, other);
        Self(a.times(c) - b.times(d), a.times(d).plus(b.times(c)))
    }
}

macro_rules! rules {
    ($($name:ident<T: $bound:path> = |$old:ident, $operand:ident| $new:expr;)*) => {$(
        pub(super) struct $name<T>(PhantomData<T>);

        impl<T: Stored + $bound> Elementwise for $name<T> {
            type Value = T;

            #[inline(always)]
            fn combine($old: T, $operand: T) -> T {
                $new
            }
        }
    )*};
}

rules! {
    Sum<T: Arithmetic> = |a, b| a.plus(b);
    Prod<T: Arithmetic> = |a, b| a.times(b);
    Min<T: Real> = |a, b| if b < a { b } else { a };
    Max<T: Real> = |a, b| if b > a { b } else { a };
    LogicalAnd<T: Real> = |a, b| T::from_bool(a.is_true() & b.is_true());
    LogicalOr<T: Real> = |a, b| T::from_bool(a.is_true() | b.is_true());
    LogicalXor<T: Real> = |a, b| T::from_bool(a.is_true() ^ b.is_true());
    BitAnd<T: std::ops::BitAnd<Output = T>> = |a, b| a & b;
    BitOr<T: std::ops::BitOr<Output = T>> = |a, b| a | b;
    BitXor<T: std::ops::BitXor<Output = T>> = |a, b| a ^ b;
}

/// `MinLoc`, or with `MAX` `MaxLoc`, on a value `V` followed by an aligned index `I`.
pub(super) struct Locate<V, I, const MAX: bool>(PhantomData<(V, I)>);

impl<V: Real, I: Real, const MAX: bool> Rule for Locate<V, I, MAX> {
    const WIDTH: usize = size_of::<V>().next_multiple_of(size_of::<I>()) + size_of::<I>();

    #[inline(always)]
    unsafe fn update(target: *mut u8, operand: *const u8) {
        let index_at = Self::WIDTH - size_of::<I>();
        // SAFETY: both fields lie within the element, which the caller vouches for.
        unsafe {
            let (old, old_index) = (V::load(target), I::load(target.add(index_at)));
            let (new, new_index) = (V::load(operand), I::load(operand.add(index_at)));
            let better = if MAX { new > old } else { new < old };
            if better || (new == old && new_index < old_index) {
                new.store(target);
                new_index.store(target.add(index_at));
            }
        }
    }
}

/// `Replace` for the one element that has a hole.
pub(super) struct ReplaceShortInt;

impl Rule for ReplaceShortInt {
    const WIDTH: usize = 8;

    #[inline(always)]
    unsafe fn update(target: *mut u8, operand: *const u8) {
        // SAFETY: both fields lie within the element, which the caller vouches for.
        unsafe {
            i16::load(operand).store(target);
            i32::load(operand.add(4)).store(target.add(4));
        }
    }
}

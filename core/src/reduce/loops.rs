//! Turns a rule for one element into the loops of a kernel.

use crate::arch::{self, DenseLoop};

/// How to update one element.
pub(super) trait Rule {
    const WIDTH: usize;

    /// Touches only `WIDTH` bytes at each pointer, at any alignment. Must be `#[inline(always)]`.
    unsafe fn update(target: *mut u8, operand: *const u8);
}

#[derive(Clone, Copy)]
pub(super) struct Loops {
    pub dense: unsafe fn(*mut u8, *const u8, usize),
    pub strided: unsafe fn(*mut u8, isize, *const u8, isize, usize),
    pub word: fn(u64, u64) -> u64,
}

impl Loops {
    pub const NOTHING: Self =
        Self { dense: |_, _, _| {}, strided: |_, _, _, _, _| {}, word: |old, _| old };

    /// For a rule that SIMD speeds up.
    pub const fn vector<R: Rule>() -> Option<Self> {
        Some(Self { dense: arch::vectorised::<R>, strided: strided::<R>, word: word::<R> })
    }

    /// For a rule that is not worth compiling again for SIMD.
    pub const fn scalar<R: Rule>() -> Option<Self> {
        Some(Self { dense: adjacent::<R>, strided: strided::<R>, word: word::<R> })
    }

    /// For replacing elements of `N` bytes with no hole.
    pub const fn copy<const N: usize>() -> Option<Self> {
        type Whole<const N: usize> = super::rules::Replace<N>;
        Some(Self { dense: copy::<N>, strided: strided::<Whole<N>>, word: |_, operand| operand })
    }
}

impl<R: Rule> DenseLoop for R {
    #[inline(always)]
    unsafe fn run(target: *mut u8, operand: *const u8, count: usize) {
        for index in 0..count {
            // SAFETY: the caller vouches for `count` elements on each side.
            unsafe { R::update(target.add(index * R::WIDTH), operand.add(index * R::WIDTH)) };
        }
    }
}

unsafe fn copy<const N: usize>(target: *mut u8, operand: *const u8, count: usize) {
    // SAFETY: the caller vouches for `count` elements on each side.
    unsafe { arch::copy_racy(target, operand, count * N) }
}

unsafe fn adjacent<R: Rule>(target: *mut u8, operand: *const u8, count: usize) {
    // SAFETY: the caller vouches for `count` elements on each side.
    unsafe { strided::<R>(target, R::WIDTH as isize, operand, R::WIDTH as isize, count) }
}

#[inline(never)]
unsafe fn strided<R: Rule>(
    mut target: *mut u8,
    target_stride: isize,
    mut operand: *const u8,
    operand_stride: isize,
    count: usize,
) {
    for _ in 0..count {
        // SAFETY: the caller vouches for `count` elements at these strides.
        unsafe { R::update(target, operand) };
        target = target.wrapping_offset(target_stride);
        operand = operand.wrapping_offset(operand_stride);
    }
}

fn word<R: Rule>(old: u64, operand: u64) -> u64 {
    assert!(R::WIDTH <= 8, "the element is wider than a word");
    let (mut target, operand) = (old.to_le_bytes(), operand.to_le_bytes());
    // SAFETY: the element fits in the eight bytes of each array.
    unsafe { R::update(target.as_mut_ptr(), operand.as_ptr()) };
    u64::from_le_bytes(target)
}

//! Turns a rule for one element into the loops of a kernel.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::stored::Stored;
use crate::arch::{self, DenseLoop, Racy};

/// Updates an aligned word atomically: `(word, operand, result)`. Unless `result` is null, it gets
/// the former value. Only the word needs to be aligned.
pub type WordUpdate = unsafe fn(*mut u8, *const u8, *mut u8);

/// See [`Kernel::apply_listed`](super::Kernel::apply_listed).
type ListedLoop = unsafe fn(*mut u8, &[[u8; 4]], *const u8, *mut u8);

/// How to update one element.
pub(super) trait Rule {
    const WIDTH: usize;

    /// Touches only `WIDTH` bytes at each pointer, at any alignment. Must be `#[inline(always)]`.
    unsafe fn update(target: *mut u8, operand: *const u8);

    /// The same for a target that no other thread can reach.
    #[inline(always)]
    unsafe fn update_private(target: *mut u8, operand: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe { Self::update(target, operand) }
    }
}

/// A rule that computes a whole new element from the two.
pub(super) trait Elementwise {
    type Value: Stored;

    fn combine(old: Self::Value, operand: Self::Value) -> Self::Value;
}

impl<E: Elementwise> Rule for E {
    const WIDTH: usize = size_of::<E::Value>();

    #[inline(always)]
    unsafe fn update(target: *mut u8, operand: *const u8) {
        // SAFETY: the caller vouches for one element at each pointer.
        unsafe {
            let operand = operand.cast::<E::Value>().read_unaligned();
            E::combine(Stored::load(target), operand).store(target);
        }
    }

    #[inline(always)]
    unsafe fn update_private(target: *mut u8, operand: *const u8) {
        let (target, operand) = (target.cast::<E::Value>(), operand.cast::<E::Value>());
        // SAFETY: the caller vouches for one element at each pointer.
        unsafe {
            target.write_unaligned(E::combine(target.read_unaligned(), operand.read_unaligned()))
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Loops {
    pub dense: unsafe fn(*mut u8, *const u8, usize),
    pub strided: unsafe fn(*mut u8, isize, *const u8, isize, usize),
    pub listed: ListedLoop,
    pub at_offsets: unsafe fn(*mut u8, &[isize], *const u8),
    pub word: fn(u64, u64) -> u64,
    pub cas_loop: Option<WordUpdate>,
}

impl Loops {
    pub const NOTHING: Self = Self {
        dense: |_, _, _| {},
        strided: |_, _, _, _, _| {},
        listed: |_, _, _, _| {},
        at_offsets: |_, _, _| {},
        word: |old, _| old,
        cas_loop: None,
    };

    /// For a rule that SIMD speeds up. Its elements have no padding.
    pub const fn vector<R: Rule>() -> Option<Self> {
        Some(Self { dense: arch::vectorised::<R>, ..Self::of::<R>() })
    }

    /// For a rule that is not worth compiling again for SIMD.
    pub const fn scalar<R: Rule>() -> Option<Self> {
        Some(Self::of::<R>())
    }

    /// For a rule that replaces `N` bytes with no hole.
    pub const fn copy<const N: usize>() -> Option<Self> {
        Some(Self { dense: copy::<N>, ..Self::of::<Replace<N>>() })
    }

    const fn of<R: Rule>() -> Self {
        let cas_loop = if R::WIDTH <= 8 { Some(cas_loop::<R> as WordUpdate) } else { None };
        Self {
            dense: adjacent::<R>,
            strided: strided::<R>,
            listed: listed::<R>,
            at_offsets: at_offsets::<R>,
            word: word::<R>,
            cas_loop,
        }
    }
}

struct Replace<const N: usize>;

impl<const N: usize> Rule for Replace<N> {
    const WIDTH: usize = N;

    #[inline(always)]
    unsafe fn update(target: *mut u8, operand: *const u8) {
        // SAFETY: the caller vouches for one element at each pointer.
        unsafe { arch::copy_racy(target, operand, N) }
    }
}

impl<R: Rule> DenseLoop for R {
    const WIDTH: usize = R::WIDTH;

    /// The target passes through registers, so that only assembly touches it. The compiler turns
    /// the loop over a register's lanes back into one instruction.
    #[inline(always)]
    unsafe fn run<Vector: Racy>(target: *mut u8, operand: *const u8, count: usize) {
        let (size, len, mut at) = (size_of::<Vector>(), count * R::WIDTH, 0);
        // SAFETY: the caller vouches for `len` bytes on each side, and a vector holds whole lanes.
        unsafe {
            while len - at >= 4 * size {
                // Unrolled by hand, since the compiler leaves a loop over loops of narrow lanes.
                let (target, operand) = (target.add(at), operand.add(at));
                update_vector::<R, Vector>(target, operand);
                update_vector::<R, Vector>(target.add(size), operand.add(size));
                update_vector::<R, Vector>(target.add(2 * size), operand.add(2 * size));
                update_vector::<R, Vector>(target.add(3 * size), operand.add(3 * size));
                at += 4 * size;
            }
            while len - at >= size {
                update_vector::<R, Vector>(target.add(at), operand.add(at));
                at += size;
            }
            while size > 16 && len - at >= 16 {
                update_vector::<R, arch::Vector128>(target.add(at), operand.add(at));
                at += 16;
            }
            if at != len {
                adjacent::<R>(target.add(at), operand.add(at), (len - at) / R::WIDTH);
            }
        }
    }
}

#[inline(always)]
unsafe fn update_vector<R: Rule, Vector: Racy>(target: *mut u8, operand: *const u8) {
    // SAFETY: the caller vouches for a vector's worth of whole elements on each side.
    unsafe {
        let mut lanes = Vector::load(target);
        for at in (0..size_of::<Vector>() / R::WIDTH).map(|lane| lane * R::WIDTH) {
            R::update_private((&raw mut lanes).cast::<u8>().add(at), operand.add(at));
        }
        lanes.store(target);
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
    // SAFETY: the caller vouches for `count` elements at these strides.
    unsafe {
        // The compiler unrolls no loop of unknown length round assembly.
        for _ in 0..count / 2 {
            R::update(target, operand);
            R::update(target.offset(target_stride), operand.offset(operand_stride));
            target = target.wrapping_offset(target_stride.wrapping_mul(2));
            operand = operand.wrapping_offset(operand_stride.wrapping_mul(2));
        }
        if count % 2 == 1 {
            R::update(target, operand);
        }
    }
}

unsafe fn listed<R: Rule>(base: *mut u8, indices: &[[u8; 4]], operand: *const u8, result: *mut u8) {
    let place = |&index| base.wrapping_add(u32::from_ne_bytes(index) as usize * R::WIDTH);
    for (at, target) in arch::prefetching(indices.iter().map(place)).enumerate() {
        // SAFETY: the caller vouches for each element, its operand, and its result or null.
        unsafe {
            if !result.is_null() {
                arch::copy_racy(result.add(at * R::WIDTH), target, R::WIDTH);
            }
            R::update(target, operand.add(at * R::WIDTH));
        }
    }
}

unsafe fn at_offsets<R: Rule>(base: *mut u8, offsets: &[isize], operand: *const u8) {
    for (index, &offset) in offsets.iter().enumerate() {
        // SAFETY: the caller vouches for an element at each offset, and for as many operands.
        unsafe { R::update(base.wrapping_offset(offset), operand.add(index * R::WIDTH)) };
    }
}

#[inline(always)]
fn word<R: Rule>(old: u64, operand: u64) -> u64 {
    assert!(R::WIDTH <= 8, "the element is wider than a word");
    let (mut target, operand) = (old.to_le_bytes(), operand.to_le_bytes());
    // SAFETY: the element fits in the eight bytes of each array.
    unsafe { R::update_private(target.as_mut_ptr(), operand.as_ptr()) };
    u64::from_le_bytes(target)
}

/// A [`WordUpdate`]. It compares bits and not values, since a NaN is not equal to itself.
unsafe fn cas_loop<R: Rule>(target: *mut u8, operand: *const u8, result: *mut u8) {
    macro_rules! on {
        ($atomic:ty, $bits:ty) => {
            // SAFETY: the caller vouches for an aligned word, an operand, and a result or null.
            unsafe {
                let operand = operand.cast::<$bits>().read_unaligned().into();
                let combine = |old: $bits| word::<R>(old.into(), operand) as $bits;
                // SeqCst: programs build locks and flags from these, across words and processes.
                let old = <$atomic>::from_ptr(target.cast()).update(SeqCst, SeqCst, combine);
                if !result.is_null() {
                    result.cast::<$bits>().write_unaligned(old);
                }
            }
        };
    }
    match R::WIDTH {
        1 => on!(AtomicU8, u8),
        2 => on!(AtomicU16, u16),
        4 => on!(AtomicU32, u32),
        _ => on!(AtomicU64, u64),
    }
}

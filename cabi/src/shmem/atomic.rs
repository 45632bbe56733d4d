//! Atomic memory operations. Each pair of a type and an operation gets one body, in which the
//! choice of route folds to a few instructions.

use std::ptr::null_mut;

use farside_core::reduce::Op;

use super::prelude::*;

// Const generics cannot be enums yet.
pub const ADD: usize = Op::Sum as usize;
pub const AND: usize = Op::BitAnd as usize;
pub const OR: usize = Op::BitOr as usize;
pub const XOR: usize = Op::BitXor as usize;
pub const SWAP: usize = Op::Replace as usize;
const READ: usize = Op::NoOp as usize;

/// The integers that can be incremented.
pub trait Counter: Scalar + From<u8> {}
impl<T: Scalar + From<u8>> Counter for T {}

/// Unless `result` is null, it is writable until `finish`.
#[inline(never)]
unsafe fn apply<T: Scalar, const OP: usize>(
    call: Call,
    result: *mut T,
    dest: *mut T,
    value: T,
    pe: c_int,
    finish: Finish,
) {
    let (heap, rank) = call.target(pe);
    let (what, operand) = (const { (Op::ALL[OP], T::ELEMENT) }, (&raw const value).cast());
    // SAFETY: the operand is one element, and the caller vouches for the result.
    call.check(unsafe {
        heap.fetch_and_op(what, dest.cast(), operand, result.cast(), rank, finish)
    });
}

#[inline]
pub fn op<T: Scalar, const OP: usize>(call: Call, dest: *mut T, value: T, pe: c_int) {
    // SAFETY: there is no result.
    unsafe { apply::<T, OP>(call, null_mut(), dest, value, pe, Finish::Now) }
}

#[inline]
pub fn fetch_op<T: Scalar, const OP: usize>(call: Call, dest: *mut T, value: T, pe: c_int) -> T {
    let mut old = T::default();
    // SAFETY: the result lasts until the operation has filled it.
    unsafe { apply::<T, OP>(call, &mut old, dest, value, pe, Finish::Now) };
    old
}

#[inline]
pub unsafe fn fetch_op_nbi<T: Scalar, const OP: usize>(
    call: Call,
    fetch: *mut T,
    dest: *mut T,
    value: T,
    pe: c_int,
) {
    call.require(fetch, 1, "fetch");
    // SAFETY: the caller's promise.
    unsafe { apply::<T, OP>(call, fetch, dest, value, pe, Finish::ByQuiet) }
}

#[inline]
pub fn fetch<T: Scalar>(call: Call, source: *const T, pe: c_int) -> T {
    fetch_op::<T, READ>(call, source.cast_mut(), T::default(), pe)
}

#[inline]
pub unsafe fn fetch_nbi<T: Scalar>(call: Call, fetch: *mut T, source: *const T, pe: c_int) {
    // SAFETY: the caller's promise.
    unsafe { fetch_op_nbi::<T, READ>(call, fetch, source.cast_mut(), T::default(), pe) }
}

#[inline]
pub fn inc<T: Counter>(call: Call, dest: *mut T, pe: c_int) {
    op::<T, ADD>(call, dest, 1.into(), pe);
}

#[inline]
pub fn fetch_inc<T: Counter>(call: Call, dest: *mut T, pe: c_int) -> T {
    fetch_op::<T, ADD>(call, dest, 1.into(), pe)
}

#[inline]
pub unsafe fn fetch_inc_nbi<T: Counter>(call: Call, fetch: *mut T, dest: *mut T, pe: c_int) {
    // SAFETY: the caller's promise.
    unsafe { fetch_op_nbi::<T, ADD>(call, fetch, dest, 1.into(), pe) }
}

#[inline]
pub fn compare_swap<T: Scalar>(call: Call, dest: *mut T, expected: T, new: T, pe: c_int) -> T {
    let mut old = T::default();
    // SAFETY: the result lasts until the operation has filled it.
    unsafe { compare_swap_into(call, &mut old, dest, expected, new, pe, Finish::Now) };
    old
}

#[inline(never)]
pub unsafe fn compare_swap_into<T: Scalar>(
    call: Call,
    fetch: *mut T,
    dest: *mut T,
    expected: T,
    new: T,
    pe: c_int,
    finish: Finish,
) {
    let ((heap, rank), pair) = (call.target(pe), [new, expected]);
    call.require(fetch, 1, "fetch");
    // SAFETY: the pair is two elements, and the caller vouches for the result.
    call.check(unsafe {
        heap.compare_and_swap(
            T::ELEMENT,
            dest.cast(),
            pair.as_ptr().cast(),
            fetch.cast(),
            rank,
            finish,
        )
    });
}

//! Atomic memory operations. Each pair of a type and an operation gets one body, in which the
//! choice of route folds to a few instructions.

use std::ptr::null_mut;

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_rma::Action;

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

/// An operation on one element. For a compare-and-swap, `operand` is the new value and then the
/// expected one. Unless `result` is null, it is writable until `finish`.
#[inline(always)]
unsafe fn apply<T: Scalar>(
    call: Call,
    action: Action,
    (dest, pe): (*mut T, c_int),
    operand: *const T,
    result: *mut T,
    finish: Finish,
) {
    let (at, operand, result) = (dest.cast(), operand.cast(), result.cast());
    // SAFETY: passed on from the caller.
    unsafe {
        if let Some((heap, rank)) = call.fast_target(pe)
            && heap.try_update((action, T::ELEMENT), at, operand, result, rank).is_some()
        {
            return;
        }
        apply_anywhere(call, (action, T::ELEMENT), (at, pe), operand, result, finish);
    }
}

#[inline(never)]
unsafe fn apply_anywhere(
    call: Call,
    (action, element): (Action, Element),
    (at, pe): (*mut u8, c_int),
    operand: *const u8,
    result: *mut u8,
    finish: Finish,
) {
    let is_complete = finish == Finish::Now && !result.is_null();
    // SAFETY: passed on from the caller of `apply`.
    call.access(pe, is_complete, |heap, rank| unsafe {
        match action {
            Action::Reduce(op) => {
                heap.fetch_and_op((op, element), at, operand, result, rank, finish)
            }
            Action::CompareSwap => {
                heap.compare_and_swap(element, at, operand, result, rank, finish)
            }
        }
    });
}

#[inline(never)]
pub fn op<T: Scalar, const OP: usize>(call: Call, dest: *mut T, value: T, pe: c_int) {
    let action = const { Action::Reduce(Op::ALL[OP]) };
    // SAFETY: there is no result.
    unsafe { apply(call, action, (dest, pe), &value, null_mut(), Finish::Now) }
}

#[inline(never)]
pub fn fetch_op<T: Scalar, const OP: usize>(call: Call, dest: *mut T, value: T, pe: c_int) -> T {
    let (action, mut old) = (const { Action::Reduce(Op::ALL[OP]) }, T::default());
    // SAFETY: the result lasts until the operation has filled it.
    unsafe { apply(call, action, (dest, pe), &value, &mut old, Finish::Now) };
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
    let (what, operand) = ((Action::Reduce(Op::ALL[OP]), T::ELEMENT), (&raw const value).cast());
    // SAFETY: the caller's promise.
    unsafe { apply_anywhere(call, what, (dest.cast(), pe), operand, fetch.cast(), Finish::ByQuiet) }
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
    call.require(fetch, 1, "fetch");
    // SAFETY: the caller's promise.
    unsafe { apply(call, Action::CompareSwap, (dest, pe), [new, expected].as_ptr(), fetch, finish) }
}

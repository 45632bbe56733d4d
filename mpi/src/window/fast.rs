//! The fast path: any number of one named datatype on both sides, on a mapped target.
//!
//! A binding inlines these into its entry points, and tries them before the functions of the same
//! names. Any doubt, an error too, returns `None` with nothing done. They take ranks as the program
//! gave them, since every ABI's sentinels are negative and no window has such a rank.

use std::ptr::null_mut;

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_rma::{Action, FastPath, LockKind};

use super::MPI_Win;
use crate::args::Repr;
use crate::datatype::MPI_Datatype;
use crate::datatype::predefined;
use crate::op::MPI_Op;
use crate::prelude::*;
use crate::runtime;

/// A datatype in the caller's ABI. Two that are equal need only one translation.
pub trait Untranslated: Repr<Value = MPI_Datatype> + PartialEq {}

impl<D: Repr<Value = MPI_Datatype> + PartialEq> Untranslated for D {}

/// For the calls that return a request, which try the fast path after translating.
impl Repr for MPI_Datatype {
    type Value = Self;

    #[inline(always)]
    fn decode(self) -> Self {
        self
    }

    #[inline(always)]
    fn encode(value: Self) -> Self {
        value
    }
}

#[inline(always)]
fn target<'call>(win: MPI_Win, rank: i32) -> Option<FastPath<'call>> {
    if runtime::is_forked() {
        return None;
    }
    win.find_quickly()?.core.fast_path(rank as u32 as usize)
}

/// The element, its size and the count, if both sides describe them in the same words.
#[inline(always)]
fn array<D: Untranslated>(
    origin @ (count, datatype): (i64, D),
    theirs: (i64, D),
) -> Option<(Element, usize, usize)> {
    let (element, size) =
        (origin == theirs).then(|| predefined::dense(datatype.decode_quickly()))??;
    // So that no product overflows.
    Some((element, size, u32::try_from(count).ok()? as usize))
}

#[inline(always)]
fn address(pointer: *const u8) -> Option<*mut u8> {
    (pointer.addr() > MPI_IN_PLACE.addr()).then_some(pointer.cast_mut())
}

#[inline(always)]
pub fn MPI_Put<D: Untranslated>(
    origin: *const u8,
    count: i64,
    datatype: D,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: D,
    win: MPI_Win,
) -> Option<()> {
    let (_, size, count) = array((count, datatype), (target_count, target_type))?;
    // SAFETY: the program's buffer has that many bytes.
    unsafe { target(win, rank)?.put(address(origin)?, displacement, 0, count * size) }
}

#[inline(always)]
pub fn MPI_Get<D: Untranslated>(
    origin: *mut u8,
    count: i64,
    datatype: D,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: D,
    win: MPI_Win,
) -> Option<()> {
    let (_, size, count) = array((count, datatype), (target_count, target_type))?;
    // SAFETY: the program's buffer has that many bytes.
    unsafe { target(win, rank)?.get(address(origin)?, displacement, 0, count * size) }
}

#[inline(always)]
pub fn MPI_Accumulate<D: Untranslated>(
    origin: *const u8,
    count: i64,
    datatype: D,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: D,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<()> {
    let (element, _, count) = array((count, datatype), (target_count, target_type))?;
    let action = Action::Reduce(op.as_predefined().filter(|&op| op != Op::NoOp)?);
    // SAFETY: the program's buffer has that many elements.
    unsafe {
        target(win, rank)?.update(
            action,
            element,
            displacement,
            count,
            address(origin)?,
            null_mut(),
        )
    }
}

#[inline(always)]
pub fn MPI_Get_accumulate<D: Untranslated>(
    origin: *const u8,
    count: i64,
    datatype: D,
    result: *mut u8,
    result_count: i64,
    result_type: D,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: D,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<()> {
    let (theirs, op) = ((target_count, target_type), op.as_predefined()?);
    let (element, _, len) = array((result_count, result_type), theirs)?;
    let operand = match op {
        Op::NoOp => null_mut(),
        _ => address(origin).filter(|_| (count, datatype) == theirs)?,
    };
    // SAFETY: the program's buffers have that many elements.
    unsafe {
        target(win, rank)?.update(
            Action::Reduce(op),
            element,
            displacement,
            len,
            operand,
            address(result)?,
        )
    }
}

#[inline(always)]
pub fn MPI_Fetch_and_op<D: Untranslated>(
    origin: *const u8,
    result: *mut u8,
    datatype: D,
    rank: i32,
    displacement: isize,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<()> {
    let ((element, _), op) = (predefined::dense(datatype.decode_quickly())?, op.as_predefined()?);
    let (origin, result) = (address(origin)?, address(result)?);
    // SAFETY: the program passes one element at each pointer.
    unsafe {
        target(win, rank)?.update(Action::Reduce(op), element, displacement, 1, origin, result)
    }
}

#[inline(always)]
pub fn MPI_Compare_and_swap<D: Untranslated>(
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
    datatype: D,
    rank: i32,
    displacement: isize,
    win: MPI_Win,
) -> Option<()> {
    let ((element, _), values) =
        (predefined::dense(datatype.decode_quickly())?, [address(new)?, address(expected)?]);
    // SAFETY: the program passes one element at each pointer.
    unsafe { target(win, rank)?.compare_and_swap(element, displacement, values, address(result)?) }
}

#[inline(always)]
pub fn MPI_Win_flush(rank: i32, win: MPI_Win) -> Option<()> {
    target(win, rank)?.flush()
}

#[inline(always)]
pub fn MPI_Win_flush_local(rank: i32, win: MPI_Win) -> Option<()> {
    target(win, rank)?.flush_local()
}

#[inline(always)]
pub fn MPI_Win_lock(kind: i32, rank: i32, assertions: i32, win: MPI_Win) -> Option<()> {
    match (kind, assertions) {
        (MPI_LOCK_EXCLUSIVE, 0) => target(win, rank)?.lock(LockKind::Exclusive),
        (MPI_LOCK_SHARED, 0) => target(win, rank)?.lock(LockKind::Shared),
        _ => None,
    }
}

#[inline(always)]
pub fn MPI_Win_unlock(rank: i32, win: MPI_Win) -> Option<()> {
    target(win, rank)?.unlock()
}

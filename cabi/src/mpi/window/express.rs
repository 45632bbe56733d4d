//! What an entry point tries before its implementation: a word or a few of a named datatype, on a
//! mapped target. Any doubt, an error too, returns `None` with nothing done.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_rma::{Action, Express, LockKind, Window};

use crate::mpi::datatype::predefined::{self, Word};
use crate::mpi::prelude::*;

/// Windows by the low bits of their handles, which is quicker than the table of all handles. A
/// window whose place is taken has no express lane.
static WINDOWS: Places = {
    let mut handles = [const { AtomicUsize::new(0) }; PLACES];
    handles[0] = AtomicUsize::new(vacancy(0));
    Places { handles, cores: [const { AtomicPtr::new(null_mut()) }; _] }
};

const PLACES: usize = 1024;

/// The pointer owns a place, and the handle, which is stored after it, publishes it.
struct Places {
    handles: [AtomicUsize; PLACES],
    cores: [AtomicPtr<Window>; PLACES],
}

/// What an empty place holds: no handle that would be looked for there.
const fn vacancy(place: usize) -> usize {
    (place == 0) as usize
}

#[inline(always)]
fn place(win: MPI_Win) -> (&'static AtomicUsize, &'static AtomicPtr<Window>) {
    (&WINDOWS.handles[win.raw() % PLACES], &WINDOWS.cores[win.raw() % PLACES])
}

/// Gives a new window its lane. [`close`] must come before the handle is freed.
pub(super) fn open(win: MPI_Win, window: &Window) {
    let ((handle, core), window) = (place(win), std::ptr::from_ref(window).cast_mut());
    // Acquire: pairs with `close`. Release: pairs with `lane`.
    if core.compare_exchange(null_mut(), window, Ordering::Acquire, Ordering::Relaxed).is_ok() {
        handle.store(win.raw(), Ordering::Release);
    }
}

pub fn close(win: MPI_Win) {
    let ((handle, core), vacant) = (place(win), vacancy(win.raw() % PLACES));
    if handle.compare_exchange(win.raw(), vacant, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
        core.store(null_mut(), Ordering::Release);
    }
}

#[inline(always)]
fn lane<'call>(win: MPI_Win, rank: c_int) -> Option<Express<'call>> {
    let (handle, core) = place(win);
    let live = handle.load(Ordering::Acquire) == win.raw();
    // SAFETY: the place points to the window for as long as the program may pass its handle.
    let window = live.then(|| unsafe { &*core.load(Ordering::Relaxed) })?;
    // A negative rank becomes one that no window has.
    window.express(rank as u32 as usize)
}

/// The bytes that both sides describe in the same words.
#[inline(always)]
fn length(
    origin @ (count, datatype): (i64, MPI_Datatype),
    target: (i64, MPI_Datatype),
) -> Option<usize> {
    let size = (origin == target).then(|| predefined::word(datatype))??.size();
    count.checked_mul(size as i64).map(|len| len as usize)
}

#[inline(always)]
fn address(pointer: *const u8) -> Option<*mut u8> {
    (pointer.addr() > MPI_IN_PLACE.addr()).then_some(pointer.cast_mut())
}

/// Passes `copy` the length as a constant, if one move covers it.
#[inline(always)]
fn as_one_move(len: usize, copy: impl Fn(usize) -> Option<()>) -> Option<()> {
    if len == 8 {
        return copy(8);
    }
    std::hint::cold_path();
    if len == 4 { copy(4) } else { None }
}

#[inline(always)]
pub fn MPI_Put(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    win: MPI_Win,
) -> Option<()> {
    let (len, origin) = (length((count, datatype), (target_count, target_type))?, address(origin)?);
    let lane = lane(win, rank)?;
    // SAFETY: the program's buffer has that many bytes.
    as_one_move(
        len,
        #[inline(always)]
        |len| unsafe { lane.put(origin, displacement, 0, len) },
    )
}

#[inline(always)]
pub fn MPI_Get(
    origin: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    win: MPI_Win,
) -> Option<()> {
    let (len, origin) = (length((count, datatype), (target_count, target_type))?, address(origin)?);
    let lane = lane(win, rank)?;
    // SAFETY: the program's buffer has that many bytes.
    as_one_move(
        len,
        #[inline(always)]
        |len| unsafe { lane.get(origin, displacement, 0, len) },
    )
}

/// Sums, swaps and reads do the same to the bits of a signed integer as to an unsigned one.
#[inline(always)]
fn update(
    lane: Express,
    (displacement, count): (isize, usize),
    (op, word): (MPI_Op, Word),
    operand: *const u8,
    result: *mut u8,
) -> Option<()> {
    macro_rules! with {
        ($op:ident, $element:ident) => {
            // SAFETY: the program passes `count` elements at each pointer.
            unsafe {
                let action = Action::Reduce(Op::$op);
                lane.update(action, Element::$element, displacement, count, operand, result)
            }
        };
    }
    match word {
        Word::Integer64 if op == MPI_SUM => with!(Sum, U64),
        Word::Double if op == MPI_SUM => with!(Sum, F64),
        Word::Integer32 if op == MPI_SUM => with!(Sum, U32),
        Word::Integer64 | Word::Double if op == MPI_REPLACE => with!(Replace, U64),
        Word::Integer64 | Word::Double if op == MPI_NO_OP && !result.is_null() => with!(NoOp, U64),
        _ => None,
    }
}

#[inline(always)]
pub fn MPI_Accumulate(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<()> {
    let is_one = (count, datatype) == (target_count, target_type) && count == 1;
    is_one.then(|| accumulate(origin, 1, datatype, (rank, displacement), op, win))?
}

/// The implementation tries this for a few words. Their loop would slow the entry point down.
#[inline(always)]
pub(super) fn accumulate(
    origin: *const u8,
    count: usize,
    datatype: MPI_Datatype,
    (rank, displacement): (c_int, isize),
    op: MPI_Op,
    win: MPI_Win,
) -> Option<()> {
    let (word, origin) = (predefined::word(datatype)?, address(origin)?);
    update(lane(win, rank)?, (displacement, count), (op, word), origin, null_mut())
}

#[inline(always)]
pub fn MPI_Fetch_and_op(
    origin: *const u8,
    result: *mut u8,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    op: MPI_Op,
    win: MPI_Win,
) -> Option<()> {
    let (word, origin) = (predefined::word(datatype)?, address(origin)?);
    update(lane(win, rank)?, (displacement, 1), (op, word), origin, address(result)?)
}

#[inline(always)]
pub fn MPI_Compare_and_swap(
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    win: MPI_Win,
) -> Option<()> {
    let (values, result, lane) =
        ([address(new)?, address(expected)?], address(result)?, lane(win, rank)?);
    macro_rules! with {
        ($integer:ty, $element:ident) => {
            // SAFETY: the program passes one element at each pointer.
            unsafe {
                let pair = values.map(|value| value.cast::<$integer>().read_unaligned());
                let pair = pair.as_ptr().cast();
                lane.update(Action::CompareSwap, Element::$element, displacement, 1, pair, result)
            }
        };
    }
    match predefined::word(datatype)? {
        Word::Integer64 => with!(u64, U64),
        Word::Integer32 => with!(u32, U32),
        Word::Byte | Word::Float | Word::Double => None,
    }
}

#[inline(always)]
pub fn MPI_Win_flush(rank: c_int, win: MPI_Win) -> Option<()> {
    lane(win, rank)?.flush()
}

#[inline(always)]
pub fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) -> Option<()> {
    lane(win, rank)?.flush_local()
}

#[inline(always)]
pub fn MPI_Win_lock(kind: c_int, rank: c_int, assertions: c_int, win: MPI_Win) -> Option<()> {
    match (kind, assertions) {
        (MPI_LOCK_EXCLUSIVE, 0) => lane(win, rank)?.lock(LockKind::Exclusive),
        (MPI_LOCK_SHARED, 0) => lane(win, rank)?.lock(LockKind::Shared),
        _ => None,
    }
}

#[inline(always)]
pub fn MPI_Win_unlock(rank: c_int, win: MPI_Win) -> Option<()> {
    lane(win, rank)?.unlock()
}

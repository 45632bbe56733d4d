//! The operations on a window. The window checks epochs, ranks, ranges and that the sides agree.

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_rma::{self as rma, Place};

use super::{MPI_Win, fast};
use crate::comm::peer;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::{buffer, items};
use crate::op::MPI_Op;
use crate::prelude::*;
use crate::request::{MPI_Request, Owner, Request, Work};

/// The target's side, or `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub(super) fn place<'call>(
    rank: i32,
    displacement: isize,
    count: i64,
    datatype: MPI_Datatype,
) -> Result<Option<Place<'call>>> {
    let it = items(std::ptr::null(), count, datatype)?;
    Ok(peer(rank)?.map(|rank| Place { rank, displacement, count: it.count, datatype: it.datatype }))
}

/// The element of a datatype that is exactly one.
#[inline(always)]
fn element(handle: MPI_Datatype) -> Result<Element> {
    let datatype = handle.committed()?;
    let is_whole = |it: &Element| datatype.size() == it.size() && datatype.true_lower_bound() == 0;
    let element = datatype.element().filter(|it| handle.is_predefined() || is_whole(it));
    element.ok_or_else(|| error!(MPI_ERR_TYPE, "the call needs a predefined datatype"))
}

/// Checks the addresses of single elements. The window refuses null ones.
#[inline(always)]
fn check_elements(addresses: &[*const u8]) -> Result<()> {
    let is_in_place = addresses.iter().any(|&address| address == MPI_IN_PLACE);
    ensure!(!is_in_place, MPI_ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
    Ok(())
}

#[inline(always)]
pub fn MPI_Put(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    win: MPI_Win,
) -> Result<()> {
    let win = win.get()?;
    let Some(place) = place(rank, displacement, target_count, target_type)? else {
        return win.check_null_access();
    };
    let origin = buffer(origin, count, datatype)?;
    // SAFETY: the program leaves its buffer alone until the operation has completed locally.
    Ok(unsafe { win.core.put(origin, place) }?)
}

#[inline(always)]
pub fn MPI_Get(
    origin: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    win: MPI_Win,
) -> Result<()> {
    let win = win.get()?;
    let Some(place) = place(rank, displacement, target_count, target_type)? else {
        return win.check_null_access();
    };
    let origin = buffer(origin, count, datatype)?;
    // SAFETY: the program leaves its buffer alone until the operation has completed locally.
    Ok(unsafe { win.core.get(origin, place) }?)
}

#[inline(always)]
pub fn MPI_Accumulate(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Result<()> {
    let (win, op) = (win.get()?, op.predefined()?);
    ensure!(op != Op::NoOp, MPI_ERR_OP, "MPI_NO_OP is only for operations that fetch");
    let Some(place) = place(rank, displacement, target_count, target_type)? else {
        return win.check_null_access();
    };
    let origin = buffer(origin, count, datatype)?;
    // SAFETY: the program's buffer is valid during the call.
    Ok(unsafe { win.core.accumulate(origin, place, op) }?)
}

#[inline(always)]
pub fn MPI_Get_accumulate(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    result: *mut u8,
    result_count: i64,
    result_type: MPI_Datatype,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Result<()> {
    let (win, op) = (win.get()?, op.predefined()?);
    let Some(place) = place(rank, displacement, target_count, target_type)? else {
        return win.check_null_access();
    };
    let origin = buffer(origin, if op == Op::NoOp { 0 } else { count }, datatype)?;
    let result = buffer(result, result_count, result_type)?;
    // SAFETY: the program leaves its buffers alone until the operation has completed locally.
    Ok(unsafe { win.core.get_accumulate(origin, result, place, op) }?)
}

#[inline(always)]
pub fn MPI_Fetch_and_op(
    origin: *const u8,
    result: *mut u8,
    datatype: MPI_Datatype,
    rank: i32,
    displacement: isize,
    op: MPI_Op,
    win: MPI_Win,
) -> Result<()> {
    let (win, op, element) = (win.get()?, op.predefined()?, element(datatype)?);
    let Some(rank) = peer(rank)? else { return win.check_null_access() };
    check_elements(&[if op == Op::NoOp { result } else { origin }, result])?;
    // SAFETY: the program leaves its buffers alone until the operation has completed locally.
    Ok(unsafe { win.core.fetch_and_op(origin, result, element, rank, displacement, op) }?)
}

#[inline(always)]
pub fn MPI_Compare_and_swap(
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
    datatype: MPI_Datatype,
    rank: i32,
    displacement: isize,
    win: MPI_Win,
) -> Result<()> {
    let (win, element) = (win.get()?, element(datatype)?);
    let Some(rank) = peer(rank)? else { return win.check_null_access() };
    check_elements(&[new, expected, result])?;
    // SAFETY: the program leaves its buffers alone until the operation has completed locally.
    Ok(unsafe { win.core.compare_and_swap(new, expected, result, element, rank, displacement) }?)
}

/// Stores a request for the operation on `rank` that has just been started.
fn follow(rank: i32, handle: MPI_Win, request: Out<MPI_Request>) -> Result<()> {
    let win = handle.get()?;
    let started = peer(rank)?.map_or(Ok(rma::Request::DONE), |rank| win.core.request(rank))?;
    if started.is_empty() {
        return Request::deliver_complete(request);
    }
    Request::deliver(Owner::new(handle, handle.share()?), Work::OneSided(started), request)
}

/// Defines the form of an operation that returns a request. A row lists the parameters of the
/// plain form, before and after the target's side.
macro_rules! with_request {
    ($($name:ident = $plain:ident($($before:ident: $type:ty),+; $($op:ident)?);)+) => {$(
        #[inline(always)]
        pub fn $name(
            $($before: $type,)+
            rank: i32,
            offset: isize,
            target_count: i64,
            target_type: MPI_Datatype,
            $($op: MPI_Op,)?
            win: MPI_Win,
            request: Out<MPI_Request>,
        ) -> Result<()> {
            #[inline(never)]
            fn in_full(
                $($before: $type,)+
                (rank, offset, target_count, target_type): (i32, isize, i64, MPI_Datatype),
                $($op: MPI_Op,)?
                win: MPI_Win,
                request: Out<MPI_Request>,
            ) -> Result<()> {
                $plain($($before,)+ rank, offset, target_count, target_type, $($op,)? win)?;
                follow(rank, win, request)
            }
            match fast::$plain($($before,)+ rank, offset, target_count, target_type, $($op,)? win) {
                Some(()) => Request::deliver_complete(request),
                None => in_full($($before,)+ (rank, offset, target_count, target_type), $($op,)? win, request),
            }
        }
    )+};
}

with_request! {
    MPI_Rput = MPI_Put(origin: *const u8, count: i64, datatype: MPI_Datatype;);
    MPI_Rget = MPI_Get(origin: *mut u8, count: i64, datatype: MPI_Datatype;);
    MPI_Raccumulate = MPI_Accumulate(origin: *const u8, count: i64, datatype: MPI_Datatype; op);
    MPI_Rget_accumulate = MPI_Get_accumulate(origin: *const u8, count: i64, datatype: MPI_Datatype,
        result: *mut u8, result_count: i64, result_type: MPI_Datatype; op);
}

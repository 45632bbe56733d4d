//! Notified access, which is Farside's extension.

use farside_core::reduce::Op;
use farside_rma::SignalOp;
use farside_rma::{Comparison, Signal};

use super::MPI_Win;
use super::access::place;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::buffer;
use crate::op::MPI_Op;
use crate::prelude::*;

pub fn MPIX_Put_signal(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: i32,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    signal_displacement: isize,
    value: u64,
    op: MPI_Op,
    win: MPI_Win,
) -> Result<()> {
    let win = win.get()?;
    let op = match op.predefined()? {
        Op::Sum => SignalOp::Add,
        Op::Replace => SignalOp::Set,
        _ => return Err(error!(MPI_ERR_OP, "a signal needs MPI_SUM or MPI_REPLACE")),
    };
    let Some(place) = place(rank, displacement, target_count, target_type)? else {
        return win.check_null_access();
    };
    let origin = buffer(origin, count, datatype)?;
    let signal = Signal { displacement: signal_displacement, op, value };
    // SAFETY: the program leaves its buffer alone until the operation has completed locally.
    Ok(unsafe { win.core.put_signal(origin, place, signal) }?)
}

pub fn MPIX_Wait_signal(
    displacement: isize,
    at_least: u64,
    seen: Option<Out<u64>>,
    win: MPI_Win,
) -> Result<()> {
    let value = win.get()?.core.wait_signal(displacement, Comparison::GreaterOrEqual, at_least)?;
    seen.inspect(|seen| seen.set(value));
    Ok(())
}

pub fn MPIX_Test_signal(
    displacement: isize,
    at_least: u64,
    flag: Out<i32>,
    seen: Option<Out<u64>>,
    win: MPI_Win,
) -> Result<()> {
    let window = &win.get()?.core;
    let reached = window.test_signal(displacement, Comparison::GreaterOrEqual, at_least)?;
    let value = reached.map_or_else(|| window.read_signal(displacement), Ok)?;
    flag.set((value >= at_least).into());
    seen.inspect(|seen| seen.set(value));
    Ok(())
}

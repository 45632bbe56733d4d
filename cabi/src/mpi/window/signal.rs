//! Notified access: the extension that `include/mpi-ext.h` declares.

use farside_core::reduce::Op;
use farside_rma::raw::SignalOp;
use farside_rma::{Comparison, Signal};

use super::access::{local, place};
use crate::mpi::entry::guard;
use crate::mpi::errors::handler::Scope;
use crate::mpi::prelude::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Put_signal(
    origin: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    rank: c_int,
    displacement: isize,
    target_count: i64,
    target_type: MPI_Datatype,
    signal_displacement: isize,
    value: u64,
    op: MPI_Op,
    win: MPI_Win,
) -> c_int {
    let put = || {
        let win = win.get()?;
        let op = match op.predefined()? {
            Op::Sum => SignalOp::Add,
            Op::Replace => SignalOp::Set,
            _ => return Err(error!(MPI_ERR_OP, "a signal needs MPI_SUM or MPI_REPLACE")),
        };
        let Some(place) = place(rank, displacement, target_count, target_type)? else {
            return win.check_null_access();
        };
        let origin = local(origin, count, datatype)?;
        let signal = Signal { displacement: signal_displacement, op, value };
        // SAFETY: the program leaves its buffer alone until the operation has completed locally.
        Ok(unsafe { win.core.put_signal(origin, place, signal) }?)
    };
    guard("MPIX_Put_signal", || Scope::Win(win), put)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Wait_signal(
    displacement: isize,
    at_least: u64,
    seen: *mut u64,
    win: MPI_Win,
) -> c_int {
    let wait = || {
        let value =
            win.get()?.core.wait_signal(displacement, Comparison::GreaterOrEqual, at_least)?;
        // SAFETY: it is null or the caller's variable.
        unsafe { Out::optional(seen) }.inspect(|seen| seen.set(value));
        Ok(())
    };
    guard("MPIX_Wait_signal", || Scope::Win(win), wait)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPIX_Test_signal(
    displacement: isize,
    at_least: u64,
    flag: *mut c_int,
    seen: *mut u64,
    win: MPI_Win,
) -> c_int {
    let test = || {
        // SAFETY: each is null or the caller's variable.
        let (flag, seen) = unsafe { (Out::new(flag, "flag")?, Out::optional(seen)) };
        let window = &win.get()?.core;
        let reached = window.test_signal(displacement, Comparison::GreaterOrEqual, at_least)?;
        let value = reached.map_or_else(|| window.read_signal(displacement), Ok)?;
        flag.set((value >= at_least).into());
        seen.inspect(|seen| seen.set(value));
        Ok(())
    };
    guard("MPIX_Test_signal", || Scope::Win(win), test)
}

//! Sends, in each mode and form. A ready send is a standard one.

use farside_collectives::{Comm, Mode};

use super::address;
use crate::comm::MPI_Comm;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::buffer;
use crate::prelude::*;
use crate::request::{MPI_Request, Request};

/// The three forms of a send in one mode.
macro_rules! sends {
    ($mode:ident: fn $blocking:ident, fn $nonblocking:ident, fn $persistent:ident) => {
        pub fn $blocking(
            base: *const u8,
            count: i64,
            datatype: MPI_Datatype,
            to: i32,
            tag: i32,
            comm: MPI_Comm,
        ) -> Result<()> {
            let (comm, data) = (comm.in_use()?, buffer(base, count, datatype)?);
            // SAFETY: the program's buffer is valid during the call.
            Ok(unsafe { comm.core.send(data, address(to, tag)?, Mode::$mode) }?)
        }

        pub fn $nonblocking(
            base: *const u8,
            count: i64,
            datatype: MPI_Datatype,
            to: i32,
            tag: i32,
            comm: MPI_Comm,
            request: Out<MPI_Request>,
        ) -> Result<()> {
            let (comm, data) = (comm.hold()?, buffer(base, count, datatype)?);
            let to = address(to, tag)?;
            // SAFETY: the program keeps the buffer valid, and the request its owner.
            let start = |it: &Comm| unsafe { it.start_send_borrowing(data, to, Mode::$mode) };
            Request::deliver_started(comm, start, request)
        }

        pub fn $persistent(
            base: *const u8,
            count: i64,
            datatype: MPI_Datatype,
            to: i32,
            tag: i32,
            comm: MPI_Comm,
            request: Out<MPI_Request>,
        ) -> Result<()> {
            let (core, data) = (&comm.get()?.core, buffer(base, count, datatype)?);
            let prepared = core.prepare_send(data, address(to, tag)?, Mode::$mode)?;
            Request::deliver(comm.hold()?.into(), prepared, request)
        }
    };
}

sends!(Standard: fn MPI_Send, fn MPI_Isend, fn MPI_Send_init);
sends!(Buffered: fn MPI_Bsend, fn MPI_Ibsend, fn MPI_Bsend_init);
sends!(Synchronous: fn MPI_Ssend, fn MPI_Issend, fn MPI_Ssend_init);
pub use {MPI_Isend as MPI_Irsend, MPI_Send as MPI_Rsend, MPI_Send_init as MPI_Rsend_init};

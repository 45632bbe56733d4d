//! The buffers of buffered sends, on the process, a communicator or a session.

use farside_collectives::{Attachment, SendBuffer};

use crate::comm::MPI_Comm;
use crate::prelude::*;
use crate::request::{MPI_Request, Owner, Request};
use crate::runtime;
use crate::session::MPI_Session;

fn attach(to: &SendBuffer, base: *mut u8, size: i64) -> Result<()> {
    if base == MPI_BUFFER_AUTOMATIC {
        return Ok(to.attach(Attachment::Automatic)?);
    }
    let len =
        usize::try_from(size).map_err(|_| error!(MPI_ERR_ARG, "the size {size} is negative"))?;
    ensure!(len == 0 || !base.is_null(), MPI_ERR_BUFFER, "the buffer is a null pointer");
    Ok(to.attach(Attachment::Memory { address: base as usize, len })?)
}

fn detach(from: &SendBuffer, base: Out<*mut u8>, size: Out<i64>) -> Result<()> {
    let (address, len) = match from.detach()? {
        Some(Attachment::Memory { address, len }) => (address as *mut u8, len),
        Some(Attachment::Automatic) => (MPI_BUFFER_AUTOMATIC, 0),
        None => (std::ptr::null_mut(), 0),
    };
    base.set(address);
    size.set(len as i64);
    Ok(())
}

fn flush(buffer: &SendBuffer) -> Result<()> {
    buffer.start_flush().wait().checked()?;
    Ok(())
}

pub fn MPI_Buffer_attach(base: *mut u8, size: i64) -> Result<()> {
    attach(runtime::get()?.engine.buffer(), base, size)
}

pub fn MPI_Buffer_detach(base: Out<*mut u8>, size: Out<i64>) -> Result<()> {
    detach(runtime::get()?.engine.buffer(), base, size)
}

pub fn MPI_Buffer_flush() -> Result<()> {
    flush(runtime::get()?.engine.buffer())
}

pub fn MPI_Buffer_iflush(request: Out<MPI_Request>) -> Result<()> {
    Request::deliver(Owner::Process, runtime::get()?.engine.buffer().start_flush(), request)
}

pub fn MPI_Comm_attach_buffer(comm: MPI_Comm, base: *mut u8, size: i64) -> Result<()> {
    attach(comm.share()?.core.buffer(), base, size)
}

pub fn MPI_Comm_detach_buffer(comm: MPI_Comm, base: Out<*mut u8>, size: Out<i64>) -> Result<()> {
    detach(comm.share()?.core.buffer(), base, size)
}

pub fn MPI_Comm_flush_buffer(comm: MPI_Comm) -> Result<()> {
    flush(comm.share()?.core.buffer())
}

pub fn MPI_Comm_iflush_buffer(comm: MPI_Comm, request: Out<MPI_Request>) -> Result<()> {
    Request::deliver(comm.hold()?.into(), comm.share()?.core.buffer().start_flush(), request)
}

pub fn MPI_Session_attach_buffer(session: MPI_Session, base: *mut u8, size: i64) -> Result<()> {
    attach(session.share()?.core.buffer(), base, size)
}

pub fn MPI_Session_detach_buffer(
    session: MPI_Session,
    base: Out<*mut u8>,
    size: Out<i64>,
) -> Result<()> {
    detach(session.share()?.core.buffer(), base, size)
}

pub fn MPI_Session_flush_buffer(session: MPI_Session) -> Result<()> {
    flush(session.share()?.core.buffer())
}

pub fn MPI_Session_iflush_buffer(session: MPI_Session, request: Out<MPI_Request>) -> Result<()> {
    Request::deliver(Owner::Process, session.share()?.core.buffer().start_flush(), request)
}

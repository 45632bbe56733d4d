//! Receives, combined sends and receives, and probes.

use farside_collectives::{self as collectives, Source, Status};

use super::{MPI_MESSAGE_NO_PROC, MPI_MESSAGE_NULL, MPI_Message, Message, address, pattern};
use crate::comm::MPI_Comm;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::buffer;
use crate::prelude::*;
use crate::request::{MPI_Request, Owner, Request, Work};
use crate::status::{self, StatusOut};

/// What a receive from `MPI_PROC_NULL` gets.
const NO_MESSAGE: Status =
    Status { source: Source::Null, tag: None, bytes: 0, cancelled: false, error: None };

fn report(received: Status, out: StatusOut) -> Result<()> {
    status::report(status::convert(received), out)
}

pub fn MPI_Recv(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    status: StatusOut,
) -> Result<()> {
    let (comm, into) = (comm.in_use()?, buffer(base, count, datatype)?);
    // SAFETY: the program's buffer is valid during the call.
    report(unsafe { comm.core.receive(into, pattern(source, tag)?) }?, status)
}

pub fn MPI_Irecv(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (comm, into) = (comm.hold()?, buffer(base, count, datatype)?);
    let from = pattern(source, tag)?;
    // SAFETY: the program keeps the buffer valid, and the request its owner.
    Request::deliver_started(comm, |it| unsafe { it.start_receive_borrowing(into, from) }, request)
}

pub fn MPI_Recv_init(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (core, into) = (&comm.get()?.core, buffer(base, count, datatype)?);
    let prepared = core.prepare_receive(into, pattern(source, tag)?)?;
    Request::deliver(comm.hold()?.into(), prepared, request)
}

pub fn MPI_Sendrecv(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    to: i32,
    send_tag: i32,
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    status: StatusOut,
) -> Result<()> {
    let (comm, to, from) = (comm.in_use()?, address(to, send_tag)?, pattern(source, tag)?);
    let (data, into) = (buffer(send, send_count, send_type)?, buffer(base, count, datatype)?);
    // SAFETY: the program's buffers are valid during the call.
    report(unsafe { comm.core.send_receive(Some(data), to, into, from) }?, status)
}

pub fn MPI_Sendrecv_replace(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    to: i32,
    send_tag: i32,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    status: StatusOut,
) -> Result<()> {
    let (comm, to, from) = (comm.in_use()?, address(to, send_tag)?, pattern(source, tag)?);
    let both = buffer(base, count, datatype)?;
    // SAFETY: the program's buffer is valid during the call.
    report(unsafe { comm.core.send_receive(None, to, both, from) }?, status)
}

pub fn MPI_Isendrecv(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    to: i32,
    send_tag: i32,
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (core, to, from) = (&comm.get()?.core, address(to, send_tag)?, pattern(source, tag)?);
    let (data, into) = (buffer(send, send_count, send_type)?, buffer(base, count, datatype)?);
    // SAFETY: the program keeps the buffers valid until the request completes.
    let started = unsafe { core.start_send_receive(Some(data), to, into, from) }?;
    Request::deliver(comm.hold()?.into(), started, request)
}

pub fn MPI_Isendrecv_replace(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    to: i32,
    send_tag: i32,
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (core, to, from) = (&comm.get()?.core, address(to, send_tag)?, pattern(source, tag)?);
    let both = buffer(base, count, datatype)?;
    // SAFETY: the program keeps the buffer valid until the request completes.
    let started = unsafe { core.start_send_receive(None, to, both, from) }?;
    Request::deliver(comm.hold()?.into(), started, request)
}

pub fn MPI_Probe(source: i32, tag: i32, comm: MPI_Comm, status: StatusOut) -> Result<()> {
    report(comm.in_use()?.core.probe(pattern(source, tag)?)?, status)
}

pub fn MPI_Iprobe(
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    flag: Out<i32>,
    status: StatusOut,
) -> Result<()> {
    let found = comm.get()?.core.try_probe(pattern(source, tag)?)?;
    flag.set(found.is_some().into());
    found.map_or(Ok(()), |found| report(found, status))
}

fn deliver(
    owner: Owner,
    core: collectives::Message,
    message: Out<MPI_Message>,
    status: StatusOut,
) -> Result<()> {
    let found = core.status();
    message.set(if core.is_null() {
        MPI_MESSAGE_NO_PROC
    } else {
        Handle::new(Message { owner, core })?
    });
    report(found, status)
}

pub fn MPI_Mprobe(
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    message: Out<MPI_Message>,
    status: StatusOut,
) -> Result<()> {
    let owner = Owner::Comm(comm.hold()?);
    deliver(owner, comm.get()?.core.claim(pattern(source, tag)?)?, message, status)
}

pub fn MPI_Improbe(
    source: i32,
    tag: i32,
    comm: MPI_Comm,
    flag: Out<i32>,
    message: Out<MPI_Message>,
    status: StatusOut,
) -> Result<()> {
    let found = comm.get()?.core.try_claim(pattern(source, tag)?)?;
    flag.set(found.is_some().into());
    message.set(MPI_MESSAGE_NULL);
    found.map_or(Ok(()), |found| deliver(comm.hold()?.into(), found, message, status))
}

/// Starts to receive a claimed message, unless it is `MPI_MESSAGE_NO_PROC`.
fn start_claimed(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
) -> Result<Option<(Owner, collectives::Request)>> {
    if message.get() == MPI_MESSAGE_NO_PROC {
        message.set(MPI_MESSAGE_NULL);
        return Ok(None);
    }
    let owner = &message.get().get()?.owner;
    let into = buffer(base, count, datatype).map_err(|error| owner.route(error))?;
    let Message { owner, core } =
        Arc::into_inner(message.free()?).expect("a message is never shared");
    // SAFETY: the program keeps the buffer valid until the receive completes.
    Ok(Some((owner, unsafe { core.start_receive(into) })))
}

pub fn MPI_Mrecv(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    status: StatusOut,
) -> Result<()> {
    match start_claimed(base, count, datatype, message)? {
        Some((owner, started)) => report(started.wait(), status).map_err(|it| owner.route(it)),
        None => report(NO_MESSAGE, status),
    }
}

pub fn MPI_Imrecv(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    request: Out<MPI_Request>,
) -> Result<()> {
    match start_claimed(base, count, datatype, message)? {
        Some((owner, started)) => Request::deliver(owner, started, request),
        None => {
            Request::deliver(Owner::Process, Work::Done(status::convert(NO_MESSAGE).0), request)
        }
    }
}

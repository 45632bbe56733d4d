//! The collectives that move data and compute nothing.

use farside_collectives::{Buffer, Collective};

use super::side::{Parts, Side};
use super::{Form, Role};
use crate::mpi::buffer::buffer;
use crate::mpi::prelude::*;

pub fn MPI_Barrier(comm: MPI_Comm, form: Form) -> Result<()> {
    form.perform(comm, &Collective::Barrier)
}

pub fn MPI_Bcast(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let Role { root, is_root, is_leaf } = Role::new(comm, root)?;
    let buffer = if is_root || is_leaf { buffer(base, count, datatype)? } else { Buffer::EMPTY };
    form.perform(comm, &Collective::Broadcast { buffer, root })
}

fn gather(send: Side, receive: Side, root: c_int, comm: MPI_Comm, form: Form) -> Result<()> {
    let role = Role::new(comm, root)?;
    let (send, receive) = (role.own_part(send)?, role.all_parts(receive, comm)?);
    form.perform(comm, &Collective::Gather { send, receive: receive.blocks(), root: role.root })
}

fn scatter(send: Side, receive: Side, root: c_int, comm: MPI_Comm, form: Form) -> Result<()> {
    let role = Role::new(comm, root)?;
    let (send, receive) = (role.all_parts(send, comm)?, role.own_part(receive)?);
    form.perform(comm, &Collective::Scatter { send: send.blocks(), receive, root: role.root })
}

fn allgather(send: Side, receive: Side, comm: MPI_Comm, form: Form) -> Result<()> {
    let object = comm.get()?;
    let send = (!send.is_in_place() || object.is_inter()).then(|| send.part(0)).transpose()?;
    let receive = receive.parts(object.core.peer_count())?;
    form.perform(comm, &Collective::Allgather { send, receive: receive.blocks() })
}

fn alltoall(send: Side, receive: Side, comm: MPI_Comm, form: Form) -> Result<()> {
    let object = comm.get()?;
    let peers = object.core.peer_count();
    let send = (!send.is_in_place() || object.is_inter()).then(|| send.parts(peers)).transpose()?;
    let (send, receive) = (send.as_ref().map(Parts::blocks), receive.parts(peers)?);
    form.perform(comm, &Collective::Alltoall { send, receive: receive.blocks() })
}

pub fn MPI_Gather(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_count: i64,
    receive_type: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Even(send, send_count, send_type);
    let receive = Side::Even(receive, receive_count, receive_type);
    gather(send, receive, root, comm, form)
}

pub fn MPI_Gatherv(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_counts: Counts,
    receive_offsets: Counts,
    receive_type: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Even(send, send_count, send_type);
    let receive = Side::Varied(receive, receive_counts, receive_offsets, receive_type);
    gather(send, receive, root, comm, form)
}

pub fn MPI_Scatter(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_count: i64,
    receive_type: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Even(send, send_count, send_type);
    let receive = Side::Even(receive, receive_count, receive_type);
    scatter(send, receive, root, comm, form)
}

pub fn MPI_Scatterv(
    send: *const u8,
    send_counts: Counts,
    send_offsets: Counts,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_count: i64,
    receive_type: MPI_Datatype,
    root: c_int,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Varied(send, send_counts, send_offsets, send_type);
    let receive = Side::Even(receive, receive_count, receive_type);
    scatter(send, receive, root, comm, form)
}

pub fn MPI_Allgather(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_count: i64,
    receive_type: MPI_Datatype,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Even(send, send_count, send_type);
    let receive = Side::Even(receive, receive_count, receive_type);
    allgather(send, receive, comm, form)
}

pub fn MPI_Allgatherv(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_counts: Counts,
    receive_offsets: Counts,
    receive_type: MPI_Datatype,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Even(send, send_count, send_type);
    let receive = Side::Varied(receive, receive_counts, receive_offsets, receive_type);
    allgather(send, receive, comm, form)
}

pub fn MPI_Alltoall(
    send: *const u8,
    send_count: i64,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_count: i64,
    receive_type: MPI_Datatype,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Even(send, send_count, send_type);
    let receive = Side::Even(receive, receive_count, receive_type);
    alltoall(send, receive, comm, form)
}

pub fn MPI_Alltoallv(
    send: *const u8,
    send_counts: Counts,
    send_offsets: Counts,
    send_type: MPI_Datatype,
    receive: *mut u8,
    receive_counts: Counts,
    receive_offsets: Counts,
    receive_type: MPI_Datatype,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Varied(send, send_counts, send_offsets, send_type);
    let receive = Side::Varied(receive, receive_counts, receive_offsets, receive_type);
    alltoall(send, receive, comm, form)
}

pub fn MPI_Alltoallw(
    send: *const u8,
    send_counts: Counts,
    send_offsets: Counts,
    send_types: Array<MPI_Datatype>,
    receive: *mut u8,
    receive_counts: Counts,
    receive_offsets: Counts,
    receive_types: Array<MPI_Datatype>,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let send = Side::Typed(send, send_counts, send_offsets, send_types);
    let receive = Side::Typed(receive, receive_counts, receive_offsets, receive_types);
    alltoall(send, receive, comm, form)
}

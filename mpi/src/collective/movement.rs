//! The collectives that move data and compute nothing.

use farside_collectives::{Buffer, Collective};

use super::side::{Parts, Side, two_sided};
use super::{Form, Role};
use crate::comm::MPI_Comm;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::buffer;
use crate::prelude::*;

pub fn MPI_Barrier(comm: MPI_Comm, form: Form) -> Result<()> {
    form.perform(comm, &Collective::Barrier)
}

pub fn MPI_Bcast(
    base: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    root: i32,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let Role { root, is_root, is_leaf } = Role::new(comm, root)?;
    let buffer = if is_root || is_leaf { buffer(base, count, datatype)? } else { Buffer::EMPTY };
    form.perform(comm, &Collective::Broadcast { buffer, root })
}

fn gather(send: Side, receive: Side, root: i32, comm: MPI_Comm, form: Form) -> Result<()> {
    let role = Role::new(comm, root)?;
    let (send, receive) = (role.own_part(send)?, role.all_parts(receive, comm)?);
    form.perform(comm, &Collective::Gather { send, receive: receive.blocks(), root: role.root })
}

fn scatter(send: Side, receive: Side, root: i32, comm: MPI_Comm, form: Form) -> Result<()> {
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

two_sided! {
    MPI_Gather = gather(Even, Even, root);
    MPI_Gatherv = gather(Even, Varied, root);
    MPI_Scatter = scatter(Even, Even, root);
    MPI_Scatterv = scatter(Varied, Even, root);
    MPI_Allgather = allgather(Even, Even);
    MPI_Allgatherv = allgather(Even, Varied);
    MPI_Alltoall = alltoall(Even, Even);
    MPI_Alltoallv = alltoall(Varied, Varied);
    MPI_Alltoallw = alltoall(Typed, Typed);
}

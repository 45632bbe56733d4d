//! The collectives between the neighbours of a topology.

use farside_collectives::{Buffer, Collective, Edge};

use super::Form;
use super::side::Side;
use crate::mpi::prelude::*;
use crate::mpi::topology::{self, Topology};

/// `outgoing` gives the data for the destination at an index.
fn exchange<'call>(
    outgoing: impl Fn(usize) -> Result<Buffer<'call>>,
    receive: Side,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let topology = topology::of(comm)?;
    let (sources, destinations) = topology.neighbours(comm.get()?.core.rank());
    let edges = |ranks: Vec<_>, part: &dyn Fn(usize) -> Result<Buffer<'call>>| -> Result<Vec<_>> {
        let edge = |(index, rank)| Ok(Edge { rank, buffer: part(index)? });
        ranks.into_iter().enumerate().map(edge).collect()
    };
    let sends = edges(destinations, &outgoing)?;
    let mut receives = edges(sources, &|index| receive.part(index))?;
    if let Topology::Cartesian(_) = topology {
        // What is sent downwards arrives from above, also where one rank is both neighbours.
        receives.chunks_mut(2).for_each(<[_]>::reverse);
    }
    form.perform(comm, &Collective::Exchange { sends: &sends, receives: &receives })
}

fn allgather(send: Side, receive: Side, comm: MPI_Comm, form: Form) -> Result<()> {
    exchange(|_| send.part(0), receive, comm, form)
}

fn alltoall(send: Side, receive: Side, comm: MPI_Comm, form: Form) -> Result<()> {
    exchange(|index| send.part(index), receive, comm, form)
}

pub fn MPI_Neighbor_allgather(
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

pub fn MPI_Neighbor_allgatherv(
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

pub fn MPI_Neighbor_alltoall(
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

pub fn MPI_Neighbor_alltoallv(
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

pub fn MPI_Neighbor_alltoallw(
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

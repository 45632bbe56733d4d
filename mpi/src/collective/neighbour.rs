//! The collectives between the neighbours of a topology.

use farside_collectives::{Buffer, Collective, Edge};

use super::Form;
use super::side::{Side, two_sided};
use crate::comm::MPI_Comm;
use crate::comm::topology::{self, Topology};
use crate::datatype::MPI_Datatype;
use crate::prelude::*;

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

two_sided! {
    MPI_Neighbor_allgather = allgather(Even, Even);
    MPI_Neighbor_allgatherv = allgather(Even, Varied);
    MPI_Neighbor_alltoall = alltoall(Even, Even);
    MPI_Neighbor_alltoallv = alltoall(Varied, Varied);
    MPI_Neighbor_alltoallw = alltoall(Typed, Typed);
}

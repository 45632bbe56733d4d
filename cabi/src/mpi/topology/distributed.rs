//! Distributed graph topologies, of which each rank knows its own edges.

use farside_collectives::{self as collectives, Blocks, Buffer, Collective};

use super::{Topology, list_length, member, store};
use crate::mpi::prelude::*;

pub struct Adjacency {
    pub sources: Edges,
    pub destinations: Edges,
    is_weighted: bool,
}

#[derive(Default)]
pub struct Edges {
    pub ranks: Vec<c_int>,
    weights: Vec<c_int>,
}

impl Edges {
    fn read(count: usize, ranks: Array<c_int>, weights: Array<c_int>, size: usize) -> Result<Self> {
        let ranks = ranks.read(count)?.to_vec();
        ranks.iter().try_for_each(|&rank| member(rank, size).map(drop))?;
        let weights = match weights.address() {
            MPI_UNWEIGHTED => vec![1; count],
            _ => weights.read(count)?.to_vec(),
        };
        ensure!(weights.iter().all(|&weight| weight >= 0), MPI_ERR_ARG, "a weight is negative");
        Ok(Self { ranks, weights })
    }
}

impl Adjacency {
    fn of<'call>(comm: MPI_Comm) -> Result<&'call Self> {
        match super::of(comm)? {
            Topology::Distributed(adjacency) => Ok(adjacency),
            _ => Err(error!(MPI_ERR_TOPOLOGY, "the topology is not a distributed graph")),
        }
    }

    fn create(self, comm: MPI_Comm, new: Out<MPI_Comm>) -> Result<()> {
        let parent = comm.share()?;
        Topology::Distributed(self).deliver(&parent, Some(parent.core.duplicate()?), new)
    }
}

/// What one end of an edge is told of it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Notice {
    is_incoming: c_int,
    other_end: c_int,
    weight: c_int,
}

/// Gives each rank the notices that all ranks have for it.
fn distribute(comm: &collectives::Comm, mut outgoing: Vec<Vec<Notice>>) -> Result<Vec<Notice>> {
    fn swap<T>(
        comm: &collectives::Comm,
        send: &mut [Vec<T>],
        receive: &mut [Vec<T>],
    ) -> Result<()> {
        let view =
            |list: &mut Vec<T>| Buffer::bytes(list.as_mut_ptr().cast(), size_of_val(&list[..]));
        let [send, receive] =
            [send, receive].map(|lists| Vec::from_iter(lists.iter_mut().map(view)));
        let (send, receive) = (Some(Blocks::Each(&send)), Blocks::Each(&receive));
        // SAFETY: the lists are borrowed for the call, and hold integers only.
        Ok(unsafe { comm.run(&Collective::Alltoall { send, receive }) }?)
    }
    let mut counts: Vec<_> = outgoing.iter().map(|notices| vec![notices.len()]).collect();
    let mut expected = vec![vec![0]; comm.size()];
    swap(comm, &mut counts, &mut expected)?;
    let mut incoming: Vec<_> = expected.iter().map(|it| vec![Notice::default(); it[0]]).collect();
    swap(comm, &mut outgoing, &mut incoming)?;
    Ok(incoming.concat())
}

pub fn MPI_Dist_graph_create(
    comm: MPI_Comm,
    count: c_int,
    sources: Array<c_int>,
    degrees: Array<c_int>,
    destinations: Array<c_int>,
    weights: Array<c_int>,
    _: MPI_Info,
    _reorder: c_int,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let (core, count) = (comm.get()?.intra()?, list_length(count, "n")?);
    let mut starts = Vec::new();
    for (&source, &degree) in sources.read(count)?.iter().zip(degrees.read(count)?) {
        member(source, core.size())?;
        starts.extend(std::iter::repeat_n(source, list_length(degree, "degrees")?));
    }
    let ends = Edges::read(starts.len(), destinations, weights, core.size())?;
    let mut notices = vec![Vec::new(); core.size()];
    for ((from, to), weight) in starts.into_iter().zip(ends.ranks).zip(ends.weights) {
        notices[from as usize].push(Notice { is_incoming: 0, other_end: to, weight });
        notices[to as usize].push(Notice { is_incoming: 1, other_end: from, weight });
    }
    let (mut sources, mut destinations) = (Edges::default(), Edges::default());
    for Notice { is_incoming, other_end, weight } in distribute(core, notices)? {
        let edges = if is_incoming != 0 { &mut sources } else { &mut destinations };
        edges.ranks.push(other_end);
        edges.weights.push(weight);
    }
    let is_weighted = weights.address() != MPI_UNWEIGHTED;
    Adjacency { sources, destinations, is_weighted }.create(comm, new)
}

pub fn MPI_Dist_graph_create_adjacent(
    comm: MPI_Comm,
    indegree: c_int,
    sources: Array<c_int>,
    source_weights: Array<c_int>,
    outdegree: c_int,
    destinations: Array<c_int>,
    destination_weights: Array<c_int>,
    _: MPI_Info,
    _reorder: c_int,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let size = comm.get()?.intra()?.size();
    let (indegree, outdegree) =
        (list_length(indegree, "indegree")?, list_length(outdegree, "outdegree")?);
    let adjacency = Adjacency {
        sources: Edges::read(indegree, sources, source_weights, size)?,
        destinations: Edges::read(outdegree, destinations, destination_weights, size)?,
        is_weighted: [source_weights, destination_weights]
            .iter()
            .any(|it| it.address() != MPI_UNWEIGHTED),
    };
    adjacency.create(comm, new)
}

pub fn MPI_Dist_graph_neighbors_count(
    comm: MPI_Comm,
    indegree: Out<c_int>,
    outdegree: Out<c_int>,
    is_weighted: Out<c_int>,
) -> Result<()> {
    let adjacency = Adjacency::of(comm)?;
    indegree.set(adjacency.sources.ranks.len() as c_int);
    outdegree.set(adjacency.destinations.ranks.len() as c_int);
    is_weighted.set(adjacency.is_weighted.into());
    Ok(())
}

pub fn MPI_Dist_graph_neighbors(
    comm: MPI_Comm,
    room_for_sources: c_int,
    sources: ArrayMut<c_int>,
    source_weights: ArrayMut<c_int>,
    room_for_destinations: c_int,
    destinations: ArrayMut<c_int>,
    destination_weights: ArrayMut<c_int>,
) -> Result<()> {
    let adjacency = Adjacency::of(comm)?;
    for (edges, room, ranks, weights) in [
        (&adjacency.sources, room_for_sources, sources, source_weights),
        (&adjacency.destinations, room_for_destinations, destinations, destination_weights),
    ] {
        store(ranks, room, &edges.ranks)?;
        if adjacency.is_weighted && weights.address() != MPI_UNWEIGHTED {
            store(weights, room, &edges.weights)?;
        }
    }
    Ok(())
}

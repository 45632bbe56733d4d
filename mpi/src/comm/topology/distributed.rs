//! Distributed graph topologies, of which each rank knows its own edges.

use farside_collectives::{self as collectives, Blocks, Buffer, Collective};

use super::{Topology, list_length, member, store};
use crate::comm::MPI_Comm;
use crate::info::MPI_Info;
use crate::prelude::*;

pub struct Adjacency {
    pub sources: Edges,
    pub destinations: Edges,
    is_weighted: bool,
}

#[derive(Default)]
pub struct Edges {
    pub ranks: Vec<i32>,
    weights: Vec<i32>,
}

impl Edges {
    fn read(
        count: usize,
        ranks: Array<i32>,
        weights: Option<Array<i32>>,
        size: usize,
    ) -> Result<Self> {
        let ranks = ranks.read(count)?;
        ranks.iter().try_for_each(|&rank| member(rank, size).map(drop))?;
        let weights = weights.map_or_else(|| Ok(vec![1; count]), |weights| weights.read(count))?;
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

/// An edge, as one of its two ranks sees it.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct EdgeEnd {
    is_incoming: i32,
    other_end: i32,
    weight: i32,
}

/// Gives each rank the ends of edges that all ranks have for it.
fn distribute(comm: &collectives::Comm, mut outgoing: Vec<Vec<EdgeEnd>>) -> Result<Vec<EdgeEnd>> {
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
    let mut counts: Vec<_> = outgoing.iter().map(|ends| vec![ends.len()]).collect();
    let mut expected = vec![vec![0]; comm.size()];
    swap(comm, &mut counts, &mut expected)?;
    let mut incoming: Vec<_> = expected.iter().map(|it| vec![EdgeEnd::default(); it[0]]).collect();
    swap(comm, &mut outgoing, &mut incoming)?;
    Ok(incoming.concat())
}

pub fn MPI_Dist_graph_create(
    comm: MPI_Comm,
    count: i32,
    sources: Array<i32>,
    degrees: Array<i32>,
    destinations: Array<i32>,
    weights: Option<Array<i32>>,
    _: MPI_Info,
    _reorder: i32,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let (core, count) = (comm.get()?.intra()?, list_length(count, "n")?);
    let mut starts = Vec::new();
    for (source, degree) in sources.read(count)?.into_iter().zip(degrees.read(count)?) {
        member(source, core.size())?;
        starts.extend(std::iter::repeat_n(source, list_length(degree, "degrees")?));
    }
    let ends = Edges::read(starts.len(), destinations, weights, core.size())?;
    let mut ends_by_rank = vec![Vec::new(); core.size()];
    for ((from, to), weight) in starts.into_iter().zip(ends.ranks).zip(ends.weights) {
        ends_by_rank[from as usize].push(EdgeEnd { is_incoming: 0, other_end: to, weight });
        ends_by_rank[to as usize].push(EdgeEnd { is_incoming: 1, other_end: from, weight });
    }
    let (mut sources, mut destinations) = (Edges::default(), Edges::default());
    for EdgeEnd { is_incoming, other_end, weight } in distribute(core, ends_by_rank)? {
        let edges = if is_incoming != 0 { &mut sources } else { &mut destinations };
        edges.ranks.push(other_end);
        edges.weights.push(weight);
    }
    let is_weighted = weights.is_some();
    Adjacency { sources, destinations, is_weighted }.create(comm, new)
}

pub fn MPI_Dist_graph_create_adjacent(
    comm: MPI_Comm,
    indegree: i32,
    sources: Array<i32>,
    source_weights: Option<Array<i32>>,
    outdegree: i32,
    destinations: Array<i32>,
    destination_weights: Option<Array<i32>>,
    _: MPI_Info,
    _reorder: i32,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let size = comm.get()?.intra()?.size();
    let (indegree, outdegree) =
        (list_length(indegree, "indegree")?, list_length(outdegree, "outdegree")?);
    let adjacency = Adjacency {
        sources: Edges::read(indegree, sources, source_weights, size)?,
        destinations: Edges::read(outdegree, destinations, destination_weights, size)?,
        is_weighted: source_weights.is_some() || destination_weights.is_some(),
    };
    adjacency.create(comm, new)
}

pub fn MPI_Dist_graph_neighbors_count(
    comm: MPI_Comm,
    indegree: Out<i32>,
    outdegree: Out<i32>,
    is_weighted: Out<i32>,
) -> Result<()> {
    let adjacency = Adjacency::of(comm)?;
    indegree.set(adjacency.sources.ranks.len() as i32);
    outdegree.set(adjacency.destinations.ranks.len() as i32);
    is_weighted.set(adjacency.is_weighted.into());
    Ok(())
}

pub fn MPI_Dist_graph_neighbors(
    comm: MPI_Comm,
    room_for_sources: i32,
    sources: ArrayMut<i32>,
    source_weights: Option<ArrayMut<i32>>,
    room_for_destinations: i32,
    destinations: ArrayMut<i32>,
    destination_weights: Option<ArrayMut<i32>>,
) -> Result<()> {
    let adjacency = Adjacency::of(comm)?;
    for (edges, room, ranks, weights) in [
        (&adjacency.sources, room_for_sources, sources, source_weights),
        (&adjacency.destinations, room_for_destinations, destinations, destination_weights),
    ] {
        store(ranks, room, &edges.ranks)?;
        if let Some(weights) = weights.filter(|_| adjacency.is_weighted) {
            store(weights, room, &edges.weights)?;
        }
    }
    Ok(())
}

//! Graph topologies, which every rank knows whole.

use farside_core::Rank;

use super::{Topology, list_length, member, place, store};
use crate::mpi::prelude::*;

pub struct Graph {
    /// Where each node's edges end.
    ends: Vec<c_int>,
    edges: Vec<c_int>,
}

impl Graph {
    fn new(nodes: c_int, ends: Array<c_int>, edges: Array<c_int>) -> Result<Self> {
        let ends = ends.read(list_length(nodes, "nnodes")?)?.to_vec();
        let ascends = std::iter::once(&0).chain(&ends).is_sorted();
        ensure!(ascends, MPI_ERR_ARG, "`index` is negative or decreases");
        let edges = edges.read(ends.last().map_or(0, |&end| end as usize))?.to_vec();
        edges.iter().try_for_each(|&node| member(node, ends.len()).map(drop))?;
        Ok(Self { ends, edges })
    }

    fn of<'call>(comm: MPI_Comm) -> Result<&'call Self> {
        match super::of(comm)? {
            Topology::Graph(graph) => Ok(graph),
            _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator's topology is not a graph")),
        }
    }

    pub fn neighbours(&self, node: Rank) -> &[c_int] {
        let start = node.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.edges[start as usize..self.ends[node] as usize]
    }
}

pub fn MPI_Graph_create(
    comm: MPI_Comm,
    nodes: c_int,
    ends: Array<c_int>,
    edges: Array<c_int>,
    _reorder: c_int,
    new: Out<MPI_Comm>,
) -> Result<()> {
    Topology::Graph(Graph::new(nodes, ends, edges)?).create(comm, nodes as usize, new)
}

pub fn MPI_Graph_map(
    comm: MPI_Comm,
    nodes: c_int,
    ends: Array<c_int>,
    edges: Array<c_int>,
    rank: Out<c_int>,
) -> Result<()> {
    rank.set(place(comm, Graph::new(nodes, ends, edges)?.ends.len())?);
    Ok(())
}

pub fn MPI_Graphdims_get(comm: MPI_Comm, nodes: Out<c_int>, edges: Out<c_int>) -> Result<()> {
    let graph = Graph::of(comm)?;
    nodes.set(graph.ends.len() as c_int);
    edges.set(graph.edges.len() as c_int);
    Ok(())
}

pub fn MPI_Graph_get(
    comm: MPI_Comm,
    room_for_ends: c_int,
    room_for_edges: c_int,
    ends: ArrayMut<c_int>,
    edges: ArrayMut<c_int>,
) -> Result<()> {
    let graph = Graph::of(comm)?;
    store(ends, room_for_ends, &graph.ends)?;
    store(edges, room_for_edges, &graph.edges)
}

pub fn MPI_Graph_neighbors_count(comm: MPI_Comm, node: c_int, count: Out<c_int>) -> Result<()> {
    let graph = Graph::of(comm)?;
    count.set(graph.neighbours(member(node, graph.ends.len())?).len() as c_int);
    Ok(())
}

pub fn MPI_Graph_neighbors(
    comm: MPI_Comm,
    node: c_int,
    room: c_int,
    neighbours: ArrayMut<c_int>,
) -> Result<()> {
    let graph = Graph::of(comm)?;
    store(neighbours, room, graph.neighbours(member(node, graph.ends.len())?))
}

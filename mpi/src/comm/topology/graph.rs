//! Graph topologies, which every rank knows whole.

use farside_core::Rank;

use super::{Topology, list_length, member, place, store};
use crate::comm::MPI_Comm;
use crate::prelude::*;

pub struct Graph {
    /// Where each node's edges end.
    ends: Vec<i32>,
    edges: Vec<i32>,
}

impl Graph {
    fn new(nodes: i32, ends: Array<i32>, edges: Array<i32>) -> Result<Self> {
        let ends = ends.read(list_length(nodes, "nnodes")?)?;
        let ascends = std::iter::once(&0).chain(&ends).is_sorted();
        ensure!(ascends, MPI_ERR_ARG, "`index` is negative or decreases");
        let edges = edges.read(ends.last().map_or(0, |&end| end as usize))?;
        edges.iter().try_for_each(|&node| member(node, ends.len()).map(drop))?;
        Ok(Self { ends, edges })
    }

    fn of<'call>(comm: MPI_Comm) -> Result<&'call Self> {
        match super::of(comm)? {
            Topology::Graph(graph) => Ok(graph),
            _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator's topology is not a graph")),
        }
    }

    pub fn neighbours(&self, node: Rank) -> &[i32] {
        let start = node.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.edges[start as usize..self.ends[node] as usize]
    }
}

pub fn MPI_Graph_create(
    comm: MPI_Comm,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
    _reorder: i32,
    new: Out<MPI_Comm>,
) -> Result<()> {
    Topology::Graph(Graph::new(nodes, ends, edges)?).create(comm, nodes as usize, new)
}

pub fn MPI_Graph_map(
    comm: MPI_Comm,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
    rank: Out<i32>,
) -> Result<()> {
    rank.set(place(comm, Graph::new(nodes, ends, edges)?.ends.len())?);
    Ok(())
}

pub fn MPI_Graphdims_get(comm: MPI_Comm, nodes: Out<i32>, edges: Out<i32>) -> Result<()> {
    let graph = Graph::of(comm)?;
    nodes.set(graph.ends.len() as i32);
    edges.set(graph.edges.len() as i32);
    Ok(())
}

pub fn MPI_Graph_get(
    comm: MPI_Comm,
    room_for_ends: i32,
    room_for_edges: i32,
    ends: ArrayMut<i32>,
    edges: ArrayMut<i32>,
) -> Result<()> {
    let graph = Graph::of(comm)?;
    store(ends, room_for_ends, &graph.ends)?;
    store(edges, room_for_edges, &graph.edges)
}

pub fn MPI_Graph_neighbors_count(comm: MPI_Comm, node: i32, count: Out<i32>) -> Result<()> {
    let graph = Graph::of(comm)?;
    count.set(graph.neighbours(member(node, graph.ends.len())?).len() as i32);
    Ok(())
}

pub fn MPI_Graph_neighbors(
    comm: MPI_Comm,
    node: i32,
    room: i32,
    neighbours: ArrayMut<i32>,
) -> Result<()> {
    let graph = Graph::of(comm)?;
    store(neighbours, room, graph.neighbours(member(node, graph.ends.len())?))
}

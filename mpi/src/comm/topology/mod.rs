//! Virtual topologies. Ranks are never reordered.

pub mod cartesian;
pub mod dims;
pub mod distributed;
pub mod graph;

use farside_collectives as collectives;
use farside_core::Rank;

use super::{Comm, MPI_COMM_NULL, MPI_Comm};
use crate::prelude::*;

pub enum Topology {
    Cartesian(cartesian::Grid),
    Graph(graph::Graph),
    Distributed(distributed::Adjacency),
}

/// Neighbours in order. One beyond the edge of a grid is `None`.
type Neighbours = Vec<Option<Rank>>;

impl Topology {
    /// The sources and the destinations of `rank`, which is this process's.
    pub fn neighbours(&self, rank: Rank) -> (Neighbours, Neighbours) {
        let list = |ranks: &[i32]| ranks.iter().map(|&rank| Some(rank as Rank)).collect();
        match self {
            Self::Cartesian(grid) => (grid.neighbours(rank), grid.neighbours(rank)),
            Self::Graph(graph) => (list(graph.neighbours(rank)), list(graph.neighbours(rank))),
            Self::Distributed(it) => (list(&it.sources.ranks), list(&it.destinations.ranks)),
        }
    }

    /// Stores the handle of a child of `parent` with this topology, or the null handle.
    fn deliver(
        self,
        parent: &Comm,
        core: Option<collectives::Comm>,
        new: Out<MPI_Comm>,
    ) -> Result<()> {
        let child = |core| {
            let mut child = parent.child(core);
            child.topology = Some(Arc::new(self));
            Handle::new(child)
        };
        new.set(core.map_or(Ok(MPI_COMM_NULL), child)?);
        Ok(())
    }

    /// The same, for the first `size` ranks of `parent`.
    fn create(self, parent: MPI_Comm, size: usize, new: Out<MPI_Comm>) -> Result<()> {
        new.set(MPI_COMM_NULL);
        let colour = (place(parent, size)? != MPI_UNDEFINED).then_some(0);
        let parent = parent.share()?;
        self.deliver(&parent, parent.core.split(colour, 0)?, new)
    }
}

/// This process's rank in a topology of `size` ranks, or `MPI_UNDEFINED`.
fn place(comm: MPI_Comm, size: usize) -> Result<i32> {
    let core = comm.get()?.intra()?;
    ensure!(size <= core.size(), MPI_ERR_ARG, "the topology has {size} ranks, of {}", core.size());
    Ok(if core.rank() < size { core.rank() as i32 } else { MPI_UNDEFINED })
}

pub fn of<'call>(comm: MPI_Comm) -> Result<&'call Topology> {
    let topology = comm.get()?.topology.as_deref();
    topology.ok_or_else(|| error!(MPI_ERR_TOPOLOGY, "the communicator has no topology"))
}

/// A rank of a topology of `size` ranks.
fn member(rank: i32, size: usize) -> Result<Rank> {
    let member = usize::try_from(rank).ok().filter(|&rank| rank < size);
    member.ok_or_else(|| error!(MPI_ERR_RANK, "the rank {rank} is not in a topology of {size}"))
}

/// The length of a list argument.
fn list_length(len: i32, name: &str) -> Result<usize> {
    len.try_into().map_err(|_| error!(MPI_ERR_ARG, "`{name}` is {len}, which is negative"))
}

/// Stores as many of `values` as there is room for.
fn store(out: ArrayMut<i32>, room: i32, values: &[i32]) -> Result<()> {
    out.write(&values[..values.len().min(list_length(room, "the size of an array")?)])
}

pub fn MPI_Topo_test(comm: MPI_Comm, kind: Out<i32>) -> Result<()> {
    kind.set(match comm.get()?.topology.as_deref() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    });
    Ok(())
}

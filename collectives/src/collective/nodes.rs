//! Collectives in stages, so that only one rank of each node uses the network.

use std::collections::BTreeMap;

use farside_core::{Group, Rank};
use farside_rma::one_sided::Endpoint;

use super::reduce::Operands;
use super::step::Subgroup;
use crate::Buffer;
use crate::buffer::Scratch;

/// How a group lies across nodes, as one member sees it.
pub(crate) struct Nodes {
    /// The members on this rank's node. The first leads them.
    neighbours: Group,
    rank_on_node: Rank,
    /// The leader of each node in `numbers`, which as a group takes no memory if evenly spaced.
    leaders: Group,
    numbers: Group,
}

impl Nodes {
    /// `None` if the group has one node, or one member on each, so that stages would not help.
    /// So it is if it spans jobs, whose ranks number the nodes differently.
    pub fn of(group: &Group, endpoint: &Endpoint) -> Option<Self> {
        let job = endpoint.job();
        if job.node_count() == 1 || job.node_count() == job.size || job.has_foreigners(group) {
            return None;
        }
        let (neighbours, leaders, numbers) = if group.size() == job.size {
            (job.neighbours().clone(), job.leaders().clone(), Group::world(job.node_count()))
        } else {
            let mut leaders = BTreeMap::new();
            for member in group.iter() {
                leaders.entry(job.node_of(member)).or_insert(member);
            }
            (
                group.intersection(job.neighbours()),
                Group::from_ranks(leaders.values().copied().collect()),
                Group::from_ranks(leaders.into_keys().collect()),
            )
        };
        let rank_on_node = neighbours.index_of(job.rank)?;
        let helps = leaders.size() != 1 && leaders.size() != group.size();
        helps.then_some(Self { neighbours, rank_on_node, leaders, numbers })
    }

    pub(super) fn stages<'a>(&'a self, all: Subgroup<'a>) -> Staged<'a> {
        let endpoint = all.endpoint();
        let leader = self.leaders.index_of(endpoint.job().rank);
        Staged {
            within: all.among(&self.neighbours, self.rank_on_node),
            between: leader.map(|rank| all.among(&self.leaders, rank)),
            nodes: self,
            endpoint,
        }
    }
}

/// The stages of one collective. Roots are job ranks.
#[derive(Clone, Copy)]
pub(super) struct Staged<'a> {
    within: Subgroup<'a>,
    /// `None` unless the caller leads its node.
    between: Option<Subgroup<'a>>,
    nodes: &'a Nodes,
    endpoint: &'a Endpoint,
}

impl Staged<'_> {
    fn leader_of(self, member: Rank) -> Rank {
        let node = self.endpoint.job().node_of(member);
        self.nodes.numbers.index_of(node).expect("every member's node has a leader")
    }

    pub async fn barrier(self) {
        self.within.fan_in().await;
        if let Some(leaders) = self.between {
            leaders.barrier().await;
        }
        self.within.fan_out().await;
    }

    pub async fn broadcast(self, buffer: Buffer<'_>, root: Rank) {
        // The network is the slow part, so it goes first unless the root must reach its leader.
        let early_root = self.nodes.neighbours.index_of(root).filter(|&root| root != 0);
        if let Some(root) = early_root {
            self.within.broadcast(buffer, root).await;
        }
        if let Some(leaders) = self.between {
            leaders.broadcast(buffer, self.leader_of(root)).await;
        }
        if early_root.is_none() {
            self.within.broadcast(buffer, 0).await;
        }
    }

    /// The operation is commutative.
    pub async fn reduce(self, operands: Operands<'_>, root: Rank) {
        let root_here = self.nodes.neighbours.index_of(root);
        let is_root = root_here == Some(self.within.rank);
        let Some(leaders) = self.between else {
            self.within.reduce(operands, 0).await;
            if is_root {
                self.within.receive(0, operands.output).await;
            }
            return;
        };
        let mut scratch = Scratch::new();
        let output = if is_root { operands.output } else { scratch.like(operands.input) };
        self.within.reduce(Operands { output, ..operands }, 0).await;
        leaders.reduce(Operands { input: output, output, ..operands }, self.leader_of(root)).await;
        if let Some(root) = root_here.filter(|_| !is_root) {
            self.within.send(root, output).await;
        }
    }

    /// The operation is commutative.
    pub async fn allreduce(self, operands: Operands<'_>) {
        self.within.reduce(operands, 0).await;
        if let Some(leaders) = self.between {
            leaders.allreduce(Operands { input: operands.output, ..operands }).await;
        }
        self.within.broadcast(operands.output, 0).await;
    }
}

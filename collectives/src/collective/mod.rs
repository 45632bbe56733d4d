//! Collectives. Each is one schedule, which its blocking, nonblocking and persistent forms share.
//!
//! Many have a *short* and a *long* algorithm, and choose by the amount of data. Ranks that wrongly
//! pass unequal counts may choose differently, and must still all finish. So the two algorithms
//! begin with the same partners, and those first messages show a mismatch before anything else
//! depends on it. Each algorithm says how, and [`step`] what a rank does once it has failed.

mod allreduce;
mod alltoall;
mod arguments;
mod broadcast;
mod choices;
mod gather;
mod intercomm;
mod nodes;
mod owned;
mod reduce;
mod shared;
mod step;
mod topology;

use std::ops::Range;

use farside_core::Rank;
use smallvec::SmallVec;

pub use arguments::{Blocks, Collective, Edge, Reduction, Root};
pub(crate) use intercomm::Intergroup;
pub(crate) use nodes::Nodes;
pub(crate) use owned::OwnedCollective;
use reduce::Operands;
pub(crate) use shared::{Quota, Rest, Rounds, SharedBuffers, map_all};
pub(crate) use step::{CallMode, Execution, Subgroup};

use crate::Buffer;
use crate::algorithms::Stages;

impl<'a> Subgroup<'a> {
    /// Runs a collective within one group, which lies across `nodes`.
    pub async fn perform(self, collective: &Collective<'_>, nodes: impl Fn() -> Option<&'a Nodes>) {
        use Collective::*;
        let all = self;
        let staged =
            || Some(nodes().filter(|_| all.forced().stages != Some(Stages::Flat))?.stages(all));
        // Stages take the operands out of rank order.
        let staged_for = |data: Reduction| staged().filter(|_| data.operator.is_commutative());
        let rank_of = |root| match root {
            Root::Rank(rank) => rank,
            _ => unreachable!("refused by the check"),
        };
        let job_rank_of = |root| all.group.job_rank(rank_of(root));
        match *collective {
            Barrier => match staged() {
                Some(stages) => stages.barrier().await,
                None => all.barrier().await,
            },
            Broadcast { buffer, root } => match staged() {
                Some(stages) => stages.broadcast(buffer, job_rank_of(root)).await,
                None => all.broadcast(buffer, rank_of(root)).await,
            },
            Gather { send, receive, root } => all.gather(send, receive, rank_of(root)).await,
            Scatter { send, receive, root } => all.scatter(send, receive, rank_of(root)).await,
            Allgather { send, receive } => all.allgather(send, receive).await,
            Alltoall { send, receive } => all.alltoall(send, receive).await,
            Reduce { data, root } => match staged_for(data) {
                Some(stages) => stages.reduce(operands_of(data), job_rank_of(root)).await,
                None => all.reduce(operands_of(data), rank_of(root)).await,
            },
            Allreduce(data) => match staged_for(data) {
                Some(stages) => stages.allreduce(operands_of(data)).await,
                None => all.allreduce(operands_of(data)).await,
            },
            ReduceScatter { data, counts } => {
                let shares = Shares::new(data.receive.count, counts);
                all.reduce_scatter(shares.operands(data, all), &shares).await;
            }
            Scan(data) => all.scan(operands_of(data), true).await,
            Exscan(data) => all.scan(operands_of(data), false).await,
            Exchange { sends, receives } => all.exchange_all(ends(sends), ends(receives)).await,
        }
    }
}

fn ends<'a>(edges: &[Edge<'a>]) -> impl Iterator<Item = (Rank, Buffer<'a>)> {
    edges.iter().filter_map(|edge| Some((edge.rank?, edge.buffer)))
}

#[inline]
fn operands_of(data: Reduction) -> Operands {
    Operands { input: data.input(), output: data.receive, operator: data.operator }
}

/// Which items of a reduce-scatter go to each rank.
enum Shares {
    Even(usize),
    /// Where each share starts, and then where the last ends.
    Listed(SmallVec<[usize; 9]>),
}

impl Shares {
    fn new(each: usize, counts: Option<&[usize]>) -> Self {
        let Some(counts) = counts else { return Self::Even(each) };
        let ends = counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        Self::Listed(std::iter::once(0).chain(ends).collect())
    }

    fn of(&self, rank: Rank) -> Range<usize> {
        match self {
            Self::Even(each) => rank * each..(rank + 1) * each,
            Self::Listed(starts) => starts[rank]..starts[rank + 1],
        }
    }

    /// An input of all shares, and an output of the caller's.
    fn operands<'a>(&self, data: Reduction<'a>, subgroup: Subgroup) -> Operands<'a> {
        Operands {
            input: Buffer { count: self.of(subgroup.size() - 1).end, ..data.input() },
            output: Buffer { count: self.of(subgroup.rank).len(), ..data.receive },
            operator: data.operator,
        }
    }
}

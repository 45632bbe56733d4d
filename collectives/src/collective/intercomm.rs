//! Collectives between the two groups of an intercommunicator.

use farside_core::Rank;

use super::reduce::Operands;
use super::step::Subgroup;
use super::{Shares, operands_of};
use crate::buffer::Scratch;
use crate::{Buffer, Collective, Root};

/// The two groups in one collective. Rank 0 of each leads it.
#[derive(Clone, Copy)]
pub(crate) struct Intergroup<'a> {
    pub local: Subgroup<'a>,
    pub remote: Subgroup<'a>,
}

impl Intergroup<'_> {
    pub async fn perform(self, collective: &Collective<'_>) {
        use Collective::*;
        let Self { local, remote } = self;
        let peers = || 0..remote.size();
        let own = |buffer: Option<_>| buffer.expect("nothing is in place between two groups");
        match *collective {
            Barrier => {
                local.fan_in().await;
                self.swap(Buffer::EMPTY, Buffer::EMPTY).await;
            }
            Broadcast { root: Root::Null, .. }
            | Gather { root: Root::Null, .. }
            | Scatter { root: Root::Null, .. }
            | Reduce { root: Root::Null, .. } => {}
            Broadcast { buffer, root: Root::Caller } => remote.send(0, buffer).await,
            Broadcast { buffer, root: Root::Rank(root) } => {
                if local.rank == 0 {
                    remote.receive(root, buffer).await;
                }
                local.broadcast(buffer, 0).await;
            }
            Gather { receive, root: Root::Caller, .. } => {
                remote.exchange_all(None, peers().map(|from| (from, receive.get(from)))).await;
            }
            Gather { send, root: Root::Rank(root), .. } => remote.send(root, own(send)).await,
            Scatter { send, root: Root::Caller, .. } => {
                remote.exchange_all(peers().map(|to| (to, send.get(to))), None).await;
            }
            Scatter { receive, root: Root::Rank(root), .. } => {
                remote.receive(root, own(receive)).await;
            }
            Allgather { send, receive } => {
                let receives = peers().map(|from| (from, receive.get(from)));
                remote.exchange_all(peers().map(|to| (to, own(send))), receives).await;
            }
            Alltoall { send, receive } => {
                let sends = peers().map(|to| (to, own(send.map(|blocks| blocks.get(to)))));
                remote.exchange_all(sends, peers().map(|from| (from, receive.get(from)))).await;
            }
            Reduce { data, root: Root::Caller } => remote.receive(0, data.receive).await,
            Reduce { data, root: Root::Rank(root) } => self.reduce(operands_of(data), root).await,
            Allreduce(data) => {
                let mut scratch = Scratch::new();
                let ours = self.reduce_locally(operands_of(data), &mut scratch).await;
                self.swap(ours, data.receive).await;
            }
            ReduceScatter { data, counts } => {
                let shares = Shares::new(data.receive.count, counts);
                self.reduce_scatter(shares.operands(data, local), &shares).await;
            }
            Scan(_) | Exscan(_) | Exchange { .. } => unreachable!("refused by the check"),
        }
    }

    /// Gives every rank the data of the other group's rank 0.
    pub async fn swap(self, ours: Buffer<'_>, theirs: Buffer<'_>) {
        if self.local.rank == 0 {
            self.remote.exchange(0, ours, 0, theirs).await;
        }
        self.local.broadcast(theirs, 0).await;
    }

    /// The buffer that is returned holds the result on rank 0.
    async fn reduce_locally<'b>(self, operands: Operands<'b>, scratch: &mut Scratch) -> Buffer<'b> {
        let output =
            if self.local.rank == 0 { scratch.like(operands.input) } else { operands.input };
        self.local.reduce(Operands { output, ..operands }, 0).await;
        output
    }

    async fn reduce(self, operands: Operands<'_>, root: Rank) {
        let mut scratch = Scratch::new();
        let ours = self.reduce_locally(operands, &mut scratch).await;
        if self.local.rank == 0 {
            self.remote.send(root, ours).await;
        }
    }

    async fn reduce_scatter(self, operands: Operands<'_>, shares: &Shares) {
        let (mut first, mut second) = (Scratch::new(), Scratch::new());
        let ours = self.reduce_locally(operands, &mut first).await;
        let mut theirs = ours;
        if self.local.rank == 0 {
            theirs = second.like(ours);
            self.remote.exchange(0, ours, 0, theirs).await;
        }
        let block = |rank| theirs.part(shares.of(rank));
        self.local.scatter_directly(block, Some(operands.output), 0).await;
    }
}

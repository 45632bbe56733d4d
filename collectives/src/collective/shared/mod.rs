//! Blocking collectives within one node, through [shared buffers](buffers) and with no messages.
//!
//! A short one takes a single round, in which each rank reads all that it needs from the others.

mod buffers;
mod movement;
mod reduction;
mod rounds;

use farside_core::Result;

pub(crate) use buffers::{Quota, SharedBuffers, map_all};
use reduction::Order;
pub(crate) use rounds::Rounds;

use super::{Blocks, Collective, Root, Shares, operands_of};

/// What is left of a collective after its rounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    Nothing,
    /// All of it, which every rank now does by messages.
    Messages,
}

impl Rounds<'_> {
    /// # Safety
    /// The collective's buffers are valid.
    #[inline]
    pub unsafe fn perform(self, collective: &Collective) -> Result<Rest> {
        use Blocks::Even;
        use Collective::*;
        // SAFETY: passed on from the caller.
        unsafe {
            match *collective {
                Barrier => self.agree(0).map(|_| Rest::Nothing),
                Broadcast { buffer, root: Root::Rank(root) } => self.broadcast(buffer, root),
                Gather { send, receive: Even(first), root: Root::Rank(root) } => {
                    self.gather(send, (root == self.all.rank).then_some(first))
                }
                Allgather { send, receive: Even(first) } => self.gather(send, Some(first)),
                Scatter { send: Even(first), receive, root: Root::Rank(root) } => {
                    self.scatter(first, receive, root)
                }
                Alltoall { send: None, receive: Even(first) } => self.alltoall(first, first),
                Alltoall { send: Some(Even(send)), receive: Even(first) } => {
                    self.alltoall(send, first)
                }
                Reduce { data, root: Root::Rank(root) } => {
                    let (first, is_root) = (
                        if data.operator.is_commutative() { root } else { 0 },
                        root == self.all.rank,
                    );
                    let order = if is_root { Order::From(first) } else { Order::Nothing };
                    self.reduce(operands_of(data), order, !is_root)
                }
                Allreduce(data) => self.allreduce(operands_of(data)),
                ReduceScatter { data, counts } => {
                    let shares = Shares::new(data.receive.count, counts);
                    self.reduce_scatter(shares.operands(data, self.all), &shares)
                }
                Scan(data) | Exscan(data) => {
                    let order = Order::Down { is_inclusive: matches!(collective, Scan(_)) };
                    self.reduce(operands_of(data), order, self.all.rank + 1 < self.all.size())
                }
                _ => Ok(Rest::Messages),
            }
        }
    }

    /// Leaves the collective to messages, if all ranks agree on `len`.
    #[inline(never)]
    fn pass_on(&self, len: usize) -> Result<Rest> {
        Ok(if self.agree(len)? { Rest::Messages } else { Rest::Nothing })
    }
}

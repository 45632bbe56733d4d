//! The arguments of a collective.

use farside_core::{Rank, Result, ensure, error};

use crate::{Buffer, Operator};

/// The root of a collective, as one rank names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank of the communicator, or of an intercommunicator's remote group.
    Rank(Rank),
    /// On an intercommunicator, the caller.
    Caller,
    /// On an intercommunicator, another rank of the caller's group.
    Null,
}

/// One buffer for each rank. All ranks must choose the same variant, even where its contents do
/// not matter.
#[derive(Clone, Copy, Debug)]
pub enum Blocks<'a> {
    /// Rank 0's, with the others' following it.
    Even(Buffer<'a>),
    /// Each rank's own.
    Each(&'a [Buffer<'a>]),
}

impl<'a> Blocks<'a> {
    #[inline]
    pub(crate) fn get(self, rank: Rank) -> Buffer<'a> {
        match self {
            Self::Even(first) => first.part(rank * first.count..(rank + 1) * first.count),
            Self::Each(blocks) => blocks[rank],
        }
    }

    fn check(self, ranks: usize) -> Result<()> {
        match self {
            Self::Even(first) => {
                Buffer { count: first.count.saturating_mul(ranks), ..first }.check()
            }
            Self::Each(blocks) => {
                ensure!(blocks.len() == ranks, Arg, "{} blocks for {ranks} ranks", blocks.len());
                blocks.iter().try_for_each(|block| block.check())
            }
        }
    }
}

/// One message of a neighbourhood exchange.
#[derive(Clone, Copy, Debug)]
pub struct Edge<'a> {
    /// The other end, or `None` to skip the edge.
    pub rank: Option<Rank>,
    /// The data.
    pub buffer: Buffer<'a>,
}

/// What a reduction combines.
#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    /// This rank's operand, or `None` if that is in `receive`.
    pub send: Option<*const u8>,
    /// Where the result goes. Its count and datatype describe the operand too, on every rank.
    pub receive: Buffer<'a>,
    /// The operation.
    pub operator: &'a Operator,
}

// SAFETY: as for a `Buffer`, the memory is reached only through `unsafe` calls.
unsafe impl Send for Reduction<'_> {}
// SAFETY: as above.
unsafe impl Sync for Reduction<'_> {}

impl<'a> Reduction<'a> {
    #[inline]
    pub(crate) fn input(self) -> Buffer<'a> {
        Buffer { base: self.send.map_or(self.receive.base, <*const u8>::cast_mut), ..self.receive }
    }

    #[inline]
    fn check(self, count: usize) -> Result<()> {
        Buffer { count, ..self.receive }.check()?;
        self.operator.check(self.receive.datatype)
    }
}

/// One rank's part in a collective. A buffer that is `None` means "in place".
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the fields mean what they do in MPI")]
pub enum Collective<'a> {
    /// Nobody leaves until all have entered.
    Barrier,
    /// All get the root's data.
    Broadcast { buffer: Buffer<'a>, root: Root },
    /// The root gets a block from each rank.
    Gather { send: Option<Buffer<'a>>, receive: Blocks<'a>, root: Root },
    /// Each rank gets a block from the root.
    Scatter { send: Blocks<'a>, receive: Option<Buffer<'a>>, root: Root },
    /// All get the same block from each rank.
    Allgather { send: Option<Buffer<'a>>, receive: Blocks<'a> },
    /// Each rank gets a block of its own from each rank.
    Alltoall { send: Option<Blocks<'a>>, receive: Blocks<'a> },
    /// The root gets the reduction.
    Reduce { data: Reduction<'a>, root: Root },
    /// All get the reduction, bit for bit the same.
    Allreduce(Reduction<'a>),
    /// Each rank gets a share of the reduction: `counts[rank]` items, or else `data`'s count.
    ReduceScatter { data: Reduction<'a>, counts: Option<&'a [usize]> },
    /// Each rank gets the reduction over the ranks up to its own.
    Scan(Reduction<'a>),
    /// Each rank but the first gets the reduction over the ranks before its own.
    Exscan(Reduction<'a>),
    /// Messages along the edges of a graph. Edges between the same two ranks match in list order.
    Exchange { sends: &'a [Edge<'a>], receives: &'a [Edge<'a>] },
}

impl Collective<'_> {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Barrier => "a barrier",
            Self::Broadcast { .. } => "a broadcast",
            Self::Gather { .. } => "a gather",
            Self::Scatter { .. } => "a scatter",
            Self::Allgather { .. } => "an allgather",
            Self::Alltoall { .. } => "an alltoall",
            Self::Reduce { .. } => "a reduce",
            Self::Allreduce(_) => "an allreduce",
            Self::ReduceScatter { .. } => "a reduce-scatter",
            Self::Scan(_) | Self::Exscan(_) => "a scan",
            Self::Exchange { .. } => "a neighbourhood exchange",
        }
    }

    /// The kind of call, its root and its operation, which all ranks of one group pass alike.
    #[inline]
    pub(crate) fn signature(&self) -> usize {
        let op = |data: Reduction| {
            if let &Operator::Predefined(op) = data.operator { 1 + op as usize } else { 0 }
        };
        let rank = |root| if let Root::Rank(rank) = root { rank } else { 0 };
        let (kind, op, root) = match *self {
            Self::Barrier => (0, 0, 0),
            Self::Broadcast { root, .. } => (1, 0, rank(root)),
            Self::Gather { root, .. } => (2, 0, rank(root)),
            Self::Scatter { root, .. } => (3, 0, rank(root)),
            Self::Allgather { .. } => (4, 0, 0),
            Self::Alltoall { .. } => (5, 0, 0),
            Self::Reduce { data, root } => (6, op(data), rank(root)),
            Self::Allreduce(data) => (7, op(data), 0),
            Self::ReduceScatter { data, .. } => (8, op(data), 0),
            Self::Scan(data) => (9, op(data), 0),
            Self::Exscan(data) => (10, op(data), 0),
            Self::Exchange { .. } => (11, 0, 0),
        };
        root << 16 | op << 8 | kind
    }

    /// Stands for the type that a reduction combines.
    #[inline]
    pub(crate) fn operand_type(&self) -> usize {
        let (Self::Reduce { data, .. }
        | Self::Allreduce(data)
        | Self::ReduceScatter { data, .. }
        | Self::Scan(data)
        | Self::Exscan(data)) = self
        else {
            return 0;
        };
        match *data.operator {
            Operator::Predefined(_) => data.receive.datatype.element().map_or(0, |it| it as usize),
            Operator::User { token, .. } => token,
        }
    }

    /// Refuses what rank `own` of a group of `size` can tell alone is wrong.
    #[inline]
    pub(crate) fn check(&self, own: Rank, size: usize, remote_size: Option<usize>) -> Result<()> {
        let (peers, inter) = (remote_size.unwrap_or(size), remote_size.is_some());
        let is_root = |root| match root {
            Root::Rank(rank) if rank < peers => Ok(!inter && rank == own),
            Root::Rank(rank) => Err(error!(Root, "the root {rank} is not in a group of {peers}")),
            _ if inter => Ok(root == Root::Caller),
            _ => {
                Err(error!(Root, "only on an intercommunicator can the root be other than a rank"))
            }
        };
        let in_place = |asked: bool, fits: bool| {
            ensure!(!asked || (fits && !inter), Buffer, "this rank cannot take part in place");
            Ok(())
        };
        match *self {
            Self::Barrier => Ok(()),
            Self::Broadcast { buffer, root } => is_root(root).and(buffer.check()),
            Self::Gather { send: own, receive: blocks, root }
            | Self::Scatter { receive: own, send: blocks, root } => {
                let here = is_root(root)?;
                if here {
                    blocks.check(peers)?;
                }
                in_place(own.is_none() && matches!(root, Root::Rank(_)), here)?;
                own.map_or(Ok(()), Buffer::check)
            }
            Self::Allgather { send, receive } => {
                in_place(send.is_none(), true)?;
                send.map_or(Ok(()), Buffer::check).and(receive.check(peers))
            }
            Self::Alltoall { send, receive } => {
                in_place(send.is_none(), true)?;
                if let (Some(Blocks::Even(send)), Blocks::Even(receive)) = (send, receive) {
                    let start =
                        send.contiguous().filter(|_| !send.is_empty() && !receive.is_empty());
                    let aliased = start.is_some() && start == receive.contiguous();
                    ensure!(!aliased, Buffer, "the two buffers are the same; exchange in place");
                }
                send.map_or(Ok(()), |send| send.check(peers)).and(receive.check(peers))
            }
            Self::Reduce { root: Root::Null, .. } => is_root(Root::Null).map(drop),
            Self::Reduce { data, root } => {
                in_place(data.send.is_none() && root != Root::Caller, is_root(root)?)?;
                data.check(data.receive.count)
            }
            Self::Allreduce(data) => {
                in_place(data.send.is_none(), true)?;
                data.check(data.receive.count)
            }
            Self::ReduceScatter { data, counts } => {
                in_place(data.send.is_none(), true)?;
                let Some(counts) = counts else {
                    return data.check(data.receive.count.saturating_mul(size));
                };
                ensure!(counts.len() == size, Arg, "{} counts for {size} ranks", counts.len());
                data.check(counts.iter().fold(0, |total, &count| count.saturating_add(total)))
            }
            Self::Scan(data) | Self::Exscan(data) => {
                ensure!(!inter, Comm, "a scan needs an intracommunicator");
                data.check(data.receive.count)
            }
            Self::Exchange { sends, receives } => {
                ensure!(!inter, Comm, "a neighbourhood needs an intracommunicator");
                sends.iter().chain(receives).try_for_each(|edge| {
                    let rank = edge.rank.unwrap_or(own);
                    ensure!(
                        rank < peers,
                        Rank,
                        "rank {} is not in a group of {peers}",
                        rank as isize
                    );
                    edge.buffer.check()
                })
            }
        }
    }
}

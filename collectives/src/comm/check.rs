//! What `FARSIDE_CHECK` compares of a collective call.

use farside_core::Result;
use farside_rma::{Checker, CollectiveCall, InCollective, Series};

use super::{CollectiveId, Comm};
use crate::{Blocks, Buffer, Collective, Operator, Root};

impl Comm {
    /// Comes before a call that the caller waits for while it keeps the result.
    #[inline]
    pub(crate) fn check_blocking(
        &self,
        id: CollectiveId,
        collective: Option<&Collective>,
    ) -> Result<Option<InCollective<'_>>> {
        let checker = self.engine().runtime().checker();
        checker.map(|checker| self.compare(checker, id, collective, true)).transpose()
    }

    /// Comes before a call that only starts or prepares a collective.
    #[inline]
    pub(crate) fn check_nonblocking(
        &self,
        id: CollectiveId,
        collective: Option<&Collective>,
    ) -> Result<()> {
        let checker = self.engine().runtime().checker();
        checker.map_or(Ok(()), |it| self.compare(it, id, collective, false).map(drop))
    }

    #[cold]
    fn compare<'a>(
        &self,
        checker: &'a Checker,
        CollectiveId { name, traffic, tag }: CollectiveId,
        collective: Option<&Collective>,
        blocks: bool,
    ) -> Result<InCollective<'a>> {
        use Collective::*;
        let root = collective.and_then(|collective| match *collective {
            Broadcast { root, .. } | Reduce { root, .. } => Some(root),
            Gather { root, .. } | Scatter { root, .. } => Some(root),
            _ => None,
        });
        let reduction = collective.and_then(|collective| match *collective {
            // Between groups, some ranks take no part and may pass any operation.
            Reduce { .. } if self.remote_group().is_some() => None,
            Reduce { data, .. } | ReduceScatter { data, .. } => Some(data),
            Allreduce(data) | Scan(data) | Exscan(data) => Some(data),
            _ => None,
        });
        let name = if matches!(collective, Some(Exscan(_))) { "an exclusive scan" } else { name };
        let (own, within) =
            (Root::Rank(self.rank()), collective.filter(|_| self.remote_group().is_none()));
        let mut inside = checker.enter(CollectiveCall {
            share: within.and_then(|it| share(it, own)),
            series: Series::context(bytemuck::cast(self.context(traffic))),
            number: tag as u64,
            groups: [Some(self.group()), self.remote_group()],
            what: match reduction.map(|data| data.operator) {
                Some(Operator::Predefined(op)) => format!("{name} ({op:?})"),
                _ => name.into(),
            },
            root: root.and_then(|root| match root {
                Root::Rank(rank) => Some(self.peers().job_rank(rank)),
                Root::Caller => Some(self.group().job_rank(self.rank())),
                Root::Null => None,
            }),
            blocks,
        })?;
        // When a nonblocking one writes is not known.
        let mut note = |buffer: Buffer, writes: bool| {
            if blocks || !writes {
                inside.uses(buffer, writes)
            }
        };
        within.inspect(|it| for_each_buffer(it, own, self.size(), &mut note));
        Ok(inside)
    }
}

/// The part of the data that is alike on every rank, if there is one.
fn share<'a>(collective: &Collective<'a>, own: Root) -> Option<Buffer<'a>> {
    use Collective::*;
    match *collective {
        Broadcast { buffer, .. } => Some(buffer),
        Gather { send: part, receive: Blocks::Even(first), root }
        | Scatter { receive: part, send: Blocks::Even(first), root } => {
            if root == own {
                Some(first)
            } else {
                part
            }
        }
        Allgather { receive: Blocks::Even(first), .. }
        | Alltoall { receive: Blocks::Even(first), .. } => Some(first),
        Reduce { data, .. }
        | Allreduce(data)
        | Scan(data)
        | Exscan(data)
        | ReduceScatter { data, counts: None } => Some(data.receive),
        _ => None,
    }
}

/// Calls `note` with buffers that the rank `own` of `size` is sure to use, and whether it writes them.
fn for_each_buffer<'a>(
    collective: &Collective<'a>,
    own: Root,
    size: usize,
    note: &mut impl FnMut(Buffer<'a>, bool),
) {
    use Collective::*;
    let each = |blocks: Blocks<'a>| (0..size).map(move |rank| (Root::Rank(rank), blocks.get(rank)));
    // The block of a rank that takes part in place stays as it is.
    let others = |blocks| each(blocks).filter(|it| it.0 != own).map(|it| it.1);
    let at_root = |root, blocks| if root == own { others(blocks).collect() } else { Vec::new() };
    let (reads, writes): (Vec<_>, Vec<_>) = match *collective {
        Barrier => return,
        Broadcast { buffer, root } => return note(buffer, root != own),
        Gather { send, receive, root } => (send.into_iter().collect(), at_root(root, receive)),
        Scatter { send, receive, root } => (at_root(root, send), receive.into_iter().collect()),
        Allgather { send, receive } => (send.into_iter().collect(), others(receive).collect()),
        Alltoall { send, receive } => {
            (send.into_iter().flat_map(others).collect(), others(receive).collect())
        }
        Reduce { data, root } => {
            (vec![data.input()], (root == own).then_some(data.receive).into_iter().collect())
        }
        Allreduce(data) | Scan(data) => (vec![data.input()], vec![data.receive]),
        Exscan(data) => (vec![data.input()], Vec::new()),
        ReduceScatter { .. } => return,
        Exchange { sends, receives } => {
            let buffers = |edges: &[crate::Edge<'a>]| {
                edges.iter().filter(|it| it.rank.is_some()).map(|it| it.buffer).collect()
            };
            (buffers(sends), buffers(receives))
        }
    };
    reads.into_iter().for_each(|buffer| note(buffer, false));
    writes.into_iter().for_each(|buffer| note(buffer, true));
}

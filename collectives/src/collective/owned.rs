//! A collective's arguments, kept beyond the call that passed them.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use farside_core::reduce::Op;

use super::{Blocks, Collective, Edge, Reduction};
use crate::{Buffer, Operator};

/// A [`Collective`] with copies of all that it borrowed, to outlive the call that described it.
pub(crate) struct OwnedCollective {
    /// Borrows from `_copies`, whatever its lifetime says.
    collective: Collective<'static>,
    /// Whether it reduces by a function of the program.
    pub calls_program: bool,
    _copies: Copies,
}

impl OwnedCollective {
    pub fn new(original: &Collective) -> Self {
        use Collective::*;
        let mut copies = Copies(Vec::new());
        let keep = &mut copies;
        let collective = match *original {
            Barrier => Barrier,
            Broadcast { buffer, root } => Broadcast { buffer: keep.buffer(buffer), root },
            Gather { send, receive, root } => {
                Gather { send: keep.optional(send), receive: keep.blocks(receive), root }
            }
            Scatter { send, receive, root } => {
                Scatter { send: keep.blocks(send), receive: keep.optional(receive), root }
            }
            Allgather { send, receive } => {
                Allgather { send: keep.optional(send), receive: keep.blocks(receive) }
            }
            Alltoall { send, receive } => {
                Alltoall { send: send.map(|send| keep.blocks(send)), receive: keep.blocks(receive) }
            }
            Reduce { data, root } => Reduce { data: keep.reduction(data), root },
            Allreduce(data) => Allreduce(keep.reduction(data)),
            ReduceScatter { data, counts } => ReduceScatter {
                data: keep.reduction(data),
                counts: counts.map(|counts| &keep.value(counts.to_vec())[..]),
            },
            Scan(data) => Scan(keep.reduction(data)),
            Exscan(data) => Exscan(keep.reduction(data)),
            Exchange { sends, receives } => {
                Exchange { sends: keep.edges(sends), receives: keep.edges(receives) }
            }
        };
        let calls_program = matches!(collective, Reduce { data, .. } | ReduceScatter { data, .. } | Allreduce(data) | Scan(data) | Exscan(data) if matches!(data.operator, Operator::User { .. }));
        Self { collective, calls_program, _copies: copies }
    }

    /// Whether it borrows a datatype that could be freed, as a predefined one cannot.
    #[inline]
    pub fn is_needed_for(collective: &Collective) -> bool {
        use Collective::*;
        let one = |buffer: &Buffer| buffer.datatype.predefined_element().is_none();
        let optional = |buffer: &Option<Buffer>| buffer.iter().any(one);
        let blocks = |blocks: &Blocks| match blocks {
            Blocks::Even(first) => one(first),
            Blocks::Each(each) => each.iter().any(one),
        };
        match collective {
            Barrier => false,
            Broadcast { buffer, .. } => one(buffer),
            Gather { send, receive, .. } | Allgather { send, receive } => {
                optional(send) || blocks(receive)
            }
            Scatter { send, receive, .. } => blocks(send) || optional(receive),
            Alltoall { send, receive } => send.iter().any(blocks) || blocks(receive),
            Reduce { data, .. } | ReduceScatter { data, .. } => one(&data.receive),
            Allreduce(data) | Scan(data) | Exscan(data) => one(&data.receive),
            Exchange { sends, receives } => sends.iter().chain(*receives).any(|it| one(&it.buffer)),
        }
    }

    pub fn get(&self) -> &Collective<'_> {
        &self.collective
    }
}

struct Copies(Vec<Arc<dyn Any + Send + Sync>>);

impl Copies {
    fn value<T: Any + Send + Sync>(&mut self, value: T) -> &'static T {
        let value = Arc::new(value);
        let address = Arc::as_ptr(&value);
        self.0.push(value);
        // SAFETY: the value lives as long as the `OwnedCollective`, which lends references for no longer.
        unsafe { &*address }
    }

    fn buffer(&mut self, Buffer { base, count, datatype }: Buffer) -> Buffer<'static> {
        Buffer {
            base,
            count,
            datatype: datatype.as_static().unwrap_or_else(|| self.value(datatype.clone())),
        }
    }

    fn optional(&mut self, buffer: Option<Buffer>) -> Option<Buffer<'static>> {
        buffer.map(|buffer| self.buffer(buffer))
    }

    fn blocks(&mut self, blocks: Blocks) -> Blocks<'static> {
        match blocks {
            Blocks::Even(first) => Blocks::Even(self.buffer(first)),
            Blocks::Each(blocks) => {
                let blocks: Vec<_> = blocks.iter().map(|&block| self.buffer(block)).collect();
                Blocks::Each(self.value(blocks).as_slice())
            }
        }
    }

    fn edges(&mut self, edges: &[Edge]) -> &'static [Edge<'static>] {
        let copy = |edge: &Edge| Edge { rank: edge.rank, buffer: self.buffer(edge.buffer) };
        let edges: Vec<_> = edges.iter().map(copy).collect();
        self.value(edges).as_slice()
    }

    fn reduction(&mut self, data: Reduction) -> Reduction<'static> {
        static PREDEFINED: LazyLock<[Operator; Op::ALL.len()]> =
            LazyLock::new(|| Op::ALL.map(Operator::Predefined));
        let operator = match data.operator {
            &Operator::Predefined(op) => &PREDEFINED[op as usize],
            user => self.value(user.clone()),
        };
        Reduction { send: data.send, receive: self.buffer(data.receive), operator }
    }
}

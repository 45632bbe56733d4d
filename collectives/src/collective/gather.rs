//! Gather, scatter and allgather.

use std::ops::Range;

use farside_core::Rank;
use smallvec::SmallVec;

use super::choice::{Allgather, Gather, Scatter};
use super::shape::powers_below;
use super::step::Circle;
use crate::buffer::Scratch;
use crate::{Blocks, Buffer};

/// Up to this many ranks, the root is quicker on its own than with a tree's help.
const FEW_RANKS: usize = 8;
/// Blocks up to this long cost less to forward than to send separately.
const SHORT_BLOCK: usize = 2 << 10;

impl Circle<'_> {
    /// The length of every block, if all ranks know it.
    fn common_len(self, own: Option<Buffer>, blocks: Blocks, root: Rank) -> Option<usize> {
        match blocks {
            Blocks::Even(first) if self.rank == root => Some(first.len()),
            Blocks::Even(_) => own.map(Buffer::len),
            Blocks::Each(_) => None,
        }
    }

    fn suits_tree(self, len: usize) -> bool {
        self.size() > FEW_RANKS && len <= SHORT_BLOCK
    }

    /// Every rank but the caller, beginning with the next.
    fn others(self) -> impl Iterator<Item = Rank> {
        (1..self.size()).map(move |distance| self.after(distance))
    }

    pub async fn gather(self, own: Option<Buffer<'_>>, blocks: Blocks<'_>, root: Rank) {
        let forced = self.forced().gather;
        let by_tree = |&len: &usize| forced.map_or(self.suits_tree(len), |it| it == Gather::Tree);
        let Some(len) = self.common_len(own, blocks, root).filter(by_tree) else {
            return self.gather_directly(own, |rank| blocks.get(rank), root).await;
        };
        let (tree, mut scratch) = (self.tree(root), Scratch::new());
        let packed = scratch.bytes(tree.subtree().len() * len);
        let part = |at: Range<usize>| {
            packed.part((at.start - tree.position) * len..(at.end - tree.position) * len)
        };
        for (child, subtree) in tree.children() {
            self.receive(child, part(subtree)).await;
        }
        if let Some(own) = own {
            self.copy(own, if self.rank == root { blocks.get(root) } else { packed.part(0..len) });
        }
        match tree.parent() {
            Some(parent) => self.send(parent, packed).await,
            None => (1..self.size())
                .for_each(|at| self.copy(part(at..at + 1), blocks.get(tree.rank_at(at)))),
        }
    }

    pub(super) async fn gather_directly<'b>(
        self,
        own: Option<Buffer<'b>>,
        block: impl Fn(Rank) -> Buffer<'b>,
        root: Rank,
    ) {
        if self.rank != root {
            return self.send(root, own.expect("only the root gathers in place")).await;
        }
        if let Some(own) = own {
            self.copy(own, block(root));
        }
        self.exchange_all(None, self.others().map(|rank| (rank, block(rank)))).await;
    }

    pub async fn scatter(self, blocks: Blocks<'_>, own: Option<Buffer<'_>>, root: Rank) {
        let forced = self.forced().scatter;
        let by_tree = |&len: &usize| forced.map_or(self.suits_tree(len), |it| it == Scatter::Tree);
        let Some(len) = self.common_len(own, blocks, root).filter(by_tree) else {
            return self.scatter_directly(|rank| blocks.get(rank), own, root).await;
        };
        let (tree, mut scratch) = (self.tree(root), Scratch::new());
        let packed = scratch.bytes(tree.subtree().len() * len);
        let part = |at: Range<usize>| {
            packed.part((at.start - tree.position) * len..(at.end - tree.position) * len)
        };
        match tree.parent() {
            Some(parent) => self.receive(parent, packed).await,
            None => (1..self.size())
                .for_each(|at| self.copy(blocks.get(tree.rank_at(at)), part(at..at + 1))),
        }
        let sends = tree.children().rev().map(|(child, subtree)| (child, part(subtree)));
        self.exchange_all(sends, None).await;
        if let Some(own) = own {
            self.copy(if self.rank == root { blocks.get(root) } else { packed.part(0..len) }, own);
        }
    }

    pub(super) async fn scatter_directly<'b>(
        self,
        block: impl Fn(Rank) -> Buffer<'b>,
        own: Option<Buffer<'b>>,
        root: Rank,
    ) {
        if self.rank != root {
            return self.receive(root, own.expect("only the root scatters in place")).await;
        }
        self.exchange_all(self.others().map(|rank| (rank, block(rank))), None).await;
        if let Some(own) = own {
            self.copy(block(root), own);
        }
    }

    pub async fn allgather(self, own: Option<Buffer<'_>>, blocks: Blocks<'_>) {
        let size = self.size();
        if let Some(own) = own {
            self.copy(own, blocks.get(self.rank));
        }
        let total = || (0..size).map(|rank| blocks.get(rank).len()).sum::<usize>();
        // With three ranks or fewer, a ring has no more steps.
        let short = size > 3 && total() <= size * SHORT_BLOCK;
        let fitting = if short { Allgather::Bruck } else { Allgather::Ring };
        match self.forced().allgather.unwrap_or(fitting) {
            Allgather::Bruck => self.allgather_by_doubling(blocks).await,
            Allgather::Ring => self.allgather_by_ring(|rank| blocks.get(rank)).await,
        }
    }

    /// The caller's own block is already in place.
    pub(super) async fn allgather_by_ring<'b>(self, block: impl Fn(Rank) -> Buffer<'b>) {
        for step in 1..self.size() {
            let (data, room) = (block(self.before(step - 1)), block(self.before(step)));
            self.exchange(self.after(1), data, self.before(1), room).await;
        }
    }

    /// Bruck's algorithm: each step doubles the run of blocks that begins with the caller's own.
    async fn allgather_by_doubling(self, blocks: Blocks<'_>) {
        let size = self.size();
        let mut starts = SmallVec::<[usize; 17]>::from_slice(&[0]);
        for distance in 0..size {
            starts.push(starts[distance] + blocks.get(self.after(distance)).len());
        }
        let mut scratch = Scratch::new();
        let packed = scratch.bytes(starts[size]);
        let run = |first: usize, count: usize| packed.part(starts[first]..starts[first + count]);
        self.copy(blocks.get(self.rank), run(0, 1));
        for held in powers_below(size) {
            let count = held.min(size - held);
            self.exchange(self.before(held), run(0, count), self.after(held), run(held, count))
                .await;
        }
        (1..size)
            .for_each(|distance| self.copy(run(distance, 1), blocks.get(self.after(distance))));
    }
}

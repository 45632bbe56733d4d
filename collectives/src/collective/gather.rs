//! Gather, scatter and allgather.

use std::ops::Range;

use farside_core::Rank;
use smallvec::SmallVec;

use super::choices::Choices;
use super::step::Subgroup;
use super::topology::powers_below;
use crate::algorithms::{Allgather, Gather, Scatter};
use crate::buffer::Scratch;
use crate::{Blocks, Buffer};

/// Up to this many ranks, the root is quicker on its own than with a tree's help.
const FEW_RANKS: usize = 8;
/// Blocks up to this long cost less to forward than to send separately.
const SHORT_BLOCK: usize = 2 << 10;

impl Subgroup<'_> {
    /// The length of every block, if all ranks know it.
    fn common_len(self, own: Option<Buffer>, blocks: Blocks, root: Rank) -> Option<usize> {
        match blocks {
            Blocks::Even(first) if self.rank == root => Some(first.len()),
            Blocks::Even(_) => own.map(Buffer::len),
            Blocks::Each(_) => None,
        }
    }

    /// Every rank but the caller, beginning with the next.
    fn others(self) -> impl Iterator<Item = Rank> {
        (1..self.size()).map(move |distance| self.after(distance))
    }

    /// In a large group, long blocks go straight to the root once the tree has told it of them.
    pub async fn gather(self, own: Option<Buffer<'_>>, blocks: Blocks<'_>, root: Rank) {
        let forced = self.forced().gather.map(|it| it == Gather::Tree);
        let has_tree = forced.unwrap_or(self.size() > FEW_RANKS);
        let Some(len) = self.common_len(own, blocks, root).filter(|_| has_tree) else {
            return self.gather_directly(own, |rank| blocks.get(rank), root).await;
        };
        let all = self.agreeing_on(len).choosing(forced.is_none() && len > SHORT_BLOCK);
        let (mut choices, mut scratch) = (Choices::new(all, root), Scratch::new());
        let (tree, forwarded) = (choices.tree, if all.is_long() { 0 } else { len });
        let packed = scratch.bytes(tree.subtree().len() * forwarded);
        let part = |at: Range<usize>| {
            packed
                .part((at.start - tree.position) * forwarded..(at.end - tree.position) * forwarded)
        };
        for (child, subtree) in tree.children() {
            choices.receive((child, subtree.clone()), part(subtree)).await;
        }
        if let Some(parent) = tree.parent() {
            let own = own.expect("only the root gathers in place");
            if all.is_long() {
                choices.send(parent, Buffer::EMPTY).await;
                return all.send(root, own).await;
            }
            all.copy(own, packed.part(0..len));
            return choices.send(parent, packed).await;
        }
        if let Some(own) = own {
            all.copy(own, blocks.get(root));
        }
        all.exchange_all(None, choices.long_ranks().map(|rank| (rank, blocks.get(rank)))).await;
        for at in (1..self.size()).filter(|_| !all.is_long()) {
            all.copy(part(at..at + 1), blocks.get(tree.rank_at(at)));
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

    /// In a large group a rank takes its one message from whoever sends it, the root or its parent,
    /// and follows the root's choice.
    pub async fn scatter(self, blocks: Blocks<'_>, own: Option<Buffer<'_>>, root: Rank) {
        let forced = self.forced().scatter.map(|it| it == Scatter::Tree);
        let has_tree = forced.unwrap_or(self.size() > FEW_RANKS);
        let Some(len) = self.common_len(own, blocks, root).filter(|_| has_tree) else {
            return self.scatter_directly(|rank| blocks.get(rank), own, root).await;
        };
        let long = forced.is_none() && len > SHORT_BLOCK;
        let mut all = self.agreeing_on(len).choosing(long);
        let (tree, mut scratch) = (self.tree(root), Scratch::new());
        let forwarded = if long { 0 } else { len };
        let packed = scratch.bytes(tree.subtree().len() * forwarded);
        let part = |at: Range<usize>| {
            packed
                .part((at.start - tree.position) * forwarded..(at.end - tree.position) * forwarded)
        };
        if let Some(parent) = tree.parent() {
            let from = if long { root } else { parent };
            let room = if long { own.expect("only the root scatters in place") } else { packed };
            all = all.choosing(all.receive_from_any(from, room).await.is_long());
            if all.is_long() {
                return;
            }
        } else if long {
            return all.scatter_directly(|rank| blocks.get(rank), own, root).await;
        } else {
            (1..self.size())
                .for_each(|at| all.copy(blocks.get(tree.rank_at(at)), part(at..at + 1)));
        }
        let sends = tree.children().rev().map(|(child, subtree)| (child, part(subtree)));
        all.exchange_all(sends, None).await;
        if let Some(own) = own {
            all.copy(if self.rank == root { blocks.get(root) } else { packed.part(0..len) }, own);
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
        let lens = || (0..size).map(|rank| blocks.get(rank).len());
        let (all, total) = match blocks {
            Blocks::Even(first) => (self.agreeing_on(first.len()), size * first.len()),
            Blocks::Each(_) => (lens().fold(self, Self::agreeing_on), lens().sum()),
        };
        // With three ranks or fewer, a ring has no more steps.
        let short = size > 3 && total <= size * SHORT_BLOCK;
        if self.forced().allgather.map_or(short, |forced| forced == Allgather::Bruck) {
            return all.allgather_by_doubling(blocks).await;
        }
        // Meeting Bruck's partners first shows any mismatch to every rank. In a small group those
        // steps carry blocks, and replace as many of the ring's.
        let is_small = size <= FEW_RANKS;
        let block =
            |distance| if is_small { blocks.get(self.after(distance)) } else { Buffer::EMPTY };
        for distance in powers_below(size) {
            all.exchange(self.before(distance), block(0), self.after(distance), block(distance))
                .await;
        }
        if !all.has_failed() {
            let steps = (1..size).filter(|step| !(is_small && step.is_power_of_two()));
            for step in steps {
                let [data, room] = [step - 1, step].map(|it| blocks.get(self.after(it)));
                all.exchange(self.before(1), data, self.after(1), room).await;
            }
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

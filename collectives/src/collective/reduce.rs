//! Reduce, reduce-scatter and the scans.

use std::ops::Range;

use farside_core::Rank;

use super::choice::{Reduce, ReduceScatter};
use super::shape::{partition, powers_below};
use super::step::Circle;
use crate::buffer::Scratch;
use crate::{Buffer, Operator};

/// A ring's many steps pay once each rank's share is this long.
pub(super) const LONG_SHARE: usize = 16 << 10;

/// One rank's operand and where its result goes. They may be the same memory.
#[derive(Clone, Copy)]
pub(crate) struct Fold<'a> {
    pub input: Buffer<'a>,
    pub output: Buffer<'a>,
    pub operator: &'a Operator,
}

impl Fold<'_> {
    pub(super) fn is_in_place(self) -> bool {
        self.input.base == self.output.base
    }
}

impl Circle<'_> {
    /// Copies the items unless they are already there.
    #[inline]
    pub(super) fn settle(self, from: Buffer, to: Buffer) {
        if from.base != to.base {
            self.copy(from, to);
        }
    }

    /// The output matters only at the root.
    pub async fn reduce(self, fold: Fold<'_>, root: Rank) {
        let size = self.size();
        let long = size > 2 && fold.input.len() >= size * LONG_SHARE;
        let by_ring = self.forced().reduce.map_or(long, |forced| forced == Reduce::Ring);
        if !(by_ring && fold.operator.is_commutative()) {
            return self.reduce_by_tree(fold, root).await;
        }
        let share = |rank| partition(fold.input.count, size, rank);
        let (at_root, mut scratch) = (self.rank == root, Scratch::new());
        let own = fold.output.part(share(self.rank));
        let own = if at_root { own } else { scratch.like(own) };
        let in_place = at_root && fold.is_in_place();
        self.reduce_by_ring(Fold { output: own, ..fold }, in_place, share).await;
        let block = |rank| fold.output.part(share(rank));
        self.gather_directly((!at_root).then_some(own), block, root).await;
    }

    async fn reduce_by_tree(self, fold: Fold<'_>, root: Rank) {
        // Only a tree from rank 0 meets the operands in rank order.
        let top = if fold.operator.is_commutative() { root } else { 0 };
        let tree = self.tree(top);
        let (mut first, mut second) = (Scratch::new(), Scratch::new());
        let mut partial = fold.input;
        let mut usual = None;
        for (child, _) in tree.children() {
            let usual = *usual.get_or_insert_with(|| match self.rank == root {
                true => fold.output,
                false => first.like(fold.input),
            });
            let room = if partial.base == usual.base { second.like(fold.input) } else { usual };
            self.receive(child, room).await;
            if partial.base == usual.base && fold.operator.is_commutative() {
                self.combine(fold.operator, room, partial);
            } else {
                self.combine(fold.operator, partial, room);
                partial = room;
            }
        }
        match tree.parent() {
            Some(parent) => self.send(parent, partial).await,
            None if top == root => self.settle(partial, fold.output),
            None => self.send(root, partial).await,
        }
        if self.rank == root && top != root {
            self.receive(top, fold.output).await;
        }
    }

    /// Leaves the caller's share of the reduction in the output, which has room for just that, and
    /// overlaps the input only if `in_place`. The operation is commutative.
    pub(super) async fn reduce_by_ring(
        self,
        fold: Fold<'_>,
        in_place: bool,
        share: impl Fn(Rank) -> Range<usize>,
    ) {
        let operand = |distance| fold.input.part(share(self.before(distance)));
        let mut scratch = [Scratch::new(), Scratch::new()];
        let mut partial = operand(1);
        for distance in 2..=self.size() {
            let own = operand(distance);
            let last = distance == self.size();
            let room =
                if last && !in_place { fold.output } else { scratch[distance % 2].like(own) };
            self.exchange(self.after(1), partial, self.before(1), room).await;
            if last && in_place && own.base == fold.output.base {
                return self.combine(fold.operator, room, own);
            }
            self.combine(fold.operator, own, room);
            partial = room;
        }
        self.settle(partial, fold.output);
    }

    /// The input holds every rank's share, and the output the caller's.
    pub async fn reduce_scatter(self, fold: Fold<'_>, share: impl Fn(Rank) -> Range<usize>) {
        // Two ranks need one step by ring, and two by tree.
        let long = self.size() <= 2 || fold.input.len() >= self.size() * LONG_SHARE / 4;
        let by_ring = self.forced().reduce_scatter.map_or(long, |it| it == ReduceScatter::Ring);
        if by_ring && fold.operator.is_commutative() {
            return self.reduce_by_ring(fold, fold.is_in_place(), share).await;
        }
        let mut scratch = Scratch::new();
        let whole = if self.rank == 0 { scratch.like(fold.input) } else { fold.input };
        self.reduce_by_tree(Fold { output: whole, ..fold }, 0).await;
        self.scatter_directly(|rank| whole.part(share(rank)), Some(fold.output), 0).await;
    }

    /// Each step doubles the run of ranks, ending with the caller, that its partial result covers.
    pub async fn scan(self, Fold { input, output, operator }: Fold<'_>, inclusive: bool) {
        let (mut first, mut second) = (Scratch::new(), Scratch::new());
        let partial = if inclusive { output } else { first.like(input) };
        self.settle(input, partial);
        for distance in powers_below(self.size()) {
            let to = Some(self.rank + distance).filter(|&to| to < self.size());
            let Some(from) = self.rank.checked_sub(distance) else {
                self.exchange_all(to.map(|to| (to, partial)), None).await;
                continue;
            };
            let room = if inclusive || distance > 1 { second.like(input) } else { output };
            match to {
                Some(to) => self.exchange(to, partial, from, room).await,
                None => self.receive(from, room).await,
            }
            self.combine(operator, room, partial);
            if !inclusive && distance > 1 {
                self.combine(operator, room, output);
            }
        }
    }
}

//! Reduce, reduce-scatter and the scans.

use std::ops::Range;

use farside_core::Rank;

use super::Shares;
use super::choices::Choices;
use super::step::Subgroup;
use super::topology::{partition, powers_below};
use crate::algorithms::{Reduce, ReduceScatter};
use crate::buffer::Scratch;
use crate::{Buffer, Operator};

/// A ring's many steps pay once each rank's share is this long.
pub(super) const LONG_SHARE: usize = 16 << 10;

/// One rank's operand and where its result goes. They may be the same memory.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub input: Buffer<'a>,
    pub output: Buffer<'a>,
    pub operator: &'a Operator,
}

impl Operands<'_> {
    pub(super) fn is_in_place(self) -> bool {
        self.input.base == self.output.base
    }
}

impl Subgroup<'_> {
    /// Copies the items unless they are already there.
    #[inline]
    pub(super) fn copy_if_distinct(self, from: Buffer, to: Buffer) {
        if from.base != to.base {
            self.copy(from, to);
        }
    }

    #[inline]
    pub(super) fn agreeing_on_operands(self, Operands { input, .. }: Operands) -> Self {
        self.agreeing_on(input.len().wrapping_add(input.count.rotate_left(24)))
    }

    /// The output matters only at the root. A rank that chooses the ring first reports that up the
    /// tree, and the root then tells it whether all did.
    pub async fn reduce(mut self, operands: Operands<'_>, root: Rank) {
        let size = self.size();
        let long = size > 2 && operands.input.len() >= size * LONG_SHARE;
        let by_ring = self.forced().reduce.map_or(long, |forced| forced == Reduce::Ring);
        self = self
            .agreeing_on_operands(operands)
            .choosing(by_ring && operands.operator.is_commutative());
        // Only a tree from rank 0 meets the operands in rank order.
        let mut choices =
            Choices::new(self, if operands.operator.is_commutative() { root } else { 0 });
        match self.is_long() {
            true => choices.report().await,
            false => self.reduce_by_tree(operands, root, &mut choices).await,
        }
        if choices.tree.position == 0 && (self.is_long() || self.has_failed()) {
            self.exchange_all(choices.long_ranks().map(|rank| (rank, Buffer::EMPTY)), None).await;
        } else if self.is_long() {
            self.receive(root, Buffer::EMPTY).await;
        }
        if !self.is_long() || self.has_failed() {
            return;
        }
        let share = |rank| partition(operands.input.count, size, rank);
        let (at_root, mut scratch) = (self.rank == root, Scratch::new());
        let own = operands.output.part(share(self.rank));
        let own = if at_root { own } else { scratch.like(own) };
        let in_place = at_root && operands.is_in_place();
        self.reduce_by_ring(Operands { output: own, ..operands }, in_place, share).await;
        let block = |rank| operands.output.part(share(rank));
        self.gather_directly((!at_root).then_some(own), block, root).await;
    }

    async fn reduce_by_tree(self, operands: Operands<'_>, root: Rank, choices: &mut Choices<'_>) {
        let (tree, top) = (choices.tree, choices.tree.rank_at(0));
        let (mut first, mut second) = (Scratch::new(), Scratch::new());
        let mut partial = operands.input;
        let mut usual = None;
        for child in tree.children() {
            let usual = *usual.get_or_insert_with(|| match self.rank == root {
                true => operands.output,
                false => first.like(operands.input),
            });
            let room = if partial.base == usual.base { second.like(operands.input) } else { usual };
            choices.receive(child, room).await;
            if partial.base == usual.base && operands.operator.is_commutative() {
                self.combine(operands.operator, room, partial);
            } else {
                self.combine(operands.operator, partial, room);
                partial = room;
            }
        }
        match tree.parent() {
            Some(parent) => choices.send(parent, partial).await,
            None if top == root => self.copy_if_distinct(partial, operands.output),
            None => self.send(root, partial).await,
        }
        if self.rank == root && top != root {
            self.receive(top, operands.output).await;
        }
    }

    /// Leaves the caller's share of the reduction in the output, which has room for just that, and
    /// overlaps the input only if `in_place`. The operation is commutative.
    pub(super) async fn reduce_by_ring(
        self,
        operands: Operands<'_>,
        in_place: bool,
        share: impl Fn(Rank) -> Range<usize>,
    ) {
        let operand = |distance| operands.input.part(share(self.before(distance)));
        let mut scratch = [Scratch::new(), Scratch::new()];
        let mut partial = operand(1);
        for distance in 2..=self.size() {
            let own = operand(distance);
            let last = distance == self.size();
            let room =
                if last && !in_place { operands.output } else { scratch[distance % 2].like(own) };
            self.exchange(self.after(1), partial, self.before(1), room).await;
            if last && in_place && own.base == operands.output.base {
                return self.combine(operands.operator, room, own);
            }
            self.combine(operands.operator, own, room);
            partial = room;
        }
        self.copy_if_distinct(partial, operands.output);
    }

    #[inline]
    pub(super) fn scatters_by_ring(self, operands: Operands) -> bool {
        // Two ranks need one step by ring, and two by tree.
        let long = self.size() <= 2 || operands.input.len() >= self.size() * LONG_SHARE / 4;
        let by_ring = self.forced().reduce_scatter.map_or(long, |it| it == ReduceScatter::Ring);
        by_ring && operands.operator.is_commutative()
    }

    /// The input holds every rank's share, and the output the caller's. Where ranks could choose
    /// differently, those that choose the ring first run the tree with no data.
    pub(super) async fn reduce_scatter(mut self, operands: Operands<'_>, shares: &Shares) {
        let (size, share) = (self.size(), |rank| shares.of(rank));
        let by_ring = self.scatters_by_ring(operands);
        if let Shares::Listed(starts) = shares {
            self = starts.iter().copied().fold(self, Self::agreeing_on);
        }
        self = self.agreeing_on_operands(operands);
        let (mut choices, mut scratch) = (Choices::new(self, 0), Scratch::new());
        if !by_ring {
            let whole = if self.rank == 0 { scratch.like(operands.input) } else { operands.input };
            self.reduce_by_tree(Operands { output: whole, ..operands }, 0, &mut choices).await;
            return self
                .scatter_directly(|it| whole.part(share(it)), Some(operands.output), 0)
                .await;
        }
        if size > 2 {
            choices.report().await;
            self.scatter_directly(|_| Buffer::EMPTY, Some(Buffer::EMPTY), 0).await;
        }
        if !self.has_failed() {
            self.reduce_by_ring(operands, operands.is_in_place(), share).await;
        }
    }

    /// Each step doubles the run of ranks, ending with the caller, that its partial result covers.
    pub async fn scan(self, Operands { input, output, operator }: Operands<'_>, inclusive: bool) {
        let (mut first, mut second) = (Scratch::new(), Scratch::new());
        let partial = if inclusive { output } else { first.like(input) };
        self.copy_if_distinct(input, partial);
        for distance in powers_below(self.size()) {
            let to = Some(self.rank + distance).filter(|&to| to < self.size());
            let Some(from) = self.rank.checked_sub(distance) else {
                if let Some(to) = to {
                    self.send(to, partial).await;
                }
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

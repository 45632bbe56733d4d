//! Allreduce.
//!
//! Every rank must get the same bits. So either one rank computes an element and the others copy
//! it, or all compute it from the same operands in the same order.
//!
//! Every algorithm begins with the partners of recursive doubling, after which all ranks know
//! whether their counts agree.

use std::ops::Range;

use farside_core::Rank;

use super::reduce::{LONG_SHARE, Operands};
use super::step::Subgroup;
use super::topology::{partition, powers_below};
use crate::Buffer;
use crate::algorithms::Allreduce;
use crate::buffer::Scratch;

/// Up to this length, steps cost more than bytes do.
const SHORT: usize = 8 << 10;

/// A power of two of the ranks, in rank order. Each rank that is left out is even, and the next one
/// stands in for it.
#[derive(Clone, Copy)]
pub(super) struct Hypercube {
    pub corners: usize,
    left_out: usize,
}

impl Hypercube {
    #[inline]
    pub fn within(size: usize) -> Self {
        let corners = 1 << size.ilog2();
        Self { corners, left_out: size - corners }
    }

    #[inline]
    pub fn is_paired(self, rank: Rank) -> bool {
        rank < 2 * self.left_out
    }

    fn corner_of(self, rank: Rank) -> usize {
        if self.is_paired(rank) { rank / 2 } else { rank - self.left_out }
    }

    /// The rank whose corner differs from `rank`'s in one bit.
    fn across(self, rank: Rank, bit: usize) -> Rank {
        self.rank_at(self.corner_of(rank) ^ bit)
    }

    #[inline]
    pub fn rank_at(self, corner: usize) -> Rank {
        if corner < self.left_out { 2 * corner + 1 } else { corner + self.left_out }
    }
}

impl Subgroup<'_> {
    #[inline]
    pub(super) fn allreduce_algorithm(
        self,
        Operands { input, operator, .. }: Operands,
    ) -> Allreduce {
        let (size, len) = (self.size(), input.len());
        match self.forced().allreduce {
            _ if !operator.is_commutative() => Allreduce::Doubling,
            Some(forced) => forced,
            None if len <= SHORT || input.count < size => Allreduce::Doubling,
            None if size.is_power_of_two() || len < size * LONG_SHARE => Allreduce::Halving,
            None => Allreduce::Ring,
        }
    }

    pub async fn allreduce(mut self, operands: Operands<'_>) {
        self = self.agreeing_on_operands(operands);
        let (size, algorithm) = (self.size(), self.allreduce_algorithm(operands));
        if size == 1 {
            return self.copy_if_distinct(operands.input, operands.output);
        }
        let is_ring = algorithm == Allreduce::Ring;
        let empty = Operands {
            input: operands.input.part(0..0),
            output: operands.output.part(0..0),
            ..operands
        };
        let first = if is_ring { empty } else { operands };
        let cube = Hypercube::within(size);
        let paired = cube.is_paired(self.rank);
        if paired && self.rank.is_multiple_of(2) {
            self.send(self.rank + 1, first.input).await;
            self.receive(self.rank + 1, first.output).await;
        } else {
            match algorithm {
                Allreduce::Halving => self.allreduce_by_halving(first, cube).await,
                _ => self.allreduce_by_doubling(first, cube).await,
            }
            if paired {
                self.send(self.rank - 1, first.output).await;
            }
        }
        if is_ring && !self.has_failed() {
            let share = |rank| partition(operands.input.count, size, rank);
            let own = Operands { output: operands.output.part(share(self.rank)), ..operands };
            self.reduce_by_ring(own, operands.is_in_place(), share).await;
            for step in 1..size {
                let [data, room] =
                    [step - 1, step].map(|it| operands.output.part(share(self.before(it))));
                self.exchange(self.after(1), data, self.before(1), room).await;
            }
        }
    }

    /// Partners swap all that they have, and both put the lower rank's on the left.
    async fn allreduce_by_doubling(
        self,
        Operands { input, output, operator }: Operands<'_>,
        cube: Hypercube,
    ) {
        let mut scratch = Scratch::new();
        let spare = scratch.like(input);
        // The input is only read, and is copied only when it has to take a result.
        let mut ours = input;
        let writable = |ours: Buffer| if ours.base == spare.base { spare } else { output };
        if cube.is_paired(self.rank) {
            self.copy_if_distinct(input, output);
            self.receive(self.rank - 1, spare).await;
            self.combine(operator, spare, output);
            ours = output;
        }
        for bit in powers_below(cube.corners) {
            // Halving's order of partners, unless the operands must meet in rank order.
            let bit =
                if operator.is_commutative() { cube.corners >> (bit.ilog2() + 1) } else { bit };
            let partner = cube.across(self.rank, bit);
            let is_lower = self.rank < partner;
            let is_output_free = ours.base != output.base && (is_lower || ours.base == spare.base);
            let theirs = if is_output_free { output } else { spare };
            if let Some(rest) = self.begin_exchange(partner, ours, partner, theirs) {
                self.finish_exchange(rest).await;
            }
            let (left, right) = if is_lower { (ours, theirs) } else { (theirs, writable(ours)) };
            if !is_lower {
                self.copy_if_distinct(ours, right);
            }
            self.combine(operator, left, right);
            ours = right;
        }
        self.copy_if_distinct(ours, output);
    }

    /// Rabenseifner's algorithm: partners each reduce half of what they have, until every rank has
    /// its own share, and then retrace their steps with the results.
    async fn allreduce_by_halving(
        self,
        Operands { input, output, operator }: Operands<'_>,
        cube: Hypercube,
    ) {
        let corner = cube.corner_of(self.rank);
        // The items that `corner` still has once it has parted with its partner across `bit`.
        let kept = |corner: usize, bit: usize| -> Range<usize> {
            let share = |index| partition(input.count, cube.corners, index);
            share(corner & !(bit - 1)).start..share(corner | (bit - 1)).end
        };
        let mut scratch = Scratch::new();
        let mut partial = input;
        // Until the output holds the partial result, it is free to receive into.
        let mut room_and_operand = |partial: Buffer, items: Range<usize>| {
            let result = output.part(items.clone());
            if partial.base != output.base {
                return (result, input.part(items));
            }
            let room = scratch.like(result);
            (room, room)
        };
        if cube.is_paired(self.rank) {
            let (room, operand) = room_and_operand(partial, 0..input.count);
            self.receive(self.rank - 1, room).await;
            self.combine(operator, operand, output);
            partial = output;
        }
        for bit in powers_below(cube.corners).rev() {
            let partner = cube.across(self.rank, bit);
            let (room, operand) = room_and_operand(partial, kept(corner, bit));
            self.exchange(partner, partial.part(kept(corner ^ bit, bit)), partner, room).await;
            self.combine(operator, operand, output.part(kept(corner, bit)));
            partial = output;
        }
        if self.has_failed() {
            return;
        }
        for bit in powers_below(cube.corners) {
            let partner = cube.across(self.rank, bit);
            let (ours, theirs) = (kept(corner, bit), kept(corner ^ bit, bit));
            self.exchange(partner, output.part(ours), partner, output.part(theirs)).await;
        }
    }
}

//! Allreduce.
//!
//! Every rank must get the same bits. So either one rank computes an element and the others copy
//! it, or all compute it from the same operands in the same order.

use std::ops::Range;

use farside_core::Rank;

use super::choice::Allreduce;
use super::reduce::{Fold, LONG_SHARE};
use super::shape::{partition, powers_below};
use super::step::Circle;
use crate::Buffer;
use crate::buffer::Scratch;

/// Up to this length, steps cost more than bytes do.
const SHORT: usize = 8 << 10;

/// A power of two of the ranks, in rank order. Each rank that is left out is even, and the next one
/// stands in for it.
#[derive(Clone, Copy)]
struct Cube {
    corners: usize,
    left_out: usize,
}

impl Cube {
    fn within(size: usize) -> Self {
        let corners = 1 << size.ilog2();
        Self { corners, left_out: size - corners }
    }

    fn is_paired(self, rank: Rank) -> bool {
        rank < 2 * self.left_out
    }

    fn corner_of(self, rank: Rank) -> usize {
        if self.is_paired(rank) { rank / 2 } else { rank - self.left_out }
    }

    /// The rank whose corner differs from `rank`'s in one bit.
    fn across(self, rank: Rank, bit: usize) -> Rank {
        let corner = self.corner_of(rank) ^ bit;
        if corner < self.left_out { 2 * corner + 1 } else { corner + self.left_out }
    }
}

impl Circle<'_> {
    pub async fn allreduce(self, fold: Fold<'_>) {
        let (size, len) = (self.size(), fold.input.len());
        let algorithm = match self.forced().allreduce {
            _ if size == 1 => return self.settle(fold.input, fold.output),
            _ if !fold.operator.is_commutative() => Allreduce::Doubling,
            Some(forced) => forced,
            None if len <= SHORT || fold.input.count < size => Allreduce::Doubling,
            None if size.is_power_of_two() || len < size * LONG_SHARE => Allreduce::Halving,
            None => Allreduce::Ring,
        };
        if algorithm == Allreduce::Ring {
            let share = |rank| partition(fold.input.count, size, rank);
            let own = Fold { output: fold.output.part(share(self.rank)), ..fold };
            self.reduce_by_ring(own, fold.is_in_place(), share).await;
            return self.allgather_by_ring(|rank| fold.output.part(share(rank))).await;
        }
        let cube = Cube::within(size);
        let paired = cube.is_paired(self.rank);
        if paired && self.rank.is_multiple_of(2) {
            self.send(self.rank + 1, fold.input).await;
            return self.receive(self.rank + 1, fold.output).await;
        }
        match algorithm {
            Allreduce::Halving => self.allreduce_by_halving(fold, cube).await,
            _ => self.allreduce_by_doubling(fold, cube).await,
        }
        if paired {
            self.send(self.rank - 1, fold.output).await;
        }
    }

    /// Partners swap all that they have, and both put the lower rank's on the left.
    async fn allreduce_by_doubling(self, Fold { input, output, operator }: Fold<'_>, cube: Cube) {
        let mut scratch = Scratch::new();
        let spare = scratch.like(input);
        // The input is only read, and is copied only when it has to take a result.
        let mut ours = input;
        let writable = |ours: Buffer| if ours.base == spare.base { spare } else { output };
        if cube.is_paired(self.rank) {
            self.settle(input, output);
            self.receive(self.rank - 1, spare).await;
            self.combine(operator, spare, output);
            ours = output;
        }
        for bit in powers_below(cube.corners) {
            let partner = cube.across(self.rank, bit);
            let is_lower = self.rank < partner;
            let is_output_free = ours.base != output.base && (is_lower || ours.base == spare.base);
            let theirs = if is_output_free { output } else { spare };
            if let Some(rest) = self.begin_exchange(partner, ours, partner, theirs) {
                self.finish_exchange(rest).await;
            }
            let (left, right) = if is_lower { (ours, theirs) } else { (theirs, writable(ours)) };
            if !is_lower {
                self.settle(ours, right);
            }
            self.combine(operator, left, right);
            ours = right;
        }
        self.settle(ours, output);
    }

    /// Rabenseifner's algorithm: partners each reduce half of what they have, until every rank has
    /// its own share, and then retrace their steps with the results.
    async fn allreduce_by_halving(self, Fold { input, output, operator }: Fold<'_>, cube: Cube) {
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
        for bit in powers_below(cube.corners) {
            let partner = cube.across(self.rank, bit);
            let (ours, theirs) = (kept(corner, bit), kept(corner ^ bit, bit));
            self.exchange(partner, output.part(ours), partner, output.part(theirs)).await;
        }
    }
}

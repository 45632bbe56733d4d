//! Reductions through shared buffers. Slots hold the items in their real layout.
//!
//! Operands are combined where they lie, in the [`Order`] of the collective's algorithm by messages.
//! So a result has the same bits whichever way it was computed.

use std::ops::Range;

use farside_core::{Rank, Result};

use super::buffers::CAPACITY;
use super::{Rest, Rounds};
use crate::algorithms::Allreduce;
use crate::buffer::Scratch;
use crate::collective::Shares;
use crate::collective::allreduce::Hypercube;
use crate::collective::reduce::Operands;
use crate::collective::topology::{partition, wrap};
use crate::{Buffer, Operator};

/// Combining this many bytes costs about as much as one more round.
const WORTH_A_ROUND: usize = 4 << 10;

/// Whose operands stand at the *positions* of a binomial tree.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Nobody's, on a rank that gets no result.
    Nothing,
    /// Every rank's, from this one on and round the end.
    From(Rank),
    /// One or two ranks' at each corner. A commutative operation meets the highest bit first.
    Corners { is_commutative: bool },
    /// Those of the ranks from the caller down, with or without its own.
    Down { is_inclusive: bool },
}

/// One result in the making: the items from `skip` on of each slot, which has `len` bytes.
#[derive(Clone, Copy)]
struct Fold<'a> {
    rounds: &'a Rounds<'a>,
    order: Order,
    operator: &'a Operator,
    len: usize,
    skip: usize,
    /// This rank's items, and whether they stand in for its slot.
    own: (Buffer<'a>, bool),
}

impl<'a> Fold<'a> {
    #[inline(always)]
    fn write_to(self, output: Buffer<'a>) -> Result<()> {
        let all = &self.rounds.all;
        let positions = match self.order {
            Order::Nothing => return Ok(()),
            Order::From(_) => all.size(),
            Order::Corners { .. } => Hypercube::within(all.size()).corners,
            Order::Down { .. } => all.rank + 1,
        };
        self.of(0..positions, output)?.inspect(|&result| all.copy_if_distinct(result, output));
        Ok(())
    }

    /// The result for some positions, in `room` or where it lies. `None` if they have no operand.
    #[inline(always)]
    fn of(&self, positions: Range<usize>, room: Buffer<'a>) -> Result<Option<Buffer<'a>>> {
        if positions.len() > 1 {
            return self.of_halves(positions, room);
        }
        let (all, position) = (&self.rounds.all, positions.start);
        match self.order {
            Order::Nothing => Ok(None),
            Order::Down { is_inclusive: false } if position == 0 => Ok(None),
            Order::Down { .. } => self.operand(all.rank - position),
            Order::From(first) => self.operand(wrap(first + position, all.size())),
            Order::Corners { is_commutative } => {
                let cube = Hypercube::within(all.size());
                let reversed = position.reverse_bits() >> cube.corners.leading_zeros() >> 1;
                let rank = cube.rank_at(if is_commutative { reversed } else { position });
                match cube.is_paired(rank) {
                    true => Ok(self.combine(self.operand(rank - 1)?, self.operand(rank)?, room)),
                    false => self.operand(rank),
                }
            }
        }
    }

    fn of_halves(
        &self,
        Range { start, end }: Range<usize>,
        room: Buffer<'a>,
    ) -> Result<Option<Buffer<'a>>> {
        let middle = start + (end - start).next_power_of_two() / 2;
        let (left, right) = match self.order {
            Order::Down { .. } => (middle..end, start..middle),
            _ => (start..middle, middle..end),
        };
        // Among two ranks each side is an operand, and needs no room.
        let mut scratch = Scratch::new();
        let spare = if self.rounds.all.size() > 2 { scratch.like(room) } else { room };
        let (left, right) = (self.of(left, spare)?, self.of(right, room)?);
        Ok(self.combine(left, right, room))
    }

    #[inline(always)]
    fn combine(
        &self,
        left: Option<Buffer>,
        right: Option<Buffer>,
        room: Buffer<'a>,
    ) -> Option<Buffer<'a>> {
        let all = &self.rounds.all;
        all.copy_if_distinct(right.or(left)?, room);
        right.and(left).inspect(|&left| all.combine(self.operator, left, room));
        Some(room)
    }

    /// `None` once the collective has failed.
    #[inline(always)]
    fn operand(&self, rank: Rank) -> Result<Option<Buffer<'a>>> {
        let (own, stands_in) = self.own;
        let in_slot = |base| Buffer { base, ..own }.part(self.skip..self.skip + own.count);
        let is_own = stands_in && rank == self.rounds.all.rank;
        Ok(self.rounds.read(rank, self.len)?.map(|base| if is_own { own } else { in_slot(base) }))
    }
}

/// The bytes from one item to the next, if slots can hold the items as they are.
#[inline(always)]
fn stride_of(Buffer { datatype, count, .. }: Buffer) -> Option<usize> {
    let is_dense = || {
        datatype.layout().contiguous(count.max(2)) == Some(0)
            && (1..=CAPACITY).contains(&datatype.size())
    };
    (datatype.predefined_element().is_some() || is_dense()).then(|| datatype.extent() as usize)
}

/// The items of each round.
#[inline(always)]
fn chunks(count: usize, stride: usize) -> impl Iterator<Item = Range<usize>> {
    let step = if count * stride <= CAPACITY { count.max(1) } else { CAPACITY / stride };
    let starts =
        std::iter::successors(Some(0), move |start| Some(start + step).filter(|&it| it < count));
    starts.map(move |start| start..count.min(start + step))
}

impl Rounds<'_> {
    /// Each rank combines all that it needs by itself. Some other rank may want this one's operand.
    pub(super) fn reduce(
        mut self,
        operands: Operands,
        order: Order,
        is_wanted: bool,
    ) -> Result<Rest> {
        let Operands { input, output, operator } = operands;
        let (stride, len) = self.agree_on(operands);
        // Among more than two, a rank that combined all of a long one would hold the others up.
        let Some(stride) = stride.filter(|_| len <= CAPACITY || self.all.size() == 2) else {
            return self.pass_on(len);
        };
        if len > CAPACITY && !self.agree(len)? {
            return Ok(Rest::Nothing);
        }
        let stands_in = !operands.is_in_place();
        for items in chunks(input.count, stride) {
            let (input, output) = (input.part(items.clone()), output.part(items));
            self.publish(len, |base| {
                _ = (is_wanted || !stands_in)
                    .then(|| self.all.copy(input, Buffer { base, ..input }))
            })?;
            Fold { rounds: &self, order, operator, len, skip: 0, own: (input, stands_in) }
                .write_to(output)?;
        }
        Ok(Rest::Nothing)
    }

    /// Unless the data is short, each rank combines a share of a chunk, and the others copy that.
    pub(super) fn allreduce(mut self, operands: Operands) -> Result<Rest> {
        let (Operands { input, output, operator }, size) = (operands, self.all.size());
        let order = Order::Corners { is_commutative: operator.is_commutative() };
        if (size - 2) * input.len() <= WORTH_A_ROUND {
            return self.reduce(operands, order, true);
        }
        let (stride, len) = self.agree_on(operands);
        let Some(stride) =
            stride.filter(|_| self.all.allreduce_algorithm(operands) != Allreduce::Ring)
        else {
            return self.pass_on(len);
        };
        if !self.agree(len)? {
            return Ok(Rest::Nothing);
        }
        for items in chunks(input.count, stride) {
            let (input, output) = (input.part(items.clone()), output.part(items));
            let share = |rank| partition(input.count, size, rank);
            let (items, result) = (share(self.all.rank), output.part(share(self.all.rank)));
            self.publish(len, |base| self.all.copy(input, Buffer { base, ..input }))?;
            Fold { rounds: &self, order, operator, len, skip: items.start, own: (result, false) }
                .write_to(result)?;
            self.publish(len, |base| self.all.copy(result, Buffer { base, ..result }))?;
            for rank in self.others() {
                let room = output.part(share(rank));
                self.read(rank, len)?.inspect(|&base| self.all.copy(Buffer { base, ..room }, room));
            }
        }
        Ok(Rest::Nothing)
    }

    /// The input holds every rank's share, and the output the caller's.
    pub(super) fn reduce_scatter(mut self, operands: Operands, shares: &Shares) -> Result<Rest> {
        let Operands { input, output, operator } = operands;
        if let Shares::Listed(starts) = shares {
            self.all = starts.iter().fold(self.all, |all, &start| all.agreeing_on(start));
        }
        let (stride, len) = self.agree_on(operands);
        if stride.is_none()
            || len > CAPACITY
            || self.all.size() > 2 && self.all.scatters_by_ring(operands)
        {
            return self.pass_on(len);
        }
        self.publish(len, |base| self.all.copy(input, Buffer { base, ..input }))?;
        let (order, skip) = (Order::From(0), shares.of(self.all.rank).start);
        Fold { rounds: &self, order, operator, len, skip, own: (output, false) }
            .write_to(output)?;
        Ok(Rest::Nothing)
    }

    /// Makes the ranks compare their operands' shapes. Gives the stride, and the bytes in slots.
    #[inline(always)]
    fn agree_on(&mut self, operands: Operands) -> (Option<usize>, usize) {
        let (input, stride) = (operands.input, stride_of(operands.input));
        self.all = self.all.agreeing_on_operands(operands).choosing(stride.is_none());
        (stride, stride.map_or(input.len(), |stride| stride * input.count))
    }
}

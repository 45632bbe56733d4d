//! All-to-all.

use farside_core::Rank;
use farside_core::reduce::Op;

use super::reduce::Operands;
use super::step::{Subgroup, mix};
use super::topology::powers_below;
use crate::algorithms::Alltoall;
use crate::buffer::Scratch;
use crate::{Blocks, Buffer, Operator};

/// Forwarding pays for blocks up to this long, among more than [`FEW_RANKS`].
const SHORT_BLOCK: usize = 256;
const FEW_RANKS: usize = 12;
/// How many ranks are exchanged with at a time, so that nobody is flooded.
const WINDOW: usize = 32;

impl Subgroup<'_> {
    pub async fn alltoall(mut self, send: Option<Blocks<'_>>, receive: Blocks<'_>) {
        let (size, data) = (self.size(), send.unwrap_or(receive));
        // Bruck's distances come first, so that every rank that chose that algorithm can finish it.
        let others = || (1..size).filter(|distance| !distance.is_power_of_two());
        let mut skips_empty = false;
        if let Blocks::Even(first) = receive {
            self = self.agreeing_on(first.len());
            if data.get(0).len() != first.len() {
                // This fails, as it must before the first message if all ranks are to know.
                self.copy(data.get(0), first);
            }
            let forced = self.forced().alltoall.map(|it| it == Alltoall::Bruck);
            let could_forward = forced.unwrap_or(size > FEW_RANKS);
            if forced.unwrap_or(could_forward && first.len() <= SHORT_BLOCK) {
                self.alltoall_by_forwarding(data, receive).await;
                if self.has_failed() && send.is_some() {
                    // All such ranks know of the mismatch. Any others wait for every rank.
                    self.exchange_at(others(), data, receive, false).await;
                }
                return;
            }
            if could_forward && send.is_none() {
                // Swapping meets ranks in another order, so it must not begin with a mismatch.
                let none = Blocks::Even(Buffer::EMPTY);
                self.alltoall_by_forwarding(none, none).await;
                if self.has_failed() {
                    return;
                }
            }
        } else if size > WINDOW {
            // Skipping empty blocks keeps a sparse exchange from touching every rank.
            skips_empty = self.lengths_agree(data, receive).await;
        }
        if send.is_none() {
            return self.alltoall_by_swapping(receive, skips_empty).await;
        }
        self.exchange_at(powers_below(size).chain(others()), data, receive, skips_empty).await;
        self.copy(data.get(self.rank), receive.get(self.rank));
    }

    /// Exchanges blocks with the ranks at these distances.
    async fn exchange_at(
        self,
        mut distances: impl Iterator<Item = usize> + Clone,
        send: Blocks<'_>,
        receive: Blocks<'_>,
        skips_empty: bool,
    ) {
        let is_needed = |(_, block): &(Rank, Buffer)| !(skips_empty && block.is_empty());
        while distances.clone().next().is_some() {
            let window = distances.clone().take(WINDOW);
            let sends = window.clone().map(|it| self.after(it)).map(|to| (to, send.get(to)));
            let receives = window.map(|it| self.before(it)).map(|it| (it, receive.get(it)));
            self.exchange_all(sends.filter(is_needed), receives.filter(is_needed)).await;
            distances.nth(WINDOW - 1);
        }
    }

    /// Whether each block is as long at its sender as at its receiver. Both hash it, so that the
    /// hashes cancel out.
    async fn lengths_agree(self, send: Blocks<'_>, receive: Blocks<'_>) -> bool {
        let hash = |from, to, block: Buffer| {
            mix(mix((from * self.size() + to) as u64) ^ block.len() as u64)
        };
        let both = |it| hash(self.rank, it, send.get(it)) ^ hash(it, self.rank, receive.get(it));
        let mut sum = [(0..self.size()).map(both).fold(0, |sum, hash| sum ^ hash)];
        let (words, operator) = (Buffer::words(&mut sum), &Operator::Predefined(Op::BitXor));
        Box::pin(self.allreduce(Operands { input: words, output: words, operator })).await;
        sum == [0]
    }

    /// In place, with room for one block. In each round, ranks whose sum is the round pair off.
    async fn alltoall_by_swapping(self, blocks: Blocks<'_>, skips_empty: bool) {
        let mut scratch = Scratch::new();
        for round in 0..self.size() {
            let partner = (round + self.size() - self.rank) % self.size();
            let block = blocks.get(partner);
            if partner != self.rank && !(skips_empty && block.is_empty()) {
                let saved = scratch.bytes(block.len());
                self.copy(block, saved);
                self.exchange(partner, saved, partner, block).await;
            }
        }
    }

    /// Bruck's algorithm: a block makes one hop for each bit of the distance that it has to go.
    async fn alltoall_by_forwarding(self, send: Blocks<'_>, receive: Blocks<'_>) {
        let (size, len) = (self.size(), receive.get(0).len());
        let mut scratch = Scratch::new();
        let packed = scratch.bytes(2 * size * len);
        let slots = |first: usize, count: usize| packed.part(first * len..(first + count) * len);
        (0..size)
            .for_each(|distance| self.copy(send.get(self.after(distance)), slots(distance, 1)));
        for hop in powers_below(size) {
            let moving = (0..size).filter(|distance| distance & hop != 0);
            let count = moving.clone().count();
            let (outgoing, incoming) = (size, size + count);
            for (index, distance) in moving.clone().enumerate() {
                self.copy(slots(distance, 1), slots(outgoing + index, 1));
            }
            let (data, room) = (slots(outgoing, count), slots(incoming, count));
            self.exchange(self.after(hop), data, self.before(hop), room).await;
            for (index, distance) in moving.enumerate() {
                self.copy(slots(incoming + index, 1), slots(distance, 1));
            }
        }
        for distance in 0..size {
            self.copy(slots(distance, 1), receive.get(self.before(distance)));
        }
    }
}

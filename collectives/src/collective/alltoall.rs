//! All-to-all.

use super::choice::Alltoall;
use super::shape::powers_below;
use super::step::Circle;
use crate::Blocks;
use crate::buffer::Scratch;

/// Forwarding pays for blocks up to this long, among more than [`FEW_RANKS`].
const SHORT_BLOCK: usize = 256;
const FEW_RANKS: usize = 12;
/// How many ranks are exchanged with at a time, so that nobody is flooded.
const WINDOW: usize = 32;

impl Circle<'_> {
    pub async fn alltoall(self, send: Option<Blocks<'_>>, receive: Blocks<'_>) {
        if let Blocks::Even(first) = receive {
            let short = self.size() > FEW_RANKS && first.len() <= SHORT_BLOCK;
            if self.forced().alltoall.map_or(short, |forced| forced == Alltoall::Bruck) {
                return self.alltoall_by_forwarding(send.unwrap_or(receive), receive).await;
            }
        }
        let Some(send) = send else {
            return self.alltoall_by_swapping(receive).await;
        };
        self.copy(send.get(self.rank), receive.get(self.rank));
        for first in (1..self.size()).step_by(WINDOW) {
            let distances = first..self.size().min(first + WINDOW);
            let sends = distances.clone().map(|it| self.after(it)).map(|to| (to, send.get(to)));
            let receives =
                distances.map(|it| self.before(it)).map(|from| (from, receive.get(from)));
            // Skipping empty blocks keeps a sparse exchange from touching every rank.
            let sends = sends.filter(|(_, data)| data.len() > 0);
            self.exchange_all(sends, receives.filter(|(_, room)| room.len() > 0)).await;
        }
    }

    /// In place, with room for one block. In each round, ranks whose sum is the round pair off.
    async fn alltoall_by_swapping(self, blocks: Blocks<'_>) {
        let mut scratch = Scratch::new();
        for round in 0..self.size() {
            let partner = (round + self.size() - self.rank) % self.size();
            let block = blocks.get(partner);
            if partner != self.rank && block.len() > 0 {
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

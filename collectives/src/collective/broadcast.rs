//! Barrier and broadcast.

use std::ops::Range;

use farside_core::Rank;

use super::step::Subgroup;
use super::topology::{partition, powers_below, wrap};
use crate::Buffer;
use crate::algorithms::{Barrier, Broadcast};
use crate::buffer::Scratch;

/// Cutting a broadcast up pays once each rank's piece is this long.
const LONG_PIECE: usize = 64 << 10;

impl Subgroup<'_> {
    pub async fn barrier(self) {
        match self.forced().barrier.unwrap_or(Barrier::Dissemination) {
            Barrier::Dissemination => {
                for distance in powers_below(self.size()) {
                    let (to, from) = (self.after(distance), self.before(distance));
                    if let Some(rest) = self.begin_exchange(to, Buffer::EMPTY, from, Buffer::EMPTY)
                    {
                        self.finish_exchange(rest).await;
                    }
                }
            }
            Barrier::Tree => {
                self.fan_in().await;
                self.fan_out().await;
            }
        }
    }

    /// Ends on rank 0 only when all have entered.
    pub(super) async fn fan_in(self) {
        let tree = self.tree(0);
        for (child, _) in tree.children() {
            self.receive(child, Buffer::EMPTY).await;
        }
        if let Some(parent) = tree.parent() {
            self.send(parent, Buffer::EMPTY).await;
        }
    }

    /// Ends nowhere until rank 0 has entered.
    pub(super) async fn fan_out(self) {
        self.broadcast(Buffer::EMPTY, 0).await;
    }

    /// Both algorithms begin with a message from the same parent. A rank whose count is wrong
    /// learns the root's choice from that, and follows it.
    pub async fn broadcast(self, buffer: Buffer<'_>, root: Rank) {
        let (len, size, tree) = (buffer.len(), self.size(), self.tree(root));
        let forced = self.forced().bcast.map(|it| it == Broadcast::ScatterAllgather && len > 0);
        let long = forced.unwrap_or(size > 4 && len >= size * LONG_PIECE);
        let mut all = self.agreeing_on(len).choosing(long);
        // Ranks may describe the data differently, so only a cut by bytes is the same on all.
        let mut scratch = Scratch::new();
        let start = buffer.contiguous();
        let is_packed = long && start.is_none();
        let bytes = match is_packed {
            true => scratch.bytes(len),
            false => Buffer::bytes(start.unwrap_or(buffer.base), len),
        };
        if let Some(parent) = tree.parent() {
            let room = if long { pieces(bytes, size, tree.subtree()) } else { buffer };
            all = all.choosing(all.receive_digest(parent, room).await.is_long());
        } else if is_packed {
            all.copy(buffer, bytes);
        }
        if all.is_long() {
            all.broadcast_in_pieces(bytes, root).await;
            if is_packed && self.rank != root {
                all.copy(bytes, buffer);
            }
            return;
        }
        let sends = tree.children().rev().map(|(child, _)| (child, buffer));
        match tree.subtree().len() {
            1 => {}
            2 => all.send(self.after(1), buffer).await,
            _ => all.exchange_all(sends, None).await,
        }
    }

    /// Scatters the subtree's pieces down a tree, then passes all pieces along the ranks.
    async fn broadcast_in_pieces(self, bytes: Buffer<'_>, root: Rank) {
        let (tree, size) = (self.tree(root), self.size());
        let pieces = |positions| pieces(bytes, size, positions);
        let sends = tree.children().rev().map(|(child, subtree)| (child, pieces(subtree)));
        self.exchange_all(sends, None).await;

        let piece_behind = |distance| {
            let position = wrap(tree.position + size - distance, size);
            pieces(position..position + 1)
        };
        let (next, previous) = (self.after(1), self.before(1));
        for step in 0..size - 1 {
            // The root has everything, and its buffer may be read-only.
            let send = (next != root).then(|| (next, piece_behind(step)));
            let receive = (self.rank != root).then(|| (previous, piece_behind(step + 1)));
            self.exchange_all(send, receive).await;
        }
    }
}

/// Some of the pieces, when `bytes` is cut into `count` of them.
fn pieces(bytes: Buffer<'_>, count: usize, which: Range<usize>) -> Buffer<'_> {
    let piece = |index| partition(bytes.count, count, index);
    bytes.part(piece(which.start).start..piece(which.end - 1).end)
}

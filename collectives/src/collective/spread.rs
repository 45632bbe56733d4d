//! Barrier and broadcast.

use std::ops::Range;

use farside_core::Rank;

use super::choice::{Barrier, Broadcast};
use super::shape::{partition, powers_below, wrap};
use super::step::Circle;
use crate::Buffer;
use crate::buffer::Scratch;

/// Cutting a broadcast up pays once each rank's piece is this long.
const LONG_PIECE: usize = 64 << 10;

impl Circle<'_> {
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
                self.arrive().await;
                self.release().await;
            }
        }
    }

    /// Ends on rank 0 only when all have entered.
    pub(super) async fn arrive(self) {
        let tree = self.tree(0);
        for (child, _) in tree.children() {
            self.receive(child, Buffer::EMPTY).await;
        }
        if let Some(parent) = tree.parent() {
            self.send(parent, Buffer::EMPTY).await;
        }
    }

    /// Ends nowhere until rank 0 has entered.
    pub(super) async fn release(self) {
        self.broadcast_by_tree(Buffer::EMPTY, 0).await;
    }

    pub async fn broadcast(self, buffer: Buffer<'_>, root: Rank) {
        let (len, size) = (buffer.len(), self.size());
        let long = size > 4 && len >= size * LONG_PIECE;
        let fitting = if long { Broadcast::ScatterAllgather } else { Broadcast::Tree };
        if self.forced().bcast.unwrap_or(fitting) == Broadcast::Tree {
            return self.broadcast_by_tree(buffer, root).await;
        }
        // Ranks may describe the data differently, so only a cut by bytes is the same on all.
        let mut scratch = Scratch::new();
        let start = buffer.contiguous();
        let bytes = start.map_or_else(|| scratch.bytes(len), |start| Buffer::bytes(start, len));
        if start.is_none() && self.rank == root {
            self.copy(buffer, bytes);
        }
        self.broadcast_in_pieces(bytes, root).await;
        if start.is_none() && self.rank != root {
            self.copy(bytes, buffer);
        }
    }

    async fn broadcast_by_tree(self, buffer: Buffer<'_>, root: Rank) {
        let tree = self.tree(root);
        if let Some(parent) = tree.parent() {
            self.receive(parent, buffer).await;
        }
        let sends = tree.children().rev().map(|(child, _)| (child, buffer));
        match tree.subtree().len() {
            1 => {}
            2 => self.send(self.after(1), buffer).await,
            _ => self.exchange_all(sends, None).await,
        }
    }

    /// Scatters one piece to each rank down a tree, then passes the pieces along the ranks.
    async fn broadcast_in_pieces(self, bytes: Buffer<'_>, root: Rank) {
        let (tree, size) = (self.tree(root), self.size());
        let pieces = |positions: Range<usize>| {
            let piece = |position| partition(bytes.count, size, position);
            bytes.part(piece(positions.start).start..piece(positions.end - 1).end)
        };
        if let Some(parent) = tree.parent() {
            self.receive(parent, pieces(tree.subtree())).await;
        }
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

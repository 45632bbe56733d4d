//! Telling the root of a tree which ranks chose a collective's long algorithm.
//!
//! In a gather or a reduce, a rank with short data sends to its parent and returns. So a rank with
//! long data also reports to its parent, with an empty message. If all messages are as expected,
//! all ranks chose alike. A rank that has failed sends a second message, with the choice of each
//! rank in its subtree.

use std::ops::Range;

use farside_core::Rank;

use super::step::Subgroup;
use super::topology::Tree;
use crate::Buffer;

/// The choices of the ranks in the caller's subtree.
pub(super) struct Choices<'a> {
    subgroup: Subgroup<'a>,
    pub tree: Tree,
    /// For each position in the subtree, 1 for the long algorithm. Empty until a step fails.
    flags: Vec<u8>,
}

impl<'a> Choices<'a> {
    #[inline]
    pub fn new(subgroup: Subgroup<'a>, root: Rank) -> Self {
        Self { subgroup, tree: subgroup.tree(root), flags: Vec::new() }
    }

    pub async fn receive(&mut self, (child, subtree): (Rank, Range<usize>), room: Buffer<'_>) {
        let subgroup = self.subgroup;
        let digest = subgroup.receive_digest(child, room).await;
        if subgroup.has_failed() {
            let flags = self.flags(subtree);
            flags.fill(digest.is_long().into());
            let room = Buffer::bytes(flags.as_mut_ptr(), flags.len());
            if digest.has_failed() {
                subgroup.despite_failure(async |it| it.receive(child, room).await).await;
            }
        }
    }

    pub async fn send(&mut self, parent: Rank, data: Buffer<'_>) {
        let (subgroup, had_failed) = (self.subgroup, self.subgroup.has_failed());
        subgroup.send(parent, data).await;
        if had_failed {
            let flags = self.flags(self.tree.subtree());
            let data = Buffer::bytes(flags.as_mut_ptr(), flags.len());
            subgroup.despite_failure(async |it| it.send(parent, data).await).await;
        }
    }

    /// The whole pass up the tree, for a rank with long data.
    pub async fn report(&mut self) {
        for child in self.tree.children() {
            self.receive(child, Buffer::EMPTY).await;
        }
        if let Some(parent) = self.tree.parent() {
            self.send(parent, Buffer::EMPTY).await;
        }
    }

    /// On the root, after the pass: the other ranks that chose the long algorithm.
    #[inline]
    pub fn long_ranks(&self) -> impl Iterator<Item = Rank> {
        let is_any = self.subgroup.is_long() || !self.flags.is_empty();
        let positions = 1..if is_any { self.subgroup.size() } else { 1 };
        positions.filter(|&at| self.flags.get(at) != Some(&0)).map(|at| self.tree.rank_at(at))
    }

    #[cold]
    fn flags(&mut self, positions: Range<usize>) -> &mut [u8] {
        self.flags.resize(self.tree.subtree().len(), self.subgroup.is_long().into());
        &mut self.flags[positions.start - self.tree.position..][..positions.len()]
    }
}

//! Which rank owns which element of a global array.

use std::ops::Range;

use farside_core::{Error, Result, ensure, error};

use super::divisor::Divisor;

/// How the rows of a [`GlobalArray`](crate::GlobalArray) are distributed over the ranks. In an array of one
/// dimension, each element is a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// One run of rows for each rank. All runs are equally long, except at the end.
    Block,
    /// One row at a time, in turn.
    Cyclic,
    /// So many rows at a time, in turn.
    BlockCyclic(usize),
}

/// Blocks of elements that go to the ranks in turn. Every layout is a case of this.
#[derive(Clone, Copy, Debug)]
pub(super) struct Distribution {
    pub(super) len: usize,
    block: Divisor,
    ranks: Divisor,
    /// Whether no rank has a second block.
    is_one_turn: bool,
}

impl Distribution {
    pub(super) fn new([rows, columns]: [usize; 2], layout: Layout, ranks: usize) -> Result<Self> {
        ensure!(layout != Layout::BlockCyclic(0), Arg, "a block cannot have 0 rows");
        let len = rows.checked_mul(columns).filter(|&len| len <= isize::MAX as usize);
        let len = len.ok_or_else(|| error!(NoMem, "{rows} by {columns} elements are too many"))?;
        let rows_per_block = match layout {
            Layout::Block => rows.div_ceil(ranks),
            Layout::Cyclic => 1,
            Layout::BlockCyclic(count) => count.min(rows),
        };
        let block = Divisor::new((rows_per_block * columns).max(1));
        let is_one_turn = len.div_ceil(block.get()) <= ranks;
        Ok(Self { len, block, ranks: Divisor::new(ranks), is_one_turn })
    }

    /// The elements of one block.
    pub(super) fn block(self) -> usize {
        self.block.get()
    }

    /// Room for the most elements that any rank owns.
    pub(super) fn capacity(self) -> usize {
        self.len.div_ceil(self.block()).div_ceil(self.ranks.get()) * self.block()
    }

    /// The owner of an element, and its index there.
    #[inline(always)]
    pub(super) fn locate(self, index: usize) -> Result<(usize, usize)> {
        self.find(index).ok_or_else(|| outside(index, self.len))
    }

    /// [`Self::locate`] without its error.
    #[inline(always)]
    pub(super) fn find(self, index: usize) -> Option<(usize, usize)> {
        (index < self.len).then(|| {
            let (block, within) = self.block.divide(index);
            if self.is_one_turn {
                return (block, within);
            }
            let (turn, rank) = self.ranks.divide(block);
            (rank, turn * self.block() + within)
        })
    }

    /// Where `len` elements from `start` on are, if they lie in one block.
    #[inline]
    pub(super) fn find_run(self, start: usize, len: usize) -> Option<(usize, usize)> {
        let room = || (self.len - start).min(self.block() - self.block.divide(start).1);
        self.find(start).filter(|_| len <= room())
    }

    /// Cuts a range where its owner changes.
    pub(super) fn split(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let end_of =
            move |start: usize| (start - start % self.block() + self.block()).min(range.end);
        let starts = std::iter::successors(Some(range.start), move |&start| Some(end_of(start)));
        starts.take_while(move |&start| start < range.end).map(move |start| start..end_of(start))
    }

    /// The elements that `rank` owns, in ascending order.
    pub(super) fn owned_by(self, rank: usize) -> impl Iterator<Item = Range<usize>> {
        let blocks = (rank..self.len.div_ceil(self.block())).step_by(self.ranks.get());
        blocks.map(move |block| block * self.block()..self.len.min((block + 1) * self.block()))
    }
}

#[cold]
fn outside(index: usize, len: usize) -> Error {
    error!(RmaRange, "index {index} is outside {len} elements")
}

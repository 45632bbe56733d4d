//! Which rank owns which element of a global array.

use std::ops::Range;

use farside_core::{Result, ensure, error};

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
    pub(super) block: usize,
    ranks: usize,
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
        Ok(Self { len, block: (rows_per_block * columns).max(1), ranks })
    }

    /// Room for the most elements that any rank owns.
    pub(super) fn capacity(self) -> usize {
        self.len.div_ceil(self.block).div_ceil(self.ranks) * self.block
    }

    /// The owner of an element, and its index there.
    #[inline]
    pub(super) fn locate(self, index: usize) -> Result<(usize, usize)> {
        ensure!(index < self.len, RmaRange, "index {index} is outside {} elements", self.len);
        let block = index / self.block;
        Ok((block % self.ranks, block / self.ranks * self.block + index % self.block))
    }

    /// Cuts a range where its owner changes.
    pub(super) fn split(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let end_of = move |start: usize| (start - start % self.block + self.block).min(range.end);
        let starts = std::iter::successors(Some(range.start), move |&start| Some(end_of(start)));
        starts.take_while(move |&start| start < range.end).map(move |start| start..end_of(start))
    }

    /// The elements that `rank` owns, in ascending order.
    pub(super) fn owned_by(self, rank: usize) -> impl Iterator<Item = Range<usize>> {
        let blocks = (rank..self.len.div_ceil(self.block)).step_by(self.ranks);
        blocks.map(move |block| block * self.block..self.len.min((block + 1) * self.block))
    }
}

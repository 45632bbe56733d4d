//! Blocks of bytes that are equally long.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// `count` blocks of `len` bytes. The first is at `offset`, and each is `stride` past the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    /// Where the first block starts.
    pub offset: isize,
    /// The bytes in each block.
    pub len: usize,
    /// The distance between the starts of two blocks. It means nothing if there is only one.
    pub stride: isize,
    /// The number of blocks.
    pub count: usize,
}

/// Blocks of `len` bytes, at `base` plus each offset.
#[derive(Clone, Copy, Debug)]
pub struct BlockList<'a> {
    /// What the offsets count from.
    pub base: isize,
    /// Where each block starts.
    pub offsets: &'a [isize],
    /// The bytes in each block.
    pub len: usize,
}

impl Run {
    /// A single block.
    #[inline]
    pub const fn block(offset: isize, len: usize) -> Self {
        Self { offset, len, stride: len as isize, count: 1 }
    }

    /// The bytes in all blocks together, saturating.
    #[inline]
    pub const fn bytes(&self) -> usize {
        self.len.saturating_mul(self.count)
    }

    /// The offset of each block.
    #[inline]
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = isize> + Clone + use<> {
        let run = *self;
        (0..run.count).map(move |index| run.offset_of(index))
    }

    /// From the lowest byte to one past the highest, or `None` if that overflows.
    #[inline]
    pub fn span(&self) -> Option<Range<isize>> {
        if self.count == 0 || self.len == 0 {
            return Some(self.offset..self.offset);
        }
        sweep(self.offset..self.offset.checked_add_unsigned(self.len)?, self.count, self.stride)
    }

    #[inline]
    pub(super) fn offset_of(&self, index: usize) -> isize {
        self.offset.wrapping_add(self.stride.wrapping_mul(index as isize))
    }

    /// `count` copies of this run, `stride` apart, if their blocks are still evenly spaced.
    #[inline]
    pub(super) fn repeated(self, count: usize, stride: isize) -> Option<Self> {
        if count == 1 {
            Some(self)
        } else if self.count == 1 {
            Some(Self { stride, count, ..self })
        } else if self.stride.checked_mul(self.count as isize) == Some(stride) {
            Some(Self { count: self.count.checked_mul(count)?, ..self })
        } else {
            None
        }
    }

    /// The same bytes as one block, if the blocks touch.
    #[inline]
    pub(super) fn fused(self) -> Self {
        let touching = self.count > 1 && self.stride == self.len as isize;
        if touching { Self::block(self.offset, self.bytes()) } else { self }
    }
}

/// The lowest start and highest end of `count` copies of `range`, `stride` apart. `count` is not 0.
#[inline]
pub(super) fn sweep(range: Range<isize>, count: usize, stride: isize) -> Option<Range<isize>> {
    let reach = isize::try_from(count - 1).ok()?.checked_mul(stride)?;
    Some(range.start.checked_add(reach.min(0))?..range.end.checked_add(reach.max(0))?)
}

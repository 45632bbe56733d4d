//! The compiled form of a datatype: which bytes move, and in what order.

use std::fmt;
use std::ops::Range;

use super::cursor::Cursor;
use super::part::Part;
use super::run::{Run, sweep};

/// Where the bytes of a datatype's items lie, relative to a buffer's base address.
pub struct Layout {
    size: usize,
    /// The most items that are still one block.
    contiguous_items: usize,
    bytes: Range<isize>,
    pub(super) extent: isize,
    pub(super) root: Part,
}

impl Layout {
    /// `bytes` spans one item.
    pub(super) const fn new(root: Part, bytes: Range<isize>, extent: isize) -> Self {
        let size = root.run.bytes();
        let contiguous_items = if size == 0 {
            usize::MAX
        } else if root.inner.is_some() || root.run.count > 1 {
            0
        } else if extent == size as isize {
            isize::MAX as usize / size
        } else {
            1
        };
        Self { size, contiguous_items, bytes, extent, root }
    }

    /// The bytes in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The offset of the first byte, if `count` items are one ascending block with no gap.
    /// `count * size()` then fits an `isize`.
    #[inline]
    pub fn contiguous(&self, count: usize) -> Option<isize> {
        (count <= self.contiguous_items).then_some(self.bytes.start)
    }

    /// The blocks of `count` items, which are not empty, if they are evenly spaced.
    #[inline]
    pub fn run(&self, count: usize) -> Option<Run> {
        self.root
            .inner
            .is_none()
            .then(|| self.root.run.repeated(count, self.extent))?
            .map(Run::fused)
    }

    /// From the lowest byte of `count` items to one past the highest; `0..0` if there are none.
    /// `None` if that, or the number of bytes, overflows an `isize`.
    #[inline]
    pub fn span(&self, count: usize) -> Option<Range<isize>> {
        match isize::try_from(self.size.checked_mul(count)?).ok()? {
            0 => Some(0..0),
            _ => sweep(self.bytes.clone(), count, self.extent),
        }
    }

    /// A cursor at the first byte of `count` items.
    #[inline]
    pub fn cursor(&self, count: usize) -> Cursor<'_> {
        Cursor::new(&self.root, self.extent, count)
    }

    #[inline]
    pub(super) fn item_span(&self) -> &Range<isize> {
        &self.bytes
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes in {:?}, every {}", self.size, self.bytes, self.extent)
    }
}

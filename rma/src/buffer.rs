//! The two sides of an operation: typed data in this rank's memory, and in a window.

use std::ops::Range;

use farside_core::arch::copy_racy;
use farside_core::datatype::{self, Cursor, Datatype, Element};
use farside_core::{Rank, Result, ensure};

/// Items in this rank's memory.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// The address that the datatype's displacements count from. It may be null.
    pub base: *mut u8,
    /// How many items.
    pub count: usize,
    /// What each is.
    pub datatype: &'a Datatype,
}

/// Items in a window.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Whose memory, by index in the window's group.
    pub rank: Rank,
    /// Where, in that rank's units. In a dynamic window, the address.
    pub displacement: isize,
    /// How many items.
    pub count: usize,
    /// What each is.
    pub datatype: &'a Datatype,
}

// SAFETY: a buffer gives access to its memory only through `unsafe` calls.
unsafe impl Send for Buffer<'_> {}
// SAFETY: as above.
unsafe impl Sync for Buffer<'_> {}

impl<'a> Buffer<'a> {
    /// No data.
    pub const EMPTY: Self = Self::bytes(std::ptr::null_mut(), 0);

    /// `len` consecutive bytes.
    #[inline]
    pub const fn bytes(base: *mut u8, len: usize) -> Buffer<'static> {
        Buffer { base, count: len, datatype: Datatype::of(Element::U8) }
    }

    /// The library's own words.
    pub fn words(words: &mut [u64]) -> Buffer<'static> {
        let datatype = Datatype::of(Element::U64);
        Buffer { base: words.as_mut_ptr().cast(), count: words.len(), datatype }
    }

    /// Refuses a buffer whose size or addresses overflow.
    #[inline]
    pub fn check(self) -> Result<()> {
        let layout = self.datatype.layout();
        ensure!(
            layout.contiguous(self.count).is_some() || layout.span(self.count).is_some(),
            Count,
            "{} items of {} bytes do not fit in memory",
            self.count,
            layout.size()
        );
        Ok(())
    }

    /// The bytes of data.
    #[inline]
    pub fn len(self) -> usize {
        self.count * self.datatype.size()
    }

    /// Whether there is no data.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The first byte, if the data has no gaps.
    #[inline]
    pub fn contiguous(self) -> Option<*mut u8> {
        let offset = self.datatype.layout().contiguous(self.count)?;
        Some(self.base.wrapping_offset(offset))
    }

    /// Some of the items, or of those that would follow them.
    #[inline]
    pub fn part(self, items: Range<usize>) -> Self {
        let offset = self.datatype.extent().wrapping_mul(items.start as isize);
        Self { base: self.base.wrapping_offset(offset), count: items.len(), ..self }
    }

    /// Copies `len` bytes of the data, from its byte `skip` on, to `to`.
    ///
    /// # Safety
    /// The buffer has those bytes and is readable, and `to` is writable for `len`.
    #[inline(always)]
    pub unsafe fn pack(self, skip: usize, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self.contiguous() {
                Some(start) => copy_racy(to, start.wrapping_add(skip), len),
                None => out_of_line(|| self.cursor_at(skip).pack(self.base, to, len)),
            }
        }
    }

    /// Fills `len` bytes of the data, from its byte `skip` on, from `from`.
    ///
    /// # Safety
    /// The buffer has those bytes and is writable, and `from` is readable for `len`.
    #[inline(always)]
    pub unsafe fn unpack(self, skip: usize, from: *const u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self.contiguous() {
                Some(start) => copy_racy(start.wrapping_add(skip), from, len),
                None => out_of_line(|| self.cursor_at(skip).unpack(self.base, from, len)),
            }
        }
    }

    /// Copies as much of `from` as fits.
    ///
    /// # Safety
    /// This buffer is writable and `from` is readable.
    #[inline]
    pub unsafe fn fill_from(self, from: Buffer) {
        let len = self.len().min(from.len());
        // SAFETY: both sides have `len` bytes, and the caller vouches for them.
        unsafe {
            match from.contiguous() {
                Some(start) => self.unpack(0, start, len),
                None => out_of_line(|| {
                    let (ours, theirs) = (&mut self.cursor_at(0), &mut from.cursor_at(0));
                    datatype::copy(self.base, ours, from.base, theirs, len);
                }),
            }
        }
    }

    fn cursor_at(self, skip: usize) -> Cursor<'a> {
        let mut cursor = self.datatype.layout().cursor(self.count);
        cursor.skip(skip);
        cursor
    }
}

/// The origin's first byte, the target's offset from its displacement, and the length, if both
/// sides are one block and equally long.
#[inline(always)]
pub(crate) fn one_block(origin: Buffer, place: Place) -> Option<(*mut u8, isize, usize)> {
    let (ours, theirs) = (origin.datatype.layout(), place.datatype.layout());
    let (local, shift) = (ours.contiguous(origin.count)?, theirs.contiguous(place.count)?);
    // A contiguous run fits an `isize`, so neither product wraps.
    let len = ours.size().wrapping_mul(origin.count);
    let equal = len == theirs.size().wrapping_mul(place.count);
    equal.then(|| (origin.base.wrapping_offset(local), shift, len))
}

/// Keeps a cursor's code and stack out of the paths that data with no gaps takes.
#[inline(never)]
fn out_of_line(work: impl FnOnce()) {
    work();
}

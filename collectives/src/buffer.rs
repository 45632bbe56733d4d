//! Typed data in the application's memory, and room for more like it.

use std::mem::MaybeUninit;
use std::ops::Range;

use farside_core::arch::copy_racy;
use farside_core::datatype::{self, Cursor, Datatype, Element};
use farside_core::{Result, ensure};

/// `count` items of a datatype. It is only a description: calls that touch the memory are `unsafe`.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// What the datatype's offsets are added to. It is null if they are absolute addresses.
    pub base: *mut u8,
    /// How many items.
    pub count: usize,
    /// Where the bytes of one item lie.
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
    pub(crate) fn words(words: &mut [u64]) -> Buffer<'static> {
        let datatype = Datatype::of(Element::U64);
        Buffer { base: words.as_mut_ptr().cast(), count: words.len(), datatype }
    }

    /// Refuses a buffer whose size or addresses overflow.
    #[inline]
    pub(crate) fn check(self) -> Result<()> {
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
    pub(crate) fn len(self) -> usize {
        self.count * self.datatype.size()
    }

    /// The first byte, if the data has no gaps.
    #[inline]
    pub(crate) fn contiguous(self) -> Option<*mut u8> {
        let offset = self.datatype.layout().contiguous(self.count)?;
        Some(self.base.wrapping_offset(offset))
    }

    /// Some of the items, or of those that would follow them.
    #[inline]
    pub(crate) fn part(self, items: Range<usize>) -> Self {
        let offset = self.datatype.extent().wrapping_mul(items.start as isize);
        Self { base: self.base.wrapping_offset(offset), count: items.len(), ..self }
    }

    /// Copies `len` bytes of the data, from its byte `skip` on, to `to`.
    ///
    /// # Safety
    /// The buffer has those bytes and is readable, and `to` is writable for `len`.
    #[inline(always)]
    pub(crate) unsafe fn pack(self, skip: usize, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self.contiguous() {
                Some(start) => copy_racy(to, start.wrapping_add(skip), len),
                None => apart(|| self.cursor_at(skip).pack(self.base, to, len)),
            }
        }
    }

    /// Fills `len` bytes of the data, from its byte `skip` on, from `from`.
    ///
    /// # Safety
    /// The buffer has those bytes and is writable, and `from` is readable for `len`.
    #[inline(always)]
    pub(crate) unsafe fn unpack(self, skip: usize, from: *const u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self.contiguous() {
                Some(start) => copy_racy(start.wrapping_add(skip), from, len),
                None => apart(|| self.cursor_at(skip).unpack(self.base, from, len)),
            }
        }
    }

    /// Copies as much of `from` as fits.
    ///
    /// # Safety
    /// This buffer is writable and `from` is readable.
    #[inline]
    pub(crate) unsafe fn fill_from(self, from: Buffer) {
        let len = self.len().min(from.len());
        // SAFETY: both sides have `len` bytes, and the caller vouches for them.
        unsafe {
            match from.contiguous() {
                Some(start) => self.unpack(0, start, len),
                None => apart(|| {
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

/// Keeps a cursor's code and stack out of the paths that data with no gaps takes.
#[inline(never)]
fn apart(work: impl FnOnce()) {
    work();
}

/// A [`Buffer`] that keeps its datatype alive.
pub(crate) struct Items {
    place: Buffer<'static>,
    datatype: Datatype,
}

impl Items {
    #[inline]
    pub fn new(buffer: Buffer) -> Self {
        Self { place: Buffer::bytes(buffer.base, buffer.count), datatype: buffer.datatype.clone() }
    }

    #[inline]
    pub fn buffer(&self) -> Buffer<'_> {
        Buffer { datatype: &self.datatype, ..self.place }
    }
}

/// The unit of scratch memory: aligned for any element.
type Unit = MaybeUninit<u128>;

/// Uninitialised memory that needs no allocation while it is small.
///
/// A buffer taken from it is valid until it is asked for another, moves or drops.
pub(crate) struct Scratch {
    small: [Unit; 16],
    large: Vec<Unit>,
}

impl Scratch {
    #[inline]
    pub fn new() -> Self {
        // Written as a literal, it is compiled into clearing and copying all of `small`.
        let mut scratch = MaybeUninit::<Self>::uninit();
        // SAFETY: `large` is the only field that needs a value.
        unsafe {
            (&raw mut (*scratch.as_mut_ptr()).large).write(Vec::new());
            scratch.assume_init()
        }
    }

    /// Room for `len` consecutive bytes.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Buffer<'static> {
        if len <= size_of_val(&self.small) {
            return Buffer::bytes(self.small.as_mut_ptr().cast(), len);
        }
        self.large.reserve_exact(len.div_ceil(size_of::<Unit>()));
        Buffer::bytes(self.large.as_mut_ptr().cast(), len)
    }

    /// Room for items that are laid out as those of `model` are.
    #[inline]
    pub fn like<'a>(&mut self, model: Buffer<'a>) -> Buffer<'a> {
        const MOST_PADDING: isize = 4096;
        let datatype = model.datatype;
        let span = datatype.layout().span(model.count).expect("the buffer was checked");
        let start = span.start & !(align_of::<Unit>() as isize - 1);
        // A user's operation may assign whole structs, and so write the last one's padding.
        let padding = datatype.extent().saturating_sub(datatype.true_extent());
        let len = span.end.abs_diff(start) + padding.clamp(0, MOST_PADDING) as usize;
        Buffer { base: self.bytes(len).base.wrapping_offset(start.wrapping_neg()), ..model }
    }
}

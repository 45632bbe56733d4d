//! Evenly spaced blocks of bytes, and the loops that copy them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::arch::{Vector128, copy_any, copy_ends, copy_fixed, copy_racy};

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

    /// Copies the blocks at `base` to consecutive bytes at `to`.
    ///
    /// # Safety
    ///
    /// The blocks must be readable, and `to` writable for [`bytes`](Self::bytes).
    #[inline(always)]
    pub unsafe fn gather(&self, base: *const u8, to: *mut u8) {
        let from = base.wrapping_offset(self.offset);
        // SAFETY: these are the bytes that the caller vouches for.
        unsafe { copy_blocks(to, self.len as isize, from, self.stride, self.len, self.count) }
    }

    /// Copies consecutive bytes at `from` to the blocks at `base`.
    ///
    /// # Safety
    ///
    /// The blocks must be writable, and `from` readable for [`bytes`](Self::bytes).
    #[inline(always)]
    pub unsafe fn scatter(&self, base: *mut u8, from: *const u8) {
        let to = base.wrapping_offset(self.offset);
        // SAFETY: these are the bytes that the caller vouches for.
        unsafe { copy_blocks(to, self.stride, from, self.len as isize, self.len, self.count) }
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

/// Copies `count` blocks of `len` bytes, each side with its own stride.
#[inline(always)]
pub(super) unsafe fn copy_blocks(
    to: *mut u8,
    to_stride: isize,
    from: *const u8,
    from_stride: isize,
    len: usize,
    count: usize,
) {
    // SAFETY: the caller vouches for every block on both sides.
    unsafe {
        if count == 1 {
            copy_racy(to, from, len)
        } else {
            copy_many(to, to_stride, from, from_stride, len, count)
        }
    }
}

/// [`copy_blocks`] for the length and count of `run`, between memory that does not overlap.
#[inline(always)]
pub(super) unsafe fn copy_field(
    to: *mut u8,
    to_stride: isize,
    from: *const u8,
    from_stride: isize,
    Run { len, count, .. }: Run,
) {
    // SAFETY: each word lies within the one block, and the caller vouches for every block.
    unsafe {
        if count == 1 && (8..=32).contains(&len) {
            // The lengths in an irregular type are unpredictable, so none of these is a branch.
            for at in [0, 8.min(len - 8), 16.min(len - 8), len - 8] {
                copy_fixed::<8>(to.add(at), from.add(at));
            }
        } else {
            copy_blocks(to, to_stride, from, from_stride, len, count)
        }
    }
}

unsafe fn copy_many(
    mut to: *mut u8,
    to_stride: isize,
    mut from: *const u8,
    from_stride: isize,
    len: usize,
    count: usize,
) {
    macro_rules! step {
        ($copy:expr) => {
            $copy;
            to = to.wrapping_offset(to_stride);
            from = from.wrapping_offset(from_stride);
        };
    }
    // A loop of one short copy runs at half speed if it happens to cross a cache line.
    macro_rules! each_block {
        ($copy:expr) => {{
            for _ in 0..count / 2 {
                step!($copy);
                step!($copy);
            }
            if count % 2 == 1 {
                $copy;
            }
        }};
    }
    // SAFETY: each arm stays within the `len` bytes of each block, which the caller vouches for.
    unsafe {
        match len {
            0 => {}
            1 => each_block!(copy_fixed::<1>(to, from)),
            2 => each_block!(copy_fixed::<2>(to, from)),
            4 => each_block!(copy_fixed::<4>(to, from)),
            8 => each_block!(copy_fixed::<8>(to, from)),
            16 => each_block!(copy_fixed::<16>(to, from)),
            3 => each_block!(copy_ends::<u16>(to, from, len)),
            5..8 => each_block!(copy_ends::<u32>(to, from, len)),
            9..16 => each_block!(copy_ends::<u64>(to, from, len)),
            17..=32 => each_block!(copy_ends::<Vector128>(to, from, len)),
            _ => each_block!(copy_any(to, from, len)),
        }
    }
}

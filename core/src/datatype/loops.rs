//! The loops that copy blocks, with one for each class of length.

use super::run::{BlockList, Run};
use crate::arch::{Vector128, copy_any, copy_ends, copy_fixed, copy_racy};

impl Run {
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
}

/// Which blocks one side of a copy has, given those of a list.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Listed,
    Dense,
}

/// Copies the blocks of `list`. A side's pointer is the list's base, or its first consecutive byte.
#[inline(always)]
pub(super) unsafe fn copy_list(
    (to, to_side): (*mut u8, Side),
    (from, from_side): (*const u8, Side),
    BlockList { base, offsets, len }: BlockList,
) {
    let pairs = offsets.iter().enumerate().map(|(index, offset)| {
        let at = |side| match side {
            Side::Listed => offset.wrapping_add(base),
            Side::Dense => (index * len) as isize,
        };
        (to.wrapping_offset(at(to_side)), from.wrapping_offset(at(from_side)))
    });
    // SAFETY: the caller vouches for every block on both sides.
    unsafe { copy_each(pairs, len) }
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
    to: *mut u8,
    to_stride: isize,
    from: *const u8,
    from_stride: isize,
    len: usize,
    count: usize,
) {
    let pairs = (0..count as isize).map(|index| {
        (
            to.wrapping_offset(index.wrapping_mul(to_stride)),
            from.wrapping_offset(index.wrapping_mul(from_stride)),
        )
    });
    // SAFETY: the caller vouches for every block on both sides.
    unsafe { copy_each(pairs, len) }
}

/// Copies `len` bytes for each pair of destination and source.
#[inline(always)]
unsafe fn copy_each(mut pairs: impl ExactSizeIterator<Item = (*mut u8, *const u8)>, len: usize) {
    // A loop of one short copy runs at half speed if it happens to cross a cache line.
    macro_rules! each {
        ($copy:expr $(, $len:ident)?) => {{
            while pairs.len() >= 2
                && let (Some(one), Some(other)) = (pairs.next(), pairs.next())
            {
                $copy(one.0, one.1 $(, $len)?);
                $copy(other.0, other.1 $(, $len)?);
            }
            if let Some((to, from)) = pairs.next() {
                $copy(to, from $(, $len)?);
            }
        }};
    }
    // SAFETY: each arm stays within the `len` bytes of each block, which the caller vouches for.
    unsafe {
        match len {
            0 => {}
            1 => each!(copy_fixed::<1>),
            2 => each!(copy_fixed::<2>),
            4 => each!(copy_fixed::<4>),
            8 => each!(copy_fixed::<8>),
            16 => each!(copy_fixed::<16>),
            3 => each!(copy_ends::<u16>, len),
            5..8 => each!(copy_ends::<u32>, len),
            9..16 => each!(copy_ends::<u64>, len),
            17..=32 => each!(copy_ends::<Vector128>, len),
            33..=64 => each!(copy_ends::<[Vector128; 2]>, len),
            65..=128 => each!(copy_ends::<[[Vector128; 2]; 2]>, len),
            _ => each!(copy_any, len),
        }
    }
}

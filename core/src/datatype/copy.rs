//! Copying to, from and between layouts.

use std::mem::MaybeUninit;

use super::cursor::Cursor;
use super::layout::Layout;
use super::loops::{Side, copy_blocks, copy_field, copy_list};
use super::run::Run;

/// Where two layouts agree for fewer bytes at a time than this, packing and unpacking is faster.
const SHORTEST_DIRECT: usize = 256;
const BOUNCE_LEN: usize = 4096;

impl Cursor<'_> {
    /// Copies the next `len` bytes, or all that remain, from the items at `base` to `to`.
    ///
    /// # Safety
    ///
    /// Those bytes of the items must be readable, and as many writable at `to`.
    pub unsafe fn pack(&mut self, base: *const u8, to: *mut u8, len: usize) {
        // SAFETY: each block lies among the next `len` bytes, which the caller vouches for.
        unsafe {
            self.for_each_field(
                len,
                |run, at, step| {
                    copy_field(
                        to.add(at),
                        step as isize,
                        base.wrapping_offset(run.offset),
                        run.stride,
                        run,
                    )
                },
                |list, at| copy_list((to.add(at), Side::Dense), (base, Side::Listed), list),
            );
        }
    }

    /// Fills the next `len` bytes, or all that remain, of the items at `base` from `from`.
    ///
    /// # Safety
    ///
    /// Those bytes of the items must be writable, and as many readable at `from`.
    pub unsafe fn unpack(&mut self, base: *mut u8, from: *const u8, len: usize) {
        // SAFETY: each block lies among the next `len` bytes, which the caller vouches for.
        unsafe {
            self.for_each_field(
                len,
                |run, at, step| {
                    copy_field(
                        base.wrapping_offset(run.offset),
                        run.stride,
                        from.add(at),
                        step as isize,
                        run,
                    )
                },
                |list, at| copy_list((base, Side::Listed), (from.add(at), Side::Dense), list),
            );
        }
    }

    /// Copies the next `len` bytes of the items at `from` to the same places at `to`.
    unsafe fn copy_alike(&mut self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: each block lies among the next `len` bytes, which the caller vouches for.
        unsafe {
            self.for_each_field(
                len,
                |run @ Run { offset, stride, .. }, _, _| {
                    copy_field(
                        to.wrapping_offset(offset),
                        stride,
                        from.wrapping_offset(offset),
                        stride,
                        run,
                    )
                },
                |list, _| copy_list((to, Side::Listed), (from, Side::Listed), list),
            );
        }
    }
}

/// Copies the data of `from` to `to`. Each is a base, a layout and a count, and has `len` bytes.
///
/// # Safety
///
/// The items at `from` must be readable, and those at `to` writable.
#[inline]
pub unsafe fn copy_items(
    (to, to_layout, to_count): (*mut u8, &Layout, usize),
    (from, from_layout, from_count): (*const u8, &Layout, usize),
    len: usize,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        if let (Some(ours), Some(theirs)) = (to_layout.run(to_count), from_layout.run(from_count)) {
            // One block can be cut to match any run.
            let shape = if ours.count == 1 { theirs } else { ours };
            let stride = |it: Run| {
                (it.count == 1)
                    .then_some(shape.len as isize)
                    .or((it.len == shape.len).then_some(it.stride))
            };
            if let (Some(to_stride), Some(from_stride)) = (stride(ours), stride(theirs)) {
                let (to, from) =
                    (to.wrapping_offset(ours.offset), from.wrapping_offset(theirs.offset));
                return copy_blocks(to, to_stride, from, from_stride, shape.len, shape.count);
            }
        }
        if std::ptr::eq(to_layout, from_layout) {
            to_layout.cursor(to_count).copy_alike(to, from, len);
        } else if let Some(start) = to_layout.contiguous(to_count) {
            from_layout.cursor(from_count).pack(from, to.wrapping_offset(start), len);
        } else if let Some(start) = from_layout.contiguous(from_count) {
            to_layout.cursor(to_count).unpack(to, from.wrapping_offset(start), len);
        } else {
            copy(
                to,
                &mut to_layout.cursor(to_count),
                from,
                &mut from_layout.cursor(from_count),
                len,
            );
        }
    }
}

/// Copies `len` bytes, or as many as both sides have left, straight from one layout to another.
///
/// # Safety
///
/// Those bytes must be readable in the items at `from` and writable in the items at `to`.
pub unsafe fn copy(
    to: *mut u8,
    to_cursor: &mut Cursor<'_>,
    from: *const u8,
    from_cursor: &mut Cursor<'_>,
    len: usize,
) {
    let mut left = len.min(to_cursor.remaining()).min(from_cursor.remaining());
    while left > 0 {
        let (ours, theirs) = (to_cursor.peek(), from_cursor.peek());
        let (to_block, from_block) =
            (to.wrapping_offset(ours.offset), from.wrapping_offset(theirs.offset));
        if ours.len >= left {
            // SAFETY: all that is left goes into this one block; the caller vouches for it.
            unsafe { from_cursor.pack(from, to_block, left) };
            return to_cursor.advance(left);
        }
        if theirs.len >= left {
            // SAFETY: all that is left comes from this one block; the caller vouches for it.
            unsafe { to_cursor.unpack(to, from_block, left) };
            return from_cursor.advance(left);
        }
        // The side with longer blocks has its first cut into pieces as long as the other's.
        let len = ours.len.min(theirs.len);
        let pieces = |run: Run| match run.len == len {
            true => (run.stride, run.count),
            false => (len as isize, run.len / len),
        };
        let ((to_stride, to_count), (from_stride, from_count)) = (pieces(ours), pieces(theirs));
        let mut count = to_count.min(from_count);
        if len.saturating_mul(count) > left {
            count = left / len;
        }
        if len * count < SHORTEST_DIRECT {
            let (mut bounce, len) =
                (MaybeUninit::<[u8; BOUNCE_LEN]>::uninit(), left.min(BOUNCE_LEN));
            // SAFETY: these are the next bytes of both sides, and they fit the buffer.
            unsafe {
                from_cursor.pack(from, bounce.as_mut_ptr().cast(), len);
                to_cursor.unpack(to, bounce.as_ptr().cast(), len);
            }
            left -= len;
            continue;
        }
        // SAFETY: the pieces are the next bytes of both sides, and no more than are left.
        unsafe { copy_blocks(to_block, to_stride, from_block, from_stride, len, count) };
        to_cursor.advance(len * count);
        from_cursor.advance(len * count);
        left -= len * count;
    }
}

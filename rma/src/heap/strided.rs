//! Put and get of evenly spaced blocks.

use farside_core::arch::{acquiring, copy_racy};
use farside_core::datatype::{Datatype, Element, Run};
use farside_core::{Rank, Result, error};

use super::Heap;
use crate::buffer::{Buffer, Place};

/// Evenly spaced blocks on two sides, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    /// How many blocks.
    pub count: usize,
    /// The length of each.
    pub len: usize,
    /// From the start of one block to the start of the next, at the destination.
    pub to: isize,
    /// The same at the source.
    pub from: isize,
}

impl Strides {
    /// The first byte and the length of what the blocks at `start` stretch over.
    fn hull(self, start: *const u8, stride: isize) -> Result<(*const u8, usize)> {
        let Self { count, len, .. } = self;
        let span = Run { offset: 0, len, count, stride }.span();
        span.map(|span| (start.wrapping_offset(span.start), span.len())).ok_or_else(|| {
            error!(RmaRange, "{count} blocks, {stride} bytes apart, pass the end of memory")
        })
    }

    fn datatype(self, stride: isize) -> Result<Datatype> {
        Datatype::hvector(self.count, self.len, stride, Datatype::of(Element::Byte))
    }

    /// Copies the blocks within this process.
    ///
    /// # Safety
    /// They are readable at `from` and writable at `to`.
    pub unsafe fn copy(self, to: *mut u8, from: *const u8) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.len {
                4 => self.copy_each(to, from, 4),
                8 => self.copy_each(to, from, 8),
                len => self.copy_each(to, from, len),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_each(self, mut to: *mut u8, mut from: *const u8, len: usize) {
        for _ in 0..self.count {
            // SAFETY: the caller of `copy` vouches for each block.
            unsafe { copy_racy(to, from, len) };
            (to, from) = (to.wrapping_offset(self.to), from.wrapping_offset(self.from));
        }
    }
}

impl Heap {
    /// [`Self::put`] of blocks. The source may be reused when it returns.
    ///
    /// # Safety
    /// The blocks are readable at `from`.
    pub unsafe fn put_strided(
        &self,
        to: *mut u8,
        from: *const u8,
        strides: Strides,
        rank: Rank,
    ) -> Result<()> {
        if strides.count == 0 || strides.len == 0 {
            return self.window.members().target(rank).map(drop);
        }
        let (low, len) = strides.hull(to, strides.to)?;
        let lead = to.addr().wrapping_sub(low.addr());
        if let Some(low) = self.mapped(low, len, rank) {
            // SAFETY: the caller vouches for one side, and the other is in the mapped heap.
            unsafe { strides.copy(low.add(lead), from) };
            return Ok(());
        }
        let span = self.span(low, len, rank)?;
        let (ours, theirs) = (strides.datatype(strides.from)?, strides.datatype(strides.to)?);
        let displacement = span.address as isize + lead as isize;
        let origin = Buffer { base: from.cast_mut(), count: 1, datatype: &ours };
        let place = Place { rank, displacement, count: 1, datatype: &theirs };
        // SAFETY: the caller vouches for the source, and the flush waits until it is free.
        let posted = unsafe { self.window.put(origin, place) };
        self.note(&self.unflushed, rank);
        posted.and(self.window.flush_local(rank))
    }

    /// [`Self::get`] of blocks. They are there when it returns.
    ///
    /// # Safety
    /// The blocks are writable at `to`.
    pub unsafe fn get_strided(
        &self,
        to: *mut u8,
        from: *const u8,
        strides: Strides,
        rank: Rank,
    ) -> Result<()> {
        if strides.count == 0 || strides.len == 0 {
            return self.window.members().target(rank).map(drop);
        }
        let (low, len) = strides.hull(from, strides.from)?;
        let lead = from.addr().wrapping_sub(low.addr());
        if let Some(low) = self.mapped(low, len, rank) {
            // SAFETY: the caller vouches for one side, and the other is in the mapped heap.
            acquiring(|| unsafe { strides.copy(to, low.add(lead)) });
            return Ok(());
        }
        let displacement = self.displacement(low, len, rank)? + lead as isize;
        let (ours, theirs) = (strides.datatype(strides.to)?, strides.datatype(strides.from)?);
        let origin = Buffer { base: to, count: 1, datatype: &ours };
        let place = Place { rank, displacement, count: 1, datatype: &theirs };
        // SAFETY: the caller vouches for the buffer, and the flush waits until it is filled.
        unsafe { self.window.get(origin, place) }.and(self.window.flush_local(rank))
    }
}

//! Fortran's array sections, such as `a(1:9:2, :)`, as buffers.
//!
//! The standard treats a section as if its elements were copied to a contiguous buffer, to which the
//! count and the datatype apply. [`Section::select`] makes a datatype with that effect, and needs no
//! copy. Where a buffer has no count and datatype of its own, as in a reduction, [`Staged`] makes one.

use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::datatype::{Datatype, Element};

use super::{Contents, MPI_Datatype, Type};
use crate::prelude::*;

/// One dimension of an array.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// In bytes.
    pub stride: isize,
}

/// An array that is not contiguous.
pub struct Section {
    base: *mut u8,
    /// The bytes that lie together.
    block: usize,
    /// How the blocks are arranged, the fastest axis first.
    axes: Vec<Axis>,
}

impl Section {
    /// The array whose first element is at `base`, or `None` if it is contiguous or empty.
    pub fn new(base: *mut u8, element: usize, axes: impl Iterator<Item = Axis>) -> Option<Self> {
        let mut section = Self { base, block: element, axes: Vec::new() };
        for axis in axes.filter(|axis| axis.len != 1) {
            if section.axes.is_empty() && axis.stride == section.block as isize {
                section.block *= axis.len;
            } else {
                section.axes.push(axis);
            }
        }
        (!section.axes.is_empty() && section.size() > 0).then_some(section)
    }

    fn size(&self) -> usize {
        self.block * self.axes.iter().map(|axis| axis.len).product::<usize>()
    }

    /// Where the byte is that a contiguous copy would have at `position`.
    fn offset(&self, position: usize) -> isize {
        let (mut index, mut offset) = (position / self.block, (position % self.block) as isize);
        for axis in &self.axes {
            offset += (index % axis.len) as isize * axis.stride;
            index /= axis.len;
        }
        offset
    }

    /// A datatype of which one item, at the first element, stands for `count` of `datatype`.
    pub fn select(&self, count: i64, datatype: MPI_Datatype) -> Result<Selection> {
        let (count, item, size) = (length(count)?, datatype.committed()?, self.size());
        let fits = |span: std::ops::Range<isize>| span.start >= 0 && span.end <= size as isize;
        ensure!(
            item.size() == 0 || item.layout().span(count).is_some_and(fits),
            MPI_ERR_COUNT,
            "{count} items do not fit in an array section of {size} bytes"
        );
        let (extent, start) = (item.extent(), item.true_lower_bound());
        let is_tiled = extent > 0
            && self.block.is_multiple_of(extent as usize)
            && (0..=extent - item.true_extent()).contains(&start);
        let selected =
            if is_tiled { self.first_items(count, item) } else { self.pieces(count, item) }?;
        let contents = Contents::new(MPI_COMBINER_STRUCT, false);
        Ok(Selection(Handle::new(Type::new(selected, contents, true))?))
    }

    /// For items that do not straddle blocks. Its cost depends only on the number of axes.
    fn first_items(&self, count: usize, item: &Datatype) -> Result<Datatype> {
        let in_block = Axis { len: self.block / item.extent() as usize, stride: item.extent() };
        let (mut step, mut items_in_step, mut levels) = (item.clone(), 1, Vec::new());
        for axis in [in_block].iter().chain(&self.axes) {
            let whole = Datatype::hvector(axis.len, 1, axis.stride, &step)?;
            levels.push((std::mem::replace(&mut step, whole), items_in_step, axis.stride));
            items_in_step *= axis.len;
        }
        // Whole planes, then whole columns of the next plane, and so on.
        let (mut left, mut offset, mut parts) = (count, 0, Vec::new());
        for (step, items_in_step, stride) in levels.iter().rev() {
            let steps = left / items_in_step;
            if steps > 0 {
                parts.push((offset, Datatype::hvector(steps, 1, *stride, step)?));
            }
            left %= items_in_step;
            offset += steps as isize * stride;
        }
        Ok(Datatype::structure(parts.iter().map(|(offset, part)| (1, *offset, part)))?)
    }

    /// For any other items: a list of their bytes, cut wherever a block ends.
    fn pieces(&self, count: usize, item: &Datatype) -> Result<Datatype> {
        let (mut cursor, mut pieces) = (item.layout().cursor(count), Vec::new());
        while let Some(run) = cursor.next_run(usize::MAX) {
            for start in run.blocks() {
                let (mut position, end) = (start as usize, start as usize + run.len);
                while position < end {
                    let len = (self.block - position % self.block).min(end - position);
                    pieces.push((len, self.offset(position)));
                    position += len;
                }
            }
        }
        // An accumulate needs to know the element.
        let is_whole = |element: &Element| {
            element.size() == element.width()
                && pieces.iter().all(|(len, _)| len.is_multiple_of(element.size()))
        };
        let unit = item.element().filter(is_whole).unwrap_or(Element::Byte);
        let blocks = pieces.iter().map(|&(len, offset)| (len / unit.size(), offset));
        Ok(Datatype::hindexed(blocks, Datatype::of(unit))?)
    }
}

/// A datatype for one call. An operation that outlasts the call keeps what it needs of it.
pub struct Selection(pub MPI_Datatype);

impl Drop for Selection {
    fn drop(&mut self) {
        drop(self.0.remove());
    }
}

/// A contiguous copy of a section.
pub struct Staged {
    section: *mut u8,
    bytes: Datatype,
    /// Aligned for any element. The operation writes it while we hold it.
    copy: *mut [u128],
    is_written: bool,
    /// Whether a result is yet to be copied out. It guards no data, so all accesses are relaxed.
    is_due: AtomicBool,
}

// SAFETY: it owns the copy, and the program leaves the section to the operation until that ends.
unsafe impl Send for Staged {}
// SAFETY: as for `Send`. A program does not start or complete one request on two threads at once.
unsafe impl Sync for Staged {}

impl Staged {
    /// # Safety
    /// The section's elements are good for as long as the methods are called.
    pub unsafe fn new(section: &Section, is_written: bool) -> Result<Self> {
        let bytes = section.first_items(section.size(), Datatype::of(Element::Byte))?;
        let copy = Box::into_raw(vec![0; section.size().div_ceil(size_of::<u128>())].into());
        let staged = Self { section: section.base, bytes, copy, is_written, is_due: false.into() };
        staged.copy_in();
        Ok(staged)
    }

    pub fn address(&self) -> *mut u8 {
        self.copy.cast()
    }

    pub fn copy_in(&self) {
        self.is_due.store(self.is_written, Ordering::Relaxed);
        let mut cursor = self.bytes.layout().cursor(1);
        // SAFETY: the promise to `new`, and the copy has room for all the bytes.
        unsafe { cursor.pack(self.section, self.address(), self.bytes.size()) };
    }

    /// Once for each [`Self::copy_in`], since the section is the program's again after the first.
    pub fn copy_out(&self) {
        if !self.is_due.swap(false, Ordering::Relaxed) {
            return;
        }
        let mut cursor = self.bytes.layout().cursor(1);
        // SAFETY: as in `copy_in`.
        unsafe { cursor.unpack(self.section, self.address(), self.bytes.size()) };
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // SAFETY: `new` made it from a box.
        drop(unsafe { Box::from_raw(self.copy) });
    }
}

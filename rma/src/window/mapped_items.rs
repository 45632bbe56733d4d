//! The [fast tier](crate::mapped) for items of any layout, in any flavour of window.
//!
//! Each operation does the whole job, or returns `None` having done nothing. Its safety contract is
//! that of the window's method of the same kind.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null_mut;

use farside_core::Rank;
use farside_core::arch::acquiring;
use farside_core::datatype::{Element, copy_items};
use farside_core::reduce::Op;

use crate::atomics::route::Action;
use crate::atomics::update::{Operands, Update};
use crate::buffer::{Buffer, Place};
use crate::mapped::Area;
use crate::members::Members;
use crate::properties::Flavour;
use crate::target::Access;

/// Operands and results with gaps are packed on the stack, up to this many bytes.
const MOST_PACKED: usize = 1024;

/// Items that all lie in one area.
struct Found<'a> {
    area: Area<'a>,
    /// The offset in the area that their layout counts from, and our address for that.
    offset: isize,
    base: *mut u8,
    bounds: Range<usize>,
    len: usize,
}

impl Members {
    /// The area that a displacement is likely to lead into, and the offset that it means there.
    #[inline(always)]
    pub(super) fn mapped_area(&self, rank: Rank, displacement: isize) -> Option<(Area<'_>, isize)> {
        let target = self.targets.get(rank)?;
        if self.flavour != Flavour::Dynamic {
            return Some((target.mapped.area(), target.offset_of(displacement)?));
        }
        let recent = target.recent_region.get(&self.served.regions);
        let [address, base, size] = recent.filter(|_| target.access() != Access::Closed)?;
        // SAFETY: a region stays open until it is detached, which no operation on it may race.
        let area = unsafe { target.mapped.area_at(base, size) }?;
        Some((area, displacement.checked_sub_unsigned(address)?))
    }

    #[inline(always)]
    fn find(&self, Place { rank, displacement, count, datatype }: Place) -> Option<Found<'_>> {
        let ((area, offset), span) =
            (self.mapped_area(rank, displacement)?, datatype.layout().span(count)?);
        let bounds =
            offset.checked_add(span.start)? as usize..offset.checked_add(span.end)? as usize;
        let base = area.bytes(bounds.start, span.len())?.wrapping_offset(span.start.wrapping_neg());
        Some(Found { area, offset, base, bounds, len: count * datatype.size() })
    }

    #[inline(never)]
    pub(super) unsafe fn put_mapped(&self, origin: Buffer, place: Place) -> Option<()> {
        let Found { area, base, len, .. } = self.find(place).filter(|it| holds(origin, it.len))?;
        let from = (origin.base.cast_const(), origin.datatype.layout(), origin.count);
        // SAFETY: the caller vouches for one side, and the other is mapped.
        unsafe { copy_items((base, place.datatype.layout(), place.count), from, len) };
        area.note_stores();
        Some(())
    }

    #[inline(never)]
    pub(super) unsafe fn get_mapped(&self, origin: Buffer, place: Place) -> Option<()> {
        let Found { base, len, .. } = self.find(place).filter(|it| holds(origin, it.len))?;
        let to = (origin.base, origin.datatype.layout(), origin.count);
        // SAFETY: the caller vouches for one side, and the other is mapped.
        acquiring(|| unsafe { copy_items(to, (base, place.datatype.layout(), place.count), len) });
        Some(())
    }

    #[inline(always)]
    pub(super) unsafe fn update_mapped(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        place: Place,
        op: Op,
    ) -> Option<()> {
        let update =
            Update::of(Action::Reduce(op), place.datatype.element()?).filter(|it| it.is_dense)?;
        let Found { area, offset, bounds, len, .. } = self.find(place)?;
        let origin = (op != Op::NoOp).then_some(origin);
        let mut packed = [MaybeUninit::<[u8; MOST_PACKED]>::uninit(); 2];
        let [for_operand, for_result] = packed.each_mut().map(|it| it.as_mut_ptr().cast::<u8>());
        let dense = |buffer: Option<Buffer>, room| {
            buffer.map_or(Some(null_mut()), |it| dense(it, update.element, len, room))
        };
        let operands =
            Operands { operand: dense(origin, for_operand)?, result: dense(result, for_result)? };
        let cursor = &mut place.datatype.layout().cursor(place.count);
        // SAFETY: the caller vouches for the buffers, the room holds what is packed, and the target's
        // items are mapped.
        unsafe {
            origin
                .filter(|_| operands.operand == for_operand)
                .inspect(|it| it.pack(0, for_operand, len));
            area.memory().update_ahead(update, (cursor, offset, len), bounds, operands);
            result
                .filter(|_| operands.result == for_result)
                .inspect(|it| it.unpack(0, for_result, len));
        }
        area.note_stores();
        Some(())
    }
}

/// Whether the buffer is sound, and has exactly `len` bytes of data.
#[inline(always)]
fn holds(buffer: Buffer, len: usize) -> bool {
    !buffer.base.is_null()
        && buffer.datatype.layout().span(buffer.count).is_some()
        && buffer.len() == len
}

/// Where `len` bytes of such elements are, or can be packed.
#[inline(always)]
fn dense(buffer: Buffer, element: Element, len: usize, room: *mut u8) -> Option<*mut u8> {
    let fits = holds(buffer, len) && buffer.datatype.element() == Some(element);
    fits.then(|| buffer.contiguous().or((len <= MOST_PACKED).then_some(room)))?
}

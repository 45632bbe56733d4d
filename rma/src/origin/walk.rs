//! The target's side of an operation: checking that it lies in the window, and walking it.

use std::ops::Range;
use std::sync::Arc;

use farside_core::datatype::{Cursor, Layout, Run};
use farside_core::{Error, Result, ensure, error};
use farside_fabrics::endpoint::Remote;

use super::Origin;
use crate::buffer::Place;
use crate::members::Members;
use crate::properties::Flavour;
use crate::target::Target;

/// The bytes of a [`Place`] that an operation has yet to reach. All of them are in the window.
pub(super) struct Walk<'a> {
    members: &'a Members,
    target: &'a Target,
    cursor: Cursor<'a>,
    /// What the cursor's offsets count from: an offset, or in a dynamic window an address.
    origin: isize,
    /// From its lowest byte to one past its highest, counted in the same way.
    span: Range<isize>,
    areas: Areas,
}

enum Areas {
    /// The target's one memory.
    Fixed,
    /// One attached region.
    One(Arc<Remote>),
    /// Attached regions, which are looked up block by block.
    Several,
}

/// The next `len` bytes of a cursor, which all lie in one area.
pub(super) struct Section<'a, 'layout> {
    pub(super) area: &'a Remote,
    /// The offset in the area that the cursor's offsets count from.
    pub(super) shift: isize,
    pub(super) cursor: &'a mut Cursor<'layout>,
    pub(super) len: usize,
    /// Offsets in the area that include all of its bytes.
    pub(super) bounds: Range<usize>,
}

impl<'a, 'layout> Section<'a, 'layout> {
    /// A section that is one block, to which it sets `cursor`.
    pub(super) fn block(
        area: &'a Remote,
        bounds: Range<usize>,
        cursor: &'a mut Option<Cursor<'layout>>,
    ) -> Self {
        let cursor = cursor.insert(Cursor::over(Run::block(bounds.start as isize, bounds.len())));
        Self { area, shift: 0, cursor, len: bounds.len(), bounds }
    }

    /// The base for the cursor, if the area is mapped.
    pub(super) fn mapped(&self) -> Option<*mut u8> {
        self.area.mapped().map(|start| start.wrapping_offset(self.shift))
    }

    /// The next run of at most `max_bytes`, with its offset counted from the start of the area.
    pub(super) fn next_run(&mut self, max_bytes: usize) -> Option<Run> {
        let run = self.cursor.next_run(max_bytes)?;
        Some(Run { offset: run.offset.wrapping_add(self.shift), ..run })
    }

    /// Visits each run of the section, with the number of bytes before it.
    pub(super) fn for_each_run(
        &mut self,
        mut visit: impl FnMut(Run, usize) -> Result<()>,
    ) -> Result<()> {
        let mut before = 0;
        while before < self.len
            && let Some(run) = self.next_run(self.len - before)
        {
            visit(run, before)?;
            before += run.bytes();
        }
        Ok(())
    }

    /// Visits the offset in the area and the length of each block of the next `len` bytes.
    pub(super) fn for_each_block(
        &mut self,
        len: usize,
        mut visit: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        let shift = self.shift;
        for_each_block(self.cursor, len, |at, len| visit(at.wrapping_add(shift) as usize, len))
    }
}

/// Visits the offset and the length of each block of the next `len` bytes.
pub(super) fn for_each_block(
    cursor: &mut Cursor,
    mut len: usize,
    mut visit: impl FnMut(isize, usize) -> Result<()>,
) -> Result<()> {
    while len != 0
        && let Some(run) = cursor.next_run(len)
    {
        run.blocks().try_for_each(|offset| visit(offset, run.len))?;
        len -= run.bytes();
    }
    Ok(())
}

impl Origin<'_> {
    /// Checks that `place`, which is not empty, lies in the window, and that no element of `width`
    /// bytes straddles two regions.
    pub(super) fn walk<'a>(
        &'a self,
        place: Place,
        layout: &'a Layout,
        width: usize,
    ) -> Result<Walk<'a>> {
        let Self { members, target, .. } = *self;
        let bounds = target.offset_of(place.displacement).and_then(|origin| {
            let span = layout.span(place.count)?;
            Some((origin, origin.checked_add(span.start)?, origin.checked_add(span.end)?))
        });
        let (origin, start, end) = bounds.ok_or_else(|| overflow(place))?;
        let mut walk = Walk {
            members,
            target,
            cursor: layout.cursor(place.count),
            origin,
            span: start - origin..end - origin,
            areas: Areas::Fixed,
        };
        if members.flavour != Flavour::Dynamic {
            let size = target.memory.size();
            return if start >= 0 && end as usize <= size {
                Ok(walk)
            } else {
                Err(outside(place, start, end, size))
            };
        }

        let first = members.region(target, start as u64)?;
        if end as u64 <= first.address() + first.size() as u64 {
            walk.areas = Areas::One(first);
            return Ok(walk);
        }
        // A dry run, so that nothing is written unless everything can be.
        walk.areas = Areas::Several;
        walk.advance(walk.cursor.remaining(), |section, _| {
            ensure!(
                section.len.is_multiple_of(width),
                RmaRange,
                "an element is only partly attached"
            );
            Ok(())
        })?;
        walk.cursor = layout.cursor(place.count);
        Ok(walk)
    }
}

#[cold]
fn overflow(Place { displacement, count, .. }: Place) -> Error {
    error!(RmaRange, "{count} items at displacement {displacement} reach past the end of memory")
}

#[cold]
fn outside(
    Place { rank, displacement, .. }: Place,
    start: isize,
    end: isize,
    size: usize,
) -> Error {
    if displacement < 0 {
        return error!(Disp, "the displacement {displacement} is negative");
    }
    error!(
        RmaRange,
        "bytes {start} to {end} lie outside the {size} that rank {rank} has in the window"
    )
}

impl Walk<'_> {
    /// Passes the next `len` bytes to `visit` in sections, each with the number of bytes before it.
    pub(super) fn advance(
        &mut self,
        len: usize,
        mut visit: impl FnMut(Section, usize) -> Result<()>,
    ) -> Result<()> {
        let Self { members, target, cursor, origin, span, areas } = self;
        let (area, shift) = match areas {
            Areas::Fixed => (&target.memory, *origin),
            Areas::One(region) => (&**region, origin.wrapping_sub(region.address() as isize)),
            Areas::Several => {
                let mut before = 0;
                return for_each_block(cursor, len, |offset, block| {
                    let mut address = origin.wrapping_add(offset) as u64;
                    let end = address + block as u64;
                    while address < end {
                        let area = &*members.region(target, address)?;
                        let inside = (address - area.address()) as usize;
                        let len = ((end - address) as usize).min(area.size() - inside);
                        visit(Section::block(area, inside..inside + len, &mut None), before)?;
                        (address, before) = (address + len as u64, before + len);
                    }
                    Ok(())
                });
            }
        };
        let bounds = span.start.wrapping_add(shift) as usize..span.end.wrapping_add(shift) as usize;
        visit(Section { area, shift, cursor, len, bounds }, 0)
    }
}

//! The constructors, all of which come down to repeating and joining.

use std::ops::Range;
use std::sync::Arc;

use super::part::{Joiner, Part};
use super::run::sweep;
use super::{BoundsKind, Datatype, Definition, Element, Layout, Signature, Storage};
use crate::{Error, Result, error};

/// Lengths count items of the old type. So do strides and displacements, except in the
/// constructors that start with `h` and in `structure`, where they count bytes.
impl Datatype {
    /// `count` items side by side.
    pub fn contiguous(count: usize, old: &Self) -> Result<Self> {
        Self::hvector(1, count, 0, old)
    }

    /// `count` blocks of `len` items, each `stride` items past the last.
    pub fn vector(count: usize, len: usize, stride: isize, old: &Self) -> Result<Self> {
        Self::hvector(count, len, if count > 1 { old.bytes_to(stride)? } else { 0 }, old)
    }

    /// `count` blocks of `len` items, each `stride` bytes past the last.
    pub fn hvector(count: usize, len: usize, stride: isize, old: &Self) -> Result<Self> {
        let mut builder = Builder::like(old);
        builder.add(Blocks { count, len, stride, displacement: 0 }, old).ok_or_else(overflow)?;
        builder.finish()
    }

    /// Blocks given as `(len, displacement)`.
    pub fn indexed(blocks: impl IntoIterator<Item = (usize, isize)>, old: &Self) -> Result<Self> {
        let mut builder = Builder::like(old);
        for (len, displacement) in blocks {
            builder.add_block(len, old.bytes_to(displacement)?, old)?;
        }
        builder.finish()
    }

    /// Blocks given as `(len, displacement in bytes)`.
    pub fn hindexed(blocks: impl IntoIterator<Item = (usize, isize)>, old: &Self) -> Result<Self> {
        let mut builder = Builder::like(old);
        for (len, displacement) in blocks {
            builder.add_block(len, displacement, old)?;
        }
        builder.finish()
    }

    /// A block of `len` items at each displacement.
    pub fn indexed_block(len: usize, displacements: &[isize], old: &Self) -> Result<Self> {
        Self::indexed(displacements.iter().map(|&displacement| (len, displacement)), old)
    }

    /// A block of `len` items at each displacement in bytes.
    pub fn hindexed_block(len: usize, displacements: &[isize], old: &Self) -> Result<Self> {
        Self::hindexed(displacements.iter().map(|&displacement| (len, displacement)), old)
    }

    /// Fields given as `(len, displacement in bytes, type)`. Unless a field has been resized, the
    /// extent is padded to the strictest alignment, as a C compiler pads a struct.
    pub fn structure<'a>(
        fields: impl IntoIterator<Item = (usize, isize, &'a Self)>,
    ) -> Result<Self> {
        let mut builder = Builder::default();
        for (len, displacement, field) in fields {
            builder.add_block(len, displacement, field)?;
        }
        if builder.kind == BoundsKind::Natural {
            let Range { start, end } = builder.bounds;
            let padded = start.abs_diff(end).checked_next_multiple_of(builder.alignment);
            builder.bounds.end = padded
                .and_then(|padded| start.checked_add_unsigned(padded))
                .ok_or_else(overflow)?;
        }
        builder.finish()
    }

    /// The same data with other bounds. They stick: a type built from this one takes its bounds
    /// from its resized members alone.
    pub fn resized(lower_bound: isize, extent: isize, old: &Self) -> Result<Self> {
        let mut builder = Builder::like(old);
        builder.add_block(1, 0, old)?;
        builder.kind = BoundsKind::Explicit;
        builder.bounds = lower_bound..lower_bound.checked_add(extent).ok_or_else(overflow)?;
        builder.finish()
    }

    /// An equal type.
    pub fn dup(&self) -> Self {
        self.clone()
    }

    /// The offset of the item at `index`.
    pub(super) fn bytes_to(&self, index: impl TryInto<isize>) -> Result<isize> {
        index
            .try_into()
            .ok()
            .and_then(|index| index.checked_mul(self.extent()))
            .ok_or_else(overflow)
    }
}

fn overflow() -> Error {
    error!(Arg, "the datatype's size or bounds overflow 63 bits")
}

/// `count` blocks of `len` items; the stride and the displacement are in bytes.
#[derive(Clone, Copy)]
struct Blocks {
    count: usize,
    len: usize,
    stride: isize,
    displacement: isize,
}

impl Blocks {
    /// The lowest start and highest end that a range of one item takes on among all of them.
    fn sweep(self, item: Range<isize>, extent: isize) -> Option<Range<isize>> {
        let all = sweep(sweep(item, self.len, extent)?, self.count, self.stride)?;
        Some(all.start.checked_add(self.displacement)?..all.end.checked_add(self.displacement)?)
    }

    fn part(self, item: &Layout) -> Part {
        item.root.repeated(self.len, item.extent).repeated(self.count, self.stride)
    }
}

#[derive(Default)]
struct Builder {
    parts: Joiner,
    /// The element layout, from the first element with a hole onwards.
    whole_parts: Option<Joiner>,
    signature: Vec<Signature>,
    /// The size by the element layout, which is never the smaller.
    whole_size: isize,
    element: Option<Element>,
    data: Option<Range<isize>>,
    bounds: Range<isize>,
    kind: BoundsKind,
    alignment: usize,
}

impl Builder {
    /// Even with no blocks, the type will have the element of `old`.
    fn like(old: &Datatype) -> Self {
        Self { element: old.element(), ..Self::default() }
    }

    fn add_block(&mut self, len: usize, displacement: isize, old: &Datatype) -> Result<()> {
        self.add(Blocks { count: 1, len, stride: 0, displacement }, old).ok_or_else(overflow)
    }

    fn add(&mut self, blocks: Blocks, old: &Datatype) -> Option<()> {
        let item = old.definition();
        if blocks.count == 0 || blocks.len == 0 || item.bounds == BoundsKind::Absent {
            return Some(());
        }
        let extent = old.extent();
        let bounds = blocks.sweep(item.lower_bound..item.lower_bound + extent, extent)?;
        if item.bounds > self.kind {
            (self.kind, self.bounds) = (item.bounds, bounds);
        } else if item.bounds == self.kind {
            self.bounds = hull(&self.bounds, &bounds);
        }
        if old.size() == 0 {
            return Some(());
        }

        let items = blocks.count.checked_mul(blocks.len)?;
        let bytes = items.checked_mul(old.element_layout().size())?;
        self.whole_size = self.whole_size.checked_add_unsigned(bytes)?;
        let data = blocks.sweep(item.layout.item_span().clone(), extent)?;
        let first = self.data.is_none();
        self.element = item.element.filter(|_| first || self.element == item.element);
        self.data = Some(hull(self.data.as_ref().unwrap_or(&data), &data));
        self.alignment = self.alignment.max(item.alignment);
        item.signature.append_to(&mut self.signature, items);

        if item.element_layout.is_some() && self.whole_parts.is_none() {
            self.whole_parts = Some(self.parts.clone());
        }
        if let Some(whole_parts) = &mut self.whole_parts {
            whole_parts.push(blocks.part(old.element_layout()), blocks.displacement);
        }
        self.parts.push(blocks.part(&item.layout), blocks.displacement);
        Some(())
    }

    fn finish(self) -> Result<Datatype> {
        let data = self.data.unwrap_or(0..0);
        data.end.checked_sub(data.start).ok_or_else(overflow)?;
        let extent = self.bounds.end.checked_sub(self.bounds.start).ok_or_else(overflow)?;
        let layout = |parts: Joiner| Layout::new(parts.finish(), data.clone(), extent);
        Ok(Datatype(Storage::Derived(Arc::new(Definition {
            layout: layout(self.parts),
            element: self.element,
            element_layout: self.whole_parts.map(layout),
            lower_bound: self.bounds.start,
            bounds: self.kind,
            alignment: self.alignment.max(1),
            signature: Signature::join(self.signature),
        }))))
    }
}

fn hull(a: &Range<isize>, b: &Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}

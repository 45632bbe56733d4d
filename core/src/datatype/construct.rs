//! The constructors, all of which come down to repeating and joining.

use std::ops::Range;

use super::part::{Joiner, Part};
use super::run::sweep;
use super::signature::Signatures;
use super::{BoundsKind, Datatype, Definition, Element, Layout, Signature};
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
        Self::regular(&[(len, old.extent()), (count, stride)], 0, None, old)
    }

    /// Blocks given as `(len, displacement)`.
    pub fn indexed(blocks: impl IntoIterator<Item = (usize, isize)>, old: &Self) -> Result<Self> {
        Self::from_blocks(blocks, old.extent(), old)
    }

    /// Blocks given as `(len, displacement in bytes)`.
    pub fn hindexed(blocks: impl IntoIterator<Item = (usize, isize)>, old: &Self) -> Result<Self> {
        Self::from_blocks(blocks, 1, old)
    }

    /// A block of `len` items at each displacement.
    pub fn indexed_block(len: usize, displacements: &[isize], old: &Self) -> Result<Self> {
        Self::indexed(displacements.iter().map(|&displacement| (len, displacement)), old)
    }

    /// A block of `len` items at each displacement in bytes.
    pub fn hindexed_block(len: usize, displacements: &[isize], old: &Self) -> Result<Self> {
        Self::hindexed(displacements.iter().map(|&displacement| (len, displacement)), old)
    }

    /// Displacements count `unit` bytes.
    fn from_blocks(
        blocks: impl IntoIterator<Item = (usize, isize)>,
        unit: isize,
        old: &Self,
    ) -> Result<Self> {
        let (mut builder, mut blocks) = (Builder::like(old), blocks.into_iter());
        let Some((first_len, first)) = blocks.next() else { return builder.finish() };
        let (mut starts, mut other) = (Vec::with_capacity(blocks.size_hint().0 + 1), None);
        starts.push(first);
        for block in blocks.by_ref() {
            if block.0 != first_len {
                other = Some(block);
                break;
            }
            starts.push(block.1);
        }
        starts
            .iter_mut()
            .try_for_each(|it| it.checked_mul(unit).map(|bytes| *it = bytes))
            .ok_or_else(overflow)?;
        builder.add(Copies::new(&[(first_len, old.extent())], &starts), old)?;
        for (len, displacement) in other.into_iter().chain(blocks) {
            builder.add_block(len, displacement.checked_mul(unit).ok_or_else(overflow)?, old)?;
        }
        builder.finish()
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
        let end = lower_bound.checked_add(extent).ok_or_else(overflow)?;
        Self::regular(&[], 0, Some(lower_bound..end), old)
    }

    /// Items along the `axes` from `start` on, with their own bounds unless `bounds` gives others.
    /// There is nothing to join, so unless it is empty this needs no [`Builder`].
    #[inline]
    pub(super) fn regular(
        axes: &[Axis],
        start: isize,
        bounds: Option<Range<isize>>,
        old: &Self,
    ) -> Result<Self> {
        let (item, copies) = (old.definition(), Copies::new(axes, std::slice::from_ref(&start)));
        if copies.is_empty() || old.size() == 0 {
            let mut builder = Builder::like(old);
            builder.add(copies, old)?;
            if let Some(bounds) = bounds {
                (builder.kind, builder.bounds) = (BoundsKind::Explicit, bounds);
            }
            return builder.finish();
        }
        let define = || {
            let (kind, own) = (
                if bounds.is_some() { BoundsKind::Explicit } else { item.bounds },
                copies.bounds(old)?,
            );
            let (bounds, items, data) = (
                bounds.unwrap_or(own),
                copies.items()?,
                copies.reach(item.layout.item_span().clone())?,
            );
            isize::try_from(items.checked_mul(old.element_layout().size())?).ok()?;
            let extent =
                data.end.checked_sub(data.start).and(bounds.end.checked_sub(bounds.start))?;
            let layout = |it| Layout::new(copies.part(it).shifted(start), data.clone(), extent);
            Some(Self::derived(Definition {
                layout: layout(&item.layout),
                element: item.element,
                element_layout: item.element_layout.as_ref().map(layout),
                lower_bound: bounds.start,
                bounds: kind,
                alignment: item.alignment,
                signature: item.signature.repeated(items),
            }))
        };
        define().ok_or_else(overflow)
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

pub(super) fn overflow() -> Error {
    error!(Arg, "the datatype's size or bounds overflow 63 bits")
}

/// A number of copies, and the bytes from one to the next. In a list, the fastest comes first.
pub(super) type Axis = (usize, isize);

/// Where copies of an item go: along the axes, from each of the starts in turn.
#[derive(Clone, Copy)]
struct Copies<'a> {
    axes: &'a [Axis],
    starts: &'a [isize],
    /// The lowest and the highest start.
    extremes: (isize, isize),
}

impl<'a> Copies<'a> {
    #[inline(always)]
    fn new(axes: &'a [Axis], starts: &'a [isize]) -> Self {
        let widen = |(low, high): (isize, isize), &start: &isize| (low.min(start), high.max(start));
        Self { axes, starts, extremes: starts.iter().fold((isize::MAX, isize::MIN), widen) }
    }

    #[inline(always)]
    fn is_empty(self) -> bool {
        self.starts.is_empty() || self.axes.iter().any(|it| it.0 == 0)
    }

    #[inline(always)]
    fn items(self) -> Option<usize> {
        self.axes.iter().try_fold(self.starts.len(), |items, axis| items.checked_mul(axis.0))
    }

    /// The lowest start and highest end that a range of one item takes on among all of them.
    #[inline(always)]
    fn reach(self, range: Range<isize>) -> Option<Range<isize>> {
        let all =
            self.axes.iter().try_fold(range, |it, &(count, stride)| sweep(it, count, stride))?;
        let (low, high) = self.extremes;
        Some(all.start.checked_add(low)?..all.end.checked_add(high)?)
    }

    #[inline(always)]
    fn bounds(self, old: &Datatype) -> Option<Range<isize>> {
        self.reach(old.lower_bound()..old.lower_bound() + old.extent())
    }

    /// The copies at one start.
    #[inline(always)]
    fn part(self, item: &Layout) -> Part {
        self.axes.iter().fold(item.root.clone(), |it, &(count, stride)| it.repeated(count, stride))
    }
}

#[derive(Default)]
struct Builder {
    parts: Joiner,
    /// The element layout, from the first element with a hole onwards.
    whole_parts: Option<Joiner>,
    signature: Signatures,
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
        self.add(Copies::new(&[(len, old.extent())], &[displacement]), old)
    }

    #[inline(always)]
    fn add(&mut self, copies: Copies, old: &Datatype) -> Result<()> {
        if copies.is_empty() || old.definition().bounds == BoundsKind::Absent {
            return Ok(());
        }
        self.add_unless_overflow(copies, old).ok_or_else(overflow)
    }

    #[inline(always)]
    fn add_unless_overflow(&mut self, copies: Copies, old: &Datatype) -> Option<()> {
        let (item, bounds) = (old.definition(), copies.bounds(old)?);
        if item.bounds > self.kind {
            (self.kind, self.bounds) = (item.bounds, bounds);
        } else if item.bounds == self.kind {
            self.bounds = hull(&self.bounds, &bounds);
        }
        if old.size() == 0 {
            return Some(());
        }

        let items = copies.items()?;
        let bytes = items.checked_mul(old.element_layout().size())?;
        self.whole_size = self.whole_size.checked_add_unsigned(bytes)?;
        let data = copies.reach(item.layout.item_span().clone())?;
        let first = self.data.is_none();
        self.element = item.element.filter(|_| first || self.element == item.element);
        self.data = Some(hull(self.data.as_ref().unwrap_or(&data), &data));
        self.alignment = self.alignment.max(item.alignment);
        item.signature.append_to(&mut self.signature, items);

        if item.element_layout.is_some() && self.whole_parts.is_none() {
            self.whole_parts = Some(self.parts.clone());
        }
        if let Some(whole_parts) = &mut self.whole_parts {
            whole_parts.push_each(copies.part(old.element_layout()), copies.starts);
        }
        self.parts.push_each(copies.part(&item.layout), copies.starts);
        Some(())
    }

    #[inline(always)]
    fn finish(self) -> Result<Datatype> {
        let data = self.data.unwrap_or(0..0);
        data.end.checked_sub(data.start).ok_or_else(overflow)?;
        let extent = self.bounds.end.checked_sub(self.bounds.start).ok_or_else(overflow)?;
        let layout = |parts: Joiner| Layout::new(parts.finish(), data.clone(), extent);
        Ok(Datatype::derived(Definition {
            layout: layout(self.parts),
            element: self.element,
            element_layout: self.whole_parts.map(layout),
            lower_bound: self.bounds.start,
            bounds: self.kind,
            alignment: self.alignment.max(1),
            signature: Signature::join(self.signature),
        }))
    }
}

fn hull(a: &Range<isize>, b: &Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}

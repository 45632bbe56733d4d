//! Grouping the elements of one call by their owner, so that each owner gets one transfer.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::Pod;
use farside_core::Result;

use super::layout::Distribution;
use crate::{Datatype, Target};

/// Neighbouring elements of one owner. Segments sort by owner, then by their place there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Segment {
    rank: usize,
    start: usize,
    /// Where they start in the caller's buffer.
    at: usize,
    len: usize,
}

impl Segment {
    fn in_buffer(&self) -> Range<usize> {
        self.at..self.at + self.len
    }

    fn is_same_place(&self, other: &Self) -> bool {
        (self.rank, self.start) == (other.rank, other.start)
    }
}

/// The segments of one call, sorted. Their elements travel *staged*: in that order, each once.
pub(super) struct Plan(Vec<Segment>);

/// All that a call wants of one owner.
pub(super) struct OwnerPart<T> {
    rank: usize,
    start: usize,
    /// `None` for consecutive elements from `start` on.
    scattered: Option<Datatype<T>>,
    pub(super) len: usize,
}

impl<T> OwnerPart<T> {
    pub(super) fn target(&self) -> Target<'_, T> {
        match &self.scattered {
            None => (self.rank, self.start).into(),
            Some(datatype) => (self.rank, 0, datatype).into(),
        }
    }
}

impl Plan {
    /// For a buffer that holds these ranges of the array, one after another. Any two are either
    /// the same single element or disjoint.
    pub(super) fn new(
        distribution: Distribution,
        ranges: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        let mut segments = Vec::with_capacity(ranges.size_hint().0);
        let mut at = 0;
        for range in ranges.flat_map(|range| distribution.split(range)) {
            let (rank, start) = distribution.locate(range.start)?;
            segments.push(Segment { rank, start, at, len: range.len() });
            at += range.len();
        }
        segments.sort_unstable();
        Ok(Self(segments))
    }

    /// One part for each owner, in the staged order.
    pub(super) fn by_owner<T: Pod>(&self) -> impl Iterator<Item = Result<OwnerPart<T>>> {
        self.0.chunk_by(|one, next| one.rank == next.rank).map(|segments| {
            let (first, last) = (segments[0], segments[segments.len() - 1]);
            let places = || segments.chunk_by(Segment::is_same_place).map(|same| same[0]);
            let len = places().map(|segment| segment.len).sum();
            let scattered = (first.start + len != last.start + last.len)
                .then(|| Datatype::indexed(places().map(|it| it.start..it.start + it.len)));
            Ok(OwnerPart {
                rank: first.rank,
                start: first.start,
                scattered: scattered.transpose()?,
                len,
            })
        })
    }

    /// Whether the caller's buffer is in the staged order already.
    pub(super) fn is_in_order(&self) -> bool {
        self.0.array_windows().all(|[one, next]| one.at < next.at && !one.is_same_place(next))
    }

    /// How many elements travel.
    pub(super) fn staged_len(&self) -> usize {
        self.0.chunk_by(Segment::is_same_place).map(|same| same[0].len).sum()
    }

    /// Stages `buffer`. Of several values for one element, it keeps the last.
    pub(super) fn stage<'a, T: Pod>(&self, buffer: &'a [T]) -> Cow<'a, [T]> {
        if self.is_in_order() {
            return Cow::Borrowed(buffer);
        }
        let mut staged = Vec::with_capacity(buffer.len());
        for same in self.0.chunk_by(Segment::is_same_place) {
            staged.extend_from_slice(&buffer[same[same.len() - 1].in_buffer()]);
        }
        Cow::Owned(staged)
    }

    /// The reverse of [`Self::stage`]: an element that was asked for twice is given twice.
    pub(super) fn unstage<T: Pod>(&self, mut staged: &[T], buffer: &mut [T]) {
        for same in self.0.chunk_by(Segment::is_same_place) {
            let elements;
            (elements, staged) = staged.split_at(same[0].len);
            same.iter().for_each(|segment| buffer[segment.in_buffer()].copy_from_slice(elements));
        }
    }
}

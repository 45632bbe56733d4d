//! Strided sets of addresses, and an index that finds those which meet.

use std::collections::BTreeMap;
use std::ops::Range;

use farside_core::datatype::{Cursor, Run};

use crate::buffer::Buffer;

/// Of a datatype with more runs, only the first are checked.
const MOST_RUNS: usize = 1 << 14;
/// An index with more entries than this forgets all but the newest half as many.
const MOST_ENTRIES: usize = 1 << 16;

/// Blocks at ascending addresses, with gaps between them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Extent {
    pub start: usize,
    len: usize,
    stride: usize,
    count: usize,
}

/// The runs of the first `len` bytes of a cursor whose offsets count from `origin`.
pub(crate) fn runs(mut cursor: Cursor, origin: isize, mut len: usize) -> impl Iterator<Item = Run> {
    let next = move || {
        let run = (len != 0).then(|| cursor.next_run(len))??;
        len -= run.bytes();
        Some(Run { offset: run.offset.wrapping_add(origin), ..run })
    };
    std::iter::from_fn(next).take(MOST_RUNS)
}

impl Extent {
    /// `None` if the run is empty.
    pub fn new(Run { offset, len, stride, count }: Run, base: usize) -> Option<Self> {
        let reach =
            stride.unsigned_abs().saturating_mul(count.checked_sub(1).filter(|_| len != 0)?);
        let start =
            base.wrapping_add_signed(offset).wrapping_sub(if stride < 0 { reach } else { 0 });
        start.checked_add(reach)?.checked_add(len)?;
        Some(match stride.unsigned_abs() {
            stride if stride > len && count > 1 => Self { start, len, stride, count },
            _ => Self { start, len: reach + len, stride: reach + len, count: 1 },
        })
    }

    /// Those of the first `len` bytes of a buffer.
    pub fn of(buffer: Buffer, len: usize) -> impl Iterator<Item = Self> {
        let runs = runs(buffer.datatype.layout().cursor(buffer.count), 0, len);
        runs.filter_map(move |run| Self::new(run, buffer.base.addr()))
    }

    pub fn hull(self) -> Range<usize> {
        self.start..self.start + self.stride * (self.count - 1) + self.len
    }

    /// How many bytes it has.
    pub fn size(self) -> usize {
        self.len * self.count
    }

    /// Its blocks that reach into `range`.
    pub fn blocks_in(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = (range.start + self.stride).saturating_sub(self.start + self.len) / self.stride;
        let starts = (first..self.count).map(move |index| self.start + index * self.stride);
        starts.take_while(move |&start| start < range.end).map(move |start| start..start + self.len)
    }

    /// A block of each that overlap, the first such.
    pub fn meet(self, other: Self) -> Option<[Range<usize>; 2]> {
        if other.count < self.count {
            return other.meet(self).map(|[theirs, ours]| [ours, theirs]);
        }
        // With equal strides, later blocks lie to the other's as the first few do.
        let tries = if self.stride == other.stride { 3 } else { usize::MAX };
        let mut ours = self.blocks_in(other.hull()).take(tries);
        ours.find_map(|ours| other.blocks_in(ours.clone()).next().map(|theirs| [ours, theirs]))
    }

    pub fn covers(self, other: Self) -> bool {
        let (ours, theirs) = (self.hull(), other.hull());
        self == other || self.count == 1 && ours.start <= theirs.start && theirs.end <= ours.end
    }
}

/// Entries sort by the logarithm of their hull's length, then their start, then a tag. So those that
/// reach a byte start in one short range for each logarithm.
pub(super) type Key = (u32, usize, u64);

pub(super) struct Index<T> {
    /// Each with the count of insertions when it was made.
    entries: BTreeMap<Key, (Extent, T, usize)>,
    /// A bit for each logarithm that an entry has had.
    lengths: u64,
    insertions: usize,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), lengths: 0, insertions: 0 }
    }
}

impl<T> Index<T> {
    /// It takes the place of an entry with the same start and tag, and about the same length. If the
    /// index is full, `forget` gets the oldest values.
    pub fn insert(&mut self, extent: Extent, tag: Option<u64>, value: T, forget: impl FnMut(T)) {
        let length = extent.hull().len().ilog2();
        self.lengths |= 1 << length;
        self.insertions += 1;
        let key = (length, extent.start, tag.unwrap_or(self.insertions as u64));
        self.entries.insert(key, (extent, value, self.insertions));
        if self.entries.len() > MOST_ENTRIES {
            let oldest = self.insertions - MOST_ENTRIES / 2;
            self.entries.extract_if(.., |_, it| it.2 < oldest).map(|(_, it)| it.1).for_each(forget);
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.entries.remove(&key);
    }

    /// Gives an entry a new value, which counts as the newest.
    pub fn renew(&mut self, key: Key, value: T) {
        self.insertions += 1;
        self.entries.entry(key).and_modify(|it| (it.1, it.2) = (value, self.insertions));
    }

    /// Removes the entries that start in `range`.
    pub fn remove_from(&mut self, range: Range<usize>) {
        for length in self.lengths() {
            let keys = (length, range.start, 0)..(length, range.end, 0);
            self.entries.extract_if(keys, |_, _| true).for_each(drop);
        }
    }

    /// The entries whose hulls overlap that of `extent`.
    pub fn near(&self, extent: Extent) -> impl Iterator<Item = (Key, Extent, &T)> {
        let Range { start, end } = extent.hull();
        let candidates = self.lengths().flat_map(move |length| {
            let earliest = start.saturating_sub(usize::MAX >> (usize::BITS - 1 - length));
            self.entries.range((length, earliest, 0)..(length, end, 0))
        });
        candidates
            .filter(move |(_, it)| it.0.hull().end > start)
            .map(|(&key, it)| (key, it.0, &it.1))
    }

    fn lengths(&self) -> impl Iterator<Item = u32> + use<T> {
        let bits =
            std::iter::successors(Some(self.lengths), |bits| Some(bits & bits.wrapping_sub(1)));
        bits.take_while(|&bits| bits != 0).map(u64::trailing_zeros)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn extents_meet_exactly_if_they_share_a_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || {
            let (offset, stride) = (random.isize(100..140), random.isize(-7..8));
            let run = Run { offset, len: random.usize(1..5), stride, count: random.usize(1..9) };
            let bytes = run.blocks().flat_map(|start| start as usize..start as usize + run.len);
            (Extent::new(run, 0).unwrap(), BTreeSet::from_iter(bytes))
        };
        for _ in 0..50_000 {
            let ((one, ours), (other, theirs)) = (draw(), draw());
            let met = one.meet(other).map(|[ours, theirs]| ours.start.max(theirs.start));
            assert_eq!(met.is_some(), !ours.is_disjoint(&theirs), "{ours:?} and {theirs:?}");
            assert!(met.is_none_or(|byte| ours.contains(&byte) && theirs.contains(&byte)));
            assert!(one.size() == ours.len() && (!one.covers(other) || ours.is_superset(&theirs)));
        }
    }
}

//! How the heap is cut into the chunks that are committed and registered whole.
//!
//! The first are 1 MiB each, and after those eight make each doubling. So an offset names its
//! chunk, a terabyte has fewer than 150, and at most an eighth is committed before it is needed.

use std::ops::{Range, RangeInclusive};

const SMALLEST: usize = 1 << 20;
const PER_DOUBLING: usize = 8;

/// The chunk that holds `offset`.
#[inline]
pub(super) fn index(offset: usize) -> usize {
    let units = offset / SMALLEST;
    let doublings = (units / PER_DOUBLING).max(1).ilog2() as usize;
    doublings * PER_DOUBLING + (units >> doublings)
}

/// The offsets of a chunk.
#[inline]
pub(super) fn offsets(index: usize) -> Range<usize> {
    let doublings = (index / PER_DOUBLING).saturating_sub(1);
    let (size, place) = (SMALLEST << doublings, index - doublings * PER_DOUBLING);
    place * size..(place + 1) * size
}

/// The chunks that `offsets`, which are not empty, touch.
pub(super) fn under(offsets: &Range<usize>) -> RangeInclusive<usize> {
    index(offsets.start)..=index(offsets.end - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_tile_the_heap_and_stay_small() {
        let mut end = 0;
        for chunk in 0..150 {
            let range = offsets(chunk);
            assert_eq!((range.start, under(&range)), (end, chunk..=chunk));
            assert!(range.len() <= SMALLEST.max(range.start / PER_DOUBLING));
            end = range.end;
        }
        assert!(end > 1 << 40);
    }
}

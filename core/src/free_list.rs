//! Best-fit allocation of offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free ranges, indexed both by place and by size.
#[derive(Debug, Default)]
pub struct FreeList {
    by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// Takes `len` offsets that start at a multiple of `align`.
    pub fn take(&mut self, len: usize, align: usize) -> Option<usize> {
        let fits =
            |&&(free, start): &&(usize, usize)| start.next_multiple_of(align) + len <= start + free;
        // The tightest range may be misaligned; one with `align` to spare always fits.
        let tightest = self.by_len.range((len, 0)..).next().filter(fits);
        let &(free, start) = tightest.or_else(|| self.by_len.range((len + align, 0)..).next())?;
        self.remove(start..start + free);
        let taken = start.next_multiple_of(align);
        self.insert(start..taken);
        self.insert(taken + len..start + free);
        Some(taken)
    }

    /// Takes exactly `range`, if all of it is free.
    pub fn take_at(&mut self, range: Range<usize>) -> bool {
        let around = self.by_start.range(..=range.start).next_back();
        let Some((&start, &end)) = around.filter(|&(_, &end)| end >= range.end) else {
            return false;
        };
        self.remove(start..end);
        self.insert(start..range.start);
        self.insert(range.end..end);
        true
    }

    /// Frees `range`, and joins it to its free neighbours inside `within`.
    pub fn give(&mut self, mut range: Range<usize>, within: Range<usize>) {
        let before = self.by_start.range(within.start..range.start).next_back();
        if let Some((&start, &end)) = before.filter(|&(_, &end)| end == range.start) {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.by_start.get(&range.end).filter(|_| range.end < within.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range);
    }

    /// Every free range.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.by_start.iter().map(|(&start, &end)| start..end)
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.end);
            self.by_len.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.by_start.remove(&range.start);
        self.by_len.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_ranges_join_but_not_across_segments() {
        let mut list = FreeList::default();
        list.give(64..128, 64..128);
        list.give(128..256, 128..256);
        assert_eq!(list.take(129, 1), None);
        let taken = [8, 24, 16].map(|len| (list.take(len, 16).unwrap(), len));
        assert_eq!(taken, [(64, 8), (80, 24), (112, 16)]);
        for (start, len) in taken {
            list.give(start..start + len, 64..128);
        }
        assert_eq!(list.take(129, 1), None);
        assert_eq!(list.take(64, 64), Some(64));
    }
}

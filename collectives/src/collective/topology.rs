//! The arithmetic of partitions and binomial trees. All of it is unsigned.

use std::ops::Range;

use farside_core::Rank;

/// Part `index` of `total` things cut into `parts`, whose lengths differ by at most one.
pub(super) fn partition(total: usize, parts: usize, index: usize) -> Range<usize> {
    assert!(index < parts, "part {index} of {parts}");
    let start = |index: usize| index * (total / parts) + index.min(total % parts);
    start(index)..start(index + 1)
}

/// The powers of two below `limit`, ascending.
#[inline]
pub(super) fn powers_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..limit.next_power_of_two().trailing_zeros()).map(|exponent| 1 << exponent)
}

/// `value % size` for a value below twice the size, without a division.
#[inline]
pub(super) fn wrap(value: usize, size: usize) -> usize {
    value.checked_sub(size).unwrap_or(value)
}

/// One rank's place in a binomial tree. Ranks are numbered by *position*, counting on from the
/// root, so that each subtree is a range of positions that begins with its own root.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub position: usize,
    root: Rank,
    size: usize,
}

impl Tree {
    #[inline]
    pub fn new(rank: Rank, size: usize, root: Rank) -> Self {
        Self { position: wrap(rank + size - root, size), root, size }
    }

    #[inline]
    pub fn rank_at(self, position: usize) -> Rank {
        wrap(self.root + position, self.size)
    }

    #[inline]
    pub fn parent(self) -> Option<Rank> {
        Some(self.rank_at(self.position & self.position.checked_sub(1)?))
    }

    #[inline]
    pub fn subtree(self) -> Range<usize> {
        self.subtree_at(self.position)
    }

    /// Each child and its subtree, the nearest and smallest first.
    #[inline]
    pub fn children(self) -> impl DoubleEndedIterator<Item = (Rank, Range<usize>)> {
        powers_below(self.subtree().len())
            .map(move |distance| self.position + distance)
            .map(move |child| (self.rank_at(child), self.subtree_at(child)))
    }

    #[inline]
    fn subtree_at(self, position: usize) -> Range<usize> {
        let width = if position == 0 { self.size } else { 1 << position.trailing_zeros() };
        position..self.size.min(position + width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_tile_the_whole_evenly() {
        for parts in 1..=17 {
            for total in (0..=3 * parts).chain([usize::MAX]) {
                let mut next = 0;
                for part in (0..parts).map(|index| partition(total, parts, index)) {
                    assert_eq!(part.start, next);
                    assert!(part.end - part.start - total / parts <= 1);
                    next = part.end;
                }
                assert_eq!(next, total);
            }
        }
    }

    #[test]
    fn children_tile_the_subtree_and_know_their_parent() {
        for (size, root) in (1..=17).flat_map(|size| (0..size).map(move |root| (size, root))) {
            for rank in 0..size {
                let tree = Tree::new(rank, size, root);
                assert_eq!(tree.parent().is_none(), rank == root);
                let mut next = tree.position + 1;
                for (child, subtree) in tree.children() {
                    assert_eq!(Tree::new(child, size, root).parent(), Some(rank));
                    assert_eq!(subtree.start, next);
                    next = subtree.end;
                }
                assert_eq!(next, tree.subtree().end);
            }
        }
    }
}

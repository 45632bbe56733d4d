//! Ordered sets of job ranks.

use std::sync::Arc;

use crate::{Rank, Result, ensure};

/// An ordered set of job ranks. Cloning is cheap, and evenly spaced ranks take no memory.
///
/// A member's position in the group is its *index*, which MPI calls its rank in the group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    size: usize,
    members: Members,
}

/// Canonical, so that equal groups compare equal: a list is never evenly spaced, and fewer than
/// two members have a stride of 1.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Members {
    Strided { first: Rank, stride: isize },
    Listed { ranks: Arc<[Rank]>, indices_by_rank: Arc<[usize]> },
}

/// How alike two groups are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Similarity {
    /// The same members in the same order.
    Identical,
    /// The same members in another order.
    Similar,
    /// Different members.
    Unequal,
}

/// The indices `first`, `first + stride` and so on, as far as `last` inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexRange {
    /// The first index.
    pub first: isize,
    /// The bound, which is included if a step lands on it.
    pub last: isize,
    /// The step: negative or positive, never zero.
    pub stride: isize,
}

impl IndexRange {
    /// The range of these indices, if they are evenly spaced and not negative as numbers.
    fn of(indices: &[usize]) -> Option<Self> {
        let (first, last) =
            ((*indices.first()?).try_into().ok()?, (*indices.last()?).try_into().ok()?);
        let step = |pair: &[usize]| pair[1].wrapping_sub(pair[0]) as i32 as isize;
        let range = Self { first, last, stride: indices.get(..2).map_or(1, step) };
        let is_in_step = |(step, &index): (usize, &usize)| range.nth(step) == index as isize;
        (range.stride != 0 && indices.iter().enumerate().all(is_in_step)).then_some(range)
    }

    /// How many indices there are, provided that all lie in a group of `size`.
    fn len_within(self, size: usize) -> Result<usize> {
        let Self { first, last, stride } = self;
        ensure!(stride != 0, Arg, "the range {first} to {last} has a stride of 0");
        ensure!(
            first == last || (first < last) == (stride > 0),
            Arg,
            "a stride of {stride} never leads from {first} to {last}"
        );
        let steps = first.abs_diff(last) / stride.unsigned_abs();
        for end in [first, self.nth(steps)] {
            ensure!((end as usize) < size, Rank, "rank {end} is not in a group of {size}");
        }
        Ok(steps + 1)
    }

    fn nth(self, step: usize) -> isize {
        self.first.wrapping_add(self.stride.wrapping_mul(step as isize))
    }
}

impl Group {
    /// The ranks `0..size`.
    pub const fn world(size: usize) -> Self {
        Self::strided(0, 1, size)
    }

    /// The group with no members.
    pub const fn empty() -> Self {
        Self::world(0)
    }

    /// The given job ranks, which must be distinct, in the given order.
    pub fn from_ranks(ranks: Vec<Rank>) -> Self {
        let size = ranks.len();
        let step = |pair: &[Rank]| pair[1].wrapping_sub(pair[0]) as isize;
        let stride = ranks.get(..2).map_or(1, step);
        if stride != 0 && ranks.windows(2).all(|pair| step(pair) == stride) {
            return Self::strided(ranks.first().copied().unwrap_or(0), stride, size);
        }
        let mut indices: Vec<usize> = (0..size).collect();
        indices.sort_unstable_by_key(|&index| ranks[index]);
        let members = Members::Listed { ranks: ranks.into(), indices_by_rank: indices.into() };
        Self { size, members }
    }

    const fn strided(first: Rank, stride: isize, size: usize) -> Self {
        let stride = if size < 2 { 1 } else { stride };
        Self { size, members: Members::Strided { first, stride } }
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The job rank of the member at `index`, which must be less than the size.
    #[inline]
    pub fn job_rank(&self, index: usize) -> Rank {
        debug_assert!(index < self.size, "index {index} in a group of {}", self.size);
        match &self.members {
            Members::Strided { first, stride } => {
                first.wrapping_add_signed(stride.wrapping_mul(index as isize))
            }
            Members::Listed { ranks, .. } => ranks[index],
        }
    }

    /// The index of a job rank, if it is a member.
    #[inline]
    pub fn index_of(&self, job_rank: Rank) -> Option<Rank> {
        match &self.members {
            // The usual case, and worth sparing the division.
            &Members::Strided { first, stride: 1 } => {
                Some(job_rank.wrapping_sub(first)).filter(|&index| index < self.size)
            }
            &Members::Strided { first, stride } => {
                let distance = job_rank.wrapping_sub(first) as isize;
                let index = distance.wrapping_div(stride);
                let hit = (index as usize) < self.size && index * stride == distance;
                hit.then_some(index as usize)
            }
            Members::Listed { ranks, indices_by_rank } => {
                let found = indices_by_rank.binary_search_by_key(&job_rank, |&index| ranks[index]);
                found.ok().map(|position| indices_by_rank[position])
            }
        }
    }

    /// Whether a job rank is a member.
    #[inline]
    pub fn contains(&self, job_rank: Rank) -> bool {
        self.index_of(job_rank).is_some()
    }

    /// The members' job ranks, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Rank> + DoubleEndedIterator + Clone + '_ {
        (0..self.size).map(|index| self.job_rank(index))
    }

    /// The members at `indices`, in that order.
    pub fn incl(&self, indices: &[usize]) -> Result<Self> {
        if let Some(range) =
            IndexRange::of(indices).filter(|_| matches!(self.members, Members::Strided { .. }))
        {
            return self.range_incl(&[range]);
        }
        self.sorted_distinct(indices)?;
        Ok(Self::from_ranks(indices.iter().map(|&index| self.job_rank(index)).collect()))
    }

    /// The members that are not at `indices`.
    pub fn excl(&self, indices: &[usize]) -> Result<Self> {
        let excluded = self.sorted_distinct(indices)?;
        let kept = (0..self.size).filter(|index| excluded.binary_search(index).is_err());
        Ok(Self::from_ranks(kept.map(|index| self.job_rank(index)).collect()))
    }

    /// The members in `ranges`, in that order.
    pub fn range_incl(&self, ranges: &[IndexRange]) -> Result<Self> {
        if let ([range], Members::Strided { stride, .. }) = (ranges, &self.members) {
            let size = range.len_within(self.size)?;
            let first = self.job_rank(range.first as usize);
            return Ok(Self::strided(first, stride.wrapping_mul(range.stride), size));
        }
        self.incl(&self.expand(ranges)?)
    }

    /// The members that are not in `ranges`.
    pub fn range_excl(&self, ranges: &[IndexRange]) -> Result<Self> {
        self.excl(&self.expand(ranges)?)
    }

    /// This group's members, then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        let added = other.iter().filter(|&rank| !self.contains(rank));
        Self::from_ranks(self.iter().chain(added).collect())
    }

    /// This group's members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_ranks(self.iter().filter(|&rank| other.contains(rank)).collect())
    }

    /// This group's members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        Self::from_ranks(self.iter().filter(|&rank| !other.contains(rank)).collect())
    }

    /// Whether every member is also in `other`.
    pub fn is_subset(&self, other: &Self) -> bool {
        self == other || self.iter().all(|rank| other.contains(rank))
    }

    /// Compares members and order.
    pub fn compare(&self, other: &Self) -> Similarity {
        if self == other {
            Similarity::Identical
        } else if self.size == other.size && self.is_subset(other) {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    fn sorted_distinct(&self, indices: &[usize]) -> Result<Vec<usize>> {
        let mut sorted = indices.to_vec();
        sorted.sort_unstable();
        if let Some(&highest) = sorted.last() {
            let size = self.size;
            ensure!(highest < size, Rank, "rank {} is not in a group of {size}", highest as isize);
        }
        for pair in sorted.windows(2) {
            ensure!(pair[0] != pair[1], Rank, "rank {} is named twice", pair[0]);
        }
        Ok(sorted)
    }

    fn expand(&self, ranges: &[IndexRange]) -> Result<Vec<usize>> {
        let mut indices = Vec::new();
        for range in ranges {
            indices.extend((0..range.len_within(self.size)?).map(|step| range.nth(step) as usize));
            ensure!(indices.len() <= self.size, Rank, "the ranges name a rank twice");
        }
        Ok(indices)
    }
}

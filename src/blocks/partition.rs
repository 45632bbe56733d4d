//! Which rank of a grid holds which elements, and where in its memory.

use std::array;
use std::ops::Range;

/// A box: a range of indices along each axis.
pub(super) type Patch<const N: usize> = [Range<usize>; N];

pub(super) fn shape_of<const N: usize>(patch: &Patch<N>) -> [usize; N] {
    patch.each_ref().map(Range::len)
}

/// The number of elements, or `usize::MAX` if there are more.
pub(super) fn volume<const N: usize>(shape: [usize; N]) -> usize {
    shape.into_iter().fold(1, usize::saturating_mul)
}

/// The indices of a box, in row-major order.
pub(super) fn indices<const N: usize>(patch: Patch<N>) -> impl Iterator<Item = [usize; N]> {
    let first = (volume(shape_of(&patch)) != 0).then(|| patch.each_ref().map(|it| it.start));
    std::iter::successors(first, move |last| {
        let axis = (0..N).rfind(|&axis| last[axis] + 1 < patch[axis].end)?;
        let mut next = array::from_fn(|at| if at <= axis { last[at] } else { patch[at].start });
        next[axis] += 1;
        Some(next)
    })
}

/// Along each axis, the blocks' lengths differ by at most 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Partition<const N: usize> {
    pub(super) shape: [usize; N],
    pub(super) grid: [usize; N],
    pub(super) ghosts: [usize; N],
}

impl<const N: usize> Partition<N> {
    /// The elements of the rank at `coords`.
    pub(super) fn owned(&self, coords: [usize; N]) -> Patch<N> {
        array::from_fn(|axis| {
            let (len, parts) = (self.shape[axis] as u128, self.grid[axis] as u128);
            let start = |part: usize| (len * part as u128 / parts) as usize;
            start(coords[axis])..start(coords[axis] + 1)
        })
    }

    /// The shape of that rank's memory: its block, with ghost cells on either side.
    pub(super) fn padded(&self, coords: [usize; N]) -> [usize; N] {
        let block = shape_of(&self.owned(coords));
        array::from_fn(|axis| block[axis].saturating_add(self.ghosts[axis].saturating_mul(2)))
    }

    /// The place of the rank that holds an element of the array.
    pub(super) fn coords_of(&self, index: [usize; N]) -> [usize; N] {
        array::from_fn(|axis| {
            let (len, parts) = (self.shape[axis] as u128, self.grid[axis] as u128);
            (((index[axis] as u128 + 1) * parts - 1) / len) as usize
        })
    }

    /// Cuts a patch of the array that is not empty. Each piece is its owner's place, and where it
    /// lies in the patch and in that rank's memory.
    pub(super) fn pieces(
        &self,
        patch: &Patch<N>,
    ) -> impl Iterator<Item = ([usize; N], Patch<N>, Patch<N>)> {
        let first = self.coords_of(patch.each_ref().map(|it| it.start));
        let last = self.coords_of(patch.each_ref().map(|it| it.end - 1));
        let pieces = indices(array::from_fn(|axis| first[axis]..last[axis] + 1)).map(|coords| {
            let owned = self.owned(coords);
            let common = |axis: usize, origin: usize, before: usize| {
                let (ours, theirs) = (&patch[axis], &owned[axis]);
                let (start, end) = (ours.start.max(theirs.start), ours.end.min(theirs.end));
                start - origin + before..end - origin + before
            };
            let in_patch = array::from_fn(|axis| common(axis, patch[axis].start, 0));
            let in_memory =
                array::from_fn(|axis| common(axis, owned[axis].start, self.ghosts[axis]));
            (coords, in_patch, in_memory)
        });
        pieces.filter(|(_, piece, _)| volume(shape_of(piece)) != 0)
    }
}

//! A rank's own block, while it is lent.

use std::ops::{Deref, Index, IndexMut, Range};
use std::{array, fmt};

use bytemuck::Pod;
#[cfg(feature = "ndarray")]
use ndarray::{ArrayView, ArrayViewMut, Dim, Dimension, IntoDimension, Slice};

use super::partition::{Partition, Patch, indices};
use crate::Local;

/// A rank's block of a [`BlockArray`](crate::BlockArray), with its ghost cells, to be read.
///
/// Its indices are local, and count from the first ghost cell. An index outside it panics.
pub struct Block<'a, T: Pod, const N: usize> {
    elements: Local<'a, T>,
    shape: [usize; N],
    ghosts: [usize; N],
    /// The global index of its first element that is no ghost cell.
    origin: [usize; N],
}

/// A [`Block`] that may be changed too.
#[derive(Debug)]
pub struct BlockMut<'a, T: Pod, const N: usize>(pub(super) Block<'a, T, N>);

impl<'a, T: Pod, const N: usize> Block<'a, T, N> {
    pub(super) fn new(elements: Local<'a, T>, of: &Partition<N>, coords: [usize; N]) -> Self {
        let origin = of.owned(coords).map(|range| range.start);
        Self { elements, shape: of.padded(coords), ghosts: of.ghosts, origin }
    }

    /// Its length along each axis, with the ghost cells.
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// The local indices of the elements that are no ghost cells.
    pub fn interior(&self) -> [Range<usize>; N] {
        array::from_fn(|axis| self.ghosts[axis]..self.shape[axis] - self.ghosts[axis])
    }

    /// All of it, in row-major order.
    pub fn as_slice(&self) -> &[T] {
        &self.elements
    }

    /// The elements from `start` to the end of the last axis. A loop over such slices vectorises.
    #[inline]
    pub fn row(&self, start: [usize; N]) -> &[T] {
        &self.elements[self.rest_of_row(start)]
    }

    /// Each element that is no ghost cell, with its global index, in row-major order.
    pub fn owned(&self) -> impl Iterator<Item = ([usize; N], T)> {
        indices(self.interior()).map(|at| (self.global(at), self[at]))
    }

    fn global(&self, at: [usize; N]) -> [usize; N] {
        array::from_fn(|axis| self.origin[axis] + at[axis] - self.ghosts[axis])
    }

    #[inline]
    #[track_caller]
    fn offset(&self, at: [usize; N]) -> usize {
        if (0..N).any(|axis| at[axis] >= self.shape[axis]) {
            outside(at, self.shape);
        }
        (0..N).fold(0, |offset, axis| offset * self.shape[axis] + at[axis])
    }

    #[inline]
    #[track_caller]
    fn rest_of_row(&self, start: [usize; N]) -> Range<usize> {
        let first = self.offset(start);
        first..first + (self.shape[N - 1] - start[N - 1])
    }
}

#[cold]
#[track_caller]
fn outside<const N: usize>(at: [usize; N], shape: [usize; N]) -> ! {
    panic!("index {at:?} is outside a block of {shape:?}")
}

impl<T: Pod, const N: usize> BlockMut<'_, T, N> {
    /// As [`Block::as_slice`].
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.0.elements
    }

    /// As [`Block::row`].
    #[inline]
    pub fn row_mut(&mut self, start: [usize; N]) -> &mut [T] {
        let row = self.rest_of_row(start);
        &mut self.0.elements[row]
    }

    /// Sets each element that is no ghost cell to a function of its global index.
    pub fn fill_with(&mut self, mut value: impl FnMut([usize; N]) -> T) {
        let interior: Patch<N> = self.interior();
        indices(interior).for_each(|at| self[at] = value(self.global(at)));
    }
}

/// Views for ndarray, with the feature `ndarray`.
#[cfg(feature = "ndarray")]
impl<T: Pod, const N: usize> Block<'_, T, N>
where
    [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
    Dim<[usize; N]>: Dimension,
{
    /// All of it, with the ghost cells.
    pub fn view(&self) -> ArrayView<'_, T, Dim<[usize; N]>> {
        ArrayView::from_shape(self.shape, self.as_slice()).expect("it has that shape")
    }

    /// The elements that are no ghost cells.
    pub fn interior_view(&self) -> ArrayView<'_, T, Dim<[usize; N]>> {
        let (mut view, interior) = (self.view(), self.interior());
        view.slice_each_axis_inplace(|it| Slice::from(interior[it.axis.0].clone()));
        view
    }
}

/// Views for ndarray, with the feature `ndarray`.
#[cfg(feature = "ndarray")]
impl<T: Pod, const N: usize> BlockMut<'_, T, N>
where
    [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
    Dim<[usize; N]>: Dimension,
{
    /// As [`Block::view`].
    pub fn view_mut(&mut self) -> ArrayViewMut<'_, T, Dim<[usize; N]>> {
        ArrayViewMut::from_shape(self.shape(), self.as_mut_slice()).expect("it has that shape")
    }

    /// As [`Block::interior_view`].
    pub fn interior_view_mut(&mut self) -> ArrayViewMut<'_, T, Dim<[usize; N]>> {
        let (interior, mut view) = (self.interior(), self.view_mut());
        view.slice_each_axis_inplace(|it| Slice::from(interior[it.axis.0].clone()));
        view
    }
}

impl<'a, T: Pod, const N: usize> Deref for BlockMut<'a, T, N> {
    type Target = Block<'a, T, N>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Pod, const N: usize> Index<[usize; N]> for Block<'_, T, N> {
    type Output = T;

    #[inline]
    fn index(&self, at: [usize; N]) -> &T {
        &self.elements[self.offset(at)]
    }
}

impl<T: Pod, const N: usize> Index<[usize; N]> for BlockMut<'_, T, N> {
    type Output = T;

    #[inline]
    fn index(&self, at: [usize; N]) -> &T {
        &self.0[at]
    }
}

impl<T: Pod, const N: usize> IndexMut<[usize; N]> for BlockMut<'_, T, N> {
    #[inline]
    fn index_mut(&mut self, at: [usize; N]) -> &mut T {
        let offset = self.offset(at);
        &mut self.0.elements[offset]
    }
}

impl<T: Pod, const N: usize> fmt::Debug for Block<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Block");
        fields.field("shape", &self.shape).field("origin", &self.origin).finish_non_exhaustive()
    }
}

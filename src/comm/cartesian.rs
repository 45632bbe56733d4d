//! Ranks that form a grid.

use std::array;
use std::ops::Deref;

use farside_core::{Result, ensure};

use super::Communicator;
use crate::fingerprint;

/// A [`Communicator`] whose ranks form a grid of `N` axes, numbered in row-major order.
///
/// ```
/// # farside::run(|world| -> farside::Result<()> {
/// let grid = world.cartesian([0, 0], [true, false])?;
/// let [row, column] = grid.coords();
/// let below = grid.neighbour(0, 1).expect("that axis wraps round");
/// assert_eq!(grid.coords_of(below), Some([(row + 1) % grid.shape()[0], column]));
///
/// let same_row = grid.along([1])?;
/// assert_eq!(same_row.rank(), column);
/// # Ok(()) }).unwrap()
/// ```
#[derive(Debug)]
pub struct Cartesian<const N: usize> {
    comm: Communicator,
    shape: [usize; N],
    periodic: [bool; N],
}

impl Communicator {
    /// The same ranks as a grid, with so many along each axis. Each 0 in `shape` is chosen to make
    /// the grid as even as it can be, longest first. A `periodic` axis wraps round. Collective.
    ///
    /// # Errors
    /// On every rank, if no such grid has this many ranks or the ranks' arguments differ.
    pub fn cartesian<const N: usize>(
        &self,
        shape: [usize; N],
        periodic: [bool; N],
    ) -> Result<Cartesian<N>> {
        let alike = self.compare([fingerprint::of((shape, periodic))])?;
        ensure!(alike == [true], Dims, "the ranks' grids differ");
        let (size, free) = (self.size(), shape.iter().filter(|&&len| len == 0).count());
        let given = shape.iter().fold(1, |product, &len| len.max(1).saturating_mul(product));
        let chosen = size.is_multiple_of(given).then(|| factors(size / given, free, size));
        let Some(mut chosen) = chosen.flatten() else {
            return Err(farside_core::error!(Dims, "no grid of {shape:?} has {size} ranks"));
        };
        let shape = shape.map(|len| if len == 0 { chosen.remove(0) } else { len });
        Ok(Cartesian { comm: self.duplicate()?, shape, periodic })
    }
}

/// `count` factors of `product`, in descending order from at most `most`, each as small as can be.
fn factors(product: usize, count: usize, most: usize) -> Option<Vec<usize>> {
    if count == 0 {
        return (product == 1).then(Vec::new);
    }
    let mut divisors = (1..=most.min(product)).filter(|&it| product.is_multiple_of(it));
    divisors
        .find_map(|first| Some([vec![first], factors(product / first, count - 1, first)?].concat()))
}

impl<const N: usize> Cartesian<N> {
    /// How many ranks lie along each axis.
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// Which axes wrap round.
    pub fn periodic(&self) -> [bool; N] {
        self.periodic
    }

    /// This rank's place.
    pub fn coords(&self) -> [usize; N] {
        self.coords_of(self.rank()).expect("this rank is in the grid")
    }

    /// The place of `rank`, if it is in the grid.
    pub fn coords_of(&self, rank: usize) -> Option<[usize; N]> {
        let stride = |axis: usize| self.shape[axis + 1..].iter().product::<usize>();
        (rank < self.size()).then(|| array::from_fn(|axis| rank / stride(axis) % self.shape[axis]))
    }

    /// The rank at a place, if that is in the grid.
    pub fn rank_at(&self, coords: [usize; N]) -> Option<usize> {
        let mut axes = coords.into_iter().zip(self.shape);
        axes.try_fold(0, |rank, (at, len)| (at < len).then(|| rank * len + at))
    }

    /// The rank that lies `steps` further along `axis`, unless that is beyond an edge.
    ///
    /// # Panics
    /// If the grid has no such axis.
    pub fn neighbour(&self, axis: usize, steps: isize) -> Option<usize> {
        let (mut coords, len) = (self.coords(), self.shape[axis]);
        coords[axis] = match self.periodic[axis] {
            true => (coords[axis] + steps.rem_euclid(len as isize) as usize) % len,
            false => coords[axis].checked_add_signed(steps)?,
        };
        self.rank_at(coords)
    }

    /// The grid of the ranks whose places differ from this rank's only along `axes`, such as its
    /// row or its column. Collective.
    ///
    /// # Errors
    /// On every rank, if an axis is missing or given twice, or the ranks' arguments differ.
    pub fn along<const M: usize>(&self, axes: [usize; M]) -> Result<Cartesian<M>> {
        ensure!(self.compare([fingerprint::of(axes)])? == [true], Dims, "the ranks' axes differ");
        let kept = (0..N).filter(|axis| axes.contains(axis)).count();
        ensure!(kept == M, Dims, "{axes:?} are not distinct axes of a grid of {N}");
        let coords = self.coords();
        let fold = |index, axis: usize| index * self.shape[axis] + coords[axis];
        let colour = (0..N).filter(|axis| !axes.contains(axis)).fold(0, fold);
        let comm = self.split(colour as u32, axes.into_iter().fold(0, fold) as i32)?;
        let (shape, periodic) = (axes.map(|it| self.shape[it]), axes.map(|it| self.periodic[it]));
        Ok(Cartesian { comm, shape, periodic })
    }
}

impl<const N: usize> Deref for Cartesian<N> {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.comm
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn grids_are_as_even_as_can_be() {
        let table: [(usize, &[usize]); 6] = [
            (1, &[1, 1]),
            (7, &[7, 1]),
            (72, &[9, 8]),
            (12, &[3, 2, 2]),
            (360, &[9, 8, 5]),
            (1 << 20, &[128, 128, 64]),
        ];
        for (ranks, shape) in table {
            assert_eq!(super::factors(ranks, shape.len(), ranks).unwrap(), shape);
        }
    }
}

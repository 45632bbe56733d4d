//! The array, and what keeps its blocks safe to lend.
//!
//! Its window is private, and is written in three ways only: by a patch or a [`BlockMut`], each
//! under the owner's exclusive lock, and in a ghost update, during which the owner lends nothing.
//! So a shared lock is enough to read a block.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use farside_core::{Lock, Result, ensure};

use super::block::{Block, BlockMut};
use super::ghosts::Turn;
use super::partition::{Partition, Patch, shape_of, volume};
use crate::{Cartesian, Datatype, Number, Op, Target, Window, fingerprint};

/// An array of `N` dimensions, cut into one block for each rank of a [`Cartesian`] grid. Each block
/// has *ghost cells* around it, for copies of its neighbours' nearest elements.
///
/// A rank computes on its own block, which [`local`](Self::local) and
/// [`local_mut`](Self::local_mut) lend. It reaches any other part by global indices, with no help
/// from the owner. Such a call is complete when it returns, and one with a bad argument changes
/// nothing.
///
/// ```
/// use farside::BlockArray;
///
/// # farside::run(|world| -> farside::Result<()> {
/// let grid = world.cartesian([0, 0], [true, true])?;
/// let mut field = BlockArray::<usize, 2>::new(&grid, [8, 8], [1, 1])?;
/// field.local_mut()?.fill_with(|[row, column]| 10 * row + column);
/// field.update_ghosts()?;
///
/// let [rows, columns] = field.owned();
/// assert_eq!(field.local()?[[0, 1]], 10 * ((rows.start + 7) % 8) + columns.start);
///
/// world.barrier()?;
/// let mut middle = [0; 4];
/// field.get_patch([3..5, 3..5], &mut middle)?;
/// assert_eq!(middle, [33, 34, 43, 44]);
/// # Ok(()) }).unwrap()
/// ```
///
/// A block cannot be kept while peers write its ghost cells:
///
/// ```compile_fail,E0499
/// # fn misuse(mut field: farside::BlockArray<u8, 1>) -> farside::Result<u8> {
/// let block = field.local()?;
/// field.update_ghosts()?;
/// Ok(block[[0]])
/// # }
/// ```
pub struct BlockArray<T: Pod, const N: usize> {
    /// A rank has one epoch at a time, so its threads take turns.
    window: Lock<Window<T>>,
    partition: Partition<N>,
    coords: [usize; N],
    turns: Vec<Turn<T>>,
}

impl<T: Pod, const N: usize> BlockArray<T, N> {
    /// Zeroed elements of this `shape`, with so many `ghosts` on either side of a block along each
    /// axis. The blocks' lengths along an axis differ by at most 1. Collective.
    ///
    /// # Errors
    /// On every rank, if one has no memory, the ranks' arguments differ, or a block is thinner than
    /// the ghost cells that it must fill.
    pub fn new(grid: &Cartesian<N>, shape: [usize; N], ghosts: [usize; N]) -> Result<Self> {
        const { assert!(N != 0, "an array has at least one axis") };
        let alike = grid.compare([fingerprint::of((shape, ghosts))])?;
        ensure!(alike == [true], Arg, "the ranks' shapes or ghost cells differ");
        for (axis, (parts, is_periodic)) in
            grid.shape().into_iter().zip(grid.periodic()).enumerate()
        {
            let (thinnest, width) = (shape[axis] / parts, ghosts[axis]);
            ensure!(
                width <= thinnest || parts == 1 && !is_periodic,
                Dims,
                "along axis {axis}, a block of {thinnest} elements cannot fill {width} ghost cells"
            );
        }
        let (partition, coords) = (Partition { shape, grid: grid.shape(), ghosts }, grid.coords());
        let window = Window::allocate(grid, volume(partition.padded(coords)))?;
        Ok(Self { window: window.into(), turns: Turn::all(grid, &partition)?, partition, coords })
    }

    /// Its length along each axis, without ghost cells.
    pub fn shape(&self) -> [usize; N] {
        self.partition.shape
    }

    /// The global indices of this rank's block.
    pub fn owned(&self) -> [Range<usize>; N] {
        self.partition.owned(self.coords)
    }

    /// The rank that holds an element.
    pub fn owner(&self, index: [usize; N]) -> Result<usize> {
        let (shape, is_inside) =
            (self.shape(), (0..N).all(|axis| index[axis] < self.shape()[axis]));
        ensure!(is_inside, RmaRange, "index {index:?} is outside an array of {shape:?}");
        Ok(self.rank_at(self.partition.coords_of(index)))
    }

    /// Lends this rank's block to be read. Meanwhile peers may get its elements, and one that would
    /// write them waits.
    pub fn local(&mut self) -> Result<Block<'_, T, N>> {
        // SAFETY: a `Block` only reads, and the module's head says who writes.
        let elements = unsafe { self.window.get_mut().local_shared() }?;
        Ok(Block::new(elements, &self.partition, self.coords))
    }

    /// Lends this rank's block to be changed. Meanwhile any peer that reaches for it waits, so drop
    /// it before a call that waits for that peer.
    pub fn local_mut(&mut self) -> Result<BlockMut<'_, T, N>> {
        Ok(BlockMut(Block::new(self.window.get_mut().local()?, &self.partition, self.coords)))
    }

    /// Copies into this rank's ghost cells, edges and corners included, the elements that they stand
    /// for. Those beyond an edge that does not wrap round stay as they are, so they can hold boundary
    /// values. Collective, though it waits only for neighbours.
    pub fn update_ghosts(&mut self) -> Result<()> {
        self.turns.iter().try_for_each(|turn| turn.take(self.window.get_mut()))
    }

    /// Reads a box of the array, in row-major order.
    pub fn get_patch(&self, patch: [Range<usize>; N], into: &mut [T]) -> Result<()> {
        self.for_each_piece(patch, into.len(), |window, piece, at| {
            let epoch = window.lock_shared(at.rank)?;
            epoch.get(piece.of_mut(into)?, at).and(epoch.close())
        })
    }

    /// Writes a box of the array, in row-major order.
    pub fn put_patch(&self, patch: [Range<usize>; N], from: &[T]) -> Result<()> {
        self.for_each_piece(patch, from.len(), |window, piece, at| {
            let epoch = window.lock(at.rank)?;
            epoch.put(piece.of(from)?, at).and(epoch.close())
        })
    }

    /// Combines `from` into a box of the array, in row-major order. Each owner's share is atomic
    /// with every other access to it.
    pub fn accumulate_patch(&self, patch: [Range<usize>; N], from: &[T], op: Op) -> Result<()>
    where
        T: Number,
    {
        self.for_each_piece(patch, from.len(), |window, piece, at| {
            let epoch = window.lock(at.rank)?;
            epoch.accumulate(piece.of(from)?, at, op).and(epoch.close())
        })
    }

    /// Visits each owner's share: where it is in a buffer of `len` elements, and at the owner. One
    /// owner is locked at a time, so patches cannot deadlock.
    fn for_each_piece(
        &self,
        patch: Patch<N>,
        len: usize,
        mut visit: impl FnMut(&mut Window<T>, &Datatype<T>, Target<T>) -> Result<()>,
    ) -> Result<()> {
        let (whole, shape) = (self.shape(), shape_of(&patch));
        let is_inside =
            patch.iter().zip(whole).all(|(it, len)| it.start <= it.end && it.end <= len);
        ensure!(is_inside, RmaRange, "the patch {patch:?} is outside an array of {whole:?}");
        let area = volume(shape);
        ensure!(len == area, Count, "the buffer has {len} elements, but the patch has {area}");
        if area == 0 {
            return Ok(());
        }
        self.partition.pieces(&patch).try_for_each(|(coords, in_patch, in_memory)| {
            let here = Datatype::subarray(shape, in_patch)?;
            let there = Datatype::subarray(self.partition.padded(coords), in_memory)?;
            visit(&mut self.window.lock(), &here, (self.rank_at(coords), 0, &there).into())
        })
    }

    fn rank_at(&self, coords: [usize; N]) -> usize {
        coords.into_iter().zip(self.partition.grid).fold(0, |rank, (at, len)| rank * len + at)
    }
}

impl<T: Pod, const N: usize> fmt::Debug for BlockArray<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("BlockArray");
        fields.field("shape", &self.shape()).field("owned", &self.owned()).finish_non_exhaustive()
    }
}

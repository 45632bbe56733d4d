//! Cartesian topologies, in row-major order.

use farside_core::Rank;

use super::{Neighbours, Topology, member, place, store};
use crate::comm::MPI_Comm;
use crate::prelude::*;

pub struct Grid(Vec<Axis>);

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    is_periodic: bool,
}

impl Axis {
    /// The coordinate, wrapped if the axis is periodic, unless it lies beyond the edge.
    fn wrap(self, coordinate: i64) -> Option<usize> {
        let wrapped = coordinate.rem_euclid(self.len as i64);
        (self.is_periodic || wrapped == coordinate).then_some(wrapped as usize)
    }
}

impl Grid {
    fn new(count: i32, lens: Array<i32>, periods: Array<i32>) -> Result<Self> {
        ensure!(count >= 0, MPI_ERR_DIMS, "the number of dimensions is {count}");
        let axis = |(len, period): (i32, i32)| {
            ensure!(len > 0, MPI_ERR_DIMS, "a dimension has the length {len}");
            Ok(Axis { len: len as usize, is_periodic: period != 0 })
        };
        let axes = lens.read(count as usize)?.into_iter().zip(periods.read(count as usize)?);
        axes.map(axis).collect::<Result<_>>().map(Self)
    }

    fn of<'call>(comm: MPI_Comm) -> Result<&'call Self> {
        match super::of(comm)? {
            Topology::Cartesian(grid) => Ok(grid),
            _ => Err(error!(MPI_ERR_TOPOLOGY, "the communicator's topology is not Cartesian")),
        }
    }

    /// The number of ranks in the axes from `first` on.
    fn volume(&self, first: usize) -> usize {
        self.0[first..].iter().fold(1, |volume, axis| axis.len.saturating_mul(volume))
    }

    fn coordinate(&self, rank: Rank, axis: usize) -> usize {
        rank / self.volume(axis + 1) % self.0[axis].len
    }

    fn coordinates(&self, rank: Rank) -> Vec<i32> {
        (0..self.0.len()).map(|axis| self.coordinate(rank, axis) as i32).collect()
    }

    fn shift(&self, rank: Rank, axis: usize, steps: i64) -> Option<Rank> {
        let (from, stride) = (self.coordinate(rank, axis), self.volume(axis + 1));
        Some(rank - from * stride + self.0[axis].wrap(from as i64 + steps)? * stride)
    }

    pub fn neighbours(&self, rank: Rank) -> Neighbours {
        let pair = |axis| [-1, 1].map(|steps| self.shift(rank, axis, steps));
        (0..self.0.len()).flat_map(pair).collect()
    }
}

pub fn MPI_Cart_create(
    comm: MPI_Comm,
    count: i32,
    lens: Array<i32>,
    periods: Array<i32>,
    _reorder: i32,
    new: Out<MPI_Comm>,
) -> Result<()> {
    let grid = Grid::new(count, lens, periods)?;
    let size = grid.volume(0);
    Topology::Cartesian(grid).create(comm, size, new)
}

pub fn MPI_Cart_map(
    comm: MPI_Comm,
    count: i32,
    lens: Array<i32>,
    periods: Array<i32>,
    rank: Out<i32>,
) -> Result<()> {
    rank.set(place(comm, Grid::new(count, lens, periods)?.volume(0))?);
    Ok(())
}

pub fn MPI_Cart_sub(comm: MPI_Comm, remain: Array<i32>, new: Out<MPI_Comm>) -> Result<()> {
    let (parent, grid) = (comm.share()?, Grid::of(comm)?);
    let (mut kept, mut colour) = (Vec::new(), 0);
    for (index, (&axis, remains)) in grid.0.iter().zip(remain.read(grid.0.len())?).enumerate() {
        match remains {
            0 => colour = colour * axis.len + grid.coordinate(parent.core.rank(), index),
            _ => kept.push(axis),
        }
    }
    let core = parent.core.split(Some(colour as u32), 0)?;
    Topology::Cartesian(Grid(kept)).deliver(&parent, core, new)
}

pub fn MPI_Cartdim_get(comm: MPI_Comm, count: Out<i32>) -> Result<()> {
    count.set(Grid::of(comm)?.0.len() as i32);
    Ok(())
}

pub fn MPI_Cart_get(
    comm: MPI_Comm,
    room: i32,
    lens: ArrayMut<i32>,
    periods: ArrayMut<i32>,
    coordinates: ArrayMut<i32>,
) -> Result<()> {
    let grid = Grid::of(comm)?;
    store(lens, room, &Vec::from_iter(grid.0.iter().map(|axis| axis.len as i32)))?;
    store(periods, room, &Vec::from_iter(grid.0.iter().map(|axis| axis.is_periodic.into())))?;
    store(coordinates, room, &grid.coordinates(comm.get()?.core.rank()))
}

pub fn MPI_Cart_coords(
    comm: MPI_Comm,
    rank: i32,
    room: i32,
    coordinates: ArrayMut<i32>,
) -> Result<()> {
    let grid = Grid::of(comm)?;
    store(coordinates, room, &grid.coordinates(member(rank, grid.volume(0))?))
}

pub fn MPI_Cart_rank(comm: MPI_Comm, coordinates: Array<i32>, rank: Out<i32>) -> Result<()> {
    let (Grid(axes), mut index) = (Grid::of(comm)?, 0);
    for (axis, at) in axes.iter().zip(coordinates.read(axes.len())?) {
        let outside = || error!(MPI_ERR_ARG, "{at} is outside a dimension of length {}", axis.len);
        index = index * axis.len + axis.wrap(at.into()).ok_or_else(outside)?;
    }
    rank.set(index as i32);
    Ok(())
}

pub fn MPI_Cart_shift(
    comm: MPI_Comm,
    axis: i32,
    steps: i32,
    source: Out<i32>,
    destination: Out<i32>,
) -> Result<()> {
    let (grid, rank) = (Grid::of(comm)?, comm.get()?.core.rank());
    ensure!((axis as usize) < grid.0.len(), MPI_ERR_ARG, "the grid has no dimension {axis}");
    let shift = |steps| grid.shift(rank, axis as usize, steps).map_or(MPI_PROC_NULL, |it| it as _);
    source.set(shift(-i64::from(steps)));
    destination.set(shift(steps.into()));
    Ok(())
}

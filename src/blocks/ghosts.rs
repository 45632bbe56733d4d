//! Filling ghost cells from the neighbouring blocks.
//!
//! The axes take turns. Each turn passes on the ghost cells that the earlier ones have filled, so
//! edges and corners arrive with no transfer between ranks that touch only there.

use std::array;
use std::ops::Range;

use bytemuck::Pod;
use farside_core::Result;

use super::partition::{Partition, Patch, shape_of, volume};
use crate::{Cartesian, Datatype, Window};

/// This rank's part in the turn of one axis.
#[derive(Debug)]
pub(super) struct Turn<T> {
    neighbours: Vec<usize>,
    faces: Vec<Face<T>>,
}

/// Elements of this rank that are ghost cells of another.
#[derive(Debug)]
struct Face<T> {
    here: Datatype<T>,
    rank: usize,
    there: Datatype<T>,
}

impl<T: Pod> Turn<T> {
    /// The turns in which this rank has something to do.
    pub(super) fn all<const N: usize>(
        grid: &Cartesian<N>,
        partition: &Partition<N>,
    ) -> Result<Vec<Self>> {
        let mut turns = Vec::new();
        for axis in 0..N {
            let faces = [-1, 1].map(|step| Face::towards(grid, partition, axis, step).transpose());
            let faces = faces.into_iter().flatten().collect::<Result<Vec<_>>>()?;
            let mut neighbours = Vec::from_iter(faces.iter().map(|face| face.rank));
            neighbours.dedup();
            turns.extend((!faces.is_empty()).then_some(Self { neighbours, faces }));
        }
        Ok(turns)
    }

    pub(super) fn take(&self, window: &mut Window<T>) -> Result<()> {
        let epoch = window.post_and_start(&self.neighbours, &self.neighbours)?;
        for Face { here, rank, there } in &self.faces {
            epoch.put_own(here, (*rank, 0, there))?;
        }
        epoch.close()
    }
}

impl<T: Pod> Face<T> {
    /// The face that goes one `step` along `axis`, if there is a rank there and it has elements.
    fn towards<const N: usize>(
        grid: &Cartesian<N>,
        partition: &Partition<N>,
        axis: usize,
        step: isize,
    ) -> Result<Option<Self>> {
        let Some(rank) = grid.neighbour(axis, step) else { return Ok(None) };
        let coords = grid.coords_of(rank).expect("a neighbour is in the grid");
        let (ours, theirs) = (partition.padded(grid.coords()), partition.padded(coords));
        let across = |other: usize| {
            let is_filled = |step| other < axis && grid.neighbour(other, step).is_some();
            let margin = |step| if is_filled(step) { 0 } else { partition.ghosts[other] };
            margin(-1)..ours[other] - margin(1)
        };
        let face = |along: Range<usize>| -> Patch<N> {
            array::from_fn(|other| if other == axis { along.clone() } else { across(other) })
        };
        let width = partition.ghosts[axis];
        let (here, there) = match step {
            1 => (face(ours[axis] - 2 * width..ours[axis] - width), face(0..width)),
            _ => (face(width..2 * width), face(theirs[axis] - width..theirs[axis])),
        };
        if volume(shape_of(&here)) == 0 {
            return Ok(None);
        }
        let (here, there) = (Datatype::subarray(ours, here)?, Datatype::subarray(theirs, there)?);
        Ok(Some(Self { here, rank, there }))
    }
}

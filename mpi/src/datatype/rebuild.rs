//! Makes a datatype again from other predefined types, as it lies in a file whose numbers have other
//! widths. Displacements in items scale with them, and displacements in bytes stay.

use farside_core::datatype::{Datatype, ProcessAxis, SubarrayAxis};

use super::MPI_Datatype;
use super::construct::{distribution, storage_order};
use super::contents::{Contents, OldType};
use crate::prelude::*;

/// Gives the type that takes a predefined one's place.
type Substitute<'a> = dyn FnMut(MPI_Datatype) -> Result<Datatype> + 'a;

impl OldType {
    pub fn rebuild(&self, substitute: &mut Substitute) -> Result<Datatype> {
        match self {
            Self::Predefined(handle) => substitute(*handle),
            Self::Derived(_, contents) => {
                let olds = contents.types.iter().map(|old| old.rebuild(substitute));
                construct(contents, &olds.collect::<Result<Vec<_>>>()?)
            }
        }
    }
}

/// A constructor's arguments that are yet to be read. They were checked when it was called.
struct Arguments<'a> {
    large: bool,
    integers: &'a [i32],
    addresses: &'a [isize],
    large_counts: &'a [i64],
}

fn take<'a, T>(list: &mut &'a [T], len: usize) -> &'a [T] {
    list.split_off(..len).expect("the constructor stored them")
}

impl<'a> Arguments<'a> {
    fn integers(&mut self, len: usize) -> &'a [i32] {
        take(&mut self.integers, len)
    }

    fn counts(&mut self, len: usize) -> Vec<isize> {
        match self.large {
            true => take(&mut self.large_counts, len).iter().map(|&it| it as isize).collect(),
            false => self.integers(len).iter().map(|&it| it as isize).collect(),
        }
    }

    fn addresses(&mut self, len: usize) -> Vec<isize> {
        if self.large { self.counts(len) } else { take(&mut self.addresses, len).into() }
    }

    fn lengths(&mut self, len: usize) -> Vec<usize> {
        self.counts(len).into_iter().map(|it| it as usize).collect()
    }

    fn length(&mut self) -> usize {
        self.lengths(1)[0]
    }
}

fn construct(contents: &Contents, olds: &[Datatype]) -> Result<Datatype> {
    let &Contents { combiner, large, ref integers, ref addresses, ref large_counts, .. } = contents;
    let mut next = Arguments { large, integers, addresses, large_counts };
    Ok(match combiner {
        MPI_COMBINER_CONTIGUOUS => Datatype::contiguous(next.length(), &olds[0]),
        MPI_COMBINER_VECTOR => {
            Datatype::vector(next.length(), next.length(), next.counts(1)[0], &olds[0])
        }
        MPI_COMBINER_HVECTOR => {
            Datatype::hvector(next.length(), next.length(), next.addresses(1)[0], &olds[0])
        }
        MPI_COMBINER_INDEXED => {
            let count = next.length();
            Datatype::indexed(next.lengths(count).into_iter().zip(next.counts(count)), &olds[0])
        }
        MPI_COMBINER_HINDEXED => {
            let count = next.length();
            Datatype::hindexed(next.lengths(count).into_iter().zip(next.addresses(count)), &olds[0])
        }
        MPI_COMBINER_INDEXED_BLOCK => {
            let count = next.length();
            Datatype::indexed_block(next.length(), &next.counts(count), &olds[0])
        }
        MPI_COMBINER_HINDEXED_BLOCK => {
            let count = next.length();
            Datatype::hindexed_block(next.length(), &next.addresses(count), &olds[0])
        }
        MPI_COMBINER_STRUCT => {
            let count = next.length();
            let (lens, offsets) = (next.lengths(count), next.addresses(count));
            Datatype::structure((0..count).map(|at| (lens[at], offsets[at], &olds[at])))
        }
        MPI_COMBINER_RESIZED => {
            let bounds = next.addresses(2);
            Datatype::resized(bounds[0], bounds[1], &olds[0])
        }
        MPI_COMBINER_SUBARRAY => {
            let count = next.integers(1)[0] as usize;
            let [sizes, lens, starts] = [(); 3].map(|()| next.lengths(count));
            let axis = |at| SubarrayAxis { size: sizes[at], start: starts[at], len: lens[at] };
            let order = storage_order(next.integers(1)[0])?;
            Datatype::subarray(&Vec::from_iter((0..count).map(axis)), order, &olds[0])
        }
        MPI_COMBINER_DARRAY => {
            let [_, rank, count] = [(); 3].map(|()| next.integers(1)[0] as usize);
            let sizes = next.lengths(count);
            let [kinds, arguments, grid] = [(); 3].map(|()| next.integers(count));
            let axis = |at: usize| {
                let distribution = distribution(kinds[at], arguments[at])?;
                Ok(ProcessAxis { size: sizes[at], processes: grid[at] as usize, distribution })
            };
            let axes = (0..count).map(axis).collect::<Result<Vec<_>>>()?;
            Datatype::darray(rank, &axes, storage_order(next.integers(1)[0])?, &olds[0])
        }
        MPI_COMBINER_DUP => Ok(olds[0].dup()),
        _ => return Err(error!(MPI_ERR_INTERN, "{} has no file form", shown(combiner))),
    }?)
}

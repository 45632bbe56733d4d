//! Types for pieces of multidimensional arrays.

use smallvec::SmallVec;

use super::Datatype;
use super::construct::{Axis, overflow};
use crate::{Result, ensure};

/// Which axis of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in C and Rust.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// One axis of a subarray.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubarrayAxis {
    /// The length of the whole array.
    pub size: usize,
    /// Where the subarray starts.
    pub start: usize,
    /// The length of the subarray.
    pub len: usize,
}

/// How one axis of an array is distributed over processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Not at all.
    None,
    /// One block each, of the given length or the shortest that covers the axis.
    Block(Option<usize>),
    /// In turns, in blocks of the given length.
    Cyclic(usize),
}

/// One axis of a distributed array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessAxis {
    /// The length of the whole array.
    pub size: usize,
    /// The length of the process grid.
    pub processes: usize,
    /// How the array is distributed.
    pub distribution: Distribution,
}

impl Datatype {
    /// A box within an array of `old`. Its extent is that of the whole array.
    pub fn subarray(axes: &[SubarrayAxis], order: Order, old: &Self) -> Result<Self> {
        let (mut strided, mut stride, mut first) =
            (SmallVec::<[Axis; 4]>::new(), old.extent(), 0isize);
        for axis in fastest_first(axes.len(), order)? {
            let SubarrayAxis { size, start, len } = axes[axis];
            ensure!(
                start <= size && len <= size - start,
                Arg,
                "{len} items from {start} do not fit in the {size} of dimension {axis}"
            );
            let bytes_to = |index| isize::try_from(index).ok()?.checked_mul(stride);
            strided.push((len, stride));
            first = bytes_to(start).and_then(|it| it.checked_add(first)).ok_or_else(overflow)?;
            stride = bytes_to(size).ok_or_else(overflow)?;
        }
        Self::regular(&strided, first, Some(0..stride), old)
    }

    /// The share of a distributed array of `old` that falls to `rank` of a row-major process grid.
    /// Its extent is that of the whole array.
    pub fn darray(rank: usize, axes: &[ProcessAxis], order: Order, old: &Self) -> Result<Self> {
        let mut coordinates = vec![0; axes.len()];
        let mut rest = rank;
        for (index, axis) in axes.iter().enumerate().rev() {
            ensure!(axis.processes > 0, Arg, "dimension {index} has no processes");
            coordinates[index] = rest % axis.processes;
            rest /= axis.processes;
        }
        ensure!(rest == 0, Rank, "rank {rank} is not in the process grid");
        fastest_first(axes.len(), order)?
            .try_fold(old.clone(), |inner, axis| axes[axis].share(coordinates[axis], &inner))
    }
}

impl ProcessAxis {
    /// Every distribution is cyclic, with a long enough block.
    fn block_len(self) -> Result<usize> {
        let Self { size, processes, distribution } = self;
        let shortest = size.div_ceil(processes).max(1);
        let len = match distribution {
            Distribution::None => size.max(1),
            Distribution::Block(None) => shortest,
            Distribution::Block(Some(len)) => {
                ensure!(len >= shortest, Arg, "{processes} blocks of {len} do not cover {size}");
                len
            }
            Distribution::Cyclic(len) => len,
        };
        ensure!(len > 0, Arg, "a cyclic distribution needs blocks of at least one item");
        Ok(len)
    }

    fn share(self, coordinate: usize, inner: &Datatype) -> Result<Datatype> {
        let len = self.block_len()?;
        let start = coordinate.saturating_mul(len).min(self.size);
        let cycle = self.processes.saturating_mul(len);
        let (cycles, rest) = ((self.size - start) / cycle, (self.size - start) % cycle);
        let whole = Datatype::hvector(cycles, len, inner.bytes_to(cycle.min(self.size))?, inner)?;
        let share = Datatype::structure([
            (1, inner.bytes_to(start)?, &whole),
            (rest.min(len), inner.bytes_to(self.size - rest)?, inner),
        ])?;
        Datatype::resized(0, inner.bytes_to(self.size)?, &share)
    }
}

fn fastest_first(axes: usize, order: Order) -> Result<impl Iterator<Item = usize>> {
    ensure!(axes > 0, Dims, "an array needs at least one dimension");
    Ok((0..axes).map(move |step| if order == Order::RowMajor { axes - 1 - step } else { step }))
}

//! The constructors. `large` says that the program called the `_c` form.

use farside_core::datatype::{Datatype, Distribution, Order, ProcessAxis, SubarrayAxis};

use smallvec::SmallVec;

use super::{Contents, MPI_Datatype, Type};
use crate::prelude::*;

/// Makes a type from one old type, which comes last in its contents.
#[inline(always)]
fn derive(
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    contents: Contents,
    construct: impl FnOnce(&Datatype) -> farside_core::Result<Datatype>,
) -> Result<()> {
    let datatype = construct(&old.get()?.datatype)?;
    new.set(Handle::new(Type::new(datatype, contents.types(&[old])?, false))?);
    Ok(())
}

/// An array that is mostly short.
#[inline(always)]
fn few<T>(array: &Array<T>, len: usize) -> Result<SmallVec<[T; 4]>> {
    Ok(array.iter(len)?.collect())
}

#[inline(always)]
fn not_negative(what: &str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| error!(MPI_ERR_ARG, "the {what} {value} is negative"))
}

fn block_len(len: i64) -> Result<usize> {
    not_negative("block length", len)
}

/// Each block's length and displacement.
fn blocks(lens: &[i64], offsets: &[i64]) -> Result<impl Iterator<Item = (usize, isize)>> {
    lens.iter().try_for_each(|&len| block_len(len).map(drop))?;
    Ok(lens.iter().zip(offsets).map(|(&len, &offset)| (len as usize, offset as isize)))
}

fn equal_blocks(len: i64, offsets: &[i64]) -> Result<impl Iterator<Item = (usize, isize)>> {
    let len = block_len(len)?;
    Ok(offsets.iter().map(move |&offset| (len, offset as isize)))
}

pub fn MPI_Type_contiguous(
    count: i64,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let contents = Contents::new(MPI_COMBINER_CONTIGUOUS, large).counts(&[count]);
    let count = length(count)?;
    derive(old, new, contents, |old| Datatype::contiguous(count, old))
}

pub fn MPI_Type_vector(
    count: i64,
    len: i64,
    stride: i64,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let contents = Contents::new(MPI_COMBINER_VECTOR, large).counts(&[count, len, stride]);
    let (count, len) = (length(count)?, block_len(len)?);
    derive(old, new, contents, |old| Datatype::vector(count, len, stride as isize, old))
}

pub fn MPI_Type_create_hvector(
    count: i64,
    len: i64,
    stride: i64,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let contents =
        Contents::new(MPI_COMBINER_HVECTOR, large).counts(&[count, len]).addresses(&[stride]);
    let (count, len) = (length(count)?, block_len(len)?);
    derive(old, new, contents, |old| Datatype::hvector(count, len, stride as isize, old))
}

pub fn MPI_Type_indexed(
    count: i64,
    lens: Array<i64>,
    offsets: Array<i64>,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let (lens, offsets) = (lens.read(length(count)?)?, offsets.read(length(count)?)?);
    let contents = Contents::new(MPI_COMBINER_INDEXED, large).counts(&[count]).counts(&lens);
    let blocks = blocks(&lens, &offsets)?;
    derive(old, new, contents.counts(&offsets), |old| Datatype::indexed(blocks, old))
}

pub fn MPI_Type_create_hindexed(
    count: i64,
    lens: Array<i64>,
    offsets: Array<i64>,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let (lens, offsets) = (lens.read(length(count)?)?, offsets.read(length(count)?)?);
    let contents = Contents::new(MPI_COMBINER_HINDEXED, large).counts(&[count]).counts(&lens);
    let blocks = blocks(&lens, &offsets)?;
    derive(old, new, contents.addresses(&offsets), |old| Datatype::hindexed(blocks, old))
}

pub fn MPI_Type_create_indexed_block(
    count: i64,
    len: i64,
    offsets: Array<i64>,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let offsets = offsets.read(length(count)?)?;
    let contents = Contents::new(MPI_COMBINER_INDEXED_BLOCK, large).counts(&[count, len]);
    let blocks = equal_blocks(len, &offsets)?;
    derive(old, new, contents.counts(&offsets), |old| Datatype::indexed(blocks, old))
}

pub fn MPI_Type_create_hindexed_block(
    count: i64,
    len: i64,
    offsets: Array<i64>,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let offsets = offsets.read(length(count)?)?;
    let contents = Contents::new(MPI_COMBINER_HINDEXED_BLOCK, large).counts(&[count, len]);
    let blocks = equal_blocks(len, &offsets)?;
    derive(old, new, contents.addresses(&offsets), |old| Datatype::hindexed(blocks, old))
}

pub fn MPI_Type_create_struct(
    count: i64,
    lens: Array<i64>,
    offsets: Array<i64>,
    types: Array<MPI_Datatype>,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let n = length(count)?;
    let (lens, offsets, types) = (few(&lens, n)?, few(&offsets, n)?, few(&types, n)?);
    let contents = Contents::new(MPI_COMBINER_STRUCT, large).counts(&[count]).counts(&lens);
    let contents = contents.addresses(&offsets).types(&types)?;
    // The contents have checked the handles.
    let fields = blocks(&lens, &offsets)?.zip(types.iter().filter_map(|it| it.get().ok()));
    let datatype = Datatype::structure(fields.map(|((len, at), it)| (len, at, &it.datatype)))?;
    new.set(Handle::new(Type::new(datatype, contents, false))?);
    Ok(())
}

pub fn MPI_Type_create_resized(
    old: MPI_Datatype,
    lower: i64,
    extent: i64,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let contents = Contents::new(MPI_COMBINER_RESIZED, large).addresses(&[lower, extent]);
    derive(old, new, contents, |old| Datatype::resized(lower as isize, extent as isize, old))
}

fn dimensions(ndims: i32) -> Result<usize> {
    usize::try_from(ndims).map_err(|_| error!(MPI_ERR_DIMS, "an array of {ndims} dimensions"))
}

pub(super) fn storage_order(order: i32) -> Result<Order> {
    match order {
        MPI_ORDER_C => Ok(Order::RowMajor),
        MPI_ORDER_FORTRAN => Ok(Order::ColumnMajor),
        _ => Err(error!(MPI_ERR_ARG, "{order} is not a storage order")),
    }
}

pub fn MPI_Type_create_subarray(
    ndims: i32,
    sizes: Array<i64>,
    lens: Array<i64>,
    starts: Array<i64>,
    order: i32,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let n = dimensions(ndims)?;
    let (sizes, lens, starts) = (few(&sizes, n)?, few(&lens, n)?, few(&starts, n)?);
    let contents = Contents::new(MPI_COMBINER_SUBARRAY, large).integers(&[ndims]);
    let contents = contents.counts(&sizes).counts(&lens).counts(&starts).integers(&[order]);
    let axis = |axis: usize| -> Result<_> {
        Ok(SubarrayAxis {
            size: not_negative("size", sizes[axis])?,
            start: not_negative("start", starts[axis])?,
            len: not_negative("subsize", lens[axis])?,
        })
    };
    let (mut axes, order) = (SmallVec::<[_; 4]>::new(), storage_order(order)?);
    (0..n).try_for_each(|index| axis(index).map(|it| axes.push(it)))?;
    derive(old, new, contents, |old| Datatype::subarray(&axes, order, old))
}

pub(super) fn distribution(kind: i32, argument: i32) -> Result<Distribution> {
    let len = (argument != MPI_DISTRIBUTE_DFLT_DARG).then(|| block_len(argument.into()));
    match kind {
        MPI_DISTRIBUTE_NONE => Ok(Distribution::None),
        MPI_DISTRIBUTE_BLOCK => Ok(Distribution::Block(len.transpose()?)),
        MPI_DISTRIBUTE_CYCLIC => Ok(Distribution::Cyclic(len.unwrap_or(Ok(1))?)),
        _ => Err(error!(MPI_ERR_ARG, "{kind} is not a distribution")),
    }
}

pub fn MPI_Type_create_darray(
    size: i32,
    rank: i32,
    ndims: i32,
    sizes: Array<i64>,
    kinds: Array<i32>,
    arguments: Array<i32>,
    grid: Array<i32>,
    order: i32,
    old: MPI_Datatype,
    new: Out<MPI_Datatype>,
    large: bool,
) -> Result<()> {
    let n = dimensions(ndims)?;
    let (sizes, kinds, arguments, grid) =
        (sizes.read(n)?, kinds.read(n)?, arguments.read(n)?, grid.read(n)?);
    ensure!((0..size).contains(&rank), MPI_ERR_RANK, "rank {rank} is not in a group of {size}");
    let processes = grid.iter().try_fold(1, |product: i32, &len| product.checked_mul(len));
    ensure!(processes == Some(size), MPI_ERR_ARG, "the grid {grid:?} is not of {size} processes");
    let contents = Contents::new(MPI_COMBINER_DARRAY, large).integers(&[size, rank, ndims]);
    let contents =
        contents.counts(&sizes).integers(&[&kinds[..], &arguments, &grid, &[order]].concat());
    let axis = |axis: usize| {
        Ok(ProcessAxis {
            size: not_negative("size", sizes[axis])?,
            processes: not_negative("grid size", grid[axis])?,
            distribution: distribution(kinds[axis], arguments[axis])?,
        })
    };
    let (axes, order) = ((0..n).map(axis).collect::<Result<Vec<_>>>()?, storage_order(order)?);
    derive(old, new, contents, |old| Datatype::darray(rank as usize, &axes, order, old))
}

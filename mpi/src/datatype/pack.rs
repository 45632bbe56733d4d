//! Packing in the machine's own representation, which is the items' bytes with no header.

use farside_core::datatype::Datatype;

use super::MPI_Datatype;
use crate::comm::MPI_Comm;
use crate::datatype::buffer::buffer;
use crate::prelude::*;

/// The count and the datatype of items whose size and bounds do not overflow.
pub(super) fn check_items<'call>(
    base: *const u8,
    count: i64,
    datatype: MPI_Datatype,
) -> Result<(usize, &'call Datatype)> {
    let items = buffer(base, count, datatype)?;
    let fits = items.datatype.layout().span(items.count).is_some();
    ensure!(fits, MPI_ERR_COUNT, "{count} items do not fit in memory");
    Ok((items.count, items.datatype))
}

/// The address of the next `len` bytes of a packed buffer. It moves `position` past them.
pub(super) fn claim(
    packed: *const u8,
    size: i64,
    position: Out<i64>,
    len: usize,
) -> Result<*mut u8> {
    let (size, start) = (length(size)?, position.get());
    ensure!(start >= 0, MPI_ERR_ARG, "the position {start} is negative");
    let start = start as usize;
    if len > 0 {
        ensure!(!packed.is_null(), MPI_ERR_BUFFER, "the packed buffer is a null pointer");
        ensure!(
            start + len <= size,
            MPI_ERR_TRUNCATE,
            "{len} bytes at position {start} overrun a packed buffer of {size}"
        );
        position.set((start + len) as i64);
    }
    Ok(packed.cast_mut().wrapping_add(start))
}

/// Stores the size of `count` items, or `MPI_UNDEFINED` if it does not fit.
pub(super) fn store_size(count: i64, item_size: usize, size: Out<i64>) -> Result<()> {
    length(count)?;
    size.set(count.checked_mul(item_size as i64).unwrap_or(UNDEFINED_COUNT));
    Ok(())
}

pub fn MPI_Pack(
    items: *const u8,
    count: i64,
    datatype: MPI_Datatype,
    packed: *mut u8,
    size: i64,
    position: Out<i64>,
    comm: MPI_Comm,
) -> Result<()> {
    comm.get()?;
    let (count, datatype) = check_items(items, count, datatype)?;
    let len = count * datatype.size();
    let to = claim(packed, size, position, len)?;
    // SAFETY: the program passes the items, and `claim` found room for them in its buffer.
    unsafe { datatype.layout().cursor(count).pack(items, to, len) };
    Ok(())
}

pub fn MPI_Unpack(
    packed: *const u8,
    size: i64,
    position: Out<i64>,
    items: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
) -> Result<()> {
    comm.get()?;
    let (count, datatype) = check_items(items, count, datatype)?;
    let len = count * datatype.size();
    let from = claim(packed, size, position, len)?;
    // SAFETY: the program passes room for the items, and `claim` found them in its buffer.
    unsafe { datatype.layout().cursor(count).unpack(items, from, len) };
    Ok(())
}

pub fn MPI_Pack_size(
    count: i64,
    datatype: MPI_Datatype,
    comm: MPI_Comm,
    size: Out<i64>,
) -> Result<()> {
    comm.get()?;
    store_size(count, datatype.get()?.datatype.size(), size)
}

//! Packing in the machine's own representation, which is the items' bytes with no header.

use farside_collectives::Buffer;

use super::MPI_Datatype;
use crate::comm::MPI_Comm;
use crate::datatype::buffer::{buffer, note_load, note_store};
use crate::prelude::*;

/// Items whose size and bounds do not overflow.
pub(super) fn check_items<'call>(
    base: *const u8,
    count: i64,
    datatype: MPI_Datatype,
) -> Result<Buffer<'call>> {
    let items = buffer(base, count, datatype)?;
    let fits = items.datatype.layout().span(items.count).is_some();
    ensure!(fits, MPI_ERR_COUNT, "{count} items do not fit in memory");
    Ok(items)
}

/// Tells the checker that this call turns one buffer into the other.
#[inline]
pub(super) fn note_copy(from: Buffer, to: Buffer) {
    note_load(from);
    note_store(to, to.len());
}

/// The next `len` bytes of a packed buffer. It moves `position` past them.
pub(super) fn claim(
    packed: *const u8,
    size: i64,
    position: Out<i64>,
    len: usize,
) -> Result<Buffer<'static>> {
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
    Ok(Buffer::bytes(packed.cast_mut().wrapping_add(start), len))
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
    let items = check_items(items, count, datatype)?;
    let to = claim(packed, size, position, items.len())?;
    note_copy(items, to);
    // SAFETY: the program passes the items, and `claim` found room for them in its buffer.
    unsafe { items.datatype.layout().cursor(items.count).pack(items.base, to.base, to.count) };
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
    let items = check_items(items, count, datatype)?;
    let from = claim(packed, size, position, items.len())?;
    note_copy(from, items);
    // SAFETY: the program passes room for the items, and `claim` found them in its buffer.
    unsafe {
        items.datatype.layout().cursor(items.count).unpack(items.base, from.base, from.count)
    };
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

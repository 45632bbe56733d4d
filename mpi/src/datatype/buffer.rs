//! The program's buffers: checks of their address, count and datatype, and of the library's use of them.

use farside_collectives::Buffer;
use farside_core::datatype::Datatype;

use super::MPI_Datatype;
use crate::prelude::*;
use crate::runtime::checker;

/// Items at an address that this rank may never touch. No items need no datatype.
#[inline(always)]
pub fn items<'call>(base: *const u8, count: i64, datatype: MPI_Datatype) -> Result<Buffer<'call>> {
    let (base, count) = (base.cast_mut(), length(count)?);
    let datatype = datatype.committed().or_else(|error| excuse(count, error))?;
    Ok(Buffer { base, count, datatype })
}

#[cold]
#[inline(never)]
fn excuse(count: usize, error: Error) -> Result<&'static Datatype> {
    if count == 0 { Ok(Buffer::EMPTY.datatype) } else { Err(error) }
}

/// Items that this rank reads or writes.
#[inline(always)]
pub fn buffer<'call>(base: *const u8, count: i64, datatype: MPI_Datatype) -> Result<Buffer<'call>> {
    let buffer = items(base, count, datatype)?;
    if base.addr() <= MPI_IN_PLACE.addr() {
        check_sentinel(base, buffer.count, buffer.datatype)?;
    }
    Ok(buffer)
}

/// A null base is `MPI_BOTTOM`, which needs a datatype of absolute addresses. It takes no
/// [`Buffer`], which every caller would then have to keep in memory.
#[cold]
fn check_sentinel(base: *const u8, count: usize, datatype: &Datatype) -> Result<()> {
    if count > 0 && datatype.size() > 0 {
        ensure!(base.is_null(), MPI_ERR_BUFFER, "this buffer cannot be MPI_IN_PLACE");
        ensure!(datatype.true_lower_bound() != 0, MPI_ERR_BUFFER, "the buffer is a null pointer");
    }
    Ok(())
}

/// Tells the checker that this call reads the items by itself, and not through a message or a window.
#[inline]
pub fn note_load(items: Buffer) {
    checker().inspect(|it| it.touches(items, items.len(), false));
}

/// The same if it writes their first `len` bytes.
#[inline]
pub fn note_store(items: Buffer, len: usize) {
    checker().inspect(|it| it.touches(items, len, true));
}

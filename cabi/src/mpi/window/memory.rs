//! Memory that neighbours can map, so that a window over it is as fast as an allocated one.

use std::collections::BTreeMap;

use farside_rma::raw::Block;
use parking_lot::Mutex;

use crate::mpi::info::Info;
use crate::mpi::prelude::*;
use crate::runtime;

/// By the address that the program was given.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// The alignment that the standard's hint asks for, or 1.
pub fn alignment(info: &Info) -> usize {
    let asked = info.get("mpi_minimum_memory_alignment").and_then(|value| value.parse().ok());
    asked.filter(|bytes: &usize| bytes.is_power_of_two()).unwrap_or(1)
}

pub fn MPI_Alloc_mem(size: isize, info: MPI_Info, base: Out<*mut u8>) -> Result<()> {
    ensure!(size >= 0, MPI_ERR_ARG, "the size {size} is negative");
    let alignment = alignment(&info.contents()?);
    let slack = if alignment > Block::ALIGNMENT { alignment } else { 0 };
    let block = runtime::get()?.endpoint().allocate(size.max(1) as usize + slack)?;
    let start = block.start().wrapping_add(block.start().align_offset(alignment));
    BLOCKS.lock().insert(start.addr(), block);
    base.set(start);
    Ok(())
}

pub fn MPI_Free_mem(base: *mut u8) -> Result<()> {
    let block = BLOCKS.lock().remove(&base.addr());
    let is_known = block.is_some() || base.is_null();
    ensure!(is_known, MPI_ERR_BASE, "{base:p} is not the start of memory from MPI_Alloc_mem");
    Ok(())
}

//! Memory that neighbours can map, so that a window over it is as fast as an allocated one.

use std::collections::BTreeMap;

use farside_rma::Block;
use parking_lot::Mutex;

use crate::info::{Info, MPI_Info};
use crate::prelude::*;
use crate::runtime;

/// Each with its length, by the address that the program was given.
static BLOCKS: Mutex<BTreeMap<usize, (usize, Block)>> = Mutex::new(BTreeMap::new());
static SPARES: Mutex<Spares> = Mutex::new(Spares(Vec::new()));

/// The lengths that were freed last, oldest first. One that is freed again keeps its block.
///
/// Allocating commits every page, which costs a program that takes a large buffer for each call, and
/// touches little of it, far more than `malloc` would.
struct Spares(Vec<(usize, Option<Block>)>);

impl Spares {
    /// The arena itself keeps the pages of a shorter block.
    const SHORTEST: usize = 64 << 10;
    const MOST_LENGTHS: usize = 8;
    const MOST_BYTES: usize = 128 << 20;

    fn take(&mut self, len: usize) -> Option<Block> {
        self.0.iter_mut().find(|it| it.0 == len)?.1.take()
    }

    fn give(&mut self, len: usize, block: Block) {
        if len < Self::SHORTEST {
            return;
        }
        let is_repeated = self.0.extract_if(.., |it| it.0 == len).count() != 0;
        let kept: usize = self.0.iter().filter(|it| it.1.is_some()).map(|it| it.0).sum();
        self.0.push((len, (is_repeated && kept + len <= Self::MOST_BYTES).then_some(block)));
        if self.0.len() > Self::MOST_LENGTHS {
            self.0.remove(0);
        }
    }
}

fn allocate(len: usize) -> Result<Block> {
    let endpoint = runtime::get()?.endpoint();
    if let Some(block) = SPARES.lock().take(len) {
        return Ok(block);
    }
    endpoint.allocate(len).or_else(|_| {
        SPARES.lock().0.clear();
        Ok(endpoint.allocate(len)?)
    })
}

/// The alignment that the standard's hint asks for, or 1.
pub fn alignment(info: &Info) -> usize {
    let asked = info.get("mpi_minimum_memory_alignment").and_then(|value| value.parse().ok());
    asked.filter(|bytes: &usize| bytes.is_power_of_two()).unwrap_or(1)
}

pub fn MPI_Alloc_mem(size: isize, info: MPI_Info, base: Out<*mut u8>) -> Result<()> {
    ensure!(size >= 0, MPI_ERR_ARG, "the size {size} is negative");
    let alignment = alignment(&info.contents()?);
    let slack = if alignment > Block::ALIGNMENT { alignment } else { 0 };
    let len = size.max(1) as usize + slack;
    let block = allocate(len)?;
    let start = block.start().wrapping_add(block.start().align_offset(alignment));
    BLOCKS.lock().insert(start.addr(), (len, block));
    base.set(start);
    Ok(())
}

pub fn MPI_Free_mem(base: *mut u8) -> Result<()> {
    if runtime::is_forked() {
        return Ok(());
    }
    let block = BLOCKS.lock().remove(&base.addr());
    let is_known = block.is_some() || base.is_null();
    ensure!(is_known, MPI_ERR_BASE, "{base:p} is not the start of memory from MPI_Alloc_mem");
    block.into_iter().for_each(|(len, block)| SPARES.lock().give(len, block));
    Ok(())
}

//! Memory that neighbours can map, so that a window over it is as fast as an allocated one.

use std::collections::BTreeMap;

use farside_rma::Block;
use parking_lot::{Mutex, MutexGuard};

use crate::info::{Info, MPI_Info};
use crate::prelude::*;
use crate::runtime;

static MEMORY: Mutex<Memory> = Mutex::new(Memory {
    in_use: BTreeMap::new(),
    small: [const { Vec::new() }; _],
    small_bytes: 0,
    large: Vec::new(),
});

/// Blocks up to this long come in size classes, four to each power of two.
const LONGEST_SMALL: usize = 64 << 10;
const MOST_SMALL_BYTES: usize = 8 << 20;
const MOST_LARGE_LENGTHS: usize = 8;
const MOST_LARGE_BYTES: usize = 128 << 20;

/// Allocating a block commits every page, which costs far more than `malloc` would. So freed blocks
/// are kept for the next call.
struct Memory {
    /// By the address that the program was given.
    in_use: BTreeMap<usize, Block>,
    small: [Vec<Block>; class_of(LONGEST_SMALL).0 + 1],
    small_bytes: usize,
    /// The lengths that were freed last, oldest first. One that is freed again keeps its block.
    large: Vec<(usize, Option<Block>)>,
}

/// The size class of a small block, and its length.
const fn class_of(len: usize) -> (usize, usize) {
    let last = (len - 1) | (Block::ALIGNMENT - 1);
    let shift = last.ilog2() - 2;
    (4 * shift as usize + (last >> shift) % 4, ((last >> shift) + 1) << shift)
}

impl Memory {
    fn take_spare(&mut self, len: usize) -> Option<Block> {
        if len > LONGEST_SMALL {
            return self.large.iter_mut().rfind(|it| it.0 == len)?.1.take();
        }
        self.small[class_of(len).0].pop().inspect(|block| self.small_bytes -= block.size())
    }

    fn keep_spare(&mut self, block: Block) {
        let len = block.size();
        if len > LONGEST_SMALL {
            let is_repeated = self
                .large
                .iter()
                .position(|it| it.0 == len)
                .map(|at| self.large.remove(at))
                .is_some();
            let kept: usize = self.large.iter().filter(|it| it.1.is_some()).map(|it| it.0).sum();
            self.large
                .push((len, (is_repeated && kept + len <= MOST_LARGE_BYTES).then_some(block)));
            if self.large.len() > MOST_LARGE_LENGTHS {
                self.large.remove(0);
            }
        } else if self.small_bytes + len <= MOST_SMALL_BYTES {
            self.small_bytes += len;
            self.small[class_of(len).0].push(block);
        }
    }
}

#[cold]
fn allocate(len: usize) -> Result<Block> {
    let (endpoint, len) =
        (runtime::get()?.endpoint(), if len > LONGEST_SMALL { len } else { class_of(len).1 });
    endpoint.allocate(len).or_else(|_| {
        let memory = &mut *MEMORY.lock();
        (memory.small, memory.small_bytes, memory.large) =
            ([const { Vec::new() }; _], 0, Vec::new());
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
    let alignment = if info == MPI_Info::NULL { 1 } else { alignment(&info.contents()?) };
    let slack = if alignment > Block::ALIGNMENT { alignment } else { 0 };
    let (len, mut memory) = (size.max(1) as usize + slack, MEMORY.lock());
    let block = match memory.take_spare(len) {
        Some(block) => block,
        None => MutexGuard::unlocked(&mut memory, || allocate(len))?,
    };
    let start = block.start().wrapping_add(block.start().align_offset(alignment));
    memory.in_use.insert(start.addr(), block);
    base.set(start);
    Ok(())
}

pub fn MPI_Free_mem(base: *mut u8) -> Result<()> {
    if runtime::is_forked() || base.is_null() {
        return Ok(());
    }
    let mut memory = MEMORY.lock();
    let block = memory.in_use.remove(&base.addr());
    let block = block.ok_or_else(|| {
        error!(MPI_ERR_BASE, "{base:p} is not the start of memory from MPI_Alloc_mem")
    })?;
    if let Some(checker) = runtime::checker() {
        MutexGuard::unlocked(&mut memory, || checker.will_free(block.start().addr(), block.size()));
    }
    memory.keep_spare(block);
    Ok(())
}

//! The buffers through which the ranks of a communicator on one node exchange a collective's data.
//!
//! Each rank has a ring of *slots* that all others map. In each *round* every rank fills its next slot
//! and stamps it, and then reads the slots that it needs. So a rank's stamp also says that it has
//! finished with the round before the last, which is all the flow control there is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use farside_core::{Group, Rank};
use farside_rma::Block;
use farside_rma::one_sided::{Descriptor, Endpoint};
use parking_lot::Mutex;

/// The bytes of data in a slot.
pub(super) const CAPACITY: usize = 32 << 10;
pub(super) const SLOTS: u32 = 16;
const LINE: usize = 64;
/// Slots never share a pair of cache lines, and their first lines fall in different sets of a cache.
const SLOT_LEN: usize = 2 * LINE + CAPACITY;
/// Before the slots, a word counts the other ranks that have let go of the block.
const BLOCK_LEN: usize = 2 * LINE + SLOTS as usize * SLOT_LEN;
/// How many communicators of a rank have buffers at once.
const MOST_BLOCKS: usize = 8;

/// The start of a slot. Relaxed but for the stamp, which publishes the rest.
#[repr(C)]
pub(super) struct Header {
    /// The last round in which the slot was filled. It wraps.
    pub stamp: AtomicU32,
    pub digest: AtomicU32,
    /// The length that all ranks must agree on.
    pub len: AtomicU64,
}

/// One slot of one rank.
#[derive(Clone, Copy)]
pub(super) struct Slot(*mut u8);

impl Slot {
    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: slots are made only from buffers that the caller's communicator keeps mapped.
        unsafe { &*self.0.cast() }
    }

    /// Where `len` bytes of data are. A few share the header's line.
    #[inline(always)]
    pub fn data(self, len: usize) -> *mut u8 {
        self.0.wrapping_add(if len <= LINE - size_of::<Header>() {
            size_of::<Header>()
        } else {
            LINE
        })
    }
}

/// One rank's blocks, of all communicators.
#[derive(Default)]
pub(crate) struct Quota {
    /// Relaxed: it guards no memory.
    in_use: AtomicUsize,
    /// Those of freed communicators, with the number of ranks that must let go first.
    retired: Mutex<Vec<(Block, usize)>>,
}

impl Quota {
    /// A block for one more communicator, unless there are too many.
    pub fn allocate(self: &Arc<Self>, endpoint: &Endpoint) -> Option<OwnBlock> {
        let mut retired = self.retired.lock();
        retired.retain(|(block, ranks)| {
            // SAFETY: the blocks are ours. Acquire: pairs with the drop of the others' buffers.
            unsafe { leavers(block.start()) }.load(Ordering::Acquire) < *ranks
        });
        let has_room = self.in_use.load(Ordering::Relaxed) + retired.len() < MOST_BLOCKS;
        let block = has_room.then(|| endpoint.allocate_zeroed(BLOCK_LEN).ok())??;
        self.in_use.fetch_add(1, Ordering::Relaxed);
        Some(OwnBlock { block: Some(block), readers: 0, quota: Arc::clone(self) })
    }
}

/// # Safety
/// A block starts there, and stays for `'a`.
unsafe fn leavers<'a>(block: *mut u8) -> &'a AtomicUsize {
    // SAFETY: passed on from the caller.
    unsafe { AtomicUsize::from_ptr(block.cast()) }
}

/// This rank's slots. They outlast it until their readers have let go.
pub(crate) struct OwnBlock {
    block: Option<Block>,
    readers: usize,
    quota: Arc<Quota>,
}

impl OwnBlock {
    pub fn memory(&self) -> &Block {
        self.block.as_ref().expect("only the drop takes it")
    }
}

impl Drop for OwnBlock {
    fn drop(&mut self) {
        self.quota.retired.lock().extend(self.block.take().map(|block| (block, self.readers)));
        self.quota.in_use.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Our addresses for the blocks of all ranks, if each has one that we can map.
pub(crate) fn map_all(
    endpoint: &Endpoint,
    group: &Group,
    descriptors: &[Descriptor],
) -> Option<Box<[usize]>> {
    let map = |(peer, descriptor): (Rank, &Descriptor)| {
        let memory = (descriptor.size() == BLOCK_LEN)
            .then(|| endpoint.open(peer, descriptor, endpoint.domain_with(peer)));
        memory?.ok()?.mapped().map(<*mut u8>::expose_provenance)
    };
    group.iter().zip(descriptors).map(map).collect()
}

/// The slots of all ranks of one communicator.
pub(crate) struct SharedBuffers {
    blocks: Box<[usize]>,
    /// The last that this rank has begun. Relaxed: collectives on one communicator come in an order.
    pub(super) round: AtomicU32,
    _own: OwnBlock,
}

impl SharedBuffers {
    /// # Safety
    /// The addresses are from [`map_all`], and every rank of the group makes its buffers too.
    pub unsafe fn new(mut own: OwnBlock, blocks: Box<[usize]>) -> Self {
        own.readers = blocks.len();
        Self { blocks, round: 0.into(), _own: own }
    }

    #[inline(always)]
    pub(super) fn slot(&self, rank: Rank, round: u32) -> Slot {
        let offset = 2 * LINE + (round % SLOTS) as usize * SLOT_LEN;
        Slot(std::ptr::with_exposed_provenance_mut(self.blocks[rank] + offset))
    }
}

impl Drop for SharedBuffers {
    fn drop(&mut self) {
        for &block in &self.blocks {
            // SAFETY: its owner keeps it until this has happened. Release: we have finished reading.
            unsafe { leavers(std::ptr::with_exposed_provenance_mut(block)) }
                .fetch_add(1, Ordering::Release);
        }
    }
}

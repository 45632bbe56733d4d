//! The ways for local bytes to reach the device: from memory that is registered anyway, through a
//! staging buffer, paged on demand, or pinned for one transfer.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use farside_core::Result;
use parking_lot::RwLock;

use super::paging::Paging;
use super::sys::{self, Domain, Region, ibv_access_flags, ibv_sge};
use crate::contract::Piece;
use crate::net::memlock;
use crate::net::pages::{self, Pages};
use crate::net::staging::{Buffer, Pool};

/// Up to here a copy costs less than pinning and unpinning.
pub(super) const MOST_STAGED: usize = 256 << 10;

/// What the device does with local bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
}

/// One rank's registered memory.
pub(super) struct Memory {
    pub domain: Domain,
    /// By ascending size.
    pools: [Pool<Region>; 3],
    /// What peers may reach, by start and remote key.
    exposed: RwLock<BTreeMap<(usize, u32), Exposed>>,
    paging: Paging,
}

struct Exposed {
    end: usize,
    writable: bool,
    claim: Claim,
}

/// What keeps an exposed region's key valid. Transfers borrow the region without one.
#[derive(Clone)]
pub(super) struct Claim {
    // Declared first: a claim that is being dropped looks like a transfer, never the reverse.
    count: Arc<()>,
    pub region: Arc<Region>,
}

impl Claim {
    /// Whether transfers still use a region that has been withdrawn.
    pub(super) fn is_borrowed(&self) -> bool {
        Arc::strong_count(&self.region) > Arc::strong_count(&self.count)
    }
}

impl Memory {
    /// Pins the first buffers, so that a request of `max_request` bytes never fails for want of one.
    pub(super) fn new(domain: Domain, max_request: usize, may_page: bool) -> Result<Self> {
        let pools = [
            Pool::new(max_request, 16, 16),
            Pool::new(64 << 10, 4, 8),
            Pool::new(MOST_STAGED, 1, 8),
        ];
        let memory =
            Self { domain, pools, exposed: RwLock::default(), paging: Paging::new(may_page) };
        memory.stage(max_request)?;
        Ok(memory)
    }

    /// A buffer for `len` bytes, at most [`MOST_STAGED`], or `None` while all are in use.
    pub(super) fn stage(&self, len: usize) -> Result<Option<Buffer<Region>>> {
        let pool = self.pools.iter().find(|pool| len <= pool.size()).expect("the length is capped");
        pool.take(|start, len| {
            // SAFETY: a pool drops a slab's registration before its pages.
            unsafe { self.domain.register(start, len, sys::IBV_ACCESS_LOCAL_WRITE) }
                .map_err(|cause| memlock::explain("register staging buffers", cause))
        })
    }

    /// Registers memory for peers, and says whether they may write to it.
    ///
    /// # Safety
    /// The memory stays mapped until the region has been withdrawn and dropped.
    pub(super) unsafe fn expose(
        &self,
        start: *mut u8,
        len: usize,
        access: ibv_access_flags,
    ) -> Result<(Claim, bool)> {
        // SAFETY: the caller vouches for the memory.
        let register = |access| unsafe { self.domain.register(start, len, access) };
        let memory = Piece { start, len };
        // A file that may be written faults too, and is better left to the agent.
        let is_for_gets = || pages::is_read_only(memory) || !pages::is_in_shared_file(memory);
        let (region, writable) = match register(access) {
            Err(cause) if cause.raw_os_error() == Some(libc::EFAULT) && is_for_gets() => {
                (register(sys::IBV_ACCESS_REMOTE_READ), false)
            }
            region => (region, true),
        };
        let region = Arc::new(region.map_err(|cause| {
            let what = format_args!("register {len} bytes with the RDMA device");
            pages::refusal(memory, memlock::explain(what, cause))
        })?);
        let claim = Claim { count: Arc::default(), region };
        let entry = Exposed { end: start as usize + len, writable, claim: claim.clone() };
        self.exposed.write().insert((start as usize, claim.region.remote_key()), entry);
        Ok((claim, writable))
    }

    /// Stops lending an exposed region to new transfers.
    pub(super) fn withdraw(&self, start: usize, region: &Region) {
        self.exposed.write().remove(&(start, region.remote_key()));
    }

    /// An exposed region that covers `piece`.
    pub(super) fn covering(&self, piece: Piece, to: Use) -> Option<Arc<Region>> {
        self.find(piece, to, |claim| claim.region.clone())
    }

    /// A claim on an exposed region that covers `piece`.
    pub(super) fn share(&self, piece: Piece) -> Option<Claim> {
        self.find(piece, Use::Read, Claim::clone)
    }

    /// A lasting region from which peers may read `piece`, if that is often wanted.
    pub(super) fn page_for_gets(&self, piece: Piece) -> Option<Arc<Region>> {
        self.paging.region_for(&self.domain, piece, sys::IBV_ACCESS_REMOTE_READ)
    }

    fn find<T>(&self, piece: Piece, to: Use, take: impl FnOnce(&Claim) -> T) -> Option<T> {
        // Regions may nest, so the nearest is not always the one. A miss only costs a copy.
        const TRIES: usize = 4;
        let start = piece.start as usize;
        let exposed = self.exposed.read();
        (exposed.range(..=(start, u32::MAX)).rev().take(TRIES))
            .find(|(_, it)| start + piece.len <= it.end && (it.writable || to == Use::Read))
            .map(|(_, it)| take(&it.claim))
    }

    /// Registers `piece` for a transfer.
    ///
    /// # Safety
    /// It stays mapped until the region drops.
    pub(super) unsafe fn pin(&self, piece: Piece, to: Use) -> io::Result<Arc<Region>> {
        let access = if to == Use::Write { sys::IBV_ACCESS_LOCAL_WRITE } else { 0 };
        if let Some(region) = self.paging.region_for(&self.domain, piece, access) {
            return Ok(region);
        }
        // SAFETY: the caller vouches for the memory.
        unsafe { self.domain.register(piece.start, piece.len, access) }.map(Arc::new)
    }
}

/// An array of registered slots that lasts as long as its queue.
pub(super) struct Slots {
    // Declared first: deregistered before the pages go.
    pub region: Region,
    pages: Pages,
    size: usize,
}

impl Slots {
    pub(super) fn new(
        domain: &Domain,
        count: usize,
        size: usize,
        access: ibv_access_flags,
    ) -> Result<Self> {
        let pages = Pages::new(count * size)?;
        let access = access | sys::IBV_ACCESS_LOCAL_WRITE;
        // SAFETY: the pages are ours, and outlive the region.
        let region = unsafe { domain.register(pages.start(), count * size, access) }
            .map_err(|cause| memlock::explain("register a queue's buffers", cause))?;
        Ok(Self { region, pages, size })
    }

    #[inline]
    pub(super) fn start(&self, index: usize) -> *mut u8 {
        self.pages.start().wrapping_add(index * self.size)
    }

    /// Names the first `len` bytes of a slot in a work request.
    #[inline]
    pub(super) fn span(&self, index: usize, len: usize) -> ibv_sge {
        self.region.span(self.start(index), len)
    }
}

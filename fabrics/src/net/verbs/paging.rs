//! Registrations for the application's buffers that come back again and again.
//!
//! They are made with on-demand paging, so they pin nothing and are never stale: the kernel tells the
//! device when a page goes. The device's first touch of a page is slow, so a buffer must first show
//! that it returns.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::sys::{self, Domain, Region, ibv_access_flags};
use crate::contract::Piece;

/// How many buffers are remembered.
const REMEMBERED: usize = 64;
/// The use from which a buffer has a lasting registration.
const LASTING_USE: u32 = 3;

pub(super) struct Paging {
    /// The most recently used is first. `None` if the device cannot page.
    buffers: Mutex<Option<VecDeque<Buffer>>>,
}

struct Buffer {
    /// Its address, its length and what the device may do. Paging in for writes fails on read-only
    /// memory, so a registration has no more rights than its use needs.
    identity: (usize, usize, ibv_access_flags),
    uses: u32,
    region: Option<Arc<Region>>,
}

impl Paging {
    pub(super) fn new(is_wanted: bool) -> Self {
        Self { buffers: is_wanted.then(VecDeque::new).into() }
    }

    /// Counts a use of `piece`, and returns its lasting registration if it has earned one.
    pub(super) fn region_for(
        &self,
        domain: &Domain,
        piece: Piece,
        access: ibv_access_flags,
    ) -> Option<Arc<Region>> {
        let (mut state, identity) = (self.buffers.lock(), (piece.start.addr(), piece.len, access));
        let buffers = state.as_mut()?;
        let known = buffers.iter().position(|it| it.identity == identity);
        let new = Buffer { identity, uses: 0, region: None };
        let mut buffer = known.and_then(|index| buffers.remove(index)).unwrap_or(new);
        buffer.uses = buffer.uses.saturating_add(1);
        if buffer.uses == LASTING_USE {
            let access = access | sys::IBV_ACCESS_ON_DEMAND;
            // SAFETY: such a region holds addresses, not pages, so they may be unmapped under it. Its
            // key is used only while a caller lends the memory.
            match unsafe { domain.register(piece.start, piece.len, access) } {
                Ok(region) => buffer.region = Some(Arc::new(region)),
                // Drivers differ in how they say that they cannot.
                Err(_) => return state.take().and(None),
            }
        }
        buffers.truncate(REMEMBERED - 1);
        buffers.push_front(buffer);
        buffers[0].region.clone()
    }
}

//! How an origin learns a target's side of a window, the first time it touches that target.
//!
//! Each rank keeps a small table in its bootstrap segment, which origins read with one get. A window
//! whose slot is taken is looked up through the target's agent instead.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use farside_core::arch::copy_racy;
use farside_core::{Group, Rank, Result};
use farside_fabrics::Job;
use farside_fabrics::endpoint::{Descriptor, Endpoint};
use parking_lot::Mutex;

use crate::control::Geometry;
use crate::name::{WindowId, parts_of, window_id};
use crate::wire::{Header, Kind};

const SLOTS: usize = 32;

/// One rank's side of one window.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WindowDescriptor {
    pub(crate) window: WindowId,
    pub(crate) unit: u64,
    pub(crate) geometry: Geometry,
    pub(crate) control: Descriptor,
    /// The exposure that holds the rank's memory, which in a shared window is another rank's.
    pub(crate) memory: Descriptor,
    /// That rank's index in the window.
    pub(crate) memory_owner: u64,
    pub(crate) offset: u64,
    pub(crate) size: u64,
}

pub(crate) struct Directory {
    /// Where the table starts in the bootstrap segment.
    offset: usize,
    occupants: Mutex<[WindowId; SLOTS]>,
    created: AtomicU64,
}

impl Directory {
    pub(crate) fn after(bootstrap_len: usize) -> Self {
        let offset = bootstrap_len.next_multiple_of(128);
        Self { offset, occupants: Mutex::new([0; SLOTS]), created: AtomicU64::new(0) }
    }

    pub(crate) fn end(&self) -> usize {
        self.offset_of(SLOTS)
    }

    /// An id that no other rank or call gives.
    pub(crate) fn new_id(&self, job: &Job, group: &Group) -> WindowId {
        // Relaxed: the count only has to be unique.
        let serial = self.created.fetch_add(1, Ordering::Relaxed) + 1;
        if job.has_foreigners(group) {
            job.random_id(serial) | 1 << 63
        } else {
            window_id(job.rank, serial)
        }
    }

    pub(crate) fn publish(&self, endpoint: &Endpoint, descriptor: &WindowDescriptor) {
        let slot = slot_of(descriptor.window);
        let mut occupants = self.occupants.lock();
        if occupants[slot] == 0 {
            occupants[slot] = descriptor.window;
            let (to, descriptor) =
                (endpoint.bootstrap().wrapping_add(self.offset_of(slot)), bytes_of(descriptor));
            // SAFETY: the slot lies in the bootstrap segment, and is ours while we occupy it.
            unsafe { copy_racy(to, descriptor.as_ptr(), descriptor.len()) };
        }
    }

    /// Frees the slot. The old descriptor stays there, but nobody will ask for its id again.
    pub(crate) fn withdraw(&self, window: WindowId) {
        let occupant = &mut self.occupants.lock()[slot_of(window)];
        if *occupant == window {
            *occupant = 0;
        }
    }

    /// The descriptor of `peer`, which has passed the window's creation.
    pub(crate) fn look_up(
        &self,
        endpoint: &Endpoint,
        peer: Rank,
        window: WindowId,
    ) -> Result<WindowDescriptor> {
        let mut descriptor = WindowDescriptor::zeroed();
        let offset = self.offset_of(slot_of(window));
        // SAFETY: a bootstrap segment is exposed for the whole job.
        unsafe {
            endpoint.at(endpoint.bootstrap_of(peer)?).read(offset, bytes_of_mut(&mut descriptor))
        }?;
        // A descriptor with our id is whole: it was written before the window's creation ended.
        if descriptor.window != window {
            let header = Header::new(Kind::Describe, window, 0);
            endpoint.call(peer, &[bytes_of(&header)], bytes_of_mut(&mut descriptor))?;
        }
        Ok(descriptor)
    }

    fn offset_of(&self, slot: usize) -> usize {
        self.offset + slot * size_of::<WindowDescriptor>()
    }
}

fn slot_of(window: WindowId) -> usize {
    let (maker, serial) = parts_of(window);
    (serial + maker * 7) as usize % SLOTS
}

//! The part of a window that the agent uses too.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use farside_core::PeerTable;
use farside_fabrics::endpoint::Domain;

use crate::atomics::cpu::MappedMemory;
use crate::atomics::lease::Leases;
use crate::atomics::slots::Slots;
use crate::control::{Control, OwnControl};
use crate::directory::WindowDescriptor;
use crate::posts::Posts;
use crate::regions::Regions;
use crate::target::TargetList;

pub(crate) struct Served {
    pub(crate) descriptor: WindowDescriptor,
    pub(crate) domain: Domain,
    pub(crate) control: OwnControl,
    /// For the threads that serve requests.
    slots: Slots,
    pub(crate) posts: Posts,
    pub(crate) regions: Regions,
    /// Our leases on each target, in the NIC's domain.
    pub(crate) leases: PeerTable<Arc<Leases>>,
    /// How many of the window's barriers this rank has entered.
    pub(crate) barriers: AtomicU64,
    pub(crate) targets: TargetList,
}

impl Served {
    /// # Safety
    /// The descriptor is this rank's, and its control block outlives every use of the result.
    pub(crate) unsafe fn new(descriptor: WindowDescriptor, domain: Domain) -> Self {
        let start = std::ptr::with_exposed_provenance_mut(descriptor.control.address() as usize);
        // SAFETY: passed on from the caller.
        let (control, slots) = unsafe {
            (OwnControl::new(start), Slots::new(Control::gate(start, descriptor.geometry), 0))
        };
        let (posts, (regions, leases, barriers, targets)) =
            (Posts::new(control), Default::default());
        Self { descriptor, domain, control, slots, posts, regions, leases, barriers, targets }
    }

    /// This rank's memory at `base`, for updates on behalf of others.
    pub(crate) fn own_memory(&self, base: *mut u8) -> MappedMemory<'_> {
        let geometry = self.descriptor.geometry;
        // SAFETY: the control block has this geometry, and outlives `self`.
        let gate = unsafe { Control::gate(self.control.start(), geometry) };
        MappedMemory { gate, geometry, base, slots: &self.slots }
    }
}

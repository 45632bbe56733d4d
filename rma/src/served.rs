//! The part of a window that the agent uses too.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use farside_core::{Group, Lock, PeerTable, Rank};
use farside_fabrics::endpoint::Domain;
use parking_lot::Mutex;

use crate::atomics::cpu::MappedMemory;
use crate::atomics::lease::Leases;
use crate::atomics::slots::{Holder, Slots};
use crate::control::{Control, OwnControl};
use crate::directory::WindowDescriptor;
use crate::posts::Posts;
use crate::regions::Regions;
use crate::target::TargetList;

pub(crate) struct Served {
    pub(crate) descriptor: WindowDescriptor,
    pub(crate) group: Group,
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
    /// In a job that survives deaths, the origins that have completed in this exposure epoch.
    pub(crate) completed: Lock<BTreeSet<Rank>>,
    /// The job rank that has revoked the window, and whether this one has told the others.
    pub(crate) revoked_by: OnceLock<Rank>,
    pub(crate) has_spread: AtomicBool,
    /// Whether this rank has retired the window, so that the others' gates may go at any moment. It is
    /// locked while the dead are evicted from them.
    pub(crate) has_left_gates: Mutex<bool>,
    /// Whether this rank has touched the others' memory for the last time.
    pub(crate) is_retired: AtomicBool,
}

impl Served {
    /// # Safety
    /// The descriptor is this rank's, and its control block outlives every use of the result.
    pub(crate) unsafe fn new(descriptor: WindowDescriptor, group: Group, domain: Domain) -> Self {
        let start = std::ptr::with_exposed_provenance_mut(descriptor.control.address() as usize);
        // SAFETY: passed on from the caller.
        let (control, slots) = unsafe {
            (
                OwnControl::new(start),
                Slots::new(Control::gate(start, descriptor.geometry), Holder::SERVICE),
            )
        };
        let (posts, (regions, leases, barriers, targets)) =
            (Posts::new(control), Default::default());
        let (completed, revoked_by, has_spread, has_left_gates, is_retired) = Default::default();
        Self {
            descriptor,
            group,
            domain,
            control,
            slots,
            posts,
            regions,
            leases,
            barriers,
            targets,
            completed,
            revoked_by,
            has_spread,
            has_left_gates,
            is_retired,
        }
    }

    /// This rank's memory at `base`, for updates on behalf of others.
    pub(crate) fn own_memory(&self, base: *mut u8) -> MappedMemory<'_> {
        let geometry = self.descriptor.geometry;
        // SAFETY: the control block has this geometry, and outlives `self`.
        let gate = unsafe { Control::gate(self.control.start(), geometry) };
        MappedMemory { gate, geometry, base, slots: &self.slots }
    }
}

//! The layout of the control block: the library's own words, which each rank of a window keeps
//! beside its data for the others to read and update. All zeros is its first state.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use crossbeam_utils::CachePadded;
use farside_core::Rank;
use farside_fabrics::endpoint::Domain;

use crate::atomics::gate::{Gate, Slot, Stripe};
use crate::atomics::slots;

/// How many stripes a target's memory is interleaved over.
pub(crate) const STRIPES: usize = 32;
/// How many origins that take leases a target knows by name.
pub(crate) const NAMED_HOLDERS: usize = 63;
/// How many neighbours can tell of their posts without a request.
pub(crate) const POST_WORDS: usize = 16;

/// The announcement slots follow it.
#[repr(C)]
pub(crate) struct Control {
    /// The reader-writer lock of passive-target epochs.
    lock: CachePadded<AtomicU64>,
    /// How many access epochs on this rank have been completed.
    completions: CachePadded<AtomicU64>,
    /// Counts of neighbours' exposure epochs for this rank.
    posts: CachePadded<[AtomicU64; POST_WORDS]>,
    /// The barrier's flags: two for each round, used in turn.
    barrier: [[AtomicU64; 2]; 24],
    /// How many origins have ever taken a lease here, then the first of them, as rank plus 1.
    holders: [AtomicU64; 1 + NAMED_HOLDERS],
    /// Each stripe's lock, gate and count of leases, in the NIC's domain.
    nic_stripes: [AtomicU64; STRIPES],
    /// Each stripe's lock and gate, in the CPUs' domain.
    stripes: [Stripe; STRIPES],
}

impl Control {
    pub(crate) const LOCK: usize = offset_of!(Self, lock);
    pub(crate) const COMPLETIONS: usize = offset_of!(Self, completions);
    pub(crate) const HOLDERS: usize = offset_of!(Self, holders);

    pub(crate) const fn barrier_flag(round: u32, generation: u64) -> usize {
        offset_of!(Self, barrier) + (2 * round as usize + generation as usize % 2) * 8
    }

    pub(crate) const fn post_word(target: Rank) -> usize {
        offset_of!(Self, posts) + target % POST_WORDS * 8
    }

    pub(crate) const fn nic_stripe(stripe: usize) -> usize {
        offset_of!(Self, nic_stripes) + stripe * 8
    }

    /// The gate of the control block at `start`.
    ///
    /// # Safety
    /// A control block of this geometry stays mapped there for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn gate<'a>(start: *mut u8, geometry: Geometry) -> Gate<'a> {
        let control = start.cast::<Self>();
        // SAFETY: the block holds a `Control` and then the slots, and both are all atomics.
        unsafe {
            let slots = std::slice::from_raw_parts(control.add(1).cast(), geometry.slots as usize);
            Gate { stripes: &(*control).stripes, slots }
        }
    }
}

/// This rank's control block.
#[derive(Clone, Copy)]
pub(crate) struct OwnControl(usize);

impl OwnControl {
    /// # Safety
    /// A control block stays at `start` for as long as any copy of the result is used.
    pub(crate) unsafe fn new(start: *mut u8) -> Self {
        Self(start.expose_provenance())
    }

    pub(crate) fn start(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < size_of::<Control>());
        // SAFETY: the word is in the control block, which `new` was promised is there.
        unsafe { AtomicU64::from_ptr(self.start().add(offset).cast()) }
    }
}

/// What differs between control blocks.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    /// Memory is interleaved over the stripes in granules of 2 to this power bytes.
    pub(crate) granule_shift: u32,
    /// The number of announcement slots.
    slots: u32,
}

impl Geometry {
    /// For `size` bytes, if that is known, and so many ranks on one node.
    pub(crate) fn new(domain: Domain, size: Option<usize>, neighbours: usize) -> Self {
        // Small granules keep a bulk operation out of the way of small ones nearby; large ones
        // spread the cost of the lock, which over a network is round trips.
        let granule_shift = match (domain, size) {
            (Domain::Nic, _) => 18,
            (Domain::Cpu, Some(size)) => (size / STRIPES).max(1).ilog2().clamp(12, 15),
            (Domain::Cpu, None) => 14,
        };
        let slots = if domain == Domain::Cpu { (1 + neighbours) * slots::ROW } else { 0 };
        Self { granule_shift, slots: slots as u32 }
    }

    /// The same, for ranks that cannot fence each other and so must always take the lock.
    pub(crate) fn without_slots(self) -> Self {
        Self { slots: 0, ..self }
    }

    /// The size of the control block.
    pub(crate) fn control_size(self) -> usize {
        size_of::<Control>() + self.slots as usize * size_of::<Slot>()
    }

    /// The stripe of the element that starts at `offset` of a window's memory or region.
    #[inline(always)]
    pub(crate) fn stripe_of(self, offset: usize) -> usize {
        (offset >> self.granule_shift) % STRIPES
    }

    /// The stripe of all elements that start from `first` to `last`, if they share a granule.
    #[inline(always)]
    pub(crate) fn sole_stripe_of(self, first: usize, last: usize) -> Option<usize> {
        ((first ^ last) >> self.granule_shift == 0).then(|| self.stripe_of(first))
    }
}

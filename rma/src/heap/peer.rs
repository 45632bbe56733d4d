//! From the address of our own copy of an object to a peer's.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable, bytes_of_mut};
use farside_core::datatype::Run;
use farside_core::{Error, Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Descriptor, Domain, Remote};

use super::{Heap, chunks};
use crate::atomics::cpu::MappedMemory;
use crate::control::{Control, Geometry};
use crate::window::Target;

/// What a rank publishes about its symmetric memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    /// All of its heap, for neighbours to map.
    pub(super) heap: Descriptor,
    pub(super) statics_start: u64,
}

/// What we know of one rank's symmetric memory. It is made on first touch.
pub(super) struct Peer {
    /// Our address for its heap, or 0.
    shared: usize,
    /// The same for the inlined paths, which stay shut while something watches.
    mapped: usize,
    /// Our address for its control block, or 0 unless our CPU may execute atomics on its heap.
    control: usize,
    geometry: Geometry,
    /// Its own address for its heap.
    heap: u64,
    /// What to add to the address of a static of ours.
    statics_shift: u64,
    /// Its statics and then its chunks. None is ever detached once a peer has learnt of it.
    areas: Box<[OnceLock<Arc<Remote>>]>,
    pub(super) is_unflushed: AtomicBool,
}

/// Bytes of one peer that are known to be symmetric.
pub(super) struct Span<'a> {
    heap: &'a Heap,
    pub(super) peer: &'a Peer,
    pub(super) target: &'a Target,
    /// The first byte's address in the peer's process.
    pub(super) address: u64,
    pub(super) len: usize,
    /// The segment of statics that holds them, unless the heap does.
    segment: Option<usize>,
}

impl Heap {
    /// Whether all of `len` bytes at `address` are symmetric.
    #[inline]
    pub fn contains(&self, address: *const u8, len: usize) -> bool {
        self.offset_of(address, len).is_some() || self.segment_of(address, len).is_some()
    }

    /// Our address for the copy that `rank` has of a symmetric byte, if we can load and store it.
    pub fn pointer(&self, address: *const u8, rank: Rank) -> Result<Option<*mut u8>> {
        let shared = self.span(address, 1, rank)?.peer.shared;
        let offset = self.offset_of(address, 1).filter(|_| shared != 0);
        let own = (rank == self.rank).then_some(address.cast_mut());
        Ok(offset.map(|offset| std::ptr::with_exposed_provenance_mut(shared + offset)).or(own))
    }

    /// Where in [`Self::window`] `rank` has its copy of `len` symmetric bytes.
    pub fn displacement(&self, address: *const u8, len: usize, rank: Rank) -> Result<isize> {
        Ok(self.span(address, len, rank)?.address as isize)
    }

    #[inline(always)]
    fn offset_of(&self, address: *const u8, len: usize) -> Option<usize> {
        let offset = address.addr().wrapping_sub(self.base);
        (len <= self.extent.load(Ordering::Relaxed).checked_sub(offset)?).then_some(offset)
    }

    fn segment_of(&self, address: *const u8, len: usize) -> Option<usize> {
        let holds =
            |it: &Range<usize>| it.contains(&address.addr()) && len <= it.end - address.addr();
        self.statics.iter().position(holds)
    }

    /// Our address for bytes of the heap of a neighbour that we have met. It calls nothing, and
    /// `rank` may be any number.
    #[inline(always)]
    pub fn mapped(&self, address: *const u8, len: usize, rank: Rank) -> Option<*mut u8> {
        let (offset, peer) = (self.offset_of(address, len)?, self.peers.get(rank)?);
        (peer.mapped != 0).then(|| std::ptr::with_exposed_provenance_mut(peer.mapped + offset))
    }

    /// [`Self::mapped`] for atomics: that rank's whole heap, and the offset in it.
    #[inline(always)]
    pub(super) fn for_cpu(
        &self,
        address: *const u8,
        len: usize,
        rank: Rank,
    ) -> Option<(MappedMemory<'_>, usize)> {
        let offset = self.offset_of(address, len)?;
        let &Peer { mapped, control, geometry, .. } =
            self.peers.get(rank).filter(|peer| peer.control != 0)?;
        let [base, control] = [mapped, control].map(std::ptr::with_exposed_provenance_mut);
        // SAFETY: this is our mapping of the control block, which lasts until the heap is freed.
        let gate = unsafe { Control::gate(control, geometry) };
        let seats = &self.window.targets.get(rank)?.seats;
        Some((MappedMemory { gate, geometry, base, seats }, offset))
    }

    pub(super) fn span(&self, address: *const u8, len: usize, rank: Rank) -> Result<Span<'_>> {
        let target = self.window.accessible(rank)?;
        let peer = self.peers.get_or_try_insert(rank, || self.meet(target))?;
        let (address, segment) = match self.offset_of(address, len) {
            Some(offset) => (peer.heap + offset as u64, None),
            None => {
                let segment = self.segment_of(address, len).ok_or_else(|| self.stray(address, len));
                ((address.addr() as u64).wrapping_add(peer.statics_shift), Some(segment?))
            }
        };
        Ok(Span { heap: self, peer, target, address, len, segment })
    }

    /// The area that holds an element of `rank`, and its offset there.
    pub(super) fn element(
        &self,
        address: *const u8,
        width: usize,
        rank: Rank,
    ) -> Result<(Span<'_>, &Remote, usize)> {
        let span = self.span(address, width, rank)?;
        let (area, offset) = span.area_at(span.address)?;
        ensure!(width <= area.size() - offset, Disp, "the element at {address:p} is misaligned");
        Ok((span, area, offset))
    }

    #[cold]
    fn stray(&self, address: *const u8, len: usize) -> Error {
        match self.contains(address, 1) {
            true => error!(RmaRange, "{len} bytes at {address:p} pass the end of symmetric memory"),
            false => error!(RmaRange, "{address:p} is not a symmetric address"),
        }
    }

    #[cold]
    fn meet(&self, target: &Target) -> Result<Peer> {
        let (endpoint, domain) = (self.endpoint(), self.window.served.domain);
        let mut card = Card::zeroed();
        let memory = &self.cards.target(target.rank)?.memory;
        // SAFETY: the cards stay exposed until every rank has freed the heap.
        unsafe { endpoint.read(memory, 0, bytes_of_mut(&mut card)) }?;
        let shared = endpoint.open(target.peer(), &card.heap, domain)?.mapped();
        let mapped = shared.filter(|_| !self.window.observed);
        let control = mapped.and(target.control.mapped()).filter(|_| domain == Domain::Cpu);
        let own_statics = self.statics.first().map_or(0, |first| first.start as u64);
        let areas = self.statics.len() + chunks::index(self.capacity) + 1;
        Ok(Peer {
            shared: shared.map_or(0, <*mut u8>::expose_provenance),
            mapped: mapped.map_or(0, <*mut u8>::expose_provenance),
            control: control.map_or(0, <*mut u8>::expose_provenance),
            geometry: target.geometry,
            heap: card.heap.address(),
            statics_shift: card.statics_start.wrapping_sub(own_statics),
            areas: std::iter::repeat_with(OnceLock::new).take(areas).collect(),
            is_unflushed: false.into(),
        })
    }
}

impl<'a> Span<'a> {
    /// Its bytes, by their addresses at the peer.
    pub(super) fn run(&self) -> Run {
        Run::block(self.address as isize, self.len)
    }

    /// Visits the parts that lie in one area each: with the area, the offset in it, and which of
    /// the span's bytes they are.
    pub(super) fn for_each_part(
        &self,
        mut visit: impl FnMut(&Remote, usize, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        while start < self.len {
            let (area, offset) = self.area_at(self.address + start as u64)?;
            let end = self.len.min(start + area.size() - offset);
            visit(area, offset, start..end)?;
            start = end;
        }
        Ok(())
    }

    fn area_at(&self, address: u64) -> Result<(&'a Remote, usize)> {
        let Self { heap, peer, target, .. } = *self;
        let chunk = || heap.statics.len() + chunks::index((address - peer.heap) as usize);
        let slot = &peer.areas[self.segment.unwrap_or_else(chunk)];
        let area = match slot.get() {
            Some(area) => area,
            None => {
                let area = heap.window.region(target, address)?;
                slot.get_or_init(|| area)
            }
        };
        // Only the statics of a rank that runs another program can differ from ours.
        let (offset, rank) = (address.wrapping_sub(area.address()) as usize, target.rank);
        ensure!(offset < area.size(), RmaRange, "rank {rank} has other global variables");
        Ok((area, offset))
    }
}

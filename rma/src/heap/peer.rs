//! From the address of our own copy of an object to a peer's.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable, bytes_of_mut};
use farside_core::datatype::Run;
use farside_core::{Error, Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Descriptor, Remote};

use super::{Heap, chunks};
use crate::mapped::{Area, Mapped};
use crate::origin::Origin;
use crate::target::Target;

/// What a rank publishes about its symmetric memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct HeapDescriptor {
    /// All of its heap, for neighbours to map.
    pub(super) heap: Descriptor,
    pub(super) statics_start: u64,
}

/// What we know of one rank's symmetric memory. It is made on first touch.
pub(super) struct Peer {
    /// Our address for its heap, or 0.
    shared: usize,
    /// Its heap, for the fast tier.
    mapped: Mapped,
    /// Its own address for its heap.
    heap: u64,
    /// What to add to the address of a static of ours.
    statics_shift: u64,
    /// Its statics and then its chunks. None is ever detached once a peer has learnt of it.
    areas: Box<[OnceLock<Arc<Remote>>]>,
}

/// Bytes of one peer that are known to be symmetric.
pub(super) struct Span<'a> {
    heap: &'a Heap,
    peer: &'a Peer,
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

    /// Our address for bytes of the heap of a neighbour, if the fast tier covers them.
    #[inline(always)]
    pub fn mapped(&self, address: *const u8, len: usize, rank: Rank) -> Option<*mut u8> {
        self.fast(address, len, rank).and_then(|(mapped, offset)| mapped.bytes(offset, len))
    }

    /// The fast tier's area for `rank`, which may be any number, and the offset of heap bytes.
    #[inline(always)]
    pub(super) fn fast(
        &self,
        address: *const u8,
        len: usize,
        rank: Rank,
    ) -> Option<(Area<'_>, usize)> {
        Some((self.peers.get(rank)?.mapped.area(), self.offset_of(address, len)?))
    }

    /// [`Self::fast`] for global variables, once they have been remapped.
    #[inline(always)]
    pub(super) fn fast_static(
        &self,
        address: *const u8,
        len: usize,
        rank: Rank,
    ) -> Option<(Area<'_>, usize)> {
        let peer = self.peers.get(rank)?;
        let memory = peer.areas[self.segment_of(address, len)?].get()?;
        let offset =
            (address.addr() as u64).wrapping_add(peer.statics_shift).wrapping_sub(memory.address());
        // SAFETY: the window's control block guards them, and they are never detached.
        Some((unsafe { peer.mapped.area_of(memory) }?, offset as usize))
    }

    pub(super) fn span(&self, address: *const u8, len: usize, rank: Rank) -> Result<Span<'_>> {
        let target = self.window.epochs.accessible(rank)?;
        let peer = self.peers.get_or_try_insert(rank, || self.connect(target))?;
        let (address, segment) = match self.offset_of(address, len) {
            Some(offset) => (peer.heap + offset as u64, None),
            None => {
                let segment =
                    self.segment_of(address, len).ok_or_else(|| self.not_symmetric(address, len));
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
    fn not_symmetric(&self, address: *const u8, len: usize) -> Error {
        match self.contains(address, 1) {
            true => error!(RmaRange, "{len} bytes at {address:p} pass the end of symmetric memory"),
            false => error!(RmaRange, "{address:p} is not a symmetric address"),
        }
    }

    #[cold]
    fn connect(&self, target: &Target) -> Result<Peer> {
        let members = self.window.members();
        let (endpoint, domain) = (members.endpoint(), members.served.domain);
        let mut descriptor = HeapDescriptor::zeroed();
        let memory = &self.descriptors.members().target(target.rank)?.memory;
        // SAFETY: the descriptors stay exposed until every rank has freed the heap.
        unsafe { endpoint.at(memory).read(0, bytes_of_mut(&mut descriptor)) }?;
        let shared_memory = endpoint.open(target.peer(), &descriptor.heap, domain)?;
        // SAFETY: both mappings last until the heap is freed. Chunks start at multiples of the
        // stripes' period, so an element has the same stripe in its chunk as in the whole heap.
        let mapped = unsafe {
            let mapped =
                Mapped::new(target.mapped.control(), target.geometry, Arc::clone(&target.slots));
            mapped.set_memory(&shared_memory);
            mapped
        };
        mapped.set_open(true);
        let own_statics = self.statics.first().map_or(0, |first| first.start as u64);
        let areas = self.statics.len() + chunks::index(self.capacity) + 1;
        Ok(Peer {
            shared: shared_memory.mapped().map_or(0, <*mut u8>::expose_provenance),
            mapped,
            heap: descriptor.heap.address(),
            statics_shift: descriptor.statics_start.wrapping_sub(own_statics),
            areas: std::iter::repeat_with(OnceLock::new).take(areas).collect(),
        })
    }
}

impl<'a> Span<'a> {
    pub(super) fn origin(&self) -> Origin<'a> {
        Origin::prompt(self.heap.window.members(), self.target)
    }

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
                let area = heap.window.members().region(target, address)?;
                slot.get_or_init(|| area)
            }
        };
        // Only the statics of a rank that runs another program can differ from ours.
        let (offset, rank) = (address.wrapping_sub(area.address()) as usize, target.rank);
        ensure!(offset < area.size(), RmaRange, "rank {rank} has other global variables");
        Ok((area, offset))
    }
}

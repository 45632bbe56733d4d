//! Exposing memory to peers, and opening theirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use farside_core::{ErrorClass, Rank, Result, ensure, error};
use parking_lot::RwLock;

use super::{Awaiting, Endpoint, Stall};
use crate::contract::{Fabric, Key, PackedKey, Place};
use crate::shm::{Block, Shm};

/// Who executes the atomics on a piece of memory. All who update one word must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// CPUs of the owner's node: the origin's where the memory is mapped, else the owner's agent.
    Cpu,
    /// The owner's NIC, for the owner itself and its neighbours too.
    Nic,
}

/// Whom an exposure is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Neighbours. Nothing is pinned, so a far rank gets at it only through the agent.
    Node,
    /// Every rank: it is registered with the NIC too.
    Job,
}

/// What a peer needs to reach exposed memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    id: u64,
    address: u64,
    len: u64,
    arena_offset: u64,
    has_network_key: u64,
    network_key: PackedKey,
}

impl Descriptor {
    /// The first byte's address in its owner's process.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.len as usize
    }

    /// Whether the NIC reaches all of it.
    pub fn is_registered(&self) -> bool {
        self.has_network_key != 0 || self.len == 0
    }
}

/// Exposed bytes, as their owner's agent sees them.
#[derive(Clone, Copy, Debug)]
pub struct Exposed {
    address: usize,
    len: usize,
}

impl Exposed {
    /// The address of `len` bytes at `offset`, or an error if they are not all exposed.
    #[inline]
    pub fn bytes(self, offset: u64, len: u64) -> Result<*mut u8> {
        check_range(offset as usize, len as usize, self.len)?;
        Ok(std::ptr::with_exposed_provenance_mut(self.address + offset as usize))
    }
}

#[inline]
fn check_range(offset: usize, len: usize, size: usize) -> Result<()> {
    ensure!(
        offset <= size && len <= size - offset,
        RmaRange,
        "{len} bytes at offset {offset} lie outside the {size} bytes that are exposed"
    );
    Ok(())
}

/// Everything that the agent may touch. Ids are never reused.
#[derive(Default)]
pub(super) struct Exposures {
    last_id: AtomicU64,
    live: RwLock<BTreeMap<u64, Exposed>>,
}

/// Memory that peers can reach. Once it is dropped, neither the agent nor the NIC touches the
/// memory; neighbours that have opened it must have stopped of their own accord.
pub struct Exposure {
    descriptor: Descriptor,
    exposures: Arc<Exposures>,
    _registration: Option<Box<dyn Send + Sync>>,
}

impl Exposure {
    /// What to hand to a peer, for [`Endpoint::open`].
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        self.exposures.live.write().remove(&self.descriptor.id);
    }
}

/// A peer's exposed memory, opened. Operations address it by offset.
pub struct Remote {
    /// Our address for its first byte, or 0.
    mapping: usize,
    len: usize,
    address: u64,
    peer: Rank,
    domain: Domain,
    id: u64,
    near_key: Option<Key>,
    far_key: Option<(Key, Arc<dyn Fabric>)>,
}

impl Remote {
    /// The first byte, if this rank can reach it by load and store.
    #[inline(always)]
    pub fn mapped(&self) -> Option<*mut u8> {
        (self.mapping != 0).then(|| std::ptr::with_exposed_provenance_mut(self.mapping))
    }

    /// The first byte, if this rank's CPU may also execute atomics on it.
    #[inline(always)]
    pub fn mapped_for_atomics(&self) -> Option<*mut u8> {
        self.mapped().filter(|_| self.domain == Domain::Cpu)
    }

    /// The size in bytes.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The first byte's address in its owner's process.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The owner.
    #[inline(always)]
    pub fn peer(&self) -> Rank {
        self.peer
    }

    /// Who executes atomics on it.
    #[inline(always)]
    pub fn domain(&self) -> Domain {
        self.domain
    }

    /// Its name in requests to the owner's agent; see [`Endpoint::with_exposed`].
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Just `len` bytes at `offset`. Unless that is all of it, the memory must be mapped for
    /// atomics, since the owner's agent knows only the whole.
    pub fn narrowed(mut self, offset: usize, len: usize) -> Result<Self> {
        self.check(offset, len)?;
        if offset != 0 {
            ensure!(self.mapped_for_atomics().is_some(), RmaShared, "the memory is not mapped");
            self.mapping += offset;
            self.address += offset as u64;
        }
        self.len = len;
        Ok(self)
    }

    #[inline]
    pub(super) fn check(&self, offset: usize, len: usize) -> Result<()> {
        check_range(offset, len, self.len)
    }

    /// The byte at `offset` on the fabric that is nearest to the owner.
    pub(super) fn nearest(&self, offset: usize) -> Option<Place> {
        self.near_key.map(|key| self.place(key, offset)).or_else(|| self.on_network(offset))
    }

    /// The byte at `offset` on the network.
    pub(super) fn on_network(&self, offset: usize) -> Option<Place> {
        self.far_key.as_ref().map(|&(key, _)| self.place(key, offset))
    }

    fn place(&self, key: Key, offset: usize) -> Place {
        Place { peer: self.peer, key, address: self.address + offset as u64 }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some((key, fabric)) = &self.far_key {
            fabric.forget(self.peer, *key);
        }
    }
}

impl Endpoint {
    /// Addresses that neighbours can map, with no memory behind them until [`Block::commit`].
    pub fn reserve(&self, len: usize) -> Result<Block> {
        self.shm.reserve(len)
    }

    /// Committed memory that neighbours can map, with any contents.
    pub fn allocate(&self, len: usize) -> Result<Block> {
        let block = self.reserve(len)?;
        block.commit(0..len)?;
        Ok(block)
    }

    /// [`Self::allocate`], filled with zeros.
    pub fn allocate_zeroed(&self, len: usize) -> Result<Block> {
        let block = self.allocate(len)?;
        // SAFETY: the block is new, and `len` bytes long.
        unsafe { block.start().write_bytes(0, len) };
        Ok(block)
    }

    /// Lets peers reach any memory. If it lies in a [`Block`], neighbours will map it.
    ///
    /// # Safety
    /// The memory stays valid, and open to reads and writes by peers, until the exposure has been
    /// dropped and no peer uses it any more.
    pub unsafe fn expose(
        &self,
        start: *mut u8,
        len: usize,
        audience: Audience,
    ) -> Result<Exposure> {
        let registration = (self.far.as_ref())
            .filter(|_| audience == Audience::Job && len != 0)
            // SAFETY: the registration drops with the exposure.
            .map(|port| unsafe { port.fabric.register(start, len) })
            // The agent serves what the fabric cannot register at all.
            .filter(|it| {
                !it.as_ref().is_err_and(|why| why.class() == ErrorClass::UnsupportedOperation)
            })
            .transpose()?;
        let address = start.expose_provenance();
        // Relaxed: the id only has to be unique.
        let id = self.exposures.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        self.exposures.live.write().insert(id, Exposed { address, len });
        let descriptor = Descriptor {
            id,
            address: address as u64,
            len: len as u64,
            arena_offset: self.shm.arena_offset(start, len),
            has_network_key: registration.is_some().into(),
            network_key: registration.as_ref().map_or(PackedKey::zeroed(), |it| it.key),
        };
        let exposures = Arc::clone(&self.exposures);
        Ok(Exposure { descriptor, exposures, _registration: registration.map(|it| it.guard) })
    }

    /// Opens what `peer` has exposed.
    pub fn open(&self, peer: Rank, descriptor: &Descriptor, domain: Domain) -> Result<Remote> {
        let &Descriptor { id, address, len, arena_offset, .. } = descriptor;
        let near_key = (self.job.is_neighbour(peer))
            .then(|| self.shm.key(peer, arena_offset, address))
            .transpose()?;
        let needs_network = near_key.is_none() || domain == Domain::Nic;
        let far_key = (self.far.as_ref())
            .filter(|_| needs_network && descriptor.has_network_key != 0)
            .map(|port| {
                let mut waiter = self.waiter(Awaiting::Fabric);
                loop {
                    if let Some(key) = port.fabric.import(peer, &descriptor.network_key)? {
                        break Result::Ok((key, Arc::clone(&port.fabric)));
                    }
                    waiter.pause(|| Stall::new(format!("a connection to rank {peer}")))?;
                }
            })
            .transpose()?;
        let mapping = near_key.and_then(|key| Shm::mapping(Place { peer, key, address }));
        let mapping = mapping.map_or(0, <*mut u8>::expose_provenance);
        Ok(Remote { mapping, len: len as usize, address, peer, domain, id, near_key, far_key })
    }

    /// Runs `serve` on the memory that this rank exposes as `id`, which stays exposed meanwhile.
    #[inline]
    pub fn with_exposed<T>(&self, id: u64, serve: impl FnOnce(Exposed) -> Result<T>) -> Result<T> {
        let live = self.exposures.live.read();
        serve(*live.get(&id).ok_or_else(|| error!(RmaRange, "the memory is no longer exposed"))?)
    }
}

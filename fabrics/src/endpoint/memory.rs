//! Exposing memory to peers, and opening theirs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_core::{ErrorClass, Rank, Result, ensure, error, memcheck};
use parking_lot::RwLock;

use super::frame::Span;
use super::remap_stages::{FIRST_QUESTION, NEVER, Remapping};
use crate::contract::{Domain, Fabric, Key, PackedKey, RemoteAddress};
use crate::shm::Shm;
use crate::shm::remap::View;

/// Whom an exposure is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Neighbours. Nothing is pinned, so a far rank gets at it only through the agent.
    Node,
    /// Every rank: it is registered with the NIC too.
    Job,
    /// The same, but they will only get, so a registration that covers it already will do.
    Readers,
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

    pub(super) fn network_key(&self) -> Option<&PackedKey> {
        (self.has_network_key != 0).then_some(&self.network_key)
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
    pub(super) fn addresses(self) -> Range<usize> {
        self.address..self.address + self.len
    }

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
    pub(super) remapping: Remapping,
}

impl Exposures {
    /// Exposes memory to neighbours and the agent, and registers it with `network`.
    ///
    /// # Safety
    /// As for [`super::Endpoint::expose`].
    pub(super) unsafe fn add(
        self: &Arc<Self>,
        shm: &Shm,
        network: Option<(&dyn Fabric, Audience)>,
        start: *mut u8,
        len: usize,
    ) -> Result<Exposure> {
        // SAFETY: the registration drops with the exposure.
        let registration = network.filter(|_| len != 0).map(|(fabric, audience)| unsafe {
            match audience {
                Audience::Readers => fabric.register_for_gets(start, len),
                _ => fabric.register(start, len),
            }
        });
        let registration = match registration {
            // The agent serves what the fabric cannot register at all.
            Some(Err(why)) if why.class() == ErrorClass::UnsupportedOperation => None,
            other => other.transpose()?,
        };
        let (address, arena_offset) = (start.expose_provenance(), shm.arena_offset(start, len));
        if arena_offset == 0 {
            memcheck::mark_written(start, len);
        }
        // Relaxed: the id only has to be unique.
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        self.live.write().insert(id, Exposed { address, len });
        let descriptor = Descriptor {
            id,
            address: address as u64,
            len: len as u64,
            arena_offset,
            has_network_key: registration.is_some().into(),
            network_key: registration.as_ref().map_or(PackedKey::zeroed(), |it| it.key),
        };
        let exposures = Arc::clone(self);
        Ok(Exposure { descriptor, exposures, _registration: registration.map(|it| it.guard) })
    }

    /// Runs `serve` on the memory that is exposed as `id`, which stays exposed meanwhile.
    #[inline]
    pub(super) fn with<T>(&self, id: u64, serve: impl FnOnce(Exposed) -> Result<T>) -> Result<T> {
        let live = self.live.read();
        serve(*live.get(&id).ok_or_else(|| error!(RmaRange, "the memory is no longer exposed"))?)
    }
}

/// Memory that peers can reach. Once it is dropped, neither the agent nor the NIC touches the
/// memory; neighbours that have opened it must have stopped of their own accord.
pub struct Exposure {
    descriptor: Descriptor,
    exposures: Arc<Exposures>,
    _registration: Option<Box<dyn Send + Sync>>,
}

impl Exposure {
    /// What to hand to a peer, for [`super::Endpoint::open`].
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        self.exposures.live.write().remove(&self.descriptor.id);
        self.exposures.remapping.end(self.descriptor.id);
    }
}

/// A peer's exposed memory, opened. Operations address it by offset.
pub struct Remote {
    /// Our address for its first byte, or 0. Relaxed: it changes only in a process with one thread.
    mapping: AtomicUsize,
    /// The time that operations have lost for want of a mapping, and when to tell the owner.
    pub(super) loss: AtomicU64,
    pub(super) ask_at: AtomicU64,
    view: OnceLock<View>,
    len: usize,
    address: u64,
    peer: Rank,
    domain: Domain,
    id: u64,
    node_key: Option<Key>,
    network: Option<(Key, Arc<dyn Fabric>)>,
}

impl Remote {
    /// `network` is the imported key with its fabric, if the network is to reach the memory.
    pub(super) fn new(
        shm: &Shm,
        peer: Rank,
        &Descriptor { id, address, len, arena_offset, .. }: &Descriptor,
        domain: Domain,
        network: Option<(Key, Arc<dyn Fabric>)>,
    ) -> Result<Self> {
        let ((mapping, loss, view, node_key), len, ask_at) =
            (Default::default(), len as usize, NEVER.into());
        let mut remote =
            Self { mapping, loss, ask_at, view, len, address, peer, domain, id, node_key, network };
        if shm.job().is_neighbour(peer) {
            let key = shm.key(peer, arena_offset, address)?;
            let mapping = Shm::mapping(remote.place(key, 0));
            remote.mapping = mapping.map_or(0, <*mut u8>::expose_provenance).into();
            if mapping.is_none() && shm.is_other_process(peer)? {
                remote.ask_at = FIRST_QUESTION.into();
            }
            remote.node_key = Some(key);
        }
        Ok(remote)
    }

    /// The first byte, if this rank can reach it by load and store.
    #[inline(always)]
    pub fn mapped(&self) -> Option<*mut u8> {
        let mapping = self.mapping.load(Ordering::Relaxed);
        (mapping != 0).then(|| std::ptr::with_exposed_provenance_mut(mapping))
    }

    pub(super) fn set_view(&self, view: View) {
        self.mapping.store(self.view.get_or_init(|| view).start, Ordering::Relaxed);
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

    /// Its name in requests to the owner's agent; see [`super::Endpoint::with_exposed`].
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
            *self.mapping.get_mut() += offset;
            self.address += offset as u64;
        }
        self.len = len;
        Ok(self)
    }

    #[inline]
    pub(super) fn check(&self, offset: usize, len: usize) -> Result<()> {
        check_range(offset, len, self.len)
    }

    /// Its name for `len` bytes at `offset`, in a request.
    #[inline]
    pub(super) fn span(&self, offset: usize, len: usize) -> Span {
        Span { exposure: self.id, offset: offset as u64, len: len as u64 }
    }

    /// The byte at `offset` on the fabric that is nearest to the owner.
    pub(super) fn nearest(&self, offset: usize) -> Option<RemoteAddress> {
        self.node_key.map(|key| self.place(key, offset)).or_else(|| self.on_network(offset))
    }

    /// The byte at `offset` on the network.
    pub(super) fn on_network(&self, offset: usize) -> Option<RemoteAddress> {
        self.network.as_ref().map(|&(key, _)| self.place(key, offset))
    }

    fn place(&self, key: Key, offset: usize) -> RemoteAddress {
        RemoteAddress { peer: self.peer, key, address: self.address + offset as u64 }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some((key, fabric)) = &self.network {
            fabric.forget(self.peer, *key);
        }
    }
}

//! The regions of a dynamic window.
//!
//! An origin asks the target's agent for a region the first time it touches it, and keeps the
//! answer. The target notes who asked, and has them all forget before it detaches. So no
//! operation pays to check a key, and none uses a stale one, which would break a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use farside_core::{Lock, Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Answer, Audience, Descriptor, Domain, Endpoint, Exposure, Remote};
use parking_lot::RwLock;

use crate::loss::{each_despite_loss, ignoring_loss};
use crate::name::WindowId;
use crate::wire::{Header, Kind};

#[derive(Default)]
pub(crate) struct Regions {
    own: Lock<Own>,
    known: RwLock<Known>,
    /// It changes under the lock of `known`. Relaxed: the program orders a detach before any later
    /// use of the same addresses.
    revocations: AtomicU64,
}

#[derive(Default)]
struct Own {
    by_address: BTreeMap<u64, Attached>,
    /// How many empty regions start at each address. They overlap nothing, not even each other.
    empty: BTreeMap<u64, usize>,
}

struct Attached {
    size: usize,
    /// On one node, it is made when an origin first asks.
    exposed: Option<Box<Exposed>>,
}

struct Exposed {
    exposure: Exposure,
    origins: BTreeSet<Rank>,
}

impl From<Exposure> for Box<Exposed> {
    fn from(exposure: Exposure) -> Self {
        Self::new(Exposed { exposure, origins: BTreeSet::new() })
    }
}

#[derive(Default)]
struct Known {
    by_peer_and_address: BTreeMap<(Rank, u64), Arc<Remote>>,
    /// Closing a region calls the fabric, which a handler may not; the next look-up does it.
    revoked: Vec<Arc<Remote>>,
}

impl Own {
    /// The last region that starts before `end`, if it reaches beyond `start`.
    fn overlapping(&mut self, start: u64, end: u64) -> Option<(u64, &mut Attached)> {
        let (&address, region) = self.by_address.range_mut(..end).next_back()?;
        (address + region.size as u64 > start).then_some((address, region))
    }
}

impl Regions {
    /// The region around `address`, or zeros if there is none.
    pub(crate) fn resolve(
        &self,
        endpoint: &Endpoint,
        origin: Rank,
        address: u64,
    ) -> Result<Descriptor> {
        let mut own = self.own.lock();
        let Some((start, region)) = own.overlapping(address, address.saturating_add(1)) else {
            return Ok(Descriptor::zeroed());
        };
        let base = std::ptr::with_exposed_provenance_mut(start as usize);
        let exposed = match &mut region.exposed {
            Some(exposed) => exposed,
            none => {
                // SAFETY: `attach` was promised that it stays valid until the exposure is dropped.
                none.insert(unsafe { endpoint.expose(base, region.size, Audience::Node) }?.into())
            }
        };
        exposed.origins.insert(origin);
        Ok(*exposed.exposure.descriptor())
    }

    /// How many regions of other ranks have been detached so far.
    #[inline(always)]
    pub(crate) fn revocations(&self) -> u64 {
        self.revocations.load(Ordering::Relaxed)
    }

    pub(crate) fn revoke(&self, owner: Rank, address: u64) {
        let mut known = self.known.write();
        self.revocations.fetch_add(1, Ordering::Relaxed);
        let region = known.by_peer_and_address.remove(&(owner, address));
        known.revoked.extend(region);
    }

    /// Adds a region of this rank.
    ///
    /// # Safety
    /// As for [`crate::Window::attach`].
    pub(crate) unsafe fn attach(
        &self,
        endpoint: &Endpoint,
        audience: Audience,
        base: *mut u8,
        size: usize,
    ) -> Result<()> {
        let start = base.expose_provenance() as u64;
        if size == 0 {
            *self.own.lock().empty.entry(start).or_default() += 1;
            return Ok(());
        }
        ensure!(!base.is_null(), Base, "cannot attach {size} bytes at a null address");
        let end = (start as i64).checked_add_unsigned(size as u64);
        let end =
            end.ok_or_else(|| error!(Size, "{size} bytes at {base:p} pass the end of memory"))?;
        // Registering with a network can fail, and a handler may not do it.
        let is_needed = audience != Audience::Node || endpoint.network().is_some();
        // SAFETY: passed on from the caller.
        let exposure = is_needed.then(|| unsafe { endpoint.expose(base, size, audience) });
        let exposure = exposure.transpose().map_err(|cause| error!(RmaAttach, "{cause}"))?;
        let mut own = self.own.lock();
        let taken = own.overlapping(start, end as u64).is_some();
        ensure!(!taken, RmaAttach, "{size} bytes at {base:p} overlap memory that is attached");
        own.by_address.insert(start, Attached { size, exposed: exposure.map(Into::into) });
        Ok(())
    }

    /// Takes back the region that was attached at `base`, once every origin has forgotten it.
    pub(crate) fn detach(
        &self,
        endpoint: &Endpoint,
        window: WindowId,
        base: *const u8,
    ) -> Result<()> {
        let (address, mut own) = (base.addr() as u64, self.own.lock());
        let Some(region) = own.by_address.remove(&address) else {
            let count = own.empty.remove(&address);
            let count =
                count.ok_or_else(|| error!(RmaAttach, "nothing is attached at {base:p}"))?;
            own.empty.extend((count > 1).then_some((address, count - 1)));
            return Ok(());
        };
        drop(own);
        let Some(region) = region.exposed else { return Ok(()) };
        let header = Header::new(Kind::Detach, window, address);
        ignoring_loss(endpoint.completing(|done| {
            // SAFETY: the answer is empty, and the completion outlives `completing`.
            each_despite_loss(region.origins.iter(), |&origin| unsafe {
                endpoint.request(origin, &[bytes_of(&header)], Some(Answer::empty(done)))
            })
        }))
    }

    /// The region that `peer` has attached around `address`, if there is one.
    pub(crate) fn find(
        &self,
        endpoint: &Endpoint,
        (window, domain): (WindowId, Domain),
        peer: Rank,
        address: u64,
    ) -> Result<Option<Arc<Remote>>> {
        let revocations = {
            let known = self.known.read();
            match known.by_peer_and_address.range((peer, 0)..=(peer, address)).next_back() {
                Some((_, region)) if address - region.address() < region.size() as u64 => {
                    return Ok(Some(Arc::clone(region)));
                }
                _ => self.revocations(),
            }
        };
        let (header, mut descriptor) =
            (Header::new(Kind::Resolve, window, address), Descriptor::zeroed());
        endpoint.call(peer, &[bytes_of(&header)], bytes_of_mut(&mut descriptor))?;
        if descriptor.size() == 0 {
            return Ok(None);
        }
        let region = Arc::new(endpoint.open(peer, &descriptor, domain)?);

        let mut known = self.known.write();
        let mut closing = std::mem::take(&mut known.revoked);
        // A revocation that came in meanwhile may have been of this very region.
        if self.revocations() == revocations {
            closing
                .extend(known.by_peer_and_address.insert((peer, region.address()), region.clone()));
        }
        drop(known);
        Ok(Some(region))
    }
}

/// The mapped region of one target that was used last, which the fast tier finds with no lock.
///
/// It is a sequence lock: the version is odd while a thread writes, and the fences order the Relaxed
/// fields between two accesses to it.
#[derive(Default)]
pub(crate) struct RecentRegion {
    version: AtomicUsize,
    revocations: AtomicU64,
    /// Its address in the target's process and in ours, and its size.
    place: [AtomicUsize; 3],
}

impl RecentRegion {
    /// Remembers a region that was found after so many revocations, if it is mapped.
    pub(crate) fn set(&self, region: &Remote, revocations: u64) {
        let Some(base) = region.mapped_for_atomics() else { return };
        let version = self.version.fetch_or(1, Ordering::Acquire);
        if version & 1 == 0 {
            fence(Ordering::Release);
            let place = [region.address() as usize, base.expose_provenance(), region.size()];
            self.place.iter().zip(place).for_each(|(field, it)| field.store(it, Ordering::Relaxed));
            self.revocations.store(revocations, Ordering::Relaxed);
            self.version.store(version + 2, Ordering::Release);
        }
    }

    /// Its place, unless it may have been detached.
    #[inline(always)]
    pub(crate) fn get(&self, regions: &Regions) -> Option<[usize; 3]> {
        let version = self.version.load(Ordering::Acquire);
        let place = self.place.each_ref().map(|field| field.load(Ordering::Relaxed));
        let is_current = self.revocations.load(Ordering::Relaxed) == regions.revocations();
        fence(Ordering::Acquire);
        (is_current && self.version.load(Ordering::Relaxed) == version & !1).then_some(place)
    }
}

//! The regions of a dynamic window.
//!
//! An origin asks the target's agent for a region the first time it touches it, and keeps the
//! answer. The target notes who asked, and has them all forget before it detaches. So no
//! operation pays to check a key, and none uses a stale one, which would break a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Answer, Descriptor, Domain, Endpoint, Exposure, Remote};
use parking_lot::{Mutex, RwLock};

use crate::name::WindowId;
use crate::wire::{Header, Kind};

#[derive(Default)]
pub(crate) struct Regions {
    own: Mutex<Own>,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Own {
    by_address: BTreeMap<u64, Attached>,
    /// How many empty regions start at each address. They overlap nothing, not even each other.
    empty: BTreeMap<u64, usize>,
}

struct Attached {
    exposure: Exposure,
    origins: BTreeSet<Rank>,
}

#[derive(Default)]
struct Known {
    by_peer_and_address: BTreeMap<(Rank, u64), Arc<Remote>>,
    revocations: u64,
    /// Closing a region calls the fabric, which a handler may not; the next look-up does it.
    revoked: Vec<Arc<Remote>>,
}

impl Own {
    /// The last region that starts before `end`, if it reaches beyond `start`.
    fn overlapping(&mut self, start: u64, end: u64) -> Option<&mut Attached> {
        let (&address, region) = self.by_address.range_mut(..end).next_back()?;
        (address + region.exposure.descriptor().size() as u64 > start).then_some(region)
    }
}

impl Regions {
    /// The region around `address`, or zeros if there is none.
    pub(crate) fn resolve(&self, origin: Rank, address: u64) -> Descriptor {
        let mut own = self.own.lock();
        own.overlapping(address, address.saturating_add(1)).map_or(Descriptor::zeroed(), |region| {
            region.origins.insert(origin);
            *region.exposure.descriptor()
        })
    }

    pub(crate) fn revoke(&self, owner: Rank, address: u64) {
        let mut known = self.known.write();
        known.revocations += 1;
        let region = known.by_peer_and_address.remove(&(owner, address));
        known.revoked.extend(region);
    }

    /// Adds a region of this rank. `expose` exposes it, unless it is empty.
    pub(crate) fn attach(
        &self,
        base: *mut u8,
        size: usize,
        expose: impl FnOnce() -> Result<Exposure>,
    ) -> Result<()> {
        let start = base.addr() as u64;
        if size == 0 {
            *self.own.lock().empty.entry(start).or_default() += 1;
            return Ok(());
        }
        ensure!(!base.is_null(), Base, "cannot attach {size} bytes at a null address");
        let end = (start as i64).checked_add_unsigned(size as u64);
        let end =
            end.ok_or_else(|| error!(Size, "{size} bytes at {base:p} pass the end of memory"))?;
        let exposure = expose().map_err(|cause| error!(RmaAttach, "{cause}"))?;
        let mut own = self.own.lock();
        let taken = own.overlapping(start, end as u64).is_some();
        ensure!(!taken, RmaAttach, "{size} bytes at {base:p} overlap memory that is attached");
        own.by_address.insert(start, Attached { exposure, origins: BTreeSet::new() });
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
        let header = Header::new(Kind::Revoke, window, address);
        endpoint.completing(|done| {
            // SAFETY: the answer is empty, and the completion outlives `completing`.
            region.origins.iter().try_for_each(|&origin| unsafe {
                endpoint.request(origin, &[bytes_of(&header)], Some(Answer::empty(done)))
            })
        })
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
                _ => known.revocations,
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
        if known.revocations == revocations {
            closing
                .extend(known.by_peer_and_address.insert((peer, region.address()), region.clone()));
        }
        drop(known);
        Ok(Some(region))
    }
}

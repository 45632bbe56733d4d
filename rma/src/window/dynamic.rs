//! The regions of a dynamic window.
//!
//! An origin asks the target's agent for a region the first time it touches it, and keeps the
//! answer. The target notes who asked, and has them all forget before it detaches. So no
//! operation pays to check a key, and none uses a stale one, which would break a connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Answer, Descriptor, Exposure, Remote};
use parking_lot::{Mutex, RwLock};

use super::{Flavour, Target, Window};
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
    borrowers: BTreeSet<Rank>,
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
    pub(crate) fn lend(&self, borrower: Rank, address: u64) -> Descriptor {
        let mut own = self.own.lock();
        own.overlapping(address, address.saturating_add(1)).map_or(Descriptor::zeroed(), |region| {
            region.borrowers.insert(borrower);
            *region.exposure.descriptor()
        })
    }

    pub(crate) fn revoke(&self, owner: Rank, address: u64) {
        let mut known = self.known.write();
        known.revocations += 1;
        let region = known.by_peer_and_address.remove(&(owner, address));
        known.revoked.extend(region);
    }
}

impl Window {
    /// Opens `size` bytes at `base` to the other ranks, who reach them by their address.
    ///
    /// # Safety
    /// They stay valid, and open to reads and writes by peers, until they are detached or the
    /// window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        let regions = &self.served.regions;
        if size == 0 {
            *regions.own.lock().empty.entry(start).or_default() += 1;
            return Ok(());
        }
        ensure!(!base.is_null(), Base, "cannot attach {size} bytes at a null address");
        let end = (start as i64).checked_add_unsigned(size as u64);
        let end =
            end.ok_or_else(|| error!(Size, "{size} bytes at {base:p} pass the end of memory"))?;
        // SAFETY: passed on from the caller.
        let exposure = unsafe { self.endpoint().expose(base, size, self.audience()) }
            .map_err(|cause| error!(RmaAttach, "{cause}"))?;
        let mut own = regions.own.lock();
        let taken = own.overlapping(start, end as u64).is_some();
        ensure!(!taken, RmaAttach, "{size} bytes at {base:p} overlap memory that is attached");
        own.by_address.insert(start, Attached { exposure, borrowers: BTreeSet::new() });
        Ok(())
    }

    /// Takes back the region that was attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let address = base.addr() as u64;
        let mut own = self.served.regions.own.lock();
        let Some(region) = own.by_address.remove(&address) else {
            let count = own.empty.remove(&address);
            let count =
                count.ok_or_else(|| error!(RmaAttach, "nothing is attached at {base:p}"))?;
            own.empty.extend((count > 1).then_some((address, count - 1)));
            return Ok(());
        };
        drop(own);
        let header = Header::new(Kind::Revoke, self.served.card.window, address);
        self.endpoint().completing(|done| {
            let answer = Answer { to: std::ptr::null_mut(), len: 0, done: Some(done) };
            region.borrowers.iter().try_for_each(|&borrower| {
                // SAFETY: the answer is empty, and the completion outlives `completing`.
                unsafe { self.endpoint().request(borrower, &[bytes_of(&header)], Some(answer)) }
            })
        })
    }

    fn check_dynamic(&self) -> Result<()> {
        ensure!(self.flavour == Flavour::Dynamic, RmaFlavor, "the window is not dynamic");
        Ok(())
    }

    /// The region that `target` has attached around `address`.
    pub(crate) fn region(&self, target: &Target, address: u64) -> Result<Arc<Remote>> {
        let (peer, known) = (target.peer(), &self.served.regions.known);
        let revocations = {
            let known = known.read();
            let before = known.by_peer_and_address.range((peer, 0)..=(peer, address)).next_back();
            match before {
                Some((_, region)) if address - region.address() < region.size() as u64 => {
                    return Ok(Arc::clone(region));
                }
                _ => known.revocations,
            }
        };
        let mut descriptor = Descriptor::zeroed();
        let header = Header::new(Kind::Resolve, self.served.card.window, address);
        self.endpoint().call(peer, &[bytes_of(&header)], bytes_of_mut(&mut descriptor))?;
        let rank = target.rank;
        ensure!(
            descriptor.size() != 0,
            RmaRange,
            "rank {rank} has nothing attached at {address:#x}"
        );
        let region = Arc::new(self.endpoint().open(peer, &descriptor, self.served.domain)?);

        let mut known = known.write();
        let mut closing = std::mem::take(&mut known.revoked);
        // A revocation that came in meanwhile may have been of this very region.
        if known.revocations == revocations {
            closing
                .extend(known.by_peer_and_address.insert((peer, region.address()), region.clone()));
        }
        drop(known);
        Ok(region)
    }
}

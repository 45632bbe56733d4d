//! The gate over RDMA, from the side of an origin of small updates.
//!
//! Each stripe of a target has one word: a lock, a gate and a count of leases. An origin takes a
//! lease by fetch-add and keeps it, so that each later update there is one bare NIC atomic. A bulk
//! update closes the gate, which refuses new leases, and recalls those that are out. Their holders'
//! agents give them back, so it never waits for an application.
//!
//! A lease goes back only after a flush, so that no atomic lands behind a bulk update's get.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::bytes_of;
use farside_core::{Lock, Rank, Result};
use farside_fabrics::contract::{Atomic, Completion, Posted};
use farside_fabrics::endpoint::{Awaiting, Endpoint, Remote, Stall};
use parking_lot::Mutex;

use super::tenure::{Entry, Tenure};
use crate::control::{Control, NAMED_LESSEES, STRIPES};

/// The fields of a stripe's word.
pub(super) const LOCKED: u64 = 1 << 63;
pub(super) const CLOSED: u64 = 1 << 62;
pub(super) const LEASES: u64 = CLOSED - 1;

const GIVE_BACK: Atomic = Atomic::add(1u64.wrapping_neg());

/// This rank's leases on one target.
pub(crate) struct Leases {
    /// The target's control block. It stays exposed until every rank has freed the window, which
    /// waits for all leases to go back.
    control: Arc<Remote>,
    stripes: [Tenure; STRIPES],
    enrolled: Lock<bool>,
    /// A bit for each class of offsets that an atomic may still be on its way to. SeqCst, like
    /// `settling`: a thread that sees neither must know that its own atomics have landed.
    in_flight: AtomicU64,
    /// How many threads have taken bits from `in_flight` and are still flushing.
    settling: AtomicU32,
}

impl Leases {
    pub(super) fn new(control: Arc<Remote>) -> Self {
        let (stripes, enrolled, in_flight, settling) = Default::default();
        Self { control, stripes, enrolled, in_flight, settling }
    }

    /// Begins to use the lease on `stripe`, taking it if need be. False if it cannot be had now.
    pub(super) fn enter(&self, endpoint: &Endpoint, own_rank: Rank, stripe: usize) -> Result<bool> {
        let tenure = &self.stripes[stripe];
        match tenure.enter() {
            Entry::Held => return Ok(true),
            Entry::Unavailable => return Ok(false),
            Entry::Vacant => {}
        }
        let taken = self.enrol(endpoint, own_rank).and_then(|()| {
            // SAFETY: the control block is exposed; see the field.
            let found = unsafe {
                endpoint.fetch(&self.control, Control::nic_stripe(stripe), Atomic::add(1))
            }?;
            if found & CLOSED != 0 {
                self.uncount(endpoint, stripe)?;
            }
            Ok(found & CLOSED == 0)
        });
        if matches!(taken, Ok(true)) {
            tenure.granted()
        } else {
            tenure.vacate()
        }
        taken
    }

    /// Ends a successful [`Self::enter`].
    pub(super) fn leave(&self, endpoint: &Endpoint, stripe: usize) -> Result<()> {
        if self.stripes[stripe].leave() { self.give_back(endpoint, 1 << stripe) } else { Ok(()) }
    }

    /// Gives back the leases on these stripes. One that is in use goes back when that use ends.
    pub(crate) fn surrender(
        &self,
        endpoint: &Endpoint,
        stripes: impl RangeBounds<usize>,
    ) -> Result<()> {
        let idle = (0..STRIPES)
            .filter(|stripe| stripes.contains(stripe) && self.stripes[*stripe].recall());
        match idle.fold(0, |mask, stripe| mask | 1 << stripe) {
            0 => Ok(()),
            mask => self.give_back(endpoint, mask),
        }
    }

    /// Gives back every lease, and waits for those that the agent is giving back.
    pub(crate) fn surrender_all(&self, endpoint: &Endpoint) -> Result<()> {
        self.surrender(endpoint, ..)?;
        let are_vacant = || self.stripes.iter().all(Tenure::is_vacant);
        endpoint.waiter(Awaiting::Fabric).until(are_vacant, || Stall::new("its atomics to land"))
    }

    fn give_back(&self, endpoint: &Endpoint, mask: u64) -> Result<()> {
        endpoint.flush(self.control.peer())?;
        for stripe in (0..STRIPES).filter(|stripe| mask & 1 << stripe != 0) {
            self.uncount(endpoint, stripe)?;
            self.stripes[stripe].vacate();
        }
        Ok(())
    }

    fn uncount(&self, endpoint: &Endpoint, stripe: usize) -> Result<()> {
        let (offset, no_result) = (Control::nic_stripe(stripe), std::ptr::null_mut());
        // SAFETY: there is no result, and the control block is exposed; see the field.
        unsafe { endpoint.atomic(&self.control, offset, GIVE_BACK, no_result, None) }
    }

    /// Leaves our name with the target before our first lease, so that recalls find us.
    fn enrol(&self, endpoint: &Endpoint, own_rank: Rank) -> Result<()> {
        let mut enrolled = self.enrolled.lock();
        if *enrolled {
            return Ok(());
        }
        // SAFETY: the control block is exposed, and so short a put is copied before it returns.
        unsafe {
            let index = endpoint.fetch(&self.control, Control::LESSEES, Atomic::add(1))? as usize;
            if index < NAMED_LESSEES {
                let (name, offset) = (own_rank as u64 + 1, Control::LESSEES + 8 * (1 + index));
                endpoint.put(&self.control, offset, &[bytes_of(&name).into()], None)?;
                endpoint.flush(self.control.peer())?;
            }
        }
        *enrolled = true;
        Ok(())
    }

    /// Notes that atomics have been posted to these [classes](class_of), and nobody waits for them.
    pub(super) fn note_in_flight(&self, classes: u64) {
        self.in_flight.fetch_or(classes, SeqCst);
    }

    /// Waits until no atomic of ours can land at `offset` after the next one.
    pub(super) fn settle(&self, endpoint: &Endpoint, offset: usize) -> Result<()> {
        if self.in_flight.load(SeqCst) & class_of(offset) == 0 && self.settling.load(SeqCst) == 0 {
            return Ok(());
        }
        let _settling = self.settling();
        endpoint.flush(self.control.peer())
    }

    /// Comes before a flush of the target, which spares the next atomic one of its own.
    pub(crate) fn settling(&self) -> Option<Settling<'_>> {
        (self.in_flight.load(SeqCst) != 0).then(|| {
            self.settling.fetch_add(1, SeqCst);
            self.in_flight.store(0, SeqCst);
            Settling(self)
        })
    }
}

/// Lasts until a flush has ended.
pub(crate) struct Settling<'a>(&'a Leases);

impl Drop for Settling<'_> {
    fn drop(&mut self) {
        self.0.settling.fetch_sub(1, SeqCst);
    }
}

/// Neighbouring words fall into different classes, as do words a power of two apart.
pub(super) fn class_of(offset: usize) -> u64 {
    1 << (offset / 8 % 61)
}

/// Recalled leases that the agent is giving back. It may not wait, so it takes each step by step.
#[derive(Default)]
pub(crate) struct Returns(Mutex<Vec<Return>>);

struct Return {
    leases: Arc<Leases>,
    stripe: usize,
    /// The flush, once the fabric has taken it.
    flush: Option<Box<Completion>>,
}

impl Returns {
    pub(crate) fn recall(&self, endpoint: &Endpoint, leases: &Arc<Leases>, stripe: usize) {
        if leases.stripes.get(stripe).is_some_and(Tenure::recall) {
            self.0.lock().push(Return { leases: Arc::clone(leases), stripe, flush: None });
            endpoint.park();
        }
    }

    /// Advances every return, and says whether any is left.
    pub(crate) fn resume(&self, endpoint: &Endpoint) -> bool {
        let mut returns = std::mem::take(&mut *self.0.lock());
        // A failure has been recorded by the endpoint, and ends every wait for this lease.
        returns.retain_mut(|it| it.advance(endpoint).is_ok_and(|finished| !finished));
        let unfinished = !returns.is_empty();
        self.0.lock().append(&mut returns);
        unfinished
    }
}

impl Return {
    fn advance(&mut self, endpoint: &Endpoint) -> Result<bool> {
        let control = &self.leases.control;
        if self.flush.is_none() {
            let flush = Box::new(Completion::new());
            // SAFETY: the completion is boxed, and kept until it has finished.
            let posted = unsafe { endpoint.try_flush_network(control.peer(), &flush) }?;
            self.flush = (posted == Posted::Yes).then_some(flush);
        }
        if !self.flush.as_ref().is_some_and(|flush| flush.is_done()) {
            return Ok(false);
        }
        let (offset, no_result) = (Control::nic_stripe(self.stripe), std::ptr::null_mut());
        // SAFETY: there is no result, and the control block is exposed while the lease is out.
        let posted = unsafe { endpoint.try_atomic(control, offset, GIVE_BACK, no_result, None) }?;
        if posted == Posted::Yes {
            self.leases.stripes[self.stripe].vacate();
        }
        Ok(posted == Posted::Yes)
    }
}

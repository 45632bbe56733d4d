//! The gate over RDMA, from the side of an origin of small updates.
//!
//! Each stripe of a target has one word: a lock, a gate and a count of leases. An origin takes a
//! lease by fetch-add and keeps it, so that each later update there is one bare NIC atomic. A bulk
//! update closes the gate, which refuses new leases, and recalls those that are out. Their holders'
//! agents give them back, so it never waits for an application.
//!
//! A lease goes back only after a flush, so that no atomic lands behind a bulk update's get.
//!
//! In a job that survives deaths the count is a bitmap, by each origin's place among the target's
//! holders. Origins beyond its width take the lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::bytes_of;
use farside_core::{Lock, Rank, Result};
use farside_fabrics::contract::{Atomic, Completion, Posted};
use farside_fabrics::endpoint::{Awaiting, Endpoint, Remote, Stall};
use parking_lot::Mutex;

use super::lease_state::{Entry, LeaseState};
use super::stripes::Stripes;
use crate::control::{Control, NAMED_HOLDERS, STRIPES};

/// The fields of a stripe's word.
pub(crate) const LOCKED: u64 = 1 << 63;
pub(crate) const CLOSED: u64 = 1 << 62;
/// Above the leases lies the rank that holds the lock, plus 1.
pub(crate) const OWNER_SHIFT: u32 = 42;
pub(crate) const LEASES: u64 = (1 << OWNER_SHIFT) - 1;

/// This rank's leases on one target.
pub(crate) struct Leases {
    /// The target's control block. It stays exposed until every rank has freed the window, which
    /// waits for all leases to go back.
    control: Arc<Remote>,
    stripes: [LeaseState; STRIPES],
    is_registered: Lock<bool>,
    /// What a lease adds to the word, or 0 if this rank gets none. Relaxed: that lock publishes it.
    unit: AtomicU64,
    pub(crate) guesses: Guesses,
}

/// The addresses and values of a few words that this rank has updated by compare-and-swap. Relaxed:
/// a wrong guess only costs a round trip.
#[derive(Default)]
pub(crate) struct Guesses([[AtomicU64; 2]; 4]);

impl Guesses {
    /// What the word probably holds.
    pub(crate) fn get(&self, address: u64) -> u64 {
        let [known, value] = self.entry(address);
        if known.load(Relaxed) == address { value.load(Relaxed) } else { 0 }
    }

    pub(crate) fn set(&self, address: u64, new: u64) {
        let [known, value] = self.entry(address);
        known.store(address, Relaxed);
        value.store(new, Relaxed);
    }

    fn entry(&self, address: u64) -> &[AtomicU64; 2] {
        &self.0[address as usize / 8 % self.0.len()]
    }
}

impl Leases {
    pub(crate) fn new(control: Arc<Remote>) -> Self {
        let (stripes, is_registered, unit, guesses) = Default::default();
        Self { control, stripes, is_registered, unit, guesses }
    }

    /// Begins to use the lease on `stripe`, taking it if need be. False if it cannot be had now.
    pub(crate) fn enter(&self, endpoint: &Endpoint, own_rank: Rank, stripe: usize) -> Result<bool> {
        let state = &self.stripes[stripe];
        match state.enter() {
            Entry::Held => return Ok(true),
            Entry::Unavailable => return Ok(false),
            Entry::Vacant => {}
        }
        let taken = self.register(endpoint, own_rank).and_then(|()| {
            let unit @ 1.. = self.unit.load(Relaxed) else { return Ok(false) };
            if endpoint.job().settings.survive {
                // Our last return must have landed, or the bit would carry into another origin's.
                endpoint.flush_accesses(self.control.peer())?;
            }
            // SAFETY: the control block is exposed; see the field.
            let found = unsafe {
                endpoint.at(&self.control).fetch(Control::nic_stripe(stripe), Atomic::add(unit))
            }?;
            if found & CLOSED != 0 {
                self.uncount(endpoint, stripe)?;
            }
            Ok(found & CLOSED == 0)
        });
        if matches!(taken, Ok(true)) {
            state.granted()
        } else {
            state.vacate()
        }
        taken
    }

    /// Ends a successful [`Self::enter`].
    pub(crate) fn leave(&self, endpoint: &Endpoint, stripe: usize) -> Result<()> {
        if self.stripes[stripe].leave() {
            self.give_back(endpoint, Stripes::one(stripe))
        } else {
            Ok(())
        }
    }

    /// Gives back the leases on these stripes. One that is in use goes back when that use ends.
    pub(crate) fn release(&self, endpoint: &Endpoint, stripes: Stripes) -> Result<()> {
        let idle = self.recall(stripes);
        if idle.is_empty() { Ok(()) } else { self.give_back(endpoint, idle) }
    }

    /// Asks for the leases on `stripes`, and returns those that the caller must now give back.
    fn recall(&self, stripes: Stripes) -> Stripes {
        stripes.filter(|stripe| self.stripes.get(stripe).is_some_and(LeaseState::recall))
    }

    /// Gives back every lease, and waits for those that the agent is giving back.
    pub(crate) fn release_all(&self, endpoint: &Endpoint) -> Result<()> {
        self.release(endpoint, Stripes::ALL)?;
        let are_vacant = || {
            self.stripes.iter().all(LeaseState::is_vacant)
                || endpoint.has_ended(self.control.peer())
        };
        endpoint.waiter(Awaiting::Fabric).until(are_vacant, || Stall::new("its atomics to land"))
    }

    fn give_back(&self, endpoint: &Endpoint, stripes: Stripes) -> Result<()> {
        endpoint.flush_accesses(self.control.peer())?;
        for stripe in stripes.iter() {
            self.uncount(endpoint, stripe)?;
            self.stripes[stripe].vacate();
        }
        Ok(())
    }

    fn uncount(&self, endpoint: &Endpoint, stripe: usize) -> Result<()> {
        // SAFETY: the control block is exposed; see the field.
        unsafe {
            endpoint
                .at(&self.control)
                .add(Control::nic_stripe(stripe), self.return_of_one().operand)
        }
    }

    fn return_of_one(&self) -> Atomic {
        Atomic::add(self.unit.load(Relaxed).wrapping_neg())
    }

    /// Leaves our name with the target before our first lease, so that recalls find us.
    fn register(&self, endpoint: &Endpoint, own_rank: Rank) -> Result<()> {
        let mut is_registered = self.is_registered.lock();
        if *is_registered {
            return Ok(());
        }
        // SAFETY: the control block is exposed, and so short a put is copied before it returns.
        unsafe {
            let index =
                endpoint.at(&self.control).fetch(Control::HOLDERS, Atomic::add(1))? as usize;
            let bit = if index < OWNER_SHIFT as usize { 1 << index } else { 0 };
            self.unit.store(if endpoint.job().settings.survive { bit } else { 1 }, Relaxed);
            if index < NAMED_HOLDERS {
                let (name, offset) = (own_rank as u64 + 1, Control::HOLDERS + 8 * (1 + index));
                endpoint.at(&self.control).put(offset, &[bytes_of(&name).into()], None)?;
                endpoint.flush_accesses(self.control.peer())?;
            }
        }
        *is_registered = true;
        Ok(())
    }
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
    pub(crate) fn recall(&self, endpoint: &Endpoint, leases: &Arc<Leases>, stripes: Stripes) {
        for stripe in leases.recall(stripes).iter() {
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
        if self.flush.as_ref().is_none_or(|flush| flush.is_done()) {
            endpoint.check_peer(control.peer())?;
        }
        if self.flush.is_none() {
            let flush = Box::new(Completion::new());
            // SAFETY: the completion is boxed, and kept until it has finished.
            let posted = unsafe { endpoint.try_flush_network(control.peer(), &flush) }?;
            self.flush = (posted == Posted::Accepted).then_some(flush);
        }
        if !self.flush.as_ref().is_some_and(|flush| flush.is_done()) {
            return Ok(false);
        }
        let (offset, no_result) = (Control::nic_stripe(self.stripe), std::ptr::null_mut());
        // SAFETY: there is no result, and the control block is exposed while the lease is out.
        let posted = unsafe {
            endpoint.at(control).try_atomic(offset, self.leases.return_of_one(), no_result, None)
        }?;
        if posted == Posted::Accepted {
            self.leases.stripes[self.stripe].vacate();
        }
        Ok(posted == Posted::Accepted)
    }
}

//! Freeing a window: its memory goes only when no rank can touch it any more.
//!
//! A barrier tells when that is. If a rank has died or the window is revoked, each rank asks the agents
//! of the survivors instead.

use std::sync::atomic::Ordering;

use bytemuck::bytes_of;
use farside_core::Result;
use farside_fabrics::endpoint::{Awaiting, Stall};

use super::Window;
use crate::check::Completion;
use crate::epoch::FenceProgress;
use crate::loss::{each_despite_loss, ignoring_loss};
use crate::properties::Flavour;
use crate::wire::{Header, Kind};

/// What is left to do after [`Window::free`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freed {
    /// Drop the window, which releases its memory.
    Wholly,
    /// Keep it until [`Window::release_if_unused`] says yes. Survivors may still be using it, and may
    /// need this rank elsewhere before they stop.
    HereOnly,
}

impl Window {
    /// Finishes with the window. Collective, but after a death or a revocation it waits for the other
    /// ranks only if the memory is the caller's. It then ends any epoch that is open.
    pub fn free(&self) -> Result<Freed> {
        let (members, _timer) = (self.members(), self.members().time("free", None));
        match members.check_whole() {
            Err(error) if error.class().is_recoverable() => self.epochs.abandon()?,
            _ => self.epochs.end()?,
        }
        self.retire()?;
        let met = FenceProgress::default().advance(members, "the freeing", |_| false);
        if met.is_ok() {
            // SAFETY: every rank has retired before that barrier.
            unsafe { self.release_on_drop() };
            return Ok(Freed::Wholly);
        }
        ignoring_loss(met.map(drop))?;
        self.announce_retirement();
        if matches!(self.flavour(), Flavour::Created | Flavour::Dynamic) {
            self.await_release()?;
        }
        Ok(if self.release_if_unused()? { Freed::Wholly } else { Freed::HereOnly })
    }

    /// Ends this rank's use of the others' memory, but for a last barrier.
    pub fn retire(&self) -> Result<()> {
        self.complete_all()?;
        *self.members().served.has_left_gates.lock() = true;
        Ok(())
    }

    /// Completes all that this rank has posted, whatever epoch is open.
    pub fn complete_all(&self) -> Result<()> {
        let (members, endpoint) = (self.members(), self.members().endpoint());
        let leases = members.served.leases.iter();
        ignoring_loss(each_despite_loss(leases, |(_, it)| it.release_all(endpoint)))?;
        members.checked(|check| check.complete_all(Completion::REMOTE))?;
        // Besides operations, unlocks and signals may still be on their way.
        ignoring_loss(members.flush_each(members.targets.iter().map(|(_, target)| target)))
    }

    /// Lets the others' [`Self::release_if_unused`] know that this rank has retired the window for good.
    pub fn announce_retirement(&self) {
        // Release: the asker sees all that this rank has done to its memory.
        self.members().served.is_retired.store(true, Ordering::Release);
    }

    /// Lets dropping the window release its memory if every survivor has retired it, this rank too, and
    /// says whether they have.
    pub fn release_if_unused(&self) -> Result<bool> {
        let (members, endpoint) = (self.members(), self.members().endpoint());
        let header = Header::new(Kind::IsRetired, members.name.id, 0);
        // Relaxed: calls on one window come in an order.
        for index in self.memory.retired.load(Ordering::Relaxed)..members.group.size() {
            let (peer, mut is_retired) = (members.group.job_rank(index), [0]);
            let asked = endpoint.call(peer, &[bytes_of(&header)], &mut is_retired);
            if !endpoint.has_ended(peer) && asked.map(|()| is_retired == [0])? {
                return Ok(false);
            }
            self.memory.retired.store(index + 1, Ordering::Relaxed);
        }
        // SAFETY: all have retired or died.
        unsafe { self.release_on_drop() };
        Ok(true)
    }

    /// Waits until [`Self::release_if_unused`] says yes.
    pub fn await_release(&self) -> Result<()> {
        let mut waiter = self.members().endpoint().waiter(Awaiting::Memory);
        while !self.release_if_unused()? {
            waiter.pause(|| Stall::new(format!("the survivors to free {self}")))?;
        }
        Ok(())
    }

    /// Lets dropping the window release the memory that the library allocated for it.
    ///
    /// # Safety
    /// No rank or agent reaches the memory again, as when every rank has called [`Self::retire`].
    pub unsafe fn release_on_drop(&self) {
        self.memory.is_shared.store(false, Ordering::Relaxed);
    }
}

//! What the death of a member, or a revocation, means to a window.
//!
//! An operation fails if its target has died, and a collective call if any member has. All else goes on
//! among the survivors. Once a window is revoked, every call that involves another rank fails.

use std::sync::atomic::Ordering;

use bytemuck::bytes_of;
use farside_core::{Rank, Result, error};
use farside_fabrics::endpoint::{Awaiting, Endpoint, Stall};

use crate::atomics::slots::Holder;
use crate::members::Members;
use crate::served::Served;
use crate::target::Target;
use crate::wire::{Header, Kind};

impl Members {
    /// Fails if the window is revoked.
    #[inline(always)]
    pub(crate) fn check_revoked(&self) -> Result<()> {
        match self.served.revoked_by.get() {
            None => Ok(()),
            Some(rank) => Err(error!(Revoked, "rank {rank} has revoked {}", self.name)),
        }
    }

    /// Fails if that is so, or `target` has died.
    #[inline(always)]
    pub(crate) fn check_target(&self, target: &Target) -> Result<()> {
        self.check_revoked()?;
        let (endpoint, peer) = (self.endpoint(), target.peer());
        if endpoint.has_ended(peer) { endpoint.check_peer(peer) } else { Ok(()) }
    }

    /// Fails if that is so, or any member has died.
    #[inline]
    pub(crate) fn check_whole(&self) -> Result<()> {
        self.check_revoked()?;
        self.endpoint().check_group(&self.group)
    }

    /// [`Endpoint::wait`] for something that only `target` can bring about.
    pub(crate) fn wait_for(
        &self,
        target: &Target,
        done: impl FnMut() -> bool,
        describe: impl Fn() -> Stall,
    ) -> Result<()> {
        let waiter = self.endpoint().waiter(Awaiting::Doorbell);
        waiter.until_checked(done, || self.check_target(target), describe)
    }
}

impl Served {
    /// Frees the stripes that the job rank `dead` holds in memory that this rank maps, and shuts the
    /// fast tier to it.
    ///
    /// # Safety
    /// The window is being served.
    pub(crate) unsafe fn on_failure(&self, endpoint: &Endpoint, dead: Rank) {
        let Some(index) = self.group.index_of(dead) else { return };
        let (job, own) = (endpoint.job(), self.own_memory(std::ptr::null_mut()));
        let neighbours_before = self.group.iter().take(index).filter(|&it| job.is_neighbour(it));
        let holder = Holder::origin(index, neighbours_before.count());
        if job.is_neighbour(dead) {
            holder.evict(own.gate, own.slots);
        }
        let has_left_gates = self.has_left_gates.lock();
        let visit = |target: &Target| {
            if let Some(gate) = target.gate().filter(|_| job.is_neighbour(dead) && !*has_left_gates)
            {
                holder.evict(gate, &target.slots);
                if target.peer() == dead {
                    Holder::SERVICE.evict(gate, &target.slots);
                }
            }
            if target.peer() == dead {
                target.shut_fast_tier();
            }
        };
        // SAFETY: passed on from the caller.
        unsafe { self.targets.for_each(visit) };
        drop(has_left_gates);
        self.spread_revocation(endpoint);
    }

    /// Takes note that the job rank `by` has revoked the window.
    ///
    /// # Safety
    /// The window is being served.
    pub(crate) unsafe fn revoke(&self, endpoint: &Endpoint, by: Rank) {
        if self.revoked_by.set(by).is_ok() {
            // SAFETY: passed on from the caller.
            unsafe { self.targets.for_each(Target::shut_fast_tier) };
            self.spread_revocation(endpoint);
        }
    }

    /// Whoever revokes tells all members. If it dies it may not have, so those whom it told do.
    fn spread_revocation(&self, endpoint: &Endpoint) {
        let own = endpoint.job().rank;
        let is_up_to_us =
            self.revoked_by.get().is_some_and(|&by| by == own || endpoint.has_failed(by));
        // Relaxed: it guards no data.
        if is_up_to_us && !self.has_spread.swap(true, Ordering::Relaxed) {
            let header = Header::new(Kind::Revoke, self.descriptor.window, 0);
            let others = self.group.iter().filter(|&it| it != own && !endpoint.has_ended(it));
            others.for_each(|peer| endpoint.notify_later(peer, bytes_of(&header)));
        }
    }
}

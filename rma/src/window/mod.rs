//! A window: memory that each rank of a group opens to the others.

mod create;
mod fast;
mod free;
mod mapped_items;
mod operations;
mod signal;
mod sync;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use farside_core::{Group, Rank, Result, ensure};
use farside_fabrics::endpoint::Exposure;
use farside_fabrics::shm::Block;

use crate::epoch::Epochs;
use crate::members::Members;
use crate::properties::{Flavour, Portion};
use crate::runtime::Runtime;
pub use create::Team;
pub use fast::FastPath;
pub use free::Freed;
pub use signal::{Comparison, Signal};

/// One rank's handle on a window. Threads may share it.
///
/// Every call checks its arguments and the epoch before it changes anything, so the window stays
/// usable after an error.
pub struct Window {
    /// First, so that the agent has stopped serving the window before its memory goes.
    pub(crate) epochs: Epochs,
    memory: Memory,
}

/// This rank's memory in a window.
#[derive(Default)]
struct Memory {
    base: usize,
    user: Option<Exposure>,
    /// Kept for ever unless all ranks free the window, since the others may still write to it.
    library: ManuallyDrop<Vec<(Exposure, Block)>>,
    /// Relaxed: only `drop` reads it, through `&mut`.
    is_shared: AtomicBool,
    /// How many of the first ranks are known to have retired the window.
    retired: AtomicUsize,
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !*self.is_shared.get_mut() {
            drop(std::mem::take(&mut *self.library));
        }
    }
}

impl Window {
    /// The ranks that share the window.
    pub fn group(&self) -> &Group {
        &self.members().group
    }

    /// This rank's index in the group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.members().rank
    }

    /// How the window came by its memory.
    #[inline]
    pub fn flavour(&self) -> Flavour {
        self.members().flavour
    }

    /// What the user calls it on this rank. Empty unless set.
    pub fn name(&self) -> String {
        self.members().name.given.lock().clone()
    }

    /// Names it in messages, statistics and traces.
    pub fn set_name(&self, given: &str) {
        let Members { name, runtime, check, .. } = self.members();
        *name.given.lock() = given.into();
        runtime.recorder().inspect(|recorder| recorder.relabel(name));
        check.as_ref().inspect(|check| check.set_label(name.to_string()));
    }

    /// The runtime that it lives in.
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.members().runtime
    }

    /// This rank's memory. A dynamic window has none: a null base, size 0 and unit 1.
    pub fn local(&self) -> Portion {
        let own = &self.members().served.descriptor;
        let base = std::ptr::with_exposed_provenance_mut(self.memory.base);
        Portion { base, size: own.size as usize, unit: own.unit as usize }
    }

    /// The size and unit of the memory of `rank`. The base is null: see [`Self::share`].
    pub fn extent_of(&self, rank: Rank) -> Result<Portion> {
        let (base, target) = (std::ptr::null_mut(), self.members().target(rank)?);
        Ok(Portion { base, size: target.memory.size(), unit: target.unit as usize })
    }

    /// The memory of `rank`, for the caller to reach by load and store if its base is not null.
    /// From now on [`Self::lock_all`] holds that rank's lock before it returns.
    pub fn share(&self, rank: Rank) -> Result<Portion> {
        ensure!(self.flavour() != Flavour::Dynamic, RmaFlavor, "a dynamic window cannot be shared");
        let (target, extent) = (self.members().target(rank)?, self.extent_of(rank)?);
        let Some(base) = target.memory.mapped() else { return Ok(extent) };
        self.epochs.lock_eagerly(target)?;
        Ok(Portion { base, ..extent })
    }

    /// Opens `size` bytes at `base` to the other ranks, who reach them by their address.
    ///
    /// # Safety
    /// They stay valid, and open to reads and writes by peers, until they are detached or the
    /// window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let (members, endpoint) = (self.dynamic()?, self.members().endpoint());
        let audience = create::audience_of(endpoint, &members.group);
        members.check.as_ref().inspect(|check| check.expose(base.addr(), size));
        // SAFETY: passed on from the caller.
        unsafe { members.served.regions.attach(endpoint, audience, base, size) }
    }

    /// Takes back the region that was attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        let members = self.dynamic()?;
        members.served.regions.detach(members.endpoint(), members.name.id, base)
    }

    /// Makes every later call on the window fail that involves another rank, here at once and on the other
    /// ranks soon. Calls that wait end too.
    pub fn revoke(&self) {
        let (members, endpoint) = (self.members(), self.members().endpoint());
        // SAFETY: the window is served for as long as it lives.
        unsafe { members.served.revoke(endpoint, endpoint.job().rank) };
        // Ringing oneself cannot fail.
        _ = endpoint.ring(endpoint.job().rank);
    }

    /// Fails if it is revoked, or a member has died.
    pub fn check_whole(&self) -> Result<()> {
        self.members().check_whole()
    }

    /// The members that this rank knows to have died.
    pub fn failed(&self) -> Group {
        Group::from_ranks(self.members().endpoint().failed_in(self.group()))
    }

    #[inline(always)]
    pub(crate) fn members(&self) -> &Members {
        &self.epochs.members
    }

    fn dynamic(&self) -> Result<&Members> {
        ensure!(self.flavour() == Flavour::Dynamic, RmaFlavor, "the window is not dynamic");
        Ok(self.members())
    }
}

impl fmt::Display for Window {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.members().name.fmt(out)
    }
}

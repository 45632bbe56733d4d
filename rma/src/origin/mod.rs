//! The general tier: any operation, with any layout, on any target whose epoch is open.

mod list;
mod local;
mod nic;
mod nic_lock;
mod observe;
mod packed;
mod signal;
mod transfer;
mod update;
mod walk;

use std::cell::Cell;

use farside_core::Result;
use farside_fabrics::endpoint::{Endpoint, Remote, Transfers};

use crate::members::Members;
use crate::record::Taken;
use crate::target::{Access, Target};
pub(crate) use signal::{SignalWord, signal_update};

/// This rank's side of one operation.
pub(crate) struct Origin<'a> {
    members: &'a Members,
    pub(crate) target: &'a Target,
    /// How its first bytes went, for the statistics.
    taken: Cell<Option<Taken>>,
    /// How many runs have been sent to the agent since the last count of the traffic.
    packed_runs: Cell<usize>,
    /// Whether its requests leave at once, and do not wait for the rest of a burst.
    is_prompt: Cell<bool>,
}

impl<'a> Origin<'a> {
    #[inline]
    pub(crate) fn new(members: &'a Members, target: &'a Target) -> Self {
        Self {
            members,
            target,
            taken: Cell::new(None),
            packed_runs: Cell::new(0),
            is_prompt: false.into(),
        }
    }

    #[inline]
    fn endpoint(&self) -> &'a Endpoint {
        self.members.endpoint()
    }

    /// For operations that the target may be waiting for, with no call of ours to follow.
    #[inline]
    pub(crate) fn prompt(members: &'a Members, target: &'a Target) -> Self {
        let origin = Self::new(members, target);
        origin.is_prompt.set(true);
        origin
    }

    /// Transfers of the user's data, which take effect in the order issued.
    #[inline]
    fn data<'b>(&'b self, area: &'b Remote) -> Transfers<'b> {
        let data = self.endpoint().at(area).ordered();
        if self.is_prompt.get() { data } else { data.batched() }
    }

    /// Follows an operation on `len` bytes, and maps a neighbour's private memory once that pays.
    #[inline]
    fn map_if_busy(&self, area: &Remote, len: usize) -> Result<()> {
        /// A run costs the agent about as much as this many bytes.
        const RUN: usize = 256;
        let (target, len) = (self.target, len + RUN * self.packed_runs.take());
        if self.endpoint().map_if_busy(area, len)? && std::ptr::eq(area, &target.memory) {
            self.members.flush(target)?;
            // SAFETY: it is the target's memory, and only a process with one thread maps it late.
            unsafe { target.mapped.set_memory(area) };
            target.mapped.set_open(target.access() != Access::Closed);
        }
        Ok(())
    }

    #[inline]
    fn took(&self, taken: impl FnOnce() -> Taken) {
        if self.members.observed && self.taken.get().is_none() {
            self.taken.set(Some(taken()));
        }
    }
}

impl Drop for Origin<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.target.is_synchronous() {
            self.target.unflushed.add();
        }
    }
}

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

use farside_fabrics::endpoint::{Endpoint, Remote, Transfers};

use crate::members::Members;
use crate::record::Taken;
use crate::target::Target;
pub(crate) use signal::{SignalWord, signal_update};

/// This rank's side of one operation.
pub(crate) struct Origin<'a> {
    members: &'a Members,
    pub(crate) target: &'a Target,
    /// How its first bytes went, for the statistics.
    taken: Cell<Option<Taken>>,
}

impl<'a> Origin<'a> {
    #[inline]
    pub(crate) fn new(members: &'a Members, target: &'a Target) -> Self {
        Self { members, target, taken: Cell::new(None) }
    }

    #[inline]
    fn endpoint(&self) -> &'a Endpoint {
        self.members.endpoint()
    }

    /// Whether the target is a neighbour.
    /// Transfers of the user's data, which take effect in the order issued.
    #[inline]
    fn data<'b>(&'b self, area: &'b Remote) -> Transfers<'b> {
        self.endpoint().at(area).ordered()
    }

    #[inline]
    fn took(&self, taken: impl FnOnce() -> Taken) {
        if self.members.observed && self.taken.get().is_none() {
            self.taken.set(Some(taken()));
        }
    }
}

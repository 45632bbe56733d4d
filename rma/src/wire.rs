//! The requests that windows send to each other's agents.
//!
//! A layout travels as the runs that the origin's cursor yields, beside the data they describe.
//! So each request stands alone, and a datatype of any size needs no more than more requests.

use bytemuck::{Pod, Zeroable};
use farside_core::{Result, error};

use crate::name::WindowId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Writes the data that follows the runs into the exposure `subject`.
    Put,
    /// Replies with the runs' bytes.
    Get,
    /// Updates the runs' elements with the operands that follow them.
    Update,
    /// [`Kind::Update`], replying with the elements' former values.
    FetchAndUpdate,
    /// Updates the one element whose offset follows, and then its operands. If `count` is not 0,
    /// replies with its former value. With an 8-byte operand it fits a cache line.
    UpdateOne,
    /// Replies with the window's descriptor.
    Describe,
    /// The rank `subject` has begun an exposure epoch for us.
    Posted,
    /// Give back the leases on the rank `subject`'s stripes whose bits are set in `count`.
    Recall,
    /// Replies with the descriptor of the region attached at the address `subject`, or zeros.
    Resolve,
    /// The sender is detaching its region at the address `subject`.
    Detach,
    /// The sender revokes the window, or passes that on.
    Revoke,
    /// The rank `subject` has completed its access epoch on us, in a job that survives deaths.
    Completed,
    /// Replies with a byte that says whether this rank has finished with the window.
    IsRetired,
    /// A piece of a query to the checker. It names no window.
    Check,
    /// Flush the C library's streams, since the job is about to end. It names no window.
    FlushStreams,
    /// The same, and exit with the status `subject` soon after the reply.
    Exit,
    /// Replies with the `count` elements that a list names: a first index, and an offset for each.
    GetList,
    /// Writes the data that follows such a list to its elements.
    PutList,
    /// Updates its elements with the operands that follow it.
    UpdateList,
    /// [`Kind::UpdateList`], replying with the elements' former values.
    FetchList,
}

/// Starts every request.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) window: WindowId,
    pub(crate) subject: u64,
    /// How many runs follow.
    pub(crate) count: u32,
    kind: u16,
    /// The codes of an update's element and action.
    pub(crate) update: [u8; 2],
}

impl Header {
    pub(crate) fn new(kind: Kind, window: WindowId, subject: u64) -> Self {
        Self { window, subject, count: 0, kind: kind as u16, update: [0; 2] }
    }

    pub(crate) fn counting(self, count: usize) -> Self {
        Self { count: count as u32, ..self }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Result<Kind> {
        use Kind::*;
        #[rustfmt::skip]
        const ALL: [Kind; 20] = [
            Put, Get, Update, FetchAndUpdate, UpdateOne, Describe, Posted, Recall, Resolve, Detach,
            Revoke, Completed, IsRetired, Check, FlushStreams, Exit, GetList, PutList, UpdateList,
            FetchList,
        ];
        ALL.get(usize::from(self.kind)).copied().ok_or_else(|| error!(Intern, "unknown request"))
    }
}

//! Groups of ranks that communicate.

use std::fmt;
use std::sync::Arc;

use farside_collectives::Comm;
use farside_core::Result;

use crate::universe::Universe;

/// An ordered group of ranks. [`run`](crate::run) provides the one of the whole job.
pub struct Communicator {
    raw: Comm,
    pub(crate) universe: Arc<Universe>,
}

impl Communicator {
    pub(crate) fn new(raw: Comm, universe: &Arc<Universe>) -> Self {
        Self { raw, universe: Arc::clone(universe) }
    }

    /// The communicator underneath, unless this rank has left the job.
    #[inline]
    pub(crate) fn raw(&self) -> Result<&Comm> {
        self.universe.check_running().map(|()| &self.raw)
    }

    /// This rank's index in the group.
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of ranks in the group.
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// Waits until every rank of the group has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.raw()?.barrier()
    }

    /// Ends every rank of the job at once, with this exit status.
    pub fn abort(&self, status: i32) -> ! {
        self.universe.abort(status)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}

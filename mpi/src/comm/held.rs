//! References to communicators that mostly cost no atomic update.
//!
//! Such an update waits for the stores of the last message to arrive. So a thread keeps the references
//! that it has finished with, and uses them again.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::{Comm, MPI_Comm};
use crate::prelude::*;

const BUCKETS: usize = 8;
const MOST_SPARES: usize = 256;

/// References to one communicator.
struct Spares(MPI_Comm, Vec<Arc<Comm>>);

thread_local! {
    static SPARES: RefCell<[Spares; BUCKETS]> =
        const { RefCell::new([const { Spares(MPI_Comm::NULL, Vec::new()) }; BUCKETS]) };
}

/// `None` in an exit handler that runs after the thread's spares are gone.
#[inline(always)]
fn with_spares<T>(handle: MPI_Comm, work: impl FnOnce(&mut Spares) -> T) -> Option<T> {
    SPARES.try_with(|all| work(&mut all.borrow_mut()[handle.index() as usize % BUCKETS])).ok()
}

/// A communicator that stays alive even if its handle is freed.
pub struct Held {
    pub handle: MPI_Comm,
    comm: ManuallyDrop<Arc<Comm>>,
}

/// A communicator for the rest of a call that waits.
pub enum InUse<'call> {
    /// Nobody can free it.
    Predefined(&'call Comm),
    Other(Held),
}

impl MPI_Comm {
    #[inline(always)]
    pub fn hold(self) -> Result<Held> {
        self.get()?;
        let spare =
            with_spares(self, |Spares(handle, spares)| (*handle == self).then(|| spares.pop())?);
        let comm = spare.flatten().map_or_else(|| self.share(), Ok)?;
        Ok(Held { handle: self, comm: ManuallyDrop::new(comm) })
    }

    #[inline(always)]
    pub fn in_use<'call>(self) -> Result<InUse<'call>> {
        if self.is_predefined() {
            self.get().map(InUse::Predefined)
        } else {
            self.hold().map(InUse::Other)
        }
    }

    /// Drops this thread's spare references, before the handle is freed. Another thread's go when it
    /// next needs their place.
    pub(super) fn drop_spares(self) {
        with_spares(self, |it| it.1.split_off(0));
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let comm = unsafe { ManuallyDrop::take(&mut self.comm) };
        if self.handle.find().is_none() {
            return;
        }
        with_spares(self.handle, |Spares(handle, spares)| {
            if std::mem::replace(handle, self.handle) != self.handle {
                spares.clear();
            }
            if spares.len() < MOST_SPARES {
                spares.push(comm);
            }
        });
    }
}

impl Deref for Held {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl Deref for InUse<'_> {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        match self {
            Self::Predefined(comm) => comm,
            Self::Other(held) => held,
        }
    }
}

//! The state of an initialized library.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside_collectives::Comm;
use farside_core::Result;
use farside_rma::Heap;
use farside_rma::one_sided::Endpoint;
use parking_lot::RwLock;

use super::environment::Environment;

/// The communicators of active sets, by the first PE, the logarithm of the stride, the size, and what keeps threads apart.
pub type ActiveSets = RwLock<BTreeMap<([c_int; 3], isize), Comm>>;

/// All that exists between the first initialization and the last finalization.
pub struct Library {
    pub size: usize,
    pub heap: Heap,
    /// The communicator of the world team. MPI's collectives never meet ours.
    pub world: Comm,
    pub active_sets: ActiveSets,
    pub environment: Environment,
}

/// Release and Acquire: whoever finds the library sees all of it.
pub static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(null_mut());
#[inline(always)]
pub fn library() -> Option<&'static Library> {
    // SAFETY: it is null or a box, which only the last finalization frees. The standard allows no
    // call at the same time as that.
    unsafe { LIBRARY.load(Ordering::Acquire).as_ref() }
}

impl Library {
    pub fn endpoint(&self) -> &Endpoint {
        self.world.engine().runtime().endpoint()
    }

    pub fn barrier(&self) -> Result<()> {
        self.heap.quiet_all().and_then(|()| self.world.barrier())
    }
}

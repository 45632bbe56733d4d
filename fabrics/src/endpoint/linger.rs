//! The end of a rank whose job survives deaths.
//!
//! No barrier can tell it that the others are done with it, since a dead rank never arrives. So its
//! agents go on until the process exits, which the others then take like any death.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Endpoint;

/// Each with the process that has its threads, unless they are simulated. A child of `fork` has none.
static LINGERING: Mutex<Vec<(Arc<Endpoint>, Option<u32>)>> = Mutex::new(Vec::new());

/// The network's library is taken apart after the exit handlers, and no agent may be in it then.
extern "C" fn stop_at_exit() {
    for (endpoint, process) in LINGERING.try_lock().iter().flat_map(|all| all.iter()) {
        if *process == Some(std::process::id()) {
            endpoint.stop_agents();
        }
    }
}

impl Endpoint {
    pub(super) fn serve_until_exit(self: &Arc<Self>) {
        self.watch.stop();
        self.stop_background();
        self.shm.finish();
        if !self.is_lingering() {
            LINGERING.lock().push((Arc::clone(self), self.is_real().then(std::process::id)));
            // SAFETY: it only stores the handler. One that is added during the exit still runs.
            unsafe { libc::atexit(stop_at_exit) };
        }
    }

    /// Whether it has finished, and yet its agents must go on.
    pub fn is_lingering(&self) -> bool {
        LINGERING.lock().iter().any(|(it, _)| std::ptr::eq(&**it, self))
    }
}

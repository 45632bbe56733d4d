//! Making every thread of every neighbour execute a fence, so that their fast paths need none.

use std::sync::OnceLock;

use rustix::thread::{MembarrierCommand, membarrier};

/// Lets neighbours fence this process's threads, and says whether the system allows all this. The
/// first call is quick only while the process has one thread.
pub fn register() -> bool {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    *REGISTERED.get_or_init(|| membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok())
}

/// Acts as a `SeqCst` fence here, and as one at some point between the instructions of each thread
/// of each registered process. It takes microseconds.
///
/// # Panics
/// If the system has forbidden it since [`register`] succeeded.
pub fn fence() {
    membarrier(MembarrierCommand::GlobalExpedited).expect("membarrier worked at start-up");
}

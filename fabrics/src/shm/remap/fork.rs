//! Gives the child of a `fork` its own copy of remapped pages.
//!
//! They may hold the allocator's data, which the C library changes until the very fork. So the
//! child makes the copy, before any other handler runs there, and its parent waits until it has.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::MutexGuard;
use std::time::Duration;

use rustix::io::{read, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};

use super::maps::Mapping;
use super::{Remapped, lock, pages};
use crate::shm::accessors::Exclusion;
use crate::shm::spare;
use crate::signals::SignalsBlocked;

/// Only an accessor that has died takes this long to leave.
const PATIENCE: Duration = Duration::from_secs(2);

/// Lives from just before a fork to just after it.
struct Forking {
    mappings: Vec<Mapping>,
    /// The child closes it when it has its copy.
    pipe: Option<(OwnedFd, OwnedFd)>,
    exclusion: ManuallyDrop<Option<Exclusion<'static>>>,
    _signals: SignalsBlocked,
    state: MutexGuard<'static, Option<Remapped>>,
}

thread_local! {
    static FORKING: RefCell<Option<Forking>> = const { RefCell::new(None) };
}

/// The handlers that are registered first run nearest to the fork, so this runs before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER: extern "C" fn() = register;

extern "C" fn register() {
    // SAFETY: the handlers take no arguments, and may run at any fork.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

extern "C" fn before() {
    let (_signals, state) = (SignalsBlocked::new(), lock());
    let mappings = state.as_ref().map_or_else(Vec::new, |it| it.shared(&it.all_mappings()));
    let (mut pipe, mut exclusion) = (None, None);
    if let Some(remapped) = state.as_ref().filter(|_| !mappings.is_empty()) {
        pipe = spare::lend(|| Ok(pipe_with(PipeFlags::CLOEXEC)?)).ok();
        exclusion = remapped.accessors.exclude(PATIENCE);
    }
    let forking =
        Forking { mappings, pipe, exclusion: ManuallyDrop::new(exclusion), _signals, state };
    _ = FORKING.try_with(|it| it.replace(Some(forking)));
}

extern "C" fn parent() {
    // Only the stack may be written until the child is done, and thread-local data can be in the heap.
    // SAFETY: no borrow is alive, and the value stays in place until the `take` below.
    let forking = FORKING.try_with(|it| unsafe { std::ptr::read(it.as_ptr()) });
    let Ok(Some(mut forking)) = forking else { return };
    if let Some((ours, theirs)) = forking.pipe.take() {
        drop(theirs);
        _ = retry_on_intr(|| read(&ours, &mut [0]));
    }
    drop(forking.exclusion.take());
    std::mem::forget(FORKING.take());
}

extern "C" fn child() {
    // SAFETY: no borrow is alive. Taking one would be a store, which the parent might see.
    let Ok(Some(forking)) = FORKING.try_with(|it| unsafe { (*it.as_ptr()).as_ref() }) else {
        return;
    };
    for (remapped, mapping) in forking
        .state
        .iter()
        .flat_map(|it| forking.mappings.iter().map(move |mapping| (it, mapping)))
    {
        // SAFETY: the child has no other thread.
        if unsafe { pages::unshare(remapped.file.as_fd(), mapping, drop) }.is_err() {
            // Going on would write to the parent's heap.
            std::process::abort();
        }
    }
    // The exclusion is the parent's to end, and the file is the parent's too.
    FORKING.take().into_iter().for_each(|mut forking| *forking.state = None);
}

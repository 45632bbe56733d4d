//! Gives the child of a `fork` its own copy of each arena, as it gets of the heap.
//!
//! An arena is a shared mapping, so the kernel would let the child write to its parent's memory.
//! Nor would a private mapping of the same file do, since it shows the parent's later stores. So
//! the parent copies the pages in use to a new file before it forks, and the child maps that.
//! `posix_spawn`, `system` and `popen` run no such handlers.

use std::cell::RefCell;
use std::collections::LinkedList;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};

/// Memory that a child must not share with its parent.
pub(super) trait Snapshot: Send + Sync {
    /// Runs in the parent, and returns what the child must do to get the present contents.
    fn take(self: Arc<Self>) -> Install;
}

/// It runs in the child, so it takes no lock: a thread that is gone there may hold it.
pub(super) type Install = Box<dyn FnOnce()>;

/// A list, so that no simulated rank is charged for the growth of a table of them all.
type Registry = LinkedList<Weak<dyn Snapshot>>;

/// Like `fork`, it belongs to the process and not to a rank. It is the standard mutex because that
/// can be unlocked in the child.
static REGISTRY: Mutex<Registry> = Mutex::new(LinkedList::new());

thread_local! {
    /// Lives from just before this thread's fork to just after it.
    static FORKING: RefCell<Option<(Vec<Install>, MutexGuard<'static, Registry>)>> =
        const { RefCell::new(None) };
}

pub(super) fn register(memory: Weak<dyn Snapshot>) {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers take no arguments, and may run at any fork.
        unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
    });
    let mut registry = lock();
    registry.extract_if(|it| it.strong_count() == 0).for_each(drop);
    registry.push_back(memory);
}

fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    let registry = lock();
    let installs = Vec::from_iter(registry.iter().filter_map(Weak::upgrade).map(Snapshot::take));
    _ = FORKING.try_with(|forking| forking.replace(Some((installs, registry))));
}

extern "C" fn parent() {
    _ = FORKING.try_with(RefCell::take);
}

extern "C" fn child() {
    let Ok(Some((installs, _registry))) = FORKING.try_with(RefCell::take) else { return };
    installs.into_iter().for_each(|install| install());
}

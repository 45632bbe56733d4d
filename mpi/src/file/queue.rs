//! Nonblocking collective calls. Those of one file run in order, whenever the rank makes progress.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, Weak};

use farside_collectives::Comm;
use farside_core::progress::Hook;
use farside_rma::wait::Stall;
use parking_lot::Mutex;

use super::team::poll;
use crate::prelude::*;

struct Call {
    steps: Pin<Box<dyn Future<Output = ()>>>,
    /// Its file's count of unfinished calls.
    unfinished: Arc<AtomicUsize>,
}

// SAFETY: `Queue::push` demands it.
unsafe impl Send for Call {}

/// The calls of all files.
#[derive(Default)]
struct Calls {
    /// Relaxed throughout: the lock guards the lists, and whoever adds a call polls later.
    count: AtomicUsize,
    /// By the address of the file's count.
    lists: Mutex<BTreeMap<usize, VecDeque<Call>>>,
}

impl Hook for Calls {
    fn poll(&self) -> bool {
        let is_busy = self.count.load(Ordering::Relaxed) > 0;
        let Some(mut lists) = is_busy.then(|| self.lists.try_lock()).flatten() else {
            return false;
        };
        let mut has_advanced = false;
        lists.retain(|_, list| {
            while let Some(call) = list.pop_front_if(|call| poll(call.steps.as_mut()).is_ready()) {
                // Release: pairs with `drain`.
                call.unfinished.fetch_sub(1, Ordering::Release);
                self.count.fetch_sub(1, Ordering::Relaxed);
                has_advanced = true;
            }
            !list.is_empty()
        });
        has_advanced
    }
}

/// How many of one file's calls are unfinished.
#[derive(Default)]
pub struct Queue(Arc<AtomicUsize>);

impl Queue {
    /// Runs `steps` to their end, after those that came before.
    ///
    /// # Safety
    /// They may move between threads, one at a time.
    pub unsafe fn push(&self, comm: &Comm, steps: impl Future<Output = ()> + 'static) {
        // Made on first use, so that other programs' waits have one hook fewer.
        static CALLS: OnceLock<Arc<Calls>> = OnceLock::new();
        let endpoint = comm.engine().runtime().endpoint();
        let calls = CALLS.get_or_init(|| {
            let calls = Arc::<Calls>::default();
            endpoint.hooks().register(Arc::downgrade(&calls) as Weak<dyn Hook>);
            calls
        });
        // Relaxed: the lock orders both before the call's end.
        self.0.fetch_add(1, Ordering::Relaxed);
        calls.count.fetch_add(1, Ordering::Relaxed);
        let call = Call { steps: Box::pin(steps), unfinished: self.0.clone() };
        calls.lists.lock().entry(Arc::as_ptr(&self.0).addr()).or_default().push_back(call);
        endpoint.progress();
    }

    pub fn drain(&self, comm: &Comm) -> Result<()> {
        // Acquire: the next call sees what the last one did.
        let is_empty = || self.0.load(Ordering::Acquire) == 0;
        let stall = || Stall::new("an earlier, nonblocking collective call on a file");
        Ok(comm.engine().runtime().endpoint().wait(is_empty, stall)?)
    }
}

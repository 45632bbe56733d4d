//! The end of a window: its memory goes only when no rank can reach it any more.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytemuck::Pod;
use farside_collectives::{Collective, Comm, Request};
use farside_core::{Lock, Result, ensure, host};
use farside_rma::raw::Awaiting;
use farside_rma::{Flavour, Team, Window as Raw};

use super::{Memory, Window};

/// How long a panic waits for the other ranks to let go of a borrowed slice.
const PANIC_GRACE: Duration = Duration::from_secs(2);

/// What must stay until every rank has retired a window.
pub(super) struct Parts<M> {
    pub(super) raw: Raw,
    /// Has one barrier left to run, which a rank enters when it has retired the window.
    pub(super) farewell: Comm,
    /// Drops after `raw`, which exposes it.
    pub(super) memory: M,
}

/// A window that this rank has finished with. Unless it is released, it is leaked.
struct Retiree<M> {
    parts: ManuallyDrop<Parts<M>>,
    barrier: Request,
}

impl<M> Retiree<M> {
    fn new(parts: ManuallyDrop<Parts<M>>) -> Result<Self> {
        parts.raw.retire()?;
        parts.farewell.dedicate_to(format!("the freeing of {}", parts.raw));
        // SAFETY: a barrier has no buffer.
        let barrier = unsafe { parts.farewell.start(&Collective::Barrier) }?;
        Ok(Self { parts, barrier })
    }

    /// Waits for the other ranks.
    fn release(self) -> Result<Parts<M>> {
        self.barrier.wait().checked()?;
        // SAFETY: every rank has retired the window.
        unsafe { self.parts.raw.release_on_drop() };
        Ok(ManuallyDrop::into_inner(self.parts))
    }
}

/// The windows that this rank has dropped, and others may still be using.
#[derive(Default)]
pub(crate) struct Retirees {
    waiting: Lock<Vec<Retiree<Box<dyn Any + Send>>>>,
    /// How many windows this rank has made and not retired. Relaxed: it guards no data.
    pub(super) in_use: AtomicUsize,
}

impl Retirees {
    fn retire<M>(&self, parts: ManuallyDrop<Parts<M>>) -> Result<Retiree<M>> {
        Retiree::new(parts).inspect(|_| _ = self.in_use.fetch_sub(1, Ordering::Relaxed))
    }

    pub(super) fn release_finished(&self) {
        let is_finished = |retiree: &mut Retiree<_>| retiree.barrier.is_complete();
        let finished = Vec::from_iter(self.waiting.lock().extract_if(.., is_finished));
        // One whose barrier failed is leaked, and the next call reports the lost connection.
        finished.into_iter().for_each(|retiree| drop(retiree.release()));
    }

    /// Releases them all, unless some rank has leaked a window, which could never end. Collective.
    pub(crate) fn release_all(&self, all_ranks: &Comm) -> Result<()> {
        let mut leaks = [self.in_use.load(Ordering::Relaxed) as u64];
        all_ranks.combine(&mut leaks)?;
        if leaks != [0] {
            self.release_finished();
            return Ok(());
        }
        let waiting = std::mem::take(&mut *self.waiting.lock());
        waiting.into_iter().try_for_each(|retiree| retiree.release().map(drop))
    }
}

impl<T: Pod> Window<T> {
    /// Waits until every rank has finished with the window, and releases its memory. Collective,
    /// though the other ranks may just drop theirs.
    pub fn free(self) -> Result<()> {
        self.retire()?.release().map(drop)
    }

    /// Like [`free`](Self::free), but returns this rank's elements, with every rank's updates. It
    /// copies them unless the window was made [`from_vec`](Self::from_vec).
    pub fn into_vec(self) -> Result<Vec<T>> {
        let len = self.len();
        let Parts { raw, mut memory, .. } = self.retire()?.release()?;
        let given = memory.0.get_mut().first_entry().filter(|_| raw.flavour() == Flavour::Created);
        Ok(match given {
            Some(given) => given.remove(),
            None if len == 0 => Vec::new(),
            // SAFETY: these are this rank's elements, and no peer can reach them any more.
            None => unsafe { std::slice::from_raw_parts(raw.local().base.cast(), len) }.to_vec(),
        })
    }

    /// Ends a window over a borrowed slice. Unless it succeeds, peers may still reach the slice.
    pub(super) fn take_back(self, after_panic: bool) -> Result<()> {
        let retiree = self.retire()?;
        if after_panic {
            let deadline = host::now() + PANIC_GRACE;
            let waiter = retiree.parts.raw.runtime().endpoint().waiter(Awaiting::Bell);
            let is_over = || retiree.barrier.is_complete() || host::now() > deadline;
            waiter.until(is_over, || retiree.barrier.stall())?;
            ensure!(retiree.barrier.is_complete(), Other, "it panicked, and other ranks go on");
        }
        retiree.release().map(drop)
    }

    fn retire(self) -> Result<Retiree<Memory<T>>> {
        let window = ManuallyDrop::new(self);
        // SAFETY: the window is neither used nor dropped after its fields have been moved out.
        let (parts, universe, _locked) = unsafe {
            (ptr::read(&window.parts), ptr::read(&window.universe), ptr::read(&window.locked))
        };
        universe.check_running()?;
        universe.retirees.retire(parts)
    }
}

impl<T: Pod> Drop for Window<T> {
    fn drop(&mut self) {
        if std::thread::panicking() || self.universe.check_running().is_err() {
            return;
        }
        // SAFETY: this is the window's last use.
        let Parts { raw, farewell, memory } = unsafe { ManuallyDrop::take(&mut self.parts) };
        let parts = ManuallyDrop::new(Parts { raw, farewell, memory: Box::new(memory) as _ });
        let retirees = &self.universe.retirees;
        // If this fails the window is leaked, and the next call reports the lost connection.
        if let Ok(retiree) = retirees.retire(parts) {
            retirees.waiting.lock().push(retiree);
        }
        retirees.release_finished();
    }
}

//! Windows that this rank has *retired*: it has finished with them, but other ranks may not have.
//! Their memory goes only when no rank can reach it any more.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use farside_collectives::{Collective, Comm, Request, Watchdog};
use farside_core::{Error, Lock, Result, ensure};
use farside_rma::wait::Watch;
use farside_rma::{Team, Window as Raw, ignoring_loss};

/// What a window shares with the thread that finishes a deferred close of its epoch.
pub(crate) struct Shared {
    pub raw: Raw,
    /// Has one barrier left to run, which a rank enters when it has retired the window.
    pub comm: Comm,
    /// Whether an epoch is open, or its close has not succeeded. Whoever clears it releases what
    /// the epoch did, and whoever opens the next one acquires that.
    pub in_epoch: AtomicBool,
    /// Whether that thread is at work. It is cleared with Release, as the thread's last act.
    pub is_closing: AtomicBool,
}

/// What must stay until every rank has retired a window.
pub(crate) struct Parts<M> {
    pub shared: Arc<Shared>,
    /// Drops after `shared`, which exposes it.
    pub(crate) memory: M,
}

/// A window that this rank has finished with. Unless it is released, it is leaked.
pub(crate) struct RetiredWindow<M> {
    parts: ManuallyDrop<Parts<M>>,
    /// `None` once a death or a revocation has broken it. The other ranks are then asked one by one.
    barrier: Option<Request>,
}

impl<M> RetiredWindow<M> {
    fn new(parts: ManuallyDrop<Parts<M>>) -> Result<Self> {
        parts.shared.raw.retire()?;
        parts.shared.raw.announce_retirement();
        parts.shared.comm.set_purpose(format!("the freeing of {}", parts.shared.raw));
        let mut retired = Self { parts, barrier: None };
        // SAFETY: a barrier has no buffer.
        let barrier = unsafe { retired.parts.shared.comm.start(&Collective::Barrier) };
        ignoring_loss(barrier.map(|it| retired.barrier = Some(it))).map(|()| retired)
    }

    /// Whether [`Self::release`] would not wait.
    pub(crate) fn is_finished(&mut self) -> bool {
        let is_lost = |error: &Error| error.class().is_recoverable();
        self.barrier
            .take_if(|it| it.peek().is_some_and(|it| it.error.as_ref().is_some_and(is_lost)));
        let ask = || self.parts.shared.raw.release_if_unused().unwrap_or(true);
        self.barrier.as_ref().map_or_else(ask, Request::is_complete)
    }

    /// Waits for the other ranks.
    pub(crate) fn release(self) -> Result<Parts<M>> {
        let raw = &self.parts.shared.raw;
        match self.barrier.map(|it| it.wait().checked()) {
            // SAFETY: every rank has retired the window.
            Some(Ok(_)) => unsafe { raw.release_on_drop() },
            Some(Err(error)) if !error.class().is_recoverable() => return Err(error),
            _ => raw.await_release()?,
        }
        Ok(ManuallyDrop::into_inner(self.parts))
    }
}

/// The windows that this rank has dropped, and others may still be using.
#[derive(Default)]
pub(crate) struct RetiredWindows {
    waiting: Lock<Vec<RetiredWindow<Box<dyn Any + Send>>>>,
    /// How many windows this rank has made and not retired. Relaxed: it guards no data.
    pub(crate) in_use: AtomicUsize,
    /// Whether it has retired one in an open epoch. Relaxed: likewise.
    has_forgotten_epoch: AtomicBool,
}

impl RetiredWindows {
    /// Retires a window, and releases it some time after all ranks have.
    pub(crate) fn retire_in_background(
        &self,
        parts: ManuallyDrop<Parts<Box<dyn Any + Send>>>,
    ) -> Result<()> {
        let retired = self.retire(parts)?;
        self.waiting.lock().push(retired);
        self.release_finished();
        Ok(())
    }

    pub(crate) fn retire<M>(&self, parts: ManuallyDrop<Parts<M>>) -> Result<RetiredWindow<M>> {
        // Relaxed: the window's owner has seen its last epoch end.
        if parts.shared.in_epoch.load(Ordering::Relaxed) {
            self.has_forgotten_epoch.store(true, Ordering::Relaxed);
        }
        RetiredWindow::new(parts).inspect(|_| _ = self.in_use.fetch_sub(1, Ordering::Relaxed))
    }

    pub(crate) fn release_finished(&self) {
        let finished =
            Vec::from_iter(self.waiting.lock().extract_if(.., RetiredWindow::is_finished));
        // One whose barrier failed is leaked, and the next call reports the lost connection.
        finished.into_iter().for_each(|retired| drop(retired.release()));
    }

    /// Releases them all, unless some rank has leaked a window, which could never end. Collective.
    pub(crate) fn release_all(
        &self,
        all_ranks: &Comm,
        watch: impl FnOnce() -> Watch,
    ) -> Result<()> {
        let mut leaks = [self.in_use.load(Ordering::Relaxed) as u64];
        let counted =
            self.await_others(all_ranks, watch).and_then(|()| all_ranks.combine(&mut leaks));
        if counted.is_err() || leaks != [0] {
            self.release_finished();
            return ignoring_loss(counted);
        }
        let waiting = std::mem::take(&mut *self.waiting.lock());
        waiting.into_iter().try_for_each(|retired| retired.release().map(drop))
    }

    /// A barrier. If this rank has forgotten something, the others may be waiting for that instead.
    fn await_others(&self, all_ranks: &Comm, watch: impl FnOnce() -> Watch) -> Result<()> {
        // SAFETY: a barrier has no buffer.
        let barrier = unsafe { all_ranks.start(&Collective::Barrier) }?;
        let forgotten = match self.in_use.load(Ordering::Relaxed) {
            0 if self.has_forgotten_epoch.load(Ordering::Relaxed) => "closing an epoch",
            0 => return barrier.wait().checked().map(drop),
            _ => "dropping a window",
        };
        let (mut watchdog, mut watch) = (Watchdog::default(), watch());
        let endpoint = all_ranks.engine().runtime().endpoint();
        let is_over =
            || barrier.is_complete() || watchdog.is_due() && watch.is_deadlocked(endpoint);
        endpoint.wait(is_over, || barrier.stall())?;
        ensure!(
            barrier.is_complete(),
            ProcAborted,
            "rank {} has returned from farside::run without {forgotten}, and other ranks wait for ever",
            all_ranks.rank()
        );
        barrier.wait().checked().map(drop)
    }
}

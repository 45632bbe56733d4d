//! The thread that ends a rank's waits, and then its job, when a neighbour has died. Not every
//! launcher does that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use farside_core::host::{self, Thread};
use farside_core::{Error, Result};

use super::Shm;

/// A launcher that does end the job gets this long, since it can tell how the rank died. The
/// application then gets as long again to report the error, before the job is aborted.
const GRACE: Duration = Duration::from_millis(800);

type Handler = Box<dyn FnOnce(Error) + Send>;

/// Dropping it leaves the thread running, so that the end of the process counts as a death.
pub(crate) struct Monitor {
    shm: Arc<Shm>,
    /// `None` stops the thread.
    commands: Sender<Option<Handler>>,
    /// Relaxed: the interruption of the thread's sleep orders it.
    is_leaving: Arc<AtomicBool>,
    thread: Thread,
}

impl Monitor {
    /// From when it returns, neighbours that watch will notice this rank's death.
    pub(crate) fn start(shm: &Arc<Shm>) -> Result<Self> {
        let ((commands, received), is_ready) = (mpsc::channel(), Arc::new(Barrier::new(2)));
        let tell = Arc::clone(&is_ready);
        let is_leaving = Arc::<AtomicBool>::default();
        let (own, cancelled) = (Arc::clone(shm), Arc::clone(&is_leaving));
        // Keeps the channel open after the monitor has been dropped.
        let sender = commands.clone();
        let thread = host::spawn("farside-monitor", move || {
            let (_sender, job, liveness) = (sender, &own.job, &own.header().liveness);
            let watch = || {
                tell.wait();
                let Ok(Some::<Handler>(on_death)) = received.recv() else { return };
                let Ok(next) = own.header_of(own.next_rank()) else { return };
                let is_cancelled = || cancelled.load(Ordering::Relaxed);
                let rank = own.next_rank();
                let death =
                    own.accessors().outside(|| next.liveness.await_death(rank, is_cancelled));
                let Some(dead) = death else { return };
                liveness.pass_on(dead);
                let stays =
                    || matches!(received.recv_timeout(GRACE), Err(RecvTimeoutError::Timeout));
                if stays() {
                    let death = job.death_of(dead);
                    on_death(death.clone());
                    if stays() {
                        job.abort(&death);
                    }
                }
            };
            own.accessors().run_thread(|| liveness.while_alive(watch));
        })?;
        is_ready.wait();
        Ok(Self { shm: Arc::clone(shm), commands, is_leaving, thread })
    }

    /// Starts to watch the neighbours, which must be reachable by now.
    pub(crate) fn watch(&self, on_death: impl FnOnce(Error) + Send + 'static) -> Result<()> {
        self.shm.header_of(self.shm.next_rank())?;
        _ = self.commands.send(Some(Box::new(on_death)));
        Ok(())
    }

    /// Lets the process end without alarming its neighbours.
    pub(crate) fn leave(self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        _ = self.commands.send(None);
        if let Some(next) = self.shm.neighbours.get(self.shm.next_rank()) {
            next.header().liveness.interrupt();
        }
        self.thread.join();
    }
}

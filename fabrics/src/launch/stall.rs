//! Telling the user that start-up is stalled. The launcher's calls block, so a thread keeps watch.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use farside_core::words::{self, Ranks};

use super::Launcher;
use crate::signals::SignalsBlocked;

/// Runs `start`, and speaks up if it takes longer than `limit`.
pub fn watch_start<T>(
    launcher: Arc<dyn Launcher>,
    limit: Option<Duration>,
    start: impl FnOnce() -> T,
) -> T {
    let Some(mut due) = limit.filter(|_| launcher.size() > 1) else { return start() };
    let (starting, started) = mpsc::channel::<()>();
    // Not a scoped thread, which would leave a handle of the caller's for memcheck to report.
    let signals = SignalsBlocked::new();
    let watcher = thread::Builder::new().name("farside-start".into()).spawn(move || {
        let mut waited = Duration::ZERO;
        while started.recv_timeout(due - waited) == Err(RecvTimeoutError::Timeout) {
            (waited, due) = (due, due.saturating_mul(4));
            report(&*launcher, waited);
        }
    });
    drop(signals);
    let outcome = start();
    drop(starting);
    // Without the thread, only the message is lost.
    _ = watcher.map(JoinHandle::join);
    outcome
}

fn report(launcher: &dyn Launcher, waited: Duration) {
    let rank = launcher.rank();
    let what = match launcher.absent_from_fence() {
        Some(absent) if absent.contains(&rank) => "its fabrics to start".into(),
        // The lowest rank that is there speaks for all.
        Some(absent) if (0..rank).any(|lower| !absent.contains(&lower)) => return,
        Some(absent) => {
            let absent = Ranks::from_iter(absent).doing(["has", "have"]);
            format!("the job to start: {absent} not reached it")
        }
        // No rank knows who else is there, so a few speak.
        None if rank == 0 || rank.is_power_of_two() => "the job's other ranks to start".into(),
        None => return,
    };
    crate::say(&format!("rank {rank} has waited {} for {what}", words::time(waited)));
}

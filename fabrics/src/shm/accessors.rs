//! Keeping the library out of a rank's private memory for a moment, while pages of it are remapped.
//!
//! An *accessor* is a thread of the library that is awake, or a neighbour in a cross-memory call.
//! Either may write anywhere in the heap.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use farside_core::host;
use farside_core::progress::Backoff;

const EXCLUDED: u32 = 1 << 31;

/// Lies in the rank's shared memory. All zeros is its first state.
#[derive(Default)]
pub(crate) struct Accessors {
    /// How many there are, and [`EXCLUDED`]. Acquire and Release, as for a reader-writer lock.
    state: AtomicU32,
    /// How many threads of this process are in [`Self::run_thread`]. Relaxed: only accessors change it.
    threads: AtomicU32,
}

/// While it lives, nobody is an accessor.
pub(super) struct Exclusion<'a>(&'a Accessors);

impl Accessors {
    /// Runs `work` as an accessor.
    pub(crate) fn inside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.enter();
        let outcome = work();
        self.leave();
        outcome
    }

    /// [`Self::inside`] for a neighbour, which gives up if the rank `has_died` while keeping it out.
    pub(super) fn inside_unless<T>(
        &self,
        has_died: impl Fn() -> bool,
        work: impl FnOnce() -> T,
    ) -> Option<T> {
        let outcome = self.enter_unless(has_died).then(work)?;
        self.leave();
        Some(outcome)
    }

    /// Runs the whole of a thread of the library as an accessor.
    pub(crate) fn run_thread(&self, body: impl FnOnce()) {
        self.inside(|| {
            self.threads.fetch_add(1, Relaxed);
            body();
            self.threads.fetch_sub(1, Relaxed);
        });
    }

    /// Lets an accessor `sleep`, which must write nothing but its stack and shared memory.
    pub(crate) fn outside<T>(&self, sleep: impl FnOnce() -> T) -> T {
        self.leave();
        let outcome = sleep();
        self.enter();
        outcome
    }

    /// Whether the process has one thread besides those in [`Self::run_thread`].
    pub(super) fn is_single_threaded(&self) -> bool {
        // The folder has a link for each thread, and two of its own.
        let expected = 3 + self.threads.load(Relaxed);
        rustix::fs::stat("/proc/self/task").is_ok_and(|it| it.st_nlink == expected.into())
    }

    /// Waits for the accessors to leave. One may be waiting for another that is being kept out, so
    /// it gives up after `patience`.
    pub(super) fn exclude(&self, patience: Duration) -> Option<Exclusion<'_>> {
        let (mut backoff, deadline) = (Backoff::brief(), host::now() + patience);
        self.state.fetch_or(EXCLUDED, Relaxed);
        let exclusion = Exclusion(self);
        while self.state.load(Acquire) != EXCLUDED {
            if host::now() > deadline {
                return None;
            }
            backoff.pause();
        }
        Some(exclusion)
    }

    fn enter(&self) {
        self.enter_unless(|| false);
    }

    fn enter_unless(&self, give_up: impl Fn() -> bool) -> bool {
        let mut backoff = Backoff::brief();
        let admitted = |state| (state & EXCLUDED == 0).then_some(state + 1);
        while self.state.fetch_update(Acquire, Relaxed, admitted).is_err() {
            if give_up() {
                return false;
            }
            backoff.pause();
        }
        true
    }

    fn leave(&self) {
        self.state.fetch_sub(1, Release);
    }
}

impl Drop for Exclusion<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_and(!EXCLUDED, Release);
    }
}

//! The thread that runs the hooks while the application computes.
//!
//! It starts when it is first wanted: because this rank has begun something that needs further steps,
//! or because a peer has waited for this one. It leaves the work to an application that is in the
//! library, and with none left it sleeps for good.

use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use farside_core::host::{self, Thread};
use farside_core::progress::{Doorbell, Hook};
use farside_core::{Rank, Result};
use parking_lot::Mutex;

use super::Endpoint;
use super::frame::Kind;
use super::peers::CompletionMode;
use crate::contract::Urgency;
use crate::signals::SignalsBlocked;

/// How long the application must stay away before the thread takes over. The time grows while it does
/// not, since each look takes a moment of the application's core.
const STANDBY: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(8)];
/// The shortest and longest sleep between tries at work that may ring no doorbell.
const RETRY: [Duration; 2] = [Duration::from_millis(1), Duration::from_secs(1)];

/// The flags are Relaxed: they guard no data, and fences and doorbells order them before a sleep.
#[derive(Default)]
pub(super) struct Background {
    pub(super) endpoint: OnceLock<Weak<Endpoint>>,
    thread: Mutex<Option<Thread>>,
    is_wanted: AtomicBool,
    application_polls: AtomicBool,
    is_stopping: AtomicBool,
    /// Whether the thread may be dropping the last reference to a hook, and so be the one to stop it.
    is_releasing: AtomicBool,
}

impl Background {
    /// Notes that the application is about to run the hooks.
    #[inline]
    pub(super) fn note_poll(&self) {
        if !self.application_polls.load(Ordering::Relaxed) {
            self.application_polls.store(true, Ordering::Relaxed);
        }
    }

    /// Undoes [`Endpoint::stop_background`].
    pub(super) fn allow(&self) {
        self.is_stopping.store(false, Ordering::Relaxed);
        self.is_wanted.store(false, Ordering::Relaxed);
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    fn run(&self, endpoint: &Endpoint) {
        let (header, accessors) = (endpoint.shm.header(), endpoint.shm.accessors());
        let is_wanted = || self.is_wanted.load(Ordering::Relaxed) || self.is_stopping();
        let mut standby = STANDBY[0];
        while !self.is_stopping() {
            self.is_wanted.store(false, Ordering::Relaxed);
            self.application_polls.store(false, Ordering::Relaxed);
            // Pairs with `progress_in_background`: we see the work, or its maker sees the flag clear.
            fence(Ordering::SeqCst);
            accessors.outside(|| host::sleep_while(&0.into(), 0, standby));
            let has_polled = self.application_polls.load(Ordering::Relaxed);
            if has_polled || header.has_waiter() {
                standby = STANDBY[1].min(2 * standby);
                if !has_polled {
                    // That wait may end without another poll.
                    continue;
                }
            } else {
                standby = STANDBY[0];
                self.take_over(endpoint);
            }
            while !is_wanted() && !self.ask_hooks(endpoint, |it| it.has_background_work()) {
                self.sleep(endpoint, &header.background, Duration::MAX, is_wanted);
                standby = STANDBY[0];
            }
        }
    }

    /// Runs the hooks until the application is back, or nothing is left to do.
    fn take_over(&self, endpoint: &Endpoint) {
        let is_over = || self.application_polls.load(Ordering::Relaxed) || self.is_stopping();
        let (doorbell, mut limit) = (&endpoint.shm.header().application, RETRY[0]);
        let poll =
            || endpoint.wake_waiters_if(self.ask_hooks(endpoint, |it| it.poll_in_background()));
        while !is_over() {
            let has_news = || is_over() || self.is_wanted.swap(false, Ordering::Relaxed) | poll();
            if poll() || self.sleep(endpoint, doorbell, limit, has_news) {
                limit = RETRY[0];
            } else if self.ask_hooks(endpoint, |it| it.has_background_work()) {
                limit = RETRY[1].min(2 * limit);
            } else {
                poll();
                return;
            }
        }
    }

    fn sleep(
        &self,
        endpoint: &Endpoint,
        on: &Doorbell,
        limit: Duration,
        unless: impl FnOnce() -> bool,
    ) -> bool {
        let accessors = endpoint.shm.accessors();
        accessors.outside(|| on.sleep_unless(limit, || accessors.inside(unless)))
    }

    /// Whether any hook says yes. Each is asked.
    fn ask_hooks(&self, endpoint: &Endpoint, ask: impl Fn(&dyn Hook) -> bool) -> bool {
        let hooks = endpoint.hooks.hold();
        let answer = hooks.ask_each(ask);
        self.is_releasing.store(true, Ordering::Relaxed);
        drop(hooks);
        self.is_releasing.store(false, Ordering::Relaxed);
        answer
    }
}

impl Endpoint {
    /// Has the hooks run even while the application computes, until none has background work.
    #[inline]
    pub fn progress_in_background(&self) {
        fence(Ordering::SeqCst);
        if !self.background.is_wanted.load(Ordering::Relaxed) {
            self.wake_background();
        }
    }

    /// Has `peer` run its hooks soon, whatever its application is doing. It sends nothing to a
    /// neighbour that is waiting in the library, and then returns false.
    pub fn request_progress(&self, peer: Rank) -> Result<bool> {
        if self.job().is_neighbour(peer) && self.shm.header_of(peer)?.has_waiter() {
            return Ok(false);
        }
        let mode = CompletionMode::Untracked(Urgency::Now);
        // SAFETY: there is no answer.
        unsafe { self.send(peer, Kind::Progress, &[], mode) }.map(|()| true)
    }

    /// Ends [`Self::progress_in_background`], unless the endpoint is resumed.
    pub fn stop_background(&self) {
        let background = &self.background;
        background.is_stopping.store(true, Ordering::Relaxed);
        let Some(thread) = background.thread.lock().take() else { return };
        self.ring_background();
        if !background.is_releasing.load(Ordering::Relaxed) {
            thread.join();
        }
    }

    #[cold]
    fn wake_background(&self) {
        let (background, mut thread) = (&self.background, self.background.thread.lock());
        background.is_wanted.store(true, Ordering::Relaxed);
        if thread.is_none()
            && !background.is_stopping()
            && let Some(endpoint) = background.endpoint.get().and_then(Weak::<Self>::upgrade)
        {
            let (_signals, shm) = (SignalsBlocked::new(), Arc::clone(&self.shm));
            let run =
                move || shm.accessors().run_thread(move || endpoint.background.run(&endpoint));
            // With no thread to be had, the work waits for the application's next call.
            *thread = host::spawn(host::PROGRESS_THREAD, run).ok();
        }
        drop(thread);
        self.ring_background();
    }

    fn ring_background(&self) {
        self.shm.header().background.ring();
        self.shm.header().application.ring();
    }
}

//! The threads that serve peers while the application computes: one for each fabric, since shared
//! memory sleeps on a futex and a network on descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside_core::Result;
use farside_core::host::{self, Thread};
use farside_core::progress::Bell;
use parking_lot::Mutex;

use super::Endpoint;
use super::port::Port;

/// How long after the application's last poll the network's agent takes over. Until then it stays
/// off the descriptors, where every packet would wake it for nothing.
const STANDBY: Duration = Duration::from_millis(1);
/// The pause between tries at work that waits for room in a fabric.
const RETRY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Agents {
    threads: Mutex<Vec<Thread>>,
    // Relaxed, both: the flags guard no data, and a bell or a wake orders them before a sleep.
    stopping: AtomicBool,
    application_polls: AtomicBool,
    standby: Bell,
}

impl Agents {
    /// Notes that the application is polling the network.
    #[inline]
    pub(super) fn note_poll(&self) {
        if !self.application_polls.load(Ordering::Relaxed) {
            self.application_polls.store(true, Ordering::Relaxed);
        }
    }

    /// Ends the standby, because the application is going to sleep.
    pub(super) fn take_over(&self) {
        self.application_polls.store(false, Ordering::Relaxed);
        self.standby.ring();
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

impl Endpoint {
    pub(super) fn start_agents(self: &Arc<Self>) -> Result<()> {
        let start = |name, run: fn(&Self)| {
            let endpoint = Arc::clone(self);
            let thread = without_signals(|| host::spawn(name, move || run(&endpoint)))?;
            self.agents.threads.lock().push(thread);
            Result::Ok(())
        };
        start("farside-node", Self::serve_node)?;
        if self.far.is_some() { start("farside-network", Self::serve_network) } else { Ok(()) }
    }

    /// Stops the agents without leaving the job. They keep the endpoint alive until then.
    pub fn stop_agents(&self) {
        self.agents.stopping.store(true, Ordering::Relaxed);
        self.agents.take_over();
        self.ports().for_each(|port| port.fabric.wake());
        let threads = std::mem::take(&mut *self.agents.threads.lock());
        threads.into_iter().for_each(Thread::join);
    }

    fn serve_node(&self) {
        while !self.agents.is_stopping() {
            self.serve_or_sleep(&self.near);
        }
    }

    fn serve_network(&self) {
        let Some(port) = &self.far else { return };
        let Agents { application_polls, standby, .. } = &self.agents;
        while !self.agents.is_stopping() {
            if application_polls.swap(false, Ordering::Relaxed) {
                let needed = || self.shm.bell().has_sleepers() || self.agents.is_stopping();
                if !standby.sleep_unless(STANDBY, needed) {
                    continue;
                }
            }
            self.serve_or_sleep(port);
        }
    }

    fn serve_or_sleep(&self, port: &Port) {
        if self.announce(port.poll(self) | self.resume_parked_work()) {
            return;
        }
        if port.has_backlog() || self.has_parked_work() {
            // Parked work waits for the network, whichever agent it was that woke up for it.
            if !self.far.as_ref().is_some_and(|far| self.announce(far.poll(self))) {
                host::sleep_while(&0.into(), 0, RETRY);
            }
        } else if port.is_being_served() {
            // What that thread has yet to take would end a sleep at once, and it may need our core.
            host::yield_now();
        } else {
            port.fabric.sleep(Duration::MAX);
        }
    }
}

/// Runs `start` with signals blocked. A thread that it starts inherits that, so the application's
/// handlers run on the application's threads.
fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are plain data, and each is initialised before it is read.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}

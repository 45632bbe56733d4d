//! The agents: threads that serve peers while the application computes. Each fabric has one, since
//! shared memory sleeps on a futex and a network on descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside_core::Result;
use farside_core::host::{self, Thread};
use farside_core::progress::Doorbell;
use parking_lot::Mutex;

use super::Endpoint;
use super::peers::Peers;
use super::poller::Poller;
use super::transport::Transport;
use crate::signals::SignalsBlocked;

/// How long after the application's last poll the network's agent takes over. Until then it stays
/// off the descriptors, where every packet would wake it for nothing.
const STANDBY: Duration = Duration::from_millis(1);
/// The pause between tries at work that waits for room in a fabric.
const RETRY: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Agents {
    threads: Mutex<Vec<Thread>>,
    // Relaxed, both: the flags guard no data, and a doorbell or a wake orders them before a sleep.
    stopping: AtomicBool,
    application_polls: AtomicBool,
    standby: Doorbell,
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

    pub(super) fn start(&self, endpoint: &Arc<Endpoint>) -> Result<()> {
        // So that the application's handlers run on the application's threads.
        let _signals = SignalsBlocked::new();
        self.stopping.store(false, Ordering::Relaxed);
        let start = |name, run: fn(&Self, &Endpoint)| {
            let endpoint = Arc::clone(endpoint);
            let work =
                move || endpoint.shm.accessors().run_thread(|| run(&endpoint.agents, &endpoint));
            self.threads.lock().push(host::spawn(name, work)?);
            Ok(())
        };
        start("farside-node", Self::serve_node)?;
        endpoint.network().map_or(Ok(()), |_| start("farside-network", Self::serve_network))
    }

    pub(super) fn stop(&self, peers: &Peers) {
        self.stopping.store(true, Ordering::Relaxed);
        self.take_over();
        std::iter::once(&peers.node).chain(&peers.network).for_each(|it| it.fabric.wake());
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.into_iter().for_each(Thread::join);
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn serve_node(&self, endpoint: &Endpoint) {
        while !self.is_stopping() {
            serve_or_sleep(endpoint, &endpoint.node_poller, &endpoint.peers.node);
        }
    }

    fn serve_network(&self, endpoint: &Endpoint) {
        let Some(network) = &endpoint.peers.network else { return };
        let needed = || endpoint.shm.header().application.has_sleepers() || self.is_stopping();
        while !self.is_stopping() {
            if !self.application_polls.swap(false, Ordering::Relaxed)
                || self.standby.sleep_unless(STANDBY, needed)
            {
                serve_or_sleep(endpoint, &endpoint.network_poller, network);
            }
        }
    }
}

fn serve_or_sleep(endpoint: &Endpoint, poller: &Poller, transport: &Transport) {
    let Endpoint { server, peers, network_poller, .. } = endpoint;
    if endpoint.wake_waiters_if(poller.poll(endpoint, transport) | server.resume(endpoint)) {
        return;
    }
    if poller.has_backlog() || server.has_parked_work() {
        // Parked work waits for the network, whichever agent it was that woke up for it.
        let poll = |network| endpoint.wake_waiters_if(network_poller.poll(endpoint, network));
        if !peers.network.as_ref().is_some_and(poll) {
            host::sleep_while(&0.into(), 0, RETRY);
        }
    } else if poller.is_busy() {
        // What that thread has yet to take would end a sleep at once, and it may need our core.
        host::yield_now();
    } else if transport.is_network {
        transport.fabric.sleep(Duration::MAX);
    } else {
        endpoint.shm.accessors().outside(|| transport.fabric.sleep(Duration::MAX));
    }
}

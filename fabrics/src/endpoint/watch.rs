//! The thread that looks for deaths which the job outlives: those of its own ranks if it survives them,
//! and those of other jobs' processes.
//!
//! It reads a word of each neighbour, which the kernel marks when that process ends. Far peers are
//! [probed](Probe): the next two living ranks of the job, which is enough since they pass on what they
//! find, and all foreign ones in turn. Neither way takes a slow or stopped peer for dead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farside_core::host::{self, Thread};
use farside_core::progress::Doorbell;
use farside_core::{Rank, Result, error};
use parking_lot::Mutex;

use super::Endpoint;
use crate::net::{self, Probe, Verdict};
use crate::signals::SignalsBlocked;

const TICK: Duration = Duration::from_millis(50);
/// The time from a peer's answer to its next probe.
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// How many foreign peers are probed at once. Each takes a descriptor.
const MOST_PROBES: usize = 32;

#[derive(Default)]
pub(super) struct Watch {
    thread: Mutex<Option<Thread>>,
    /// Relaxed: the doorbell orders it before a sleep.
    is_stopping: AtomicBool,
    doorbell: Doorbell,
}

impl Watch {
    /// Starts the thread, or tells it of new peers.
    pub(super) fn start(&self, endpoint: &Arc<Endpoint>) -> Result<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() {
            self.is_stopping.store(false, Ordering::Relaxed);
            let (_signals, endpoint) = (SignalsBlocked::new(), Arc::clone(endpoint));
            let run = move || endpoint.shm.accessors().run_thread(|| endpoint.watch.run(&endpoint));
            *thread = Some(host::spawn("farside-watch", run)?);
        }
        self.doorbell.ring();
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.doorbell.ring();
        self.thread.lock().take().into_iter().for_each(Thread::join);
    }

    fn run(&self, endpoint: &Endpoint) {
        let (job, is_stopping) = (endpoint.job(), || self.is_stopping.load(Ordering::Relaxed));
        let own = job.neighbours().iter().filter(|&it| job.settings.survive && it != job.rank);
        let (mut near, mut known) = (Vec::from_iter(own), job.size);
        let mut far = FarPeers { has_answered: job.is_on_one_machine(), ..FarPeers::default() };
        while !is_stopping() {
            for peer in std::mem::replace(&mut known, job.known())..known {
                if job.is_neighbour(peer) { near.push(peer) } else { far.foreign.push_back(peer) }
            }
            near.retain(|&peer| !has_gone(endpoint, peer));
            far.advance(endpoint);
            let is_idle = near.is_empty() && !job.settings.survive && far.is_empty();
            let limit = if is_idle { Duration::MAX } else { TICK };
            let has_news = || is_stopping() || job.known() != known;
            endpoint.shm.accessors().outside(|| self.doorbell.sleep_unless(limit, has_news));
        }
    }
}

/// Whether a neighbour needs no more watching.
fn has_gone(endpoint: &Endpoint, peer: Rank) -> bool {
    if !endpoint.has_ended(peer) && endpoint.shm.has_died(peer) {
        endpoint.declare_dead(peer);
    }
    let has_departed = endpoint.has_ended(peer) && !endpoint.has_failed(peer);
    if has_departed {
        // It may still be waiting for the reply to its goodbye.
        return endpoint.shm.forget_if_finished(peer);
    }
    endpoint.has_ended(peer)
}

#[derive(Default)]
struct FarPeers {
    probes: BTreeMap<Rank, Probe>,
    /// The foreign ones that wait for their turn.
    foreign: VecDeque<Rank>,
    /// Those whose connections have failed. One that answers a probe has not died.
    suspects: Vec<(Rank, Probe)>,
    /// Whether any probe has got through. Until then, a firewall may be what refuses them.
    has_answered: bool,
    since_last_round: Duration,
}

impl FarPeers {
    fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.foreign.is_empty()
    }

    fn advance(&mut self, endpoint: &Endpoint) {
        let job = endpoint.job();
        self.check_suspects(endpoint);
        self.since_last_round += TICK;
        if self.since_last_round >= PROBE_PAUSE {
            self.since_last_round = Duration::ZERO;
            let next = endpoint.living_from(1).take(if job.settings.survive { 2 } else { 0 });
            let turns = self.foreign.len().min(MOST_PROBES.saturating_sub(self.probes.len()));
            for peer in next.filter(|&it| !job.is_neighbour(it)).chain(self.foreign.drain(..turns))
            {
                if !self.probes.contains_key(&peer) {
                    self.probes.extend(probe(endpoint, peer));
                }
            }
        }
        self.probes.retain(|&peer, probe| {
            let verdict = probe.advance(TICK);
            self.has_answered |= matches!(verdict, Verdict::Alive | Verdict::Silent);
            match verdict {
                _ if endpoint.has_ended(peer) => {}
                Verdict::Open | Verdict::Silent => return true,
                Verdict::Gone if self.has_answered => endpoint.declare_dead(peer),
                Verdict::Gone | Verdict::Alive => {
                    self.foreign.extend(job.is_foreign(peer).then_some(peer))
                }
            }
            false
        });
    }

    fn check_suspects(&mut self, endpoint: &Endpoint) {
        let new = std::mem::take(&mut *endpoint.peers.health.suspects.lock());
        self.suspects.extend(new.into_iter().filter_map(|peer| probe(endpoint, peer)));
        self.suspects.retain_mut(|(peer, probe)| match probe.advance(TICK) {
            // Others would go on with it, and so come to another result than this rank.
            Verdict::Alive => {
                let why = endpoint.check_peer(*peer).expect_err("it counts as failed");
                endpoint.job().abort(&error!(Other, "rank {peer} lives, but: {why}"))
            }
            verdict => verdict != Verdict::Gone,
        });
    }
}

fn probe(endpoint: &Endpoint, peer: Rank) -> Option<(Rank, Probe)> {
    endpoint.network()?;
    Some((peer, Probe::new(&net::address_of(endpoint.job(), peer).ok()?.1)?))
}

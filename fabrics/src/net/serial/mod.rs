//! The fabric contract over a library that one thread enters at a time, as libfabric and UCX are.
//!
//! A [`Driver`] makes the library's calls. Staging, counting for flushes, the job's secret, lost
//! peers and sleeping are the same for both, and are here.

mod driver;
mod engine;
mod outstanding;

use std::sync::Arc;
use std::time::Duration;

use farside_core::{Error, Rank, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::sleeper::Sleeper;
use super::{liveness, pages};
use crate::contract::{
    Atomic, Capabilities, Completion, Fabric, Key, PackedKey, Piece, RemoteAddress,
};
use crate::contract::{Posted, Registration, Urgency};
use crate::{Job, Secret};
use driver::Inbox;
pub(super) use driver::{Driver, Events, MESSAGE, Modes, Pin, SLOTS, Started, Wakeup, Work};
pub(super) use engine::Engine;

/// [`Capabilities::max_request`].
pub(super) const MAX_REQUEST: usize = MESSAGE - size_of::<Secret>();

/// Without a descriptor to wait on, sleeps double from the first of these to the second while nothing
/// happens. A target that computes is served that late. After so many of them the job is taken to be
/// idle, and they are as long as the third.
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_micros(50);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_micros(500);
const POLLS_UNTIL_IDLE: u32 = 20_000;
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The first two, with a descriptor. Libraries have timers that do not signal it, and some releases of UCX do not
/// for the last step of making a connection.
const SHORTEST_SLEEP: Duration = Duration::from_millis(16);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How soon to look again after the library has refused an operation.
const RETRY: Duration = Duration::from_millis(1);

/// A fabric made of a driver and a lock.
pub(super) struct Serial<D: Driver> {
    name: String,
    capabilities: Capabilities,
    job: Job,
    shared: Arc<Shared<D>>,
    /// Requests on their way to `deliver`, which runs outside the lock.
    arrived: Mutex<Inbox>,
}

/// The lock around the library, and the thread that may be asleep on it.
struct Shared<D: Driver> {
    locked: Mutex<Locked<D>>,
    sleeper: Sleeper,
}

struct Locked<D: Driver> {
    engine: Engine<D>,
    /// A thread sleeps, trusting that nothing has changed since it armed the library.
    armed: bool,
}

impl<D: Driver> Shared<D> {
    fn enter(&self) -> MappedMutexGuard<'_, Engine<D>> {
        let mut locked = self.locked.lock();
        // Any call may leave work that the descriptor does not show, so the sleeper must arm again.
        if std::mem::take(&mut locked.armed) {
            self.sleeper.wake();
        }
        MutexGuard::map(locked, |locked| &mut locked.engine)
    }
}

impl<D: Driver> Serial<D> {
    pub(super) fn new(
        job: &Job,
        name: String,
        capabilities: Capabilities,
        mut engine: Engine<D>,
    ) -> Result<Self> {
        engine.serve(job);
        let locked = Mutex::new(Locked { engine, armed: false });
        let shared = Arc::new(Shared { locked, sleeper: Sleeper::new()? });
        Ok(Self { name, capabilities, job: job.clone(), shared, arrived: Mutex::default() })
    }

    /// Enters the library, having told it where `peer` is.
    fn enter_for(&self, peer: Rank) -> Result<MappedMutexGuard<'_, Engine<D>>> {
        let engine = self.shared.enter();
        if engine.knows(peer) {
            return Ok(engine);
        }
        // The launcher may be slow, and other peers need serving meanwhile.
        drop(engine);
        let (address, contact) = super::address_of(&self.job, peer)?;
        let mut engine = self.shared.enter();
        engine.add_peer(peer, self.job.node_of(peer), &address, contact)?;
        Ok(engine)
    }
}

impl<D: Driver> Fabric for Serial<D> {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration> {
        let memory = Piece { start, len };
        let writable = !pages::is_read_only(memory);
        // SAFETY: the caller keeps the memory mapped until the guard, and so the region, drops.
        let exposed = unsafe { self.shared.enter().driver.expose(memory, writable) };
        let (region, key) = exposed.map_err(|why| pages::refusal(memory, why))?;
        let guard = Box::new(Exposed { region: Some(region), shared: self.shared.clone() });
        Ok(Registration { key, guard })
    }

    fn import(&self, peer: Rank, key: &PackedKey) -> Result<Option<Key>> {
        self.enter_for(peer)?.import(peer, key).map(Some)
    }

    fn forget(&self, _peer: Rank, key: Key) {
        self.shared.enter().driver.forget(key);
    }

    unsafe fn put(
        &self,
        to: RemoteAddress,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Posted> {
        // SAFETY: the contract is the same.
        unsafe { self.enter_for(to.peer)?.put(to, from, done) }
    }

    unsafe fn get(
        &self,
        from: RemoteAddress,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        // SAFETY: the contract is the same.
        unsafe { self.enter_for(from.peer)?.get(from, to, len, done) }
    }

    unsafe fn atomic(
        &self,
        at: RemoteAddress,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        if !self.capabilities.atomics.has(atomic.op, atomic.width.into()) {
            return Ok(Posted::Unsupported);
        }
        // SAFETY: the contract is the same.
        unsafe { self.enter_for(at.peer)?.atomic(at, atomic, old, done) }
    }

    unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        // SAFETY: the contract is the same.
        unsafe { self.shared.enter().flush(peer, done) }
    }

    fn send(&self, peer: Rank, parts: &[&[u8]], _urgency: Urgency) -> Result<Posted> {
        self.enter_for(peer)?.send(peer, self.job.secret_of(peer), parts)
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut arrived = self.arrived.lock();
        let mut engine = self.shared.enter();
        let advanced = engine.advance() | std::mem::take(&mut engine.woken_by_traffic);
        if !advanced {
            engine.watch_peers();
        }
        std::mem::swap(&mut *arrived, &mut engine.driver.events().inbox);
        let loss = engine.losses.pop_front();
        drop(engine);
        let delivered = arrived.drain(deliver);
        loss.map_or(Ok(advanced || delivered), Err)
    }

    fn disconnect(&self, peer: Rank, why: &Error) {
        self.shared.enter().disconnect(peer, why);
    }

    fn sleep(&self, mut limit: Duration) {
        let mut locked = self.shared.locked.lock();
        let engine = &mut locked.engine;
        let descriptor = match engine.arm() {
            Wakeup::Now => return,
            Wakeup::Descriptor(descriptor) => {
                let sleep = SHORTEST_SLEEP * (1 << engine.idle_sleeps.min(16));
                limit = limit.min(sleep).min(LONGEST_SLEEP);
                Some(descriptor)
            }
            Wakeup::Unsupported => {
                limit = limit.min(poll_interval(engine.idle_sleeps));
                None
            }
        };
        engine.idle_sleeps = engine.idle_sleeps.saturating_add(1);
        if std::mem::take(&mut engine.refused) {
            limit = limit.min(RETRY);
        }
        if engine.knows_anybody() {
            limit = limit.min(liveness::TICK);
        }
        locked.armed = true;
        let sleep = || !self.shared.sleeper.sleep(descriptor.as_slice(), limit).is_empty();
        locked.engine.woken_by_traffic = MutexGuard::unlocked(&mut locked, sleep);
        locked.armed = false;
        if locked.engine.woken_by_traffic {
            locked.engine.idle_sleeps = 0;
        }
    }

    fn wake(&self) {
        self.shared.sleeper.wake();
    }
}

fn poll_interval(idle_sleeps: u32) -> Duration {
    match idle_sleeps {
        POLLS_UNTIL_IDLE.. => IDLE_POLL_INTERVAL,
        _ => LONGEST_POLL_INTERVAL.min(SHORTEST_POLL_INTERVAL * (1 << (idle_sleeps / 8).min(16))),
    }
}

/// A region that peers can reach. Deregistering is a call into the library like any other.
struct Exposed<D: Driver> {
    region: Option<D::Region>,
    shared: Arc<Shared<D>>,
}

impl<D: Driver> Drop for Exposed<D> {
    fn drop(&mut self) {
        let _engine = self.shared.enter();
        self.region = None;
    }
}

//! The fabric contract over a library that one thread enters at a time, as libfabric and UCX are.
//!
//! A [`Driver`] makes the library's calls. Staging, counting for flushes, the job's secret, lost
//! peers and sleeping are the same for both, and are here.

mod driver;
mod engine;
mod ledger;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use farside_core::{Rank, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::pages;
use super::sleeper::Sleeper;
use crate::contract::{Abilities, Atomic, Completion, Fabric, Key, PackedKey, Piece, Place};
use crate::contract::{Posted, Registration, Urgency};
use crate::{Job, Secret};
use driver::Inbox;
pub(super) use driver::{Alarm, Driver, Events, Habits, MESSAGE, Pin, SLOTS, Started, Work};
pub(super) use engine::Engine;

/// [`Abilities::max_request`].
pub(super) const MAX_REQUEST: usize = MESSAGE - size_of::<Secret>();

/// Without an alarm, sleeps double from the first of these to the second while nothing happens.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// The same with an alarm. Libraries have timers that ring none, and some releases of UCX ring none
/// for the last step of making a connection.
const SHORTEST_SLEEP: Duration = Duration::from_millis(16);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How soon to look again after the library has refused an operation.
const RETRY: Duration = Duration::from_millis(1);

/// A fabric made of a driver and a lock.
pub(super) struct Serial<D: Driver> {
    name: String,
    abilities: Abilities,
    job: Job,
    gate: Arc<Gate<D>>,
    /// Requests on their way to `deliver`, which runs outside the lock.
    arrived: Mutex<Inbox>,
}

/// The lock around the library, and the thread that may be asleep on it.
struct Gate<D: Driver> {
    inside: Mutex<Inside<D>>,
    sleeper: Sleeper,
}

struct Inside<D: Driver> {
    engine: Engine<D>,
    /// A thread sleeps, trusting that nothing has changed since it armed the library.
    armed: bool,
}

impl<D: Driver> Gate<D> {
    fn enter(&self) -> MappedMutexGuard<'_, Engine<D>> {
        let mut inside = self.inside.lock();
        // Any call may leave work that the descriptor does not show, so the sleeper must arm again.
        if std::mem::take(&mut inside.armed) {
            self.sleeper.wake();
        }
        MutexGuard::map(inside, |inside| &mut inside.engine)
    }
}

impl<D: Driver> Serial<D> {
    pub(super) fn new(
        job: &Job,
        name: String,
        abilities: Abilities,
        engine: Engine<D>,
    ) -> Result<Self> {
        let inside = Mutex::new(Inside { engine, armed: false });
        let gate = Arc::new(Gate { inside, sleeper: Sleeper::new()? });
        Ok(Self { name, abilities, job: job.clone(), gate, arrived: Mutex::default() })
    }

    /// Enters the library, having told it where `peer` is.
    fn reach(&self, peer: Rank) -> Result<MappedMutexGuard<'_, Engine<D>>> {
        let engine = self.gate.enter();
        if engine.knows(peer) {
            return Ok(engine);
        }
        // The launcher may be slow, and other peers need serving meanwhile.
        drop(engine);
        let address = super::address_of(&self.job, peer)?;
        let mut engine = self.gate.enter();
        engine.meet(peer, &address)?;
        Ok(engine)
    }
}

impl<D: Driver> Fabric for Serial<D> {
    fn name(&self) -> &str {
        &self.name
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration> {
        let memory = Piece { start, len };
        let writable = !pages::is_read_only(memory);
        // SAFETY: the caller keeps the memory mapped until the guard, and so the region, drops.
        let exposed = unsafe { self.gate.enter().driver.expose(memory, writable) };
        let (region, key) = exposed.map_err(|why| pages::refusal(memory, why))?;
        let guard = Box::new(Exposed { region: Some(region), gate: self.gate.clone() });
        Ok(Registration { key, guard })
    }

    fn import(&self, peer: Rank, key: &PackedKey) -> Result<Option<Key>> {
        self.reach(peer)?.import(peer, key).map(Some)
    }

    fn forget(&self, _peer: Rank, key: Key) {
        self.gate.enter().driver.forget(key);
    }

    unsafe fn put(&self, to: Place, from: &[Piece], done: Option<&Completion>) -> Result<Posted> {
        // SAFETY: the contract is the same.
        unsafe { self.reach(to.peer)?.put(to, from, done) }
    }

    unsafe fn get(
        &self,
        from: Place,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        // SAFETY: the contract is the same.
        unsafe { self.reach(from.peer)?.get(from, to, len, done) }
    }

    unsafe fn atomic(
        &self,
        at: Place,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        if !self.abilities.atomics.has(atomic.op, atomic.width.into()) {
            return Ok(Posted::Unable);
        }
        // SAFETY: the contract is the same.
        unsafe { self.reach(at.peer)?.atomic(at, atomic, old, done) }
    }

    unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        // SAFETY: the contract is the same.
        unsafe { self.gate.enter().flush(peer, done) }
    }

    fn send(&self, peer: Rank, parts: &[&[u8]], _urgency: Urgency) -> Result<Posted> {
        self.reach(peer)?.send(peer, parts)
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let mut arrived = self.arrived.lock();
        let mut engine = self.gate.enter();
        let advanced = engine.advance() | std::mem::take(&mut engine.stirred);
        if !advanced {
            engine.watch_peers();
        }
        std::mem::swap(&mut *arrived, &mut engine.driver.events().inbox);
        let loss = engine.losses.pop_front();
        drop(engine);
        let delivered = arrived.drain(deliver);
        loss.map_or(Ok(advanced || delivered), Err)
    }

    fn sleep(&self, mut limit: Duration) {
        let mut inside = self.gate.inside.lock();
        let engine = &mut inside.engine;
        let descriptor = match engine.arm() {
            Alarm::Rung => return,
            Alarm::On(descriptor) => {
                let sleep = SHORTEST_SLEEP * (1 << engine.idle_sleeps.min(16));
                limit = limit.min(sleep).min(LONGEST_SLEEP);
                Some(descriptor)
            }
            Alarm::Missing => {
                let nap = SHORTEST_NAP * (1 << (engine.idle_sleeps / 8).min(16));
                limit = limit.min(nap).min(LONGEST_NAP);
                None
            }
        };
        engine.idle_sleeps = engine.idle_sleeps.saturating_add(1);
        if std::mem::take(&mut engine.refused) {
            limit = limit.min(RETRY);
        }
        if engine.knows_anybody() {
            limit = limit.min(standing::TICK);
        }
        inside.armed = true;
        let sleep = || self.gate.sleeper.sleep(descriptor.as_slice(), limit);
        inside.engine.stirred = MutexGuard::unlocked(&mut inside, sleep);
        inside.armed = false;
        if inside.engine.stirred {
            inside.engine.idle_sleeps = 0;
        }
    }

    fn wake(&self) {
        self.gate.sleeper.wake();
    }
}

/// A region that peers can reach. Deregistering is a call into the library like any other.
struct Exposed<D: Driver> {
    region: Option<D::Region>,
    gate: Arc<Gate<D>>,
}

impl<D: Driver> Drop for Exposed<D> {
    fn drop(&mut self) {
        let _engine = self.gate.enter();
        self.region = None;
    }
}

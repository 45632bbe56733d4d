//! InfiniBand and RoCE through libibverbs: a reliable connection for each peer in recent use.

mod connection;
mod engine;
mod handshake;
mod health;
mod memory;
mod nic;
mod paging;
mod port;
mod queue;
mod quota;
mod rails;
mod resolver;
mod sys;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use farside_core::progress::Backoff;
use farside_core::{Rank, Result, ensure, error, host};

use self::connection::Local;
use self::engine::Engine;
use self::handshake::HandshakeQp;
use self::memory::{Claim, Slots};
use self::nic::{MAX_REQUEST, Nic};
use super::liveness::Monitor;
use super::{Need, Opened, interfaces};
use crate::Job;
use crate::contract::{
    Atomic, AtomicSet, Capabilities, Completion, Fabric, Key, PackedKey, Piece, Posted,
    Registration, RemoteAddress, Urgency,
};
#[cfg(fuzzing)]
pub use handshake::admit_hello;
pub(super) use port::{has_shared_receive_queues, list_devices};

/// Longer transfers gain nothing, and pinning the next part can overlap with sending this one.
const MAX_TRANSFER: usize = 4 << 20;

pub(super) fn open(job: &Job, _: Need) -> Result<Opened> {
    let (port, why) = rails::choose(job)?;
    let nic = Nic::new(job, port)?;
    let handshake = HandshakeQp::new(&nic, job)?;
    let (address, port) = (bytemuck::bytes_of(&handshake.address).to_vec(), &nic.port);
    let protocol = port.link();
    let mut monitor = Monitor::new(
        port.label(),
        "FARSIDE_VERBS_DEVICE, FARSIDE_VERBS_PORT and FARSIDE_VERBS_GID_INDEX",
    );
    monitor.class = job.loss_class();
    if let Some(interface) = interfaces::ranked(job)?.first()
        && let Err(why) = monitor.listen(interface.ip, None)
    {
        // Verbs needs no IP network. Without one, a peer that is stopped cannot be told from a lost one.
        crate::log!(job, Debug, Fabric, "answering no probes: {why}");
    }
    let contact = monitor.contact.clone();
    let mut verbs = Verbs {
        name: format!("verbs ({})", port.name),
        details: format!("{why}: {}", port.summary()),
        capabilities: Capabilities {
            hardware: port.has_atomics(),
            direct_transfers: true,
            atomics: if port.has_atomics() { AtomicSet::BASIC } else { AtomicSet::NONE },
            writes_in_order: port.places_writes_at_once(),
            // Adaptive routing and relaxed ordering reorder only reads and writes.
            signals_follow_writes: true,
            // InfiniBand lets an atomic overtake an earlier one unless it is fenced, and a fence
            // would stall the many that need no order.
            atomics_in_order: false,
            checks_keys: true,
            max_transfer: MAX_TRANSFER.min(port.attr.max_msg_sz as usize),
            max_pieces: nic.gather_limit() * queue::LONGEST_CHAIN,
            max_request: MAX_REQUEST,
        },
        swaps_replies: false,
        engine: Arc::new(Engine::new(job, nic, handshake, monitor)?),
    };
    if verbs.capabilities.hardware {
        verbs.try_an_atomic()?;
    }
    Ok(Opened { fabric: Arc::new(verbs), address, contact, protocol, must_connect_early: false })
}

/// A key is the remote key and whether the memory is writable, packed or not.
struct Verbs {
    name: String,
    details: String,
    capabilities: Capabilities,
    /// Whether an atomic returns the old value in the other byte order.
    swaps_replies: bool,
    engine: Arc<Engine>,
}

impl Verbs {
    /// Adds to a word of our own. That shows that the port works, and in which byte order the
    /// device reads memory and replies, which no query tells.
    fn try_an_atomic(&mut self) -> Result<()> {
        const BEFORE: u64 = 0x0102_0304_0506_0708;
        let Local { job, nic, .. } = &self.engine.local;
        let slots = Slots::new(&nic.memory.domain, 2, 8, nic.remote_access())?;
        let (word, reply) = (slots.start(0).cast::<u64>(), slots.start(1).cast::<u64>());
        let key = Key([slots.region.remote_key().into(), 1]);
        let place = RemoteAddress { peer: job.rank, key, address: word as u64 };
        let done = Completion::new();
        let deadline = host::now() + Duration::from_secs(20);
        let mut backoff = Backoff::brief();
        // SAFETY: the slots are ours. Only this loop finishes tickets, and after an early return
        // the fabric is dropped without finishing any.
        let (after, replied) = unsafe {
            word.write_volatile(BEFORE);
            let posted = self.atomic(place, Atomic::add(1), reply.cast(), Some(&done))?;
            assert_eq!(posted, Posted::Accepted, "a new connection to self is up and empty");
            while !done.is_done() {
                ensure!(host::now() < deadline, Other, "{} cannot reach itself", nic.port.name);
                self.engine.reap_outside_poll();
                backoff.pause();
            }
            (word.read_volatile(), reply.read_volatile())
        };
        done.result().map_err(|why| error!(Other, "the port cannot reach itself: {why}"))?;
        self.swaps_replies = replied == BEFORE.swap_bytes();
        if after != BEFORE + 1 || !(replied == BEFORE || self.swaps_replies) {
            // It takes memory to be big-endian, so its sums would disagree with the CPU's.
            self.capabilities =
                Capabilities { hardware: false, atomics: AtomicSet::NONE, ..self.capabilities };
        }
        // Clears the event of that completion, which does not concern our caller.
        self.engine.poll(&mut |_| ()).map(drop)
    }
}

fn key_to(region: &sys::Region, writable: bool) -> PackedKey {
    let mut key = PackedKey::zeroed();
    (key.0[0], key.0[1]) = (region.remote_key().into(), writable.into());
    key
}

/// The device would break the connection over this.
#[inline]
fn ensure_writable(place: RemoteAddress) -> Result<()> {
    ensure!(place.key.0[1] != 0, Arg, "the memory of rank {} is mapped read-only", place.peer);
    Ok(())
}

impl Fabric for Verbs {
    fn name(&self) -> &str {
        &self.name
    }

    fn details(&self) -> &str {
        &self.details
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration> {
        let nic = &self.engine.local.nic;
        let access = nic.remote_access() | sys::IBV_ACCESS_LOCAL_WRITE | nic.ordering;
        // SAFETY: the caller keeps the memory until the guard has dropped the region.
        let (claim, writable) = unsafe { nic.memory.expose(start, len, access) }?;
        let key = key_to(&claim.region, writable);
        let guard = Exposure { claim, start: start as usize, engine: self.engine.clone() };
        Ok(Registration { key, guard: Box::new(guard) })
    }

    unsafe fn register_for_gets(&self, start: *mut u8, len: usize) -> Result<Registration> {
        let (memory, piece) = (&self.engine.local.nic.memory, Piece { start, len });
        if let Some(claim) = memory.share(piece) {
            return Ok(Registration { key: key_to(&claim.region, false), guard: Box::new(claim) });
        }
        match memory.page_for_gets(piece) {
            Some(region) => {
                Ok(Registration { key: key_to(&region, false), guard: Box::new(region) })
            }
            // SAFETY: the caller makes the same promise.
            None => unsafe { self.register(start, len) },
        }
    }

    fn import(&self, _: Rank, key: &PackedKey) -> Result<Option<Key>> {
        Ok(Some(Key([key.0[0], key.0[1]])))
    }

    fn forget(&self, _: Rank, _: Key) {}

    unsafe fn put(
        &self,
        to: RemoteAddress,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Posted> {
        ensure_writable(to)?;
        ensure!(from.len() <= self.capabilities.max_pieces, Intern, "a put has too many pieces");
        // SAFETY: the caller makes the same promises.
        self.engine.transfer(to.peer, done, |transfer| Ok(unsafe { transfer.put(to, from) }))
    }

    unsafe fn get(
        &self,
        from: RemoteAddress,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        // SAFETY: the caller makes the same promises.
        self.engine.transfer(from.peer, done, |transfer| Ok(unsafe { transfer.get(from, to, len) }))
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
        ensure_writable(at)?;
        ensure!(
            at.address.is_multiple_of(8),
            Intern,
            "a misaligned atomic was routed to the device"
        );
        self.engine.transfer(at.peer, done, |transfer| {
            // SAFETY: the caller makes the same promises.
            Ok(unsafe { transfer.atomic(at, atomic, old, self.swaps_replies) })
        })
    }

    unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.engine.flush(peer, done) }
    }

    fn fence(&self, peer: Rank) -> Result<Posted> {
        self.engine.fence(peer)
    }

    fn disconnect(&self, peer: Rank, why: &farside_core::Error) {
        self.engine.disconnect(peer, why);
    }

    /// Every request wakes the agent: those left unread would fill the receive queue, and then hold
    /// up the puts and gets behind them.
    fn send(&self, peer: Rank, parts: &[&[u8]], _: Urgency) -> Result<Posted> {
        let len = parts.iter().map(|part| part.len()).sum();
        ensure!(len <= MAX_REQUEST, Intern, "a request of {len} bytes is too long");
        self.engine.transfer(peer, None, |transfer| transfer.send(parts, len))
    }

    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool> {
        self.engine.poll(deliver)
    }

    fn sleep(&self, limit: Duration) {
        self.engine.sleep(limit);
    }

    fn wake(&self) {
        self.engine.alarm.sleeper.wake();
    }
}

/// The guard of a registration.
struct Exposure {
    claim: Claim,
    start: usize,
    engine: Arc<Engine>,
}

impl Drop for Exposure {
    /// Our own transfers may have borrowed the region, and the key is revoked only once they let go.
    fn drop(&mut self) {
        self.engine.local.nic.memory.withdraw(self.start, &self.claim.region);
        let mut backoff = Backoff::brief();
        while self.claim.is_borrowed() {
            self.engine.reap_outside_poll();
            self.engine.alarm.sleeper.wake();
            backoff.pause();
        }
    }
}

//! The contract's operations in terms of a [`Driver`]'s.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::c_void;
use std::ptr;
use std::time::{Duration, Instant};

use farside_core::{Error, Rank, Result, ensure, error};

use super::driver::{Driver, MESSAGE, Modes, Pin, SLOTS, Started, Wakeup, Words, Work};
use super::outstanding::{Outcome, Outstanding};
use crate::contract::{ALWAYS_COPIED, Atomic, AtomicOp, Completion, Key, PackedKey};
use crate::contract::{Piece, Posted, RemoteAddress};
use crate::net::liveness::{Awaited, Contact, EXIT_TIMEOUT, Liveness, Monitor, has_descriptors};
use crate::net::pages::Pages;
use crate::net::staging::{Buffer, Pool};
use crate::{Job, Secret};

/// The bytes that each slot has of its own, for small transfers and atomics.
const SCRATCH: usize = 128;
const _: () = assert!(SCRATCH >= ALWAYS_COPIED && SCRATCH >= size_of::<Words>());

/// How long the last operations may take to leave when the fabric closes.
const LINGER: Duration = Duration::from_secs(2);

/// With no more in flight than this, a refusal does not mean that the library's queues are full.
const FEW: usize = 16;
/// For how long a library may keep a caller's memory after the peer is lost.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// A driver, and the state of everything that it has been asked to do.
pub(in crate::net) struct Engine<D: Driver> {
    // Declared first: the library stops before the memory that it uses goes.
    pub driver: D,
    modes: Modes,
    monitor: Monitor,
    peers: BTreeMap<Rank, Peer<D::Route>>,
    /// The nodes of those peers.
    nodes: BTreeSet<usize>,
    outstanding: Outstanding<Held<D::Region>>,
    scratch: (Pin<D::Region>, Pages),
    buffers: Pool<Pin<D::Region>>,
    /// Lost connections that `poll` has yet to tell of.
    pub(super) losses: VecDeque<Error>,
    /// An operation was refused since the last sleep. No descriptor tells when to try again.
    pub(super) refused: bool,
    /// Traffic ended the last sleep. A provider serves peers' puts and gets with no completion, and a
    /// thread that waits should learn of them: while it spins, it serves the next without a wake-up.
    pub(super) woken_by_traffic: bool,
    /// How many sleeps have begun since anything happened.
    pub(super) idle_sleeps: u32,
    /// For how long the library has kept callers' memory for lost peers only.
    buffers_kept_for: Duration,
    /// Why the library is no longer called.
    halted: Option<Error>,
    /// Whether callers' memory may be lent to the library.
    lends: bool,
}

struct Peer<R> {
    route: R,
    /// Puts have started that no [`Work::Flush`] covers.
    unflushed: bool,
    /// The library has accepted an operation.
    was_accepted: bool,
    /// The library refused the latest operation.
    is_refused: bool,
    /// It is the first peer on its node. Probing it while idle shows whether the node is reachable.
    stands_for_node: bool,
    contact: Contact,
    liveness: Liveness,
    /// For how long the connection has been lost. From [`EXIT_TIMEOUT`] on, that has been reported.
    lost_for: Duration,
}

/// What an operation keeps alive.
enum Held<R> {
    Nothing,
    Buffer { _buffer: Buffer<Pin<R>> },
    Pin { _pin: Pin<R> },
}

/// The local memory of an operation.
struct Local<R> {
    start: *mut u8,
    descriptor: *mut c_void,
    held: Held<R>,
}

impl<D: Driver> Engine<D> {
    pub(in crate::net) fn new(mut driver: D, modes: Modes, monitor: Monitor) -> Result<Self> {
        let pages = Pages::new(SLOTS * SCRATCH)?;
        let all = Piece { start: pages.start(), len: SLOTS * SCRATCH };
        // SAFETY: the pin is stored before the pages, so it drops first.
        let pin = unsafe { driver.pin(all, true) }?;
        let mut engine = Self {
            buffers: Pool::new(driver.longest_message(), 8, 16),
            driver,
            modes,
            monitor,
            peers: BTreeMap::new(),
            nodes: BTreeSet::new(),
            outstanding: Outstanding::new(),
            scratch: (pin, pages),
            losses: VecDeque::new(),
            refused: false,
            woken_by_traffic: false,
            idle_sleeps: 0,
            buffers_kept_for: Duration::ZERO,
            halted: None,
            lends: true,
        };
        if modes.pins_buffers {
            // Now, so that a request never fails for want of locked memory.
            engine.stage(MESSAGE)?;
        }
        Ok(engine)
    }

    /// Adapts it to how `job` takes the loss of a peer.
    pub(super) fn serve(&mut self, job: &Job) {
        self.monitor.class = job.loss_class();
        // To take memory back from such a library is to stop it, and survivors still need it.
        self.lends = !(job.settings.survive && self.modes.keeps_buffers);
    }

    pub(super) fn disconnect(&mut self, peer: Rank, why: &Error) {
        self.outstanding.fail(peer, why);
        self.peers.entry(peer).and_modify(|peer| peer.lost_for = EXIT_TIMEOUT);
    }

    pub(super) fn knows(&self, peer: Rank) -> bool {
        self.peers.contains_key(&peer)
    }

    pub(super) fn knows_anybody(&self) -> bool {
        !self.peers.is_empty()
    }

    /// Learns the address of `peer`, which every other call but a flush takes for granted.
    pub(in crate::net) fn add_peer(
        &mut self,
        rank: Rank,
        node: usize,
        address: &[u8],
        contact: Contact,
    ) -> Result<()> {
        if !self.knows(rank) {
            self.halted.clone().map_or(Ok(()), Err)?;
            // UCX aborts the process if it cannot open a socket here.
            let route = match self.monitor.is_over_tcp && !has_descriptors(1) {
                true => Err(error!(Other, "this rank has run out of file descriptors")),
                false => self.driver.route(rank, address),
            };
            let route = route.map_err(|why| self.monitor.explain(rank, &contact, false, why));
            let peer = Peer {
                route: route.inspect_err(|loss| self.losses.push_back(loss.clone()))?,
                was_accepted: false,
                unflushed: false,
                is_refused: false,
                stands_for_node: self.nodes.insert(node),
                contact,
                liveness: Liveness::default(),
                lost_for: Duration::ZERO,
            };
            self.peers.insert(rank, peer);
        }
        Ok(())
    }

    pub(in crate::net) fn import(&mut self, peer: Rank, key: &PackedKey) -> Result<Key> {
        self.outstanding.check(peer)?;
        self.driver.import(self.peers[&peer].route, key)
    }

    /// # Safety
    /// As for `Fabric::put`.
    pub(super) unsafe fn put(
        &mut self,
        to: RemoteAddress,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let len = from.iter().map(|piece| piece.len).sum();
        if self.modes.tears_words && len == 8 && to.address.is_multiple_of(8) {
            let mut operand = 0u64;
            // SAFETY: the pieces are readable and fill the word exactly; nothing is fetched.
            return unsafe {
                gather((&raw mut operand).cast(), from.iter().copied());
                let store = Atomic { op: AtomicOp::Swap, operand, ..Atomic::READ };
                self.atomic(to, store, ptr::null_mut(), None)
            };
        }
        if len <= SCRATCH || (self.modes.pins_buffers && len <= MESSAGE) {
            let Some(local) = self.stage(len)? else { return self.busy(to.peer) };
            let from_stage = [Piece { start: local.start, len }];
            // SAFETY: the stage holds `len` bytes. Once they are copied, `done` has nothing to await.
            return unsafe {
                gather(local.start, from.iter().copied());
                let work = Work::Put { to, from: &from_stage };
                self.start(to.peer, work, local, Outcome::Buffered, None)
            };
        }
        // SAFETY: the caller lends the pieces. A library that pins takes only one.
        unsafe { self.start_zero_copy(to.peer, Work::Put { to, from }, from[0], done) }
    }

    /// # Safety
    /// As for `Fabric::get`.
    pub(in crate::net) unsafe fn get(
        &mut self,
        from: RemoteAddress,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        if len <= SCRATCH || (self.modes.pins_buffers && len <= MESSAGE) {
            let Some(local) = self.stage(len)? else { return self.busy(from.peer) };
            let work = Work::Get { from, to: Piece { start: local.start, len } };
            let outcome = Outcome::Fetched { from: local.start, to, len };
            // SAFETY: the stage holds `len` bytes, and the caller keeps `to` and `done` valid.
            return unsafe { self.start(from.peer, work, local, outcome, done) };
        }
        let to = Piece { start: to, len };
        // SAFETY: the caller lends the buffer.
        unsafe { self.start_zero_copy(from.peer, Work::Get { from, to }, to, done) }
    }

    /// Always fetches: the reply is what tells that an atomic has landed.
    ///
    /// # Safety
    /// As for `Fabric::atomic`.
    pub(in crate::net) unsafe fn atomic(
        &mut self,
        at: RemoteAddress,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let Some(local) = self.stage(size_of::<Words>())? else { return self.busy(at.peer) };
        let (words, width) = (local.start.cast::<Words>(), usize::from(atomic.width));
        let outcome = match old.is_null() {
            true => Outcome::Buffered,
            false => Outcome::Fetched { from: local.start, to: old, len: width },
        };
        // SAFETY: the stage is aligned and holds the words; the caller keeps `old` and `done` valid.
        unsafe {
            Atomic::store_value((&raw mut (*words).operand).cast(), atomic.width, atomic.operand);
            Atomic::store_value((&raw mut (*words).expected).cast(), atomic.width, atomic.expected);
            let work = Work::Atomic { at, op: atomic.op, width, words };
            self.start(at.peer, work, local, outcome, done)
        }
    }

    /// # Safety
    /// As for `Fabric::flush`.
    pub(super) unsafe fn flush(&mut self, peer: Rank, done: &Completion) -> Result<Posted> {
        self.outstanding.check(peer)?;
        if self.peers.get(&peer).is_some_and(|peer| peer.unflushed) {
            let Some(local) = self.stage(0)? else { return Ok(Posted::Again) };
            // SAFETY: a flush uses no memory.
            let posted = unsafe { self.start(peer, Work::Flush, local, Outcome::Buffered, None) }?;
            if posted != Posted::Accepted {
                return Ok(posted);
            }
        }
        // SAFETY: the caller keeps `done` alive.
        unsafe { self.outstanding.flush(peer, done) };
        Ok(Posted::Accepted)
    }

    pub(super) fn send(&mut self, peer: Rank, secret: Secret, parts: &[&[u8]]) -> Result<Posted> {
        let parts = std::iter::once(&secret[..]).chain(parts.iter().copied()).map(Piece::from);
        let len = parts.clone().map(|part| part.len).sum();
        ensure!(
            len <= self.buffers.size(),
            Intern,
            "a request to rank {peer} is too long: {len} bytes"
        );
        let Some(local) = self.stage(len)? else { return self.busy(peer) };
        let message = Piece { start: local.start, len };
        // SAFETY: the parts are slices, and the stage holds `len` bytes.
        unsafe {
            gather(local.start, parts);
            self.start(peer, Work::Send(message), local, Outcome::Sent, None)
        }
    }

    /// Lets the library work and finishes what it has completed. Says whether anything happened.
    pub(in crate::net) fn advance(&mut self) -> bool {
        let worked = self.halted.is_none() && self.driver.progress();
        if self.driver.events().is_empty() {
            return worked;
        }
        self.idle_sleeps = 0;
        while let Some((peer, why)) = self.driver.events().lost.pop() {
            self.lose(peer, &why);
        }
        let mut finished = std::mem::take(&mut self.driver.events().finished);
        for (slot, result) in finished.drain(..) {
            match (result, self.outstanding.get(slot)) {
                (Err(why), Some((peer, _))) => _ = self.lose(peer, &why),
                (Ok(()), Some((peer, outcome))) if outcome.is_access() => {
                    self.peers.entry(peer).and_modify(|peer| peer.liveness.was_heard = true);
                }
                _ => {}
            }
            self.outstanding.finish(slot);
        }
        self.driver.events().finished = finished;
        true
    }

    /// Now and then, looks for losses that the library keeps to itself.
    pub(super) fn watch_peers(&mut self) {
        let Some(elapsed) = self.monitor.tick() else { return };
        let busy = BTreeSet::from_iter(self.outstanding.busy_peers());
        for rank in Vec::from_iter(self.peers.keys().copied()) {
            if let Err(why) = self.watch(rank, elapsed, busy.contains(&rank)) {
                self.lose(rank, &why);
            }
        }
        match self.outstanding.loss_holding_buffers().filter(|_| self.modes.keeps_buffers) {
            Some(loss) if self.buffers_kept_for >= RELEASE_TIMEOUT => self.halt(loss),
            Some(_) => self.buffers_kept_for += elapsed,
            None => self.buffers_kept_for = Duration::ZERO,
        }
    }

    fn watch(&mut self, rank: Rank, elapsed: Duration, is_busy: bool) -> Result<(), String> {
        let peer = self.peers.get_mut(&rank).expect("the peer was added");
        if let Err(loss) = self.outstanding.check(rank) {
            // This rank is not closing too, so it may be waiting for a reply that will never come.
            if peer.lost_for < EXIT_TIMEOUT && peer.lost_for + elapsed >= EXIT_TIMEOUT {
                self.losses.push_back(loss);
            }
            peer.lost_for += elapsed;
            return Ok(());
        }
        let awaited = match () {
            () if peer.is_refused && self.outstanding.in_flight() <= FEW => Awaited::Connection,
            () if peer.is_refused || is_busy => Awaited::Completion,
            () => Awaited::Nothing,
        };
        let is_probed = peer.stands_for_node || awaited != Awaited::Nothing;
        let contact = is_probed.then_some(&peer.contact);
        if peer.liveness.tick(&self.monitor, elapsed, contact, awaited)?
            && !is_busy
            && let Ok(Some(local)) = self.stage(1)
        {
            // Too short to hold the secret, so the peer drops it.
            let keepalive = Work::Send(Piece { start: local.start, len: 1 });
            // SAFETY: the stage holds that byte. A failure is recorded, and reported above.
            _ = unsafe { self.start(rank, keepalive, local, Outcome::Keepalive, None) };
        }
        Ok(())
    }

    /// Gives callers their memory back in the only way that is safe: by never letting the library
    /// work again. The loss has ended all of this rank's waits already.
    #[cold]
    fn halt(&mut self, loss: Error) {
        self.driver.halt();
        self.peers.keys().for_each(|&peer| _ = self.outstanding.fail(peer, &loss));
        (0..SLOTS).for_each(|slot| self.outstanding.finish(slot));
        self.losses.push_back(loss.clone());
        self.halted = Some(loss);
    }

    pub(super) fn arm(&mut self) -> Wakeup {
        let wakeup = if self.halted.is_none() { self.driver.arm() } else { Wakeup::Unsupported };
        if self.driver.events().is_empty() && self.losses.is_empty() { wakeup } else { Wakeup::Now }
    }

    /// The answer when there is no room. Operations to a lost peer may never make any.
    fn busy(&self, peer: Rank) -> Result<Posted> {
        self.outstanding.check(peer).map(|()| Posted::Again)
    }

    /// Finds `len` bytes of our own for the next operation, unless too many are in flight.
    fn stage(&mut self, len: usize) -> Result<Option<Local<D::Region>>> {
        let Some(slot) = self.outstanding.next_slot() else { return Ok(None) };
        if len <= SCRATCH {
            let (pin, pages) = &self.scratch;
            let start = pages.start().wrapping_add(slot * SCRATCH);
            return Ok(Some(Local { start, descriptor: pin.descriptor, held: Held::Nothing }));
        }
        // SAFETY: a pool drops a slab's registration before its pages.
        let pin = |start: *mut u8, len| unsafe { self.driver.pin(Piece { start, len }, true) };
        Ok(self.buffers.take(pin)?.map(|buffer| Local {
            start: buffer.start(),
            descriptor: buffer.registration().descriptor,
            held: Held::Buffer { _buffer: buffer },
        }))
    }

    /// Starts a transfer straight from or to the caller's `memory`.
    unsafe fn start_zero_copy(
        &mut self,
        peer: Rank,
        work: Work,
        memory: Piece,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        if !self.lends {
            return Ok(Posted::Unsupported);
        } else if self.outstanding.next_slot().is_none() {
            return self.busy(peer);
        }
        // SAFETY: `Outstanding` drops the pin before it finishes the ticket that frees the memory.
        let Ok(pin) = (unsafe { self.driver.pin(memory, matches!(work, Work::Get { .. })) }) else {
            // Requests carry the data without pinning any more.
            return Ok(Posted::Unsupported);
        };
        let (start, descriptor) = (memory.start.cast_mut(), pin.descriptor);
        let local = Local { start, descriptor, held: Held::Pin { _pin: pin } };
        // SAFETY: the caller keeps the memory and `done` valid.
        unsafe { self.start(peer, work, local, Outcome::ZeroCopy, done) }
    }

    unsafe fn start(
        &mut self,
        rank: Rank,
        work: Work,
        local: Local<D::Region>,
        outcome: Outcome,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        self.outstanding.check(rank)?;
        self.idle_sleeps = 0;
        let slot = self.outstanding.next_slot().expect("the caller has made sure of a slot");
        let peer = self.peers.get_mut(&rank).expect("the peer was added");
        // SAFETY: the slot is free, and `Outstanding` or the caller keeps the memory until it is again.
        let started = match unsafe { self.driver.start(slot, peer.route, work, local.descriptor) } {
            Ok(Started::Refused) => {
                (self.refused, peer.is_refused) = (true, true);
                return Ok(Posted::Again);
            }
            Ok(started) => started,
            Err(why) => return Err(self.lose(rank, &why)),
        };
        (peer.was_accepted, peer.is_refused) = (true, false);
        match work {
            Work::Put { .. } => peer.unflushed = self.modes.flushes,
            Work::Flush => peer.unflushed = false,
            _ => {}
        }
        // SAFETY: the caller keeps `done` and the outcome's memory valid.
        unsafe { self.outstanding.record(rank, outcome, local.held, done) };
        if matches!(started, Started::Finished) {
            self.outstanding.finish(slot);
        }
        Ok(Posted::Accepted)
    }

    /// A peer that leaves while nothing is in flight may just have finished, so `poll` reports that
    /// only after [`EXIT_TIMEOUT`].
    #[cold]
    fn lose(&mut self, peer: Rank, why: &str) -> Error {
        let Peer { contact, was_accepted, .. } = &self.peers[&peer];
        let loss = self.monitor.explain(peer, contact, *was_accepted, why);
        if self.outstanding.fail(peer, &loss) {
            self.peers.entry(peer).and_modify(|peer| peer.lost_for = EXIT_TIMEOUT);
            self.losses.push_back(loss.clone());
        }
        loss
    }
}

impl<D: Driver> Drop for Engine<D> {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.outstanding.has_unsent() && start.elapsed() < LINGER {
            if !self.advance() {
                std::thread::yield_now();
            }
        }
    }
}

/// Copies the pieces one after another.
///
/// # Safety
/// They are readable, and `to` has room for them all.
unsafe fn gather(mut to: *mut u8, pieces: impl Iterator<Item = Piece>) {
    for piece in pieces {
        // SAFETY: as the caller vouches. The source may be a window that peers write meanwhile.
        unsafe {
            farside_core::arch::copy_racy(to, piece.start, piece.len);
            to = to.add(piece.len);
        }
    }
}

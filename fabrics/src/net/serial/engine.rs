//! The contract's operations in terms of a [`Driver`]'s.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::ptr;
use std::time::{Duration, Instant};

use farside_core::{Error, Rank, Result, ensure, error};

use super::driver::{Alarm, Driver, Habits, MESSAGE, Pin, SLOTS, Started, Words, Work};
use super::ledger::{Ledger, Outcome};
use super::standing::{Standing, TICK};
use crate::contract::{ALWAYS_COPIED, Atomic, AtomicOp, Completion, Key, PackedKey};
use crate::contract::{Piece, Place, Posted};
use crate::net::pages::Pages;
use crate::net::staging::{Buffer, Pool};

/// The bytes that each slot has of its own, for small transfers and atomics.
const SCRATCH: usize = 128;
const _: () = assert!(SCRATCH >= ALWAYS_COPIED && SCRATCH >= size_of::<Words>());

/// How long the last operations may take to leave when the fabric closes.
const LINGER: Duration = Duration::from_secs(2);

/// With no more in flight than this, a refusal does not mean that the library's queues are full.
const FEW: usize = 16;
/// For how many ticks a library may keep a caller's memory after the peer is lost.
const STRANDED_TICKS: u32 = 8;

/// A driver, and the state of everything that it has been asked to do.
pub(in crate::net) struct Engine<D: Driver> {
    // Declared first: the library stops before the memory that it uses goes.
    pub driver: D,
    habits: Habits,
    peers: BTreeMap<Rank, Peer<D::Route>>,
    ledger: Ledger<Held<D::Region>>,
    scratch: (Pin<D::Region>, Pages),
    buffers: Pool<Pin<D::Region>>,
    /// Lost connections that `poll` has yet to tell of.
    pub(super) losses: VecDeque<Error>,
    /// An operation was refused since the last sleep. The end of that rings no alarm.
    pub(super) refused: bool,
    /// Traffic ended the last sleep. A provider serves peers' puts and gets without a word, and a
    /// thread that waits should hear of them: while it spins, it serves the next without a wake-up.
    pub(super) stirred: bool,
    /// How many sleeps have begun since anything happened.
    pub(super) idle_sleeps: u32,
    last_tick: Instant,
    /// For how many ticks the library has kept memory for lost peers only.
    stranded_ticks: u32,
    /// Why the library is no longer called.
    halted: Option<Error>,
}

struct Peer<R> {
    route: R,
    /// Puts have started that no [`Work::Flush`] covers.
    unflushed: bool,
    standing: Standing,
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
    pub(in crate::net) fn new(mut driver: D, habits: Habits) -> Result<Self> {
        let pages = Pages::new(SLOTS * SCRATCH)?;
        let all = Piece { start: pages.start(), len: SLOTS * SCRATCH };
        // SAFETY: the pin is stored before the pages, so it drops first.
        let pin = unsafe { driver.pin(all, true) }?;
        let mut engine = Self {
            driver,
            habits,
            peers: BTreeMap::new(),
            ledger: Ledger::new(),
            scratch: (pin, pages),
            buffers: Pool::new(MESSAGE, 8, 16),
            losses: VecDeque::new(),
            refused: false,
            stirred: false,
            idle_sleeps: 0,
            last_tick: Instant::now(),
            stranded_ticks: 0,
            halted: None,
        };
        if habits.pins_buffers {
            // Now, so that a request never fails for want of locked memory.
            engine.stage(MESSAGE)?;
        }
        Ok(engine)
    }

    pub(super) fn knows(&self, peer: Rank) -> bool {
        self.peers.contains_key(&peer)
    }

    pub(super) fn knows_anybody(&self) -> bool {
        !self.peers.is_empty()
    }

    /// Learns the address of `peer`, which every other call but a flush takes for granted.
    pub(in crate::net) fn meet(&mut self, peer: Rank, address: &[u8]) -> Result<()> {
        if !self.knows(peer) {
            self.halted.clone().map_or(Ok(()), Err)?;
            let route = self.driver.route(peer, address)?;
            self.peers
                .insert(peer, Peer { route, unflushed: false, standing: Standing::default() });
        }
        Ok(())
    }

    pub(in crate::net) fn import(&mut self, peer: Rank, key: &PackedKey) -> Result<Key> {
        self.ledger.check(peer)?;
        self.driver.import(self.peers[&peer].route, key)
    }

    /// # Safety
    /// As for `Fabric::put`.
    pub(super) unsafe fn put(
        &mut self,
        to: Place,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let len = from.iter().map(|piece| piece.len).sum();
        if self.habits.tears_words && len == 8 && to.address.is_multiple_of(8) {
            let mut operand = 0u64;
            // SAFETY: the pieces are readable and fill the word exactly; nothing is fetched.
            return unsafe {
                gather((&raw mut operand).cast(), from.iter().copied());
                let store = Atomic { op: AtomicOp::Swap, operand, ..Atomic::READ };
                self.atomic(to, store, ptr::null_mut(), None)
            };
        }
        if len <= SCRATCH || (self.habits.pins_buffers && len <= MESSAGE) {
            let Some(local) = self.stage(len)? else { return Ok(Posted::Busy) };
            let from_stage = [Piece { start: local.start, len }];
            // SAFETY: the stage holds `len` bytes. Once they are copied, `done` has nothing to await.
            return unsafe {
                gather(local.start, from.iter().copied());
                let work = Work::Put { to, from: &from_stage };
                self.start(to.peer, work, local, Outcome::Landed, None)
            };
        }
        // SAFETY: the caller lends the pieces. A library that pins takes only one.
        unsafe { self.lend(to.peer, Work::Put { to, from }, from[0], done) }
    }

    /// # Safety
    /// As for `Fabric::get`.
    pub(in crate::net) unsafe fn get(
        &mut self,
        from: Place,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        if len <= SCRATCH || (self.habits.pins_buffers && len <= MESSAGE) {
            let Some(local) = self.stage(len)? else { return Ok(Posted::Busy) };
            let work = Work::Get { from, to: Piece { start: local.start, len } };
            let outcome = Outcome::Fetched { from: local.start, to, len };
            // SAFETY: the stage holds `len` bytes, and the caller keeps `to` and `done` valid.
            return unsafe { self.start(from.peer, work, local, outcome, done) };
        }
        let to = Piece { start: to, len };
        // SAFETY: the caller lends the buffer.
        unsafe { self.lend(from.peer, Work::Get { from, to }, to, done) }
    }

    /// Always fetches: the reply is what tells that an atomic has landed.
    ///
    /// # Safety
    /// As for `Fabric::atomic`.
    pub(in crate::net) unsafe fn atomic(
        &mut self,
        at: Place,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let Some(local) = self.stage(size_of::<Words>())? else { return Ok(Posted::Busy) };
        let (words, width) = (local.start.cast::<Words>(), usize::from(atomic.width));
        let outcome = match old.is_null() {
            true => Outcome::Landed,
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
        self.ledger.check(peer)?;
        if self.peers.get(&peer).is_some_and(|peer| peer.unflushed) {
            let Some(local) = self.stage(0)? else { return Ok(Posted::Busy) };
            // SAFETY: a flush uses no memory.
            let posted = unsafe { self.start(peer, Work::Flush, local, Outcome::Landed, None) }?;
            if posted != Posted::Yes {
                return Ok(posted);
            }
        }
        // SAFETY: the caller keeps `done` alive.
        unsafe { self.ledger.flush(peer, done) };
        Ok(Posted::Yes)
    }

    pub(super) fn send(&mut self, peer: Rank, parts: &[&[u8]]) -> Result<Posted> {
        let secret = self.driver.events().secret;
        let parts = std::iter::once(&secret[..]).chain(parts.iter().copied()).map(Piece::from);
        let len = parts.clone().map(|part| part.len).sum();
        ensure!(len <= MESSAGE, Intern, "a request to rank {peer} is too long: {len} bytes");
        let Some(local) = self.stage(len)? else { return Ok(Posted::Busy) };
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
            if let (Err(why), Some(peer)) = (result, self.ledger.peer_of(slot)) {
                self.lose(peer, &why);
            }
            self.ledger.finish(slot);
        }
        self.driver.events().finished = finished;
        true
    }

    /// Once in a [`TICK`], looks for losses that the library keeps to itself.
    pub(super) fn watch_peers(&mut self) {
        if self.last_tick.elapsed() < TICK {
            return;
        }
        self.last_tick = Instant::now();
        let due = |(&rank, peer): (&Rank, &mut Peer<_>)| peer.standing.tick().then_some(rank);
        for rank in Vec::from_iter(self.peers.iter_mut().filter_map(due)) {
            if let Err(loss) = self.knock(rank) {
                self.losses.push_back(loss);
            }
        }
        let stranded = self.ledger.stranded().filter(|_| D::STRANDS_TRANSFERS);
        self.stranded_ticks = if stranded.is_some() { self.stranded_ticks + 1 } else { 0 };
        if let Some(loss) = stranded.filter(|_| self.stranded_ticks > STRANDED_TICKS) {
            self.halt(loss);
        }
    }

    /// Sends a message too short to hold the secret, which the peer drops.
    fn knock(&mut self, peer: Rank) -> Result<()> {
        let Some(local) = self.stage(1)? else { return Ok(()) };
        let message = Piece { start: local.start, len: 1 };
        // SAFETY: the stage holds that byte.
        unsafe { self.start(peer, Work::Send(message), local, Outcome::Sent, None) }.map(drop)
    }

    /// Gives callers their memory back in the only way that is safe: by never letting the library
    /// work again. The loss has ended all of this rank's waits already.
    #[cold]
    fn halt(&mut self, loss: Error) {
        self.peers.keys().for_each(|&peer| _ = self.ledger.fail(peer, &loss));
        (0..SLOTS).for_each(|slot| self.ledger.finish(slot));
        self.losses.push_back(loss.clone());
        self.halted = Some(loss);
    }

    pub(super) fn arm(&mut self) -> Alarm {
        let alarm = if self.halted.is_none() { self.driver.arm() } else { Alarm::Missing };
        if self.driver.events().is_empty() && self.losses.is_empty() { alarm } else { Alarm::Rung }
    }

    /// Finds `len` bytes of our own for the next operation, unless too many are in flight.
    fn stage(&mut self, len: usize) -> Result<Option<Local<D::Region>>> {
        let Some(slot) = self.ledger.next_slot() else { return Ok(None) };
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
    unsafe fn lend(
        &mut self,
        peer: Rank,
        work: Work,
        memory: Piece,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        if self.ledger.next_slot().is_none() {
            return Ok(Posted::Busy);
        }
        // SAFETY: the ledger drops the pin before it finishes the ticket that frees the memory.
        let Ok(pin) = (unsafe { self.driver.pin(memory, matches!(work, Work::Get { .. })) }) else {
            // Requests carry the data without pinning any more.
            return Ok(Posted::Unable);
        };
        let (start, descriptor) = (memory.start.cast_mut(), pin.descriptor);
        let local = Local { start, descriptor, held: Held::Pin { _pin: pin } };
        // SAFETY: the caller keeps the memory and `done` valid.
        unsafe { self.start(peer, work, local, Outcome::Returned, done) }
    }

    unsafe fn start(
        &mut self,
        rank: Rank,
        work: Work,
        local: Local<D::Region>,
        outcome: Outcome,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        self.ledger.check(rank)?;
        self.idle_sleeps = 0;
        let slot = self.ledger.next_slot().expect("the caller has made sure of a slot");
        let peer = self.peers.get_mut(&rank).expect("the peer was met");
        // SAFETY: the slot is free, and the ledger or the caller keeps the memory until it is again.
        let started = match unsafe { self.driver.start(slot, peer.route, work, local.descriptor) } {
            Ok(Started::Refused)
                if self.ledger.in_flight() <= FEW && peer.standing.is_hopeless() =>
            {
                return Err(self.lose(rank, "it cannot be made again"));
            }
            Ok(Started::Refused) => {
                self.refused = true;
                return Ok(Posted::Busy);
            }
            Ok(started) => started,
            Err(why) => return Err(self.lose(rank, &why)),
        };
        peer.standing.note_acceptance(matches!(work, Work::Send(Piece { len: 1, .. })));
        match work {
            Work::Put { .. } => peer.unflushed = self.habits.flushes,
            Work::Flush => peer.unflushed = false,
            _ => {}
        }
        // SAFETY: the caller keeps `done` and the outcome's memory valid.
        unsafe { self.ledger.record(rank, outcome, local.held, done) };
        if matches!(started, Started::Finished) {
            self.ledger.finish(slot);
        }
        Ok(Posted::Yes)
    }

    /// A peer that leaves while nothing is in flight may just have finished, so only the next call
    /// that concerns it hears of that.
    #[cold]
    fn lose(&mut self, peer: Rank, why: &str) -> Error {
        let loss = error!(ProcAborted, "lost the connection to rank {peer}: {why}");
        if self.ledger.fail(peer, &loss) {
            self.losses.push_back(loss.clone());
        }
        loss
    }
}

impl<D: Driver> Drop for Engine<D> {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.ledger.has_unsent() && start.elapsed() < LINGER {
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

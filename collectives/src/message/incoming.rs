//! The receiving side: matching what arrives, and bringing in its data.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::bytes_of;
use farside_core::{Error, Rank, Result, error};
use farside_rma::raw::{Audience, Completion, Descriptor, Exposure, Remote, Ticket};
use smallvec::SmallVec;

use super::biased_lock::BiasedLock;
use super::matching::{Posted, Unexpected};
use super::transfer::Active;
use super::wire::{Extent, Kind};
use super::{Key, Post, Status, Transfer};
use crate::Buffer;
use crate::task::Advance;

/// From this length on, a copy within a node is quicker when both ranks make half of it.
const SHORTEST_SHARED: usize = 32 << 10;

/// A rank that keeps taking messages straight from a ring sees to its other work this often.
const BYTES_BETWEEN_POLLS: usize = 4 << 10;

/// The queues of the contexts that share one lock, and no cache line with others.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Matcher {
    queues: BiasedLock<Queues>,
    /// Whether either queue has an entry.
    occupied: AtomicBool,
}

#[derive(Default)]
struct Queues {
    posted: Posted<Active>,
    unexpected: Unexpected<Arrival>,
}

/// Which message of which job rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    pub from: Rank,
    pub id: u64,
}

/// A message that has not met its receive.
pub(super) struct Arrival {
    origin: Origin,
    body: Body,
}

enum Body {
    Whole { bytes: SmallVec<[u8; 32]>, synchronous: bool },
    Announced(Extent, Option<Box<Descriptor>>),
}

impl Arrival {
    fn len(&self) -> usize {
        match &self.body {
            Body::Whole { bytes, .. } => bytes.len(),
            Body::Announced(extent, _) => extent.len as usize,
        }
    }

    /// What it counts against the budget.
    fn weight(&self) -> usize {
        size_of::<Self>() + if let Body::Whole { bytes, .. } = &self.body { bytes.len() } else { 0 }
    }
}

/// A message that a probe took out of matching.
pub(crate) struct Claimed(Key, Arrival);

impl Claimed {
    pub fn status(&self) -> Status {
        Status::of(self.0, self.1.len())
    }
}

/// One rank's state as a receiver from one peer.
#[derive(Default)]
pub(super) struct Incoming {
    /// Receives whose data comes through the channel, with their status and the bytes so far.
    streams: BTreeMap<u64, (Active, Status, usize)>,
    /// The sender's halves of shared copies.
    shares: BTreeMap<u64, Ticket>,
}

/// A receive whose data comes by get.
pub(super) struct Fetch {
    origin: Origin,
    receive: Option<(Active, Status)>,
    source: Option<Remote>,
    /// Where the sender writes its half.
    shared: Option<Exposure>,
    done: Box<Completion>,
}

/// The status of a receive that has met a message. Its `bytes` are those that fit.
#[inline]
fn meet(receive: &Transfer, key: Key, len: usize) -> Status {
    let room = receive.buffer().len();
    let error = (len > room)
        .then(|| error!(Truncate, "a message of {len} bytes does not fit in a buffer of {room}"));
    Status { error, ..Status::of(key, len.min(room)) }
}

impl Post {
    /// Receives a short message straight from the ring of the job rank `from`, if it is the next
    /// there or soon will be, and nothing is queued ahead of it. The caller is about to wait.
    ///
    /// # Safety
    /// The buffer is writable.
    #[inline(always)]
    pub unsafe fn try_receive(&self, from: Rank, pattern: Key, room: Buffer) -> Option<Status> {
        let ring = self.peers.get(from)?.ring.get()?;
        // Relaxed: the ring's lock orders what its sender's messages did to the queues, and the
        // application orders the receives that must come first.
        let is_queue = || self.matcher(pattern).occupied.load(Ordering::Relaxed);
        if is_queue() {
            return None;
        }
        let mut status = Status::EMPTY;
        let read = ring.reader.read_one(ring.looks, |header, bytes| {
            let fits = header.kind == Kind::Eager as u16 && bytes.len() <= room.len();
            (fits && pattern.accepts(header.key) && !is_queue()).then(|| {
                // SAFETY: the caller vouches for the buffer, which has room.
                unsafe { room.unpack(0, bytes.as_ptr(), bytes.len()) };
                status = Status::of(header.key, bytes.len());
                self.is_congested()
            })
        })?;
        if super::crosses(&read, BYTES_BETWEEN_POLLS) {
            self.tell_of_room(ring, &read);
            self.endpoint().progress();
        }
        Some(status)
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// Its buffer stays writable until it is done.
    #[inline]
    pub unsafe fn receive(&self, receive: Active) {
        let matched = self.matcher(receive.key).with(|queues| {
            let Some(message) = queues.unexpected.take(receive.key) else {
                receive.set_serial(queues.posted.next_serial());
                queues.posted.push(receive.key, receive);
                return None;
            };
            Some((receive, message))
        });
        if let Some((receive, (key, arrival))) = matched {
            self.release(&arrival);
            self.deliver(receive, key, arrival);
        }
    }

    /// The oldest message that `pattern` would take.
    pub fn peek(&self, pattern: Key) -> Option<Status> {
        self.matcher(pattern).with(|queues| {
            let (key, arrival) = queues.unexpected.peek(pattern)?;
            self.note_match(arrival.origin, false);
            Some(Status::of(key, arrival.len()))
        })
    }

    /// Takes the oldest message that matches `pattern`.
    pub fn claim(&self, pattern: Key) -> Option<Claimed> {
        let (key, arrival) =
            self.matcher(pattern).with(|queues| queues.unexpected.take(pattern))?;
        self.release(&arrival);
        self.note_match(arrival.origin, false);
        Some(Claimed(key, arrival))
    }

    /// Starts to receive a message that was claimed.
    ///
    /// # Safety
    /// As for [`Self::receive`].
    pub unsafe fn receive_claimed(&self, receive: Active, Claimed(key, arrival): Claimed) {
        self.deliver(receive, key, arrival);
    }

    /// Cancels a receive, unless it has been matched.
    pub fn withdraw(&self, receive: &Transfer) {
        let found = self.matcher(receive.key).with(|it| it.posted.withdraw(receive.serial()));
        if let Some(receive) = found {
            receive.finish(Status::CANCELLED);
        }
        self.wake();
    }

    #[inline]
    pub(super) fn on_whole(&self, origin: Origin, key: Key, bytes: &[u8], synchronous: bool) {
        let body = || Body::Whole { bytes: SmallVec::from_slice(bytes), synchronous };
        if let Some(receive) = self.match_or_store(key, || Arrival { origin, body: body() }) {
            self.deliver_whole(receive, origin, key, bytes, synchronous);
        }
    }

    pub(super) fn on_announce(
        &self,
        origin: Origin,
        key: Key,
        extent: Extent,
        at: Option<Descriptor>,
    ) {
        let arrival = || Arrival { origin, body: Body::Announced(extent, at.map(Box::new)) };
        if let Some(receive) = self.match_or_store(key, arrival) {
            self.deliver_announced(receive, origin, key, extent, at.as_ref());
        }
    }

    pub(super) fn on_data(&self, Origin { from, id }: Origin, bytes: &[u8]) {
        let mut incoming = self.peer(from).incoming.lock();
        let Some((receive, status, filled)) = incoming.streams.get_mut(&id) else { return };
        let len = bytes.len().min(status.bytes - *filled);
        // SAFETY: an active receive's buffer is writable, and has room for the status's bytes.
        unsafe { receive.buffer().unpack(*filled, bytes.as_ptr(), len) };
        *filled += len;
        if *filled == status.bytes
            && let Some((receive, status, _)) = incoming.streams.remove(&id)
        {
            receive.finish(status);
        }
    }

    pub(super) fn on_share_answered(&self, Origin { from, id }: Origin, written: bool) {
        let failure = || error!(Buffer, "rank {from} could not write its part of a message");
        if let Some(ticket) = self.peer(from).incoming.lock().shares.remove(&id) {
            ticket.finish(written.then_some(()).ok_or_else(failure));
        }
    }

    pub(super) fn on_recall(&self, origin: Origin, key: Key) {
        let is_it = |arrival: &Arrival| arrival.origin == origin;
        let found = self.matcher(key).with(|queues| queues.unexpected.withdraw_if(key, is_it));
        found.iter().for_each(|arrival| self.release(arrival));
        let answer = if found.is_some() { Kind::Recalled } else { Kind::NotRecalled };
        self.note(origin.from, answer, origin.id, &[]);
    }

    /// Whether unexpected messages take more memory than they may.
    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        // Relaxed, as wherever it changes: the count guards no other memory.
        self.stored.load(Ordering::Relaxed) > self.budget
    }

    #[inline]
    fn release(&self, arrival: &Arrival) {
        self.stored.fetch_sub(arrival.weight(), Ordering::Relaxed);
    }

    #[inline]
    fn match_or_store(&self, key: Key, arrival: impl FnOnce() -> Arrival) -> Option<Active> {
        self.matcher(key).with(|queues| {
            if let Some((_, receive)) = queues.posted.take(key) {
                return Some(receive);
            }
            let arrival = arrival();
            self.stored.fetch_add(arrival.weight(), Ordering::Relaxed);
            queues.unexpected.push(key, arrival);
            None
        })
    }

    fn deliver(&self, receive: Active, key: Key, Arrival { origin, body }: Arrival) {
        match body {
            Body::Whole { bytes, synchronous } => {
                self.deliver_whole(receive, origin, key, &bytes, synchronous);
            }
            Body::Announced(extent, at) => {
                self.deliver_announced(receive, origin, key, extent, at.as_deref());
            }
        }
    }

    #[inline]
    fn deliver_whole(&self, receive: Active, origin: Origin, key: Key, bytes: &[u8], answer: bool) {
        self.note_match(origin, answer);
        let status = meet(&receive, key, bytes.len());
        // SAFETY: an active receive's buffer is writable, and both sides have the status's bytes.
        unsafe { receive.buffer().unpack(0, bytes.as_ptr(), status.bytes) };
        if answer {
            self.note(origin.from, Kind::Received, origin.id, &[]);
        }
        receive.finish(status);
    }

    fn deliver_announced(
        &self,
        receive: Active,
        origin @ Origin { from, id }: Origin,
        key: Key,
        extent: Extent,
        source: Option<&Descriptor>,
    ) {
        self.note_match(origin, true);
        let status = meet(&receive, key, extent.len as usize);
        let len = status.bytes;
        if len == 0 {
            self.note(from, Kind::Received, id, &[]);
            return receive.finish(status);
        }
        let Some((source, to)) = source.zip(receive.buffer().contiguous()) else {
            self.peer(from).incoming.lock().streams.insert(id, (receive, status, 0));
            return self.note(from, Kind::Request, id, &[bytes_of(&(len as u64))]);
        };
        let receive = Some((receive, status));
        let mut fetch = Fetch { origin, receive, source: None, shared: None, done: Box::default() };
        // SAFETY: the fetch keeps the completion until it is done.
        let ticket = unsafe { fetch.done.ticket() };
        // SAFETY: the receive is active until the fetch is done, and has room for `len` bytes.
        ticket.finish(unsafe { self.start_fetch(&mut fetch, source, to, len, extent) });
        if self.advance_fetch(&mut fetch) != Advance::Finished {
            self.fetches.add(fetch);
        }
    }

    /// # Safety
    /// `to` is writable for `len` bytes until the fetch is done.
    unsafe fn start_fetch(
        &self,
        fetch: &mut Fetch,
        source: &Descriptor,
        to: *mut u8,
        mut len: usize,
        extent: Extent,
    ) -> Result<()> {
        let (endpoint, Origin { from, id }) = (self.endpoint(), fetch.origin);
        let source =
            fetch.source.insert(endpoint.open(from, source, endpoint.domain_with(from))?);
        let has_helper = extent.sender_waits != 0
            && endpoint.job().is_neighbour(from)
            && from != self.rank()
            && !endpoint.is_crowded();
        if has_helper && len >= SHORTEST_SHARED {
            let ours = (len / 2).next_multiple_of(super::wire::CELL);
            // SAFETY: the fetch keeps the exposure until the sender has answered.
            let theirs = unsafe { endpoint.expose(to.add(ours), len - ours, Audience::Node) }?;
            // SAFETY: the fetch keeps the completion until it is done.
            self.peer(from).incoming.lock().shares.insert(id, unsafe { fetch.done.ticket() });
            let room = bytes_of(fetch.shared.insert(theirs).descriptor());
            self.note(from, Kind::Share, id, &[bytes_of(&(ours as u64)), room]);
            len = ours;
        }
        // SAFETY: the caller vouches for `to`, and the sender exposes the data until it is told.
        unsafe { endpoint.get(source, 0, to, len, Some(&fetch.done)) }
    }

    /// Ends a fetch whose data has all arrived.
    pub(super) fn advance_fetch(&self, fetch: &mut Fetch) -> Advance {
        let Some((receive, status)) = fetch.receive.take_if(|_| fetch.done.is_done()) else {
            return Advance::None;
        };
        (fetch.source, fetch.shared) = (None, None);
        self.note(fetch.origin.from, Kind::Received, fetch.origin.id, &[]);
        receive.finish(Status { error: fetch.done.result().err().or(status.error), ..status });
        Advance::Finished
    }
}

impl Matcher {
    #[inline]
    fn with<T>(&self, change: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = self.queues.lock();
        let value = change(&mut queues);
        let occupied = !queues.posted.is_empty() || !queues.unexpected.is_empty();
        // Relaxed: see `try_receive`.
        self.occupied.store(occupied, Ordering::Relaxed);
        value
    }

    #[cold]
    pub fn fail_all(&self, error: &Error) {
        self.with(|queues| queues.posted.drain().for_each(|receive| receive.fail(error)));
    }
}

impl Incoming {
    pub fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    /// A shared copy is left to end by itself, since the neighbour may be writing.
    #[cold]
    pub fn fail_all(&mut self, error: &Error) {
        while let Some((_, (receive, ..))) = self.streams.pop_first() {
            receive.fail(error);
        }
    }
}

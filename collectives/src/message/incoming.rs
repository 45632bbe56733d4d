//! The receiving side: matching what arrives, and bringing in its data.
//!
//! A short message arrives *whole*. A long one is *announced*, and once it is matched its data is
//! either *fetched* by get or *streamed* through the channel. A rank is *congested* while its
//! unexpected messages take more memory than `FARSIDE_UNEXPECTED_BUDGET`; senders then only announce.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::bytes_of;
use farside_core::{Error, Rank, Result};
use farside_rma::one_sided::{Completion, Descriptor, Remote};

use super::matching::{Posted, Unexpected};
use super::transfer::Active;
use super::wire::{Extent, Kind};
use super::{Key, MATCHERS, Messaging, Status, Transfer};
use crate::Buffer;
use crate::biased_lock::BiasedLock;
use crate::task::Advance;

/// A rank that keeps taking messages straight from a ring sees to its other work this often.
const BYTES_BETWEEN_POLLS: usize = 4 << 10;

/// A matcher adds to the rank's count of stored bytes in steps of this, to spare it an atomic update for
/// each message.
const STORED_STEP: usize = 4 << 10;

/// The queues of the contexts that share one lock.
#[derive(Default)]
pub(super) struct Matcher {
    queues: BiasedLock<Queues>,
    /// Whether either queue has an entry.
    occupied: AtomicBool,
}

#[derive(Default)]
struct Queues {
    posted: Posted<Active>,
    unexpected: Unexpected<UnexpectedMessage>,
    /// The memory that its unexpected messages take.
    stored: usize,
}

/// Which message of which job rank, and the digest that it carries.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub from: Rank,
    pub id: u64,
    pub digest: u32,
}

/// A message that has not met its receive.
pub(super) struct UnexpectedMessage {
    /// The origin's fields, packed.
    id: u64,
    from: u32,
    digest: u32,
    body: Body,
}

/// It is kept small, since there may be millions.
enum Body {
    Short { bytes: [u8; Body::SHORT], len: u8, synchronous: bool },
    Whole { bytes: Box<[u8]>, synchronous: bool },
    Announced(Extent, Option<Box<Descriptor>>),
}

impl Body {
    const SHORT: usize = 21;

    #[inline]
    fn whole(data: &[u8], synchronous: bool) -> Self {
        let mut bytes = [0; Self::SHORT];
        let Some(front) = bytes.get_mut(..data.len()) else {
            return Self::Whole { bytes: data.into(), synchronous };
        };
        front.copy_from_slice(data);
        Self::Short { bytes, len: data.len() as u8, synchronous }
    }
}

impl UnexpectedMessage {
    fn origin(&self) -> Origin {
        Origin { from: self.from as Rank, id: self.id, digest: self.digest }
    }

    fn len(&self) -> usize {
        match &self.body {
            Body::Short { len, .. } => usize::from(*len),
            Body::Whole { bytes, .. } => bytes.len(),
            Body::Announced(extent, _) => extent.len as usize,
        }
    }

    /// What it counts against the budget.
    fn footprint(&self) -> usize {
        Unexpected::<Self>::ENTRY_SIZE
            + if let Body::Whole { bytes, .. } = &self.body { bytes.len() } else { 0 }
    }
}

/// A message that a probe took out of matching.
pub(crate) struct Claimed(Key, UnexpectedMessage);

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
}

/// A receive whose data comes by get.
pub(super) struct Fetch {
    origin: Origin,
    receive: Option<(Active, Status)>,
    source: Option<Remote>,
    done: Box<Completion>,
}

/// The status of a receive that has met a message. Its `bytes` are those that fit.
#[inline]
fn match_status(receive: &Transfer, origin: Origin, key: Key, len: usize) -> Status {
    receive.set_digest(origin.digest);
    let room = receive.buffer().len();
    let error = (len > room).then(|| Error::of_lengths(None, len, room));
    Status { error, ..Status::of(key, len.min(room)) }
}

impl Messaging {
    /// Receives a short message straight from the ring of the job rank `from`, if it is the next
    /// there, and nothing is queued ahead of it. A caller that `may_wait` gives it a moment to come.
    /// Gives its status and its digest.
    ///
    /// # Safety
    /// The buffer is writable.
    #[inline(always)]
    pub unsafe fn try_receive(
        &self,
        from: Rank,
        pattern: Key,
        room: Buffer,
        may_wait: bool,
    ) -> Option<(Status, u32)> {
        let ring = self.peers.get(from)?.ring.get()?;
        // Relaxed: the ring's lock orders what its sender's messages did to the queues, and the
        // application orders the receives that must come first.
        let is_queue = || self.matcher(pattern).occupied.load(Ordering::Relaxed);
        if is_queue() {
            return None;
        }
        let mut received = (Status::EMPTY, 0);
        let read =
            ring.reader.read_one(if may_wait { ring.polls } else { 1 }, |header, bytes| {
                let fits = header.kind() == Some(Kind::Eager) && bytes.len() <= room.len();
                (fits && pattern.accepts(header.key) && !is_queue()).then(|| {
                    // SAFETY: the caller vouches for the buffer, which has room.
                    unsafe { room.unpack(0, bytes.as_ptr(), bytes.len()) };
                    received = (Status::of(header.key, bytes.len()), header.digest);
                    self.is_congested()
                })
            })?;
        if super::crosses(&read, BYTES_BETWEEN_POLLS) {
            self.wake_writer(ring, &read);
            if may_wait {
                self.endpoint().progress();
            }
        }
        Some(received)
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// Its buffer stays writable until it is done.
    #[inline]
    pub unsafe fn receive(&self, receive: Active) {
        let matched = self.matcher(receive.key).with(|queues| {
            let Some(message) = queues.unexpected.take(receive.key) else {
                match self.interruption(receive.key.context, receive.sender()) {
                    Some(why) => receive.fail(&why),
                    None => {
                        receive.set_serial(queues.posted.next_serial());
                        queues.posted.push(receive.key, receive);
                    }
                }
                return None;
            };
            self.release(queues, &message.1);
            Some((receive, message))
        });
        if let Some((receive, (key, message))) = matched {
            self.deliver(receive, key, message);
        }
    }

    /// The oldest message that `pattern` would take.
    pub fn peek(&self, pattern: Key) -> Option<Status> {
        self.matcher(pattern).unless_empty()?.with(|queues| {
            let (key, message) = queues.unexpected.peek(pattern)?;
            self.note_probe(message.origin());
            Some(Status::of(key, message.len()))
        })
    }

    /// Takes the oldest message that matches `pattern`.
    pub fn claim(&self, pattern: Key) -> Option<Claimed> {
        let take = |queues: &mut Queues| {
            queues.unexpected.take(pattern).inspect(|it| self.release(queues, &it.1))
        };
        let (key, message) = self.matcher(pattern).unless_empty()?.with(take)?;
        self.note_probe(message.origin());
        Some(Claimed(key, message))
    }

    /// Starts to receive a message that was claimed.
    ///
    /// # Safety
    /// As for [`Self::receive`].
    pub unsafe fn receive_claimed(&self, receive: Active, Claimed(key, message): Claimed) {
        self.deliver(receive, key, message);
    }

    /// Ends a receive with this status, unless it has been matched.
    pub fn withdraw(&self, receive: &Transfer, status: Status) {
        let found = self.matcher(receive.key).with(|it| it.posted.withdraw(receive.serial()));
        if let Some(receive) = found {
            receive.finish(status);
        }
        self.wake();
    }

    #[inline]
    pub(super) fn on_whole(&self, origin: Origin, key: Key, bytes: &[u8], synchronous: bool) {
        if let Some(receive) = self.match_or_store(origin, key, || Body::whole(bytes, synchronous))
        {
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
        if let Some(receive) =
            self.match_or_store(origin, key, || Body::Announced(extent, at.map(Box::new)))
        {
            self.deliver_announced(receive, origin, key, extent, at.as_ref());
        }
    }

    pub(super) fn on_data(&self, Origin { from, id, .. }: Origin, bytes: &[u8]) {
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

    pub(super) fn on_recall(&self, origin: Origin, key: Key) {
        let is_it = |it: &UnexpectedMessage| (it.from as Rank, it.id) == (origin.from, origin.id);
        let found = self.matcher(key).with(|queues| {
            queues.unexpected.withdraw_if(key, is_it).inspect(|it| self.release(queues, it))
        });
        let answer = if found.is_some() { Kind::Recalled } else { Kind::NotRecalled };
        self.send_control(origin.from, answer, origin.id, &[]);
    }

    /// Whether unexpected messages take more memory than they may.
    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        // Relaxed, as wherever it changes: the count guards no other memory.
        self.stored.load(Ordering::Relaxed) > self.budget
    }

    #[inline]
    fn release(&self, queues: &mut Queues, message: &UnexpectedMessage) {
        self.set_stored(queues, queues.stored - message.footprint());
    }

    #[inline]
    fn set_stored(&self, queues: &mut Queues, bytes: usize) {
        // A small budget is kept exactly.
        let counted = |it: usize| {
            if self.budget < MATCHERS * STORED_STEP { it } else { it - it % STORED_STEP }
        };
        let change =
            counted(bytes).wrapping_sub(counted(std::mem::replace(&mut queues.stored, bytes)));
        if change != 0 {
            self.stored.fetch_add(change, Ordering::Relaxed);
        }
    }

    #[inline]
    fn match_or_store(
        &self,
        Origin { from, id, digest }: Origin,
        key: Key,
        body: impl FnOnce() -> Body,
    ) -> Option<Active> {
        self.matcher(key).with(|queues| {
            if let Some((_, receive)) = queues.posted.take(key) {
                return Some(receive);
            }
            let message = UnexpectedMessage { id, from: from as u32, digest, body: body() };
            self.set_stored(queues, queues.stored + message.footprint());
            queues.unexpected.push(key, message);
            None
        })
    }

    fn deliver(&self, receive: Active, key: Key, message: UnexpectedMessage) {
        let origin = message.origin();
        match message.body {
            Body::Short { bytes, len, synchronous } => {
                self.deliver_whole(receive, origin, key, &bytes[..len.into()], synchronous);
            }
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
        self.note_match(&receive, origin, bytes.len(), answer);
        let status = match_status(&receive, origin, key, bytes.len());
        // SAFETY: an active receive's buffer is writable, and both sides have the status's bytes.
        unsafe { receive.buffer().unpack(0, bytes.as_ptr(), status.bytes) };
        if answer {
            self.send_control(origin.from, Kind::Received, origin.id, &[]);
        }
        receive.finish(status);
    }

    fn deliver_announced(
        &self,
        receive: Active,
        origin @ Origin { from, id, .. }: Origin,
        key: Key,
        extent: Extent,
        source: Option<&Descriptor>,
    ) {
        self.note_match(&receive, origin, extent.len as usize, true);
        let status = match_status(&receive, origin, key, extent.len as usize);
        let len = status.bytes;
        if len == 0 {
            self.send_control(from, Kind::Received, id, &[]);
            return receive.finish(status);
        }
        let Some((source, to)) = source.zip(receive.buffer().contiguous()) else {
            let mut incoming = self.peer(from).incoming.lock();
            if let Some(why) = self.settled_end(from) {
                return receive.fail(&why);
            }
            incoming.streams.insert(id, (receive, status, 0));
            drop(incoming);
            return self.send_control(from, Kind::Request, id, &[bytes_of(&(len as u64))]);
        };
        let receive = Some((receive, status));
        let mut fetch = Fetch { origin, receive, source: None, done: Box::default() };
        // SAFETY: the fetch keeps the completion until it is done.
        let ticket = unsafe { fetch.done.ticket() };
        // SAFETY: the receive is active until the fetch is done, and has room for `len` bytes.
        ticket.finish(unsafe { self.start_fetch(&mut fetch, source, to, len) });
        if self.advance_fetch(&mut fetch) != Advance::Finished {
            self.fetches.add(fetch);
            self.continue_in_background();
        }
    }

    /// # Safety
    /// `to` is writable for `len` bytes until the fetch is done.
    unsafe fn start_fetch(
        &self,
        fetch: &mut Fetch,
        source: &Descriptor,
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        let (endpoint, from) = (self.endpoint(), fetch.origin.from);
        let source =
            fetch.source.insert(endpoint.open(from, source, endpoint.domain_with(from))?);
        // SAFETY: the caller vouches for `to`, and the sender exposes the data until it is told.
        unsafe { endpoint.at(source).get(0, to, len, Some(&fetch.done)) }
    }

    /// Ends a fetch whose data has all arrived.
    pub(super) fn advance_fetch(&self, fetch: &mut Fetch) -> Advance {
        let Some((receive, status)) = fetch.receive.take_if(|_| fetch.done.is_done()) else {
            return Advance::None;
        };
        fetch.source = None;
        self.send_control(fetch.origin.from, Kind::Received, fetch.origin.id, &[]);
        receive.finish(Status { error: fetch.done.result().err().or(status.error), ..status });
        Advance::Finished
    }
}

impl Matcher {
    #[inline]
    fn unless_empty(&self) -> Option<&Self> {
        // Relaxed: a message that this thread must find has been ordered before by other means.
        self.occupied.load(Ordering::Relaxed).then_some(self)
    }

    #[inline]
    fn with<T>(&self, change: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = self.queues.lock();
        let value = change(&mut queues);
        let occupied = !queues.posted.is_empty() || !queues.unexpected.is_empty();
        // Relaxed: see `try_receive`.
        self.occupied.store(occupied, Ordering::Relaxed);
        value
    }

    /// What `pick` makes of the posted receives.
    pub fn find_posted<T>(&self, pick: impl Fn(&Transfer) -> Option<T>) -> Vec<T> {
        self.with(|queues| queues.posted.values().filter_map(|it| pick(it)).collect())
    }

    /// Fails the posted receives for which `judge` has an error.
    pub fn fail_posted(&self, judge: impl Fn(&Transfer) -> Option<Error>) {
        let doomed = self.with(|queues| queues.posted.withdraw_all(|receive| judge(receive)));
        doomed.into_iter().for_each(|(receive, why)| receive.fail(&why));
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

    #[cold]
    pub fn fail_all(&mut self, error: &Error) {
        while let Some((_, (receive, ..))) = self.streams.pop_first() {
            receive.fail(error);
        }
    }
}

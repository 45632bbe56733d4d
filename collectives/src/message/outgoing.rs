//! The sending side: everything that goes to one peer, in order.
//!
//! Records that find the peer's channel full wait in a *backlog*, which the progress hook retries.
//! To *recall* a message is to cancel its send, which only the receiver can confirm.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use bytemuck::{Zeroable, bytes_of};
use farside_core::{Error, Rank, Result};
use farside_rma::one_sided::{Audience, Descriptor, Endpoint, Exposure, Remote};
use smallvec::SmallVec;

use super::transfer::Active;
use super::wire::{Extent, ID_LIMIT, Kind, Shape};
use super::writer::{Record, Writer};
use super::{BUSY, Key, Messaging, Peer, Status, Transfer};
use crate::Buffer;
use crate::task::Advance;

/// Data that no record holds is worth exposing for a get, which needs no further step of the sender.
const SHORTEST_GET: usize = Shape::NEAR_INBOX.max_payload + 1;

/// One rank's state as a sender to one peer.
pub(super) struct Outgoing {
    peer: Rank,
    writer: Writer,
    next_id: u64,
    /// What found no room yet.
    backlog: VecDeque<Item>,
    /// Whether the hook knows of the backlog.
    listed: bool,
    /// Sends that wait for the receiver, with the exposure of their data.
    unmatched: BTreeMap<u64, (Active, Option<Exposure>)>,
    /// Where to tell whether each recalled send was cancelled.
    recalls: BTreeMap<u64, Arc<OnceLock<Status>>>,
    /// The sends that the library has recalled, and why.
    interrupted: BTreeMap<u64, Error>,
}

/// What it takes to recall a message.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    to: Rank,
    key: Key,
    id: u64,
}

impl Sent {
    /// That of a transfer that has been started, if it is a send.
    pub fn of(transfer: &Transfer) -> Option<Self> {
        Some(Self { to: transfer.to?, key: transfer.key, id: transfer.serial() })
    }
}

enum Item {
    /// A send, with its exposure if that was made before room ran out.
    Envelope(Active, Option<Box<Exposure>>),
    /// A matched send, and the bytes of it that are still to go.
    Stream(Active, std::ops::Range<usize>),
    Control {
        kind: Kind,
        key: Key,
        id: u64,
        payload: SmallVec<[u8; 8]>,
    },
    MoveTo(Box<Remote>),
}

impl Item {
    fn fail(self, error: &Error) {
        if let Self::Envelope(send, exposure) = self {
            drop(exposure);
            send.fail(error);
        } else if let Self::Stream(send, _) = self {
            send.fail(error);
        }
    }
}

fn slice(bytes: &[u8]) -> Buffer<'_> {
    Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len())
}

impl Outgoing {
    pub fn new(endpoint: &Endpoint, peer: Rank) -> Self {
        Self {
            peer,
            writer: Writer::to_inbox(endpoint, peer),
            next_id: 0,
            backlog: VecDeque::new(),
            listed: false,
            unmatched: BTreeMap::new(),
            recalls: BTreeMap::new(),
            interrupted: BTreeMap::new(),
        }
    }

    fn send_control(&mut self, kind: Kind, key: Key, id: u64, payload: &[&[u8]]) {
        let payload = payload.iter().copied().flatten().copied().collect();
        self.backlog.push_back(Item::Control { kind, key, id, payload });
    }

    /// Writes as much of the backlog as there is room for, and says whether there was any.
    fn drain(&mut self, endpoint: &Endpoint) -> bool {
        let mut advanced = false;
        while let Some(mut item) = self.backlog.pop_front() {
            match endpoint.check_peer(self.peer).and_then(|()| self.write(endpoint, &mut item)) {
                Ok(Some(kind)) => self.follow_up(endpoint, item, kind),
                Ok(None) => {
                    self.backlog.push_front(item);
                    break;
                }
                Err(error) => {
                    item.fail(&error);
                    // The peer will never answer what it has not got, so other waits must end too.
                    endpoint.fail_waits(error);
                }
            }
            advanced = true;
        }
        advanced
    }

    /// Writes the item's next record if there is room, and says of which kind it was.
    fn write(&mut self, endpoint: &Endpoint, item: &mut Item) -> Result<Option<Kind>> {
        let mut announcement = [0; size_of::<Extent>() + size_of::<Descriptor>()];
        let record = match item {
            Item::Envelope(send, exposure) => {
                let data = send.buffer();
                let record = if self.writer.takes_whole(endpoint, data.len())? {
                    let kind = if send.synchronous { Kind::EagerSynchronous } else { Kind::Eager };
                    Record::new(kind, send.key, send.serial(), data)
                } else {
                    *exposure = exposure.take().or_else(|| self.expose(endpoint, data));
                    let len = announce(send, exposure.as_deref(), &mut announcement);
                    Record::new(
                        Kind::Announce,
                        send.key,
                        send.serial(),
                        slice(&announcement[..len]),
                    )
                };
                Record { digest: send.digest(), ..record }
            }
            Item::Stream(send, rest) => {
                // Several pieces fit in the channel, so that the two ranks copy at the same time.
                let len = rest.len().min(self.writer.max_payload() / 2);
                let whole = Record::new(Kind::Data, send.key, send.serial(), send.buffer());
                let record = Record { skip: rest.start, len, ..whole };
                // SAFETY: an active send's data is readable, and the rest lies within it.
                let written = unsafe { self.writer.write(endpoint, record) }?;
                rest.start += if written { len } else { 0 };
                return Ok(written.then_some(Kind::Data));
            }
            Item::Control { kind, key, id, payload } => {
                Record::new(*kind, *key, *id, slice(payload))
            }
            Item::MoveTo(_) => Record::new(Kind::MoveToRing, Key::zeroed(), 0, Buffer::EMPTY),
        };
        // SAFETY: the payload is an active send's data that fits, or one of our own short arrays.
        Ok(unsafe { self.writer.write(endpoint, record) }?.then_some(record.kind))
    }

    fn follow_up(&mut self, endpoint: &Endpoint, item: Item, written: Kind) {
        match item {
            Item::Envelope(send, exposure) if written == Kind::Eager => {
                drop(exposure);
                send.finish(Status::EMPTY);
            }
            Item::Envelope(send, exposure) => {
                self.unmatched.insert(send.serial(), (send, exposure.map(|boxed| *boxed)));
            }
            Item::Stream(send, rest) if rest.is_empty() => send.finish(Status::EMPTY),
            Item::Stream(..) => self.backlog.push_front(item),
            Item::Control { .. } => {}
            Item::MoveTo(ring) => self.writer = Writer::to_ring(endpoint, *ring),
        }
    }

    /// Data that has gaps or cannot be registered goes through the channel instead.
    fn expose(&self, endpoint: &Endpoint, data: Buffer) -> Option<Box<Exposure>> {
        let start = data.contiguous().filter(|_| data.len() >= SHORTEST_GET)?;
        let near = endpoint.job().is_neighbour(self.peer);
        let audience = if near { Audience::Node } else { Audience::Readers };
        // SAFETY: the exposure drops before the send finishes, and the receiver only reads.
        unsafe { endpoint.expose(start, data.len(), audience) }.ok().map(Box::new)
    }

    fn awaits_peer(&self) -> bool {
        !(self.backlog.is_empty() && self.unmatched.is_empty() && self.recalls.is_empty())
    }

    /// The keys of the sends that wait for a match.
    pub fn unmatched_keys(&self) -> impl Iterator<Item = Key> {
        self.unmatched.values().map(|(send, _)| send.key)
    }

    /// Ends the sends for which `judge` has an error. The receiver may be fetching one that has been
    /// announced, so that is recalled first.
    fn interrupt(&mut self, judge: impl Fn(&Transfer) -> Option<Error>) {
        for item in std::mem::take(&mut self.backlog) {
            match if let Item::Envelope(send, _) = &item { judge(send) } else { None } {
                Some(why) => item.fail(&why),
                None => self.backlog.push_back(item),
            }
        }
        let new = self.unmatched.iter().filter(|(id, _)| !self.interrupted.contains_key(id));
        let doomed =
            Vec::from_iter(new.filter_map(|(&id, (send, _))| Some((id, send.key, judge(send)?))));
        for (id, key, why) in doomed {
            self.interrupted.insert(id, why);
            self.send_control(Kind::Recall, key, id, &[]);
        }
    }

    /// Removes a send from those that wait, and hides its data again.
    fn take_unmatched(&mut self, id: u64) -> Option<Active> {
        self.unmatched.remove(&id).map(|(send, _exposure)| send)
    }

    #[cold]
    pub fn fail_all(&mut self, error: &Error) {
        while let Some((_, (send, exposure))) = self.unmatched.pop_first() {
            drop(exposure);
            send.fail(error);
        }
        self.backlog.drain(..).for_each(|item| item.fail(error));
        while let Some((_, answer)) = self.recalls.pop_first() {
            answer.get_or_init(|| Err(error.clone()).into());
        }
    }
}

/// Writes the payload of an envelope, and returns its length.
fn announce(send: &Transfer, exposure: Option<&Exposure>, payload: &mut [u8]) -> usize {
    let extent = Extent { len: send.buffer().len() as u64 };
    let descriptor = exposure.map_or(&[][..], |exposure| bytes_of(exposure.descriptor()));
    let (front, back) = payload.split_at_mut(size_of::<Extent>());
    front.copy_from_slice(bytes_of(&extent));
    back[..descriptor.len()].copy_from_slice(descriptor);
    front.len() + descriptor.len()
}

impl Messaging {
    /// Sends a short message if that can be done at once.
    ///
    /// # Safety
    /// The data is readable.
    #[inline(always)]
    pub unsafe fn try_send(&self, to: Rank, key: Key, digest: u32, data: Buffer) -> Option<Sent> {
        let endpoint = self.endpoint();
        let outgoing = &mut *self.peer(to).outgoing.lock();
        let record = Record::new(Kind::Eager, key, self.number_next(outgoing, key), data);
        let record = Record { digest, ..record };
        // The general path then fails the send, and does not write it a second time.
        let fail = |error| {
            endpoint.fail_waits(error);
            false
        };
        let sent = outgoing.backlog.is_empty() && !endpoint.has_ended(to)
            && outgoing.writer.takes_whole(endpoint, record.len).unwrap_or_else(fail)
            // SAFETY: the caller vouches for the data, which fits.
            && unsafe { outgoing.writer.write(endpoint, record) }.unwrap_or_else(fail);
        sent.then_some(Sent { to, key, id: record.id })
    }

    /// Follows a send of the application. One that only ever sends must still find the offer of a ring.
    #[inline]
    pub fn look_for_ring(&self, Sent { id, .. }: Sent) {
        if id.is_multiple_of(BUSY.into()) && id != 0 && self.read_inboxes() {
            self.wake();
        }
    }

    /// Starts a send.
    ///
    /// # Safety
    /// Its data stays readable until it is done.
    pub unsafe fn send(&self, send: Active) {
        self.with_outgoing(send.to.expect("a send has a receiver"), |outgoing| {
            send.set_serial(self.number_next(outgoing, send.key));
            match self.interruption(send.key.context, None) {
                Some(why) => send.fail(&why),
                None => outgoing.backlog.push_back(Item::Envelope(send, None)),
            }
        });
    }

    /// The id of a message that is about to leave.
    #[inline]
    fn number_next(&self, outgoing: &mut Outgoing, key: Key) -> u64 {
        let id = outgoing.next_id;
        outgoing.next_id = (id + 1) % ID_LIMIT;
        if let Some(checker) = self.runtime.checker() {
            checker.sending(outgoing.peer, id, key.context.is_programs());
        }
        id
    }

    /// Asks the receiver to forget a send. The answer's status says whether it did.
    pub fn recall(&self, Sent { to, key, id }: Sent, answer: Arc<OnceLock<Status>>) {
        self.with_outgoing(to, |outgoing| {
            outgoing.recalls.insert(id, answer);
            outgoing.send_control(Kind::Recall, key, id, &[]);
        });
    }

    /// Sends a record about message `id`.
    pub(super) fn send_control(&self, to: Rank, kind: Kind, id: u64, payload: &[&[u8]]) {
        self.with_outgoing(to, |outgoing| outgoing.send_control(kind, Key::zeroed(), id, payload));
    }

    /// Sends a record that holds only a key.
    pub(super) fn send_key(&self, to: Rank, kind: Kind, key: Key) {
        self.send_record(to, kind, key, 0, &[]);
    }

    pub(super) fn send_record(&self, to: Rank, kind: Kind, key: Key, id: u64, payload: &[u8]) {
        self.with_outgoing(to, |outgoing| outgoing.send_control(kind, key, id, &[payload]));
    }

    /// Ends the sends to `peer` that have an [`Self::interruption`].
    pub(super) fn interrupt_sends(&self, peer: Rank) {
        self.with_outgoing(peer, |it| {
            it.interrupt(|send| self.interruption(send.key.context, None))
        });
    }

    pub(super) fn on_received(&self, from: Rank, id: u64) {
        let peer = self.peer(from);
        let outgoing = &mut peer.outgoing.lock();
        if let Some(send) = outgoing.take_unmatched(id) {
            send.finish(Status::EMPTY);
        }
        self.review(peer, outgoing, false);
    }

    pub(super) fn on_request(&self, from: Rank, id: u64, len: usize) {
        self.with_outgoing(from, |outgoing| {
            if let Some(send) = outgoing.take_unmatched(id) {
                let len = len.min(send.buffer().len());
                outgoing.backlog.push_back(Item::Stream(send, 0..len));
            }
        });
    }

    pub(super) fn on_recall_answered(&self, from: Rank, id: u64, cancelled: bool) {
        let mut outgoing = self.peer(from).outgoing.lock();
        let interruption = outgoing.interrupted.remove(&id);
        if cancelled && let Some(send) = outgoing.take_unmatched(id) {
            send.finish(interruption.map_or(Status::CANCELLED, |why| Err(why).into()));
        }
        if let Some(answer) = outgoing.recalls.remove(&id) {
            answer.get_or_init(|| Status { cancelled, ..Status::EMPTY });
        }
        self.review(self.peer(from), &outgoing, false);
    }

    pub(super) fn on_ring_offered(&self, from: Rank, ring: &Descriptor) {
        let endpoint = self.endpoint();
        // Without the ring, the inbox still serves.
        if let Ok(ring) = endpoint.open(from, ring, endpoint.domain_with(from)) {
            self.with_outgoing(from, |it| it.backlog.push_front(Item::MoveTo(Box::new(ring))));
        }
    }

    /// Writes what it can of the backlog to `peer`.
    pub(super) fn retry(&self, peer: Rank) -> Advance {
        let Some(mut outgoing) = self.peer(peer).outgoing.try_lock() else { return Advance::None };
        let advanced = outgoing.drain(self.endpoint());
        outgoing.listed = !outgoing.backlog.is_empty();
        self.review(self.peer(peer), &outgoing, advanced);
        Advance::new(advanced, !outgoing.listed)
    }

    /// Notes whether sends wait for the peer.
    #[inline]
    fn review(&self, peer: &Peer, outgoing: &Outgoing, has_written: bool) {
        if !outgoing.awaits_peer() {
            peer.awaited.clear();
        } else if has_written || !peer.awaited.is_set() {
            self.await_peer(&peer.awaited);
        }
    }

    /// Lets `change` add to the backlog, writes what it can, and leaves the rest to the hook.
    fn with_outgoing(&self, rank: Rank, change: impl FnOnce(&mut Outgoing)) {
        let peer = self.peer(rank);
        let mut outgoing = peer.outgoing.lock();
        change(&mut outgoing);
        let has_written = outgoing.drain(self.endpoint());
        self.settled_end(rank).inspect(|why| outgoing.fail_all(why));
        let advanced = outgoing.listed && has_written;
        let stuck = !outgoing.backlog.is_empty() && !std::mem::replace(&mut outgoing.listed, true);
        self.review(peer, &outgoing, has_written || stuck);
        drop(outgoing);
        if stuck {
            self.backlogged.add(rank);
            self.continue_in_background();
        }
        if advanced {
            // Another thread may be asleep, waiting for a send that has just gone.
            self.wake();
        }
    }
}

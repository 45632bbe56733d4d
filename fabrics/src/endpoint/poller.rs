//! Polling one transport: putting its packets in order, and sending the replies to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use farside_core::{Error, Lock, Rank, Result, error};
use smallvec::SmallVec;

use super::Endpoint;
use super::frame::{Awaits, Frame, Header, Kind, Purpose, take};
use super::outbox::{CREDITS, Departure};
use super::peers::Peers;
use super::transport::Transport;
use crate::contract::{Posted, Urgency};

/// Reply buffers kept for reuse.
const SPARE_BUFFERS: usize = 4;

#[derive(Default)]
pub(super) struct Poller {
    /// Whoever holds it is the one thread that polls. Nobody ever waits for it.
    state: Lock<State>,
    /// Whether it has something to send that waits for room. Relaxed: it is a hint.
    backlog: AtomicBool,
    chores: Lock<Vec<Chore>>,
    /// Whether there are any. Relaxed: it changes under their lock, and a wake follows.
    has_chores: AtomicBool,
    /// How many failed peers it has done with. Release and Acquire: it serves nothing of theirs after that.
    pub(super) disconnects: AtomicUsize,
}

/// What a thread that may not call the fabric leaves to the next poll.
pub(super) enum Chore {
    Send(Rank, Kind, Vec<u8>),
    Disconnect(Rank, Error),
}

#[derive(Default)]
struct State {
    streams: BTreeMap<Rank, Stream>,
    replies: Replies,
    synchronous_reply: Vec<u8>,
    /// The peers whose held frames may be able to leave, each with whether it wants an acknowledgement.
    heard: Vec<(Rank, bool)>,
}

/// The packets from one peer.
#[derive(Default)]
struct Stream {
    next: u16,
    /// Packets that overtook `next`.
    early: BTreeMap<u16, Vec<u8>>,
    /// Why a request failed, until a reply can say so.
    refusal: Option<Error>,
}

#[derive(Default)]
struct Replies {
    queue: VecDeque<Reply>,
    spare: Vec<Vec<u8>>,
}

struct Reply {
    to: Rank,
    kind: Kind,
    bytes: Vec<u8>,
}

impl Poller {
    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        self.backlog.load(Ordering::Relaxed) | self.has_chores.load(Ordering::Relaxed)
    }

    pub(super) fn add_chore(&self, transport: &Transport, chore: Chore) {
        let mut chores = self.chores.lock();
        chores.push(chore);
        self.has_chores.store(true, Ordering::Relaxed);
        drop(chores);
        transport.fabric.wake();
    }

    #[cold]
    fn do_chores(&self, state: &mut State, transport: &Transport) {
        let mut chores = self.chores.lock();
        self.has_chores.store(false, Ordering::Relaxed);
        let due = std::mem::take(&mut *chores);
        drop(chores);
        for chore in due {
            match chore {
                Chore::Send(to, kind, bytes) => {
                    state.replies.queue.push_back(Reply { to, kind, bytes })
                }
                Chore::Disconnect(peer, why) => {
                    state.streams.remove(&peer);
                    transport.fabric.disconnect(peer, &why);
                    self.disconnects.fetch_add(1, Ordering::Release);
                }
            }
        }
    }

    /// Whether some thread is polling.
    pub(super) fn is_busy(&self) -> bool {
        self.state.is_locked()
    }

    /// Serves what has arrived, unless another thread is doing so. Says whether anything happened.
    pub(super) fn poll(&self, endpoint: &Endpoint, transport: &Transport) -> bool {
        let Some(mut state) = self.state.try_lock() else { return false };
        let peers = &endpoint.peers;
        let polled = transport.fabric.poll(&mut |it| state.receive(endpoint, transport, it));
        let mut active = polled.unwrap_or_else(|lost| {
            endpoint.fail_waits(lost);
            true
        });
        if self.has_chores.load(Ordering::Relaxed) {
            self.do_chores(&mut state, transport);
            active = true;
        }
        if transport.is_network {
            peers.take_deferred(|peer| state.heard.push((peer, false)));
        }
        if state.has_work() {
            active |= state.replies.send(endpoint);
            state.heard.retain(|&(peer, acknowledge)| {
                let posted = exchange_credits(peers, peer, acknowledge);
                posted.map_err(|lost| endpoint.fail_waits(lost)) == Ok(Posted::Again)
                    && !endpoint.has_ended(peer)
            });
            let stuck = state.has_work();
            if stuck != self.backlog.load(Ordering::Relaxed) {
                self.backlog.store(stuck, Ordering::Relaxed);
                if stuck {
                    // This thread may be about to leave the library.
                    transport.fabric.wake();
                }
            }
        }
        active
    }
}

/// Uses the credit that `peer` has returned, and returns its own.
fn exchange_credits(peers: &Peers, peer: Rank, acknowledge: bool) -> Result<Posted> {
    let mut sender = peers.sender_to(peer);
    if sender.has_credit() && sender.send_held()? == Posted::Again {
        return Ok(Posted::Again);
    }
    if acknowledge { sender.send_acknowledgement() } else { Ok(Posted::Accepted) }
}

/// A peer that is alive would wait for ever for its reply, and no call here could return the error.
#[cold]
fn cannot_reply(endpoint: &Endpoint, cause: Error) {
    if cause.class() == endpoint.job().loss_class() {
        endpoint.fail_waits(cause)
    } else {
        endpoint.job().abort(&cause)
    }
}

impl State {
    fn has_work(&self) -> bool {
        !self.replies.queue.is_empty() || !self.heard.is_empty()
    }

    #[inline]
    fn receive(&mut self, endpoint: &Endpoint, transport: &Transport, packet: &[u8]) {
        let (peers, mut body) = (&endpoint.peers, packet);
        let Ok(header) = take::<Header>(&mut body) else { return };
        let from = header.from as Rank;
        let is_known = from < peers.job.size || from < peers.job.known();
        // What the dead have left on its way must not land after others have taken over their locks.
        if !is_known
            || !std::ptr::eq(transport, peers.transport_to(from))
            || endpoint.has_failed(from)
        {
            return;
        }
        if !header.is(Purpose::Synchronous) {
            self.put_in_order(endpoint, transport, header, packet);
        } else if !transport.is_network {
            let reply = &mut self.synchronous_reply;
            reply.clear();
            let serve = |kind| endpoint.server.serve(endpoint, from, kind, body, reply).ok();
            let served = header.synchronous_kind().and_then(serve);
            match endpoint.shm.header_of(from) {
                Ok(theirs) => {
                    theirs.reply_slot.fill(header.sequence, served.map(|()| &reply[..]));
                    theirs.application.ring();
                }
                Err(cause) => cannot_reply(endpoint, cause),
            }
        }
    }

    /// Serves `packet` if it is its sender's next, and then those that overtook it.
    #[inline(never)]
    fn put_in_order(
        &mut self,
        endpoint: &Endpoint,
        transport: &Transport,
        header: Header,
        packet: &[u8],
    ) {
        let from = header.from as Rank;
        let stream = self.streams.entry(from).or_default();
        let mut acknowledge = false;
        match header.sequence.wrapping_sub(stream.next) {
            _ if header.is(Purpose::Acknowledgement) => {}
            0 => {
                acknowledge = stream.serve(endpoint, packet, &mut self.replies);
                while let Some(overtaker) = stream.early.remove(&stream.next) {
                    acknowledge |= stream.serve(endpoint, &overtaker, &mut self.replies);
                }
            }
            1..CREDITS => drop(stream.early.insert(header.sequence, packet.to_vec())),
            _ => return,
        }
        if transport.is_network {
            endpoint.peers.get_or_add(from).outbox.update_credits(stream.next, header.served);
            match self.heard.iter_mut().rfind(|(peer, _)| *peer == from) {
                Some((_, wanted)) => *wanted |= acknowledge,
                None => self.heard.push((from, acknowledge)),
            }
        }
    }
}

impl Replies {
    /// Sends what the fabric will take, keeping each peer's replies in order.
    fn send(&mut self, endpoint: &Endpoint) -> bool {
        let (peers, before) = (&endpoint.peers, self.queue.len());
        let mut busy = SmallVec::<[Rank; 8]>::new();
        for left in (0..before).rev() {
            let Some(reply) = self.queue.pop_front() else { break };
            let departure = match left != 0 && self.queue[0].to == reply.to {
                true => Departure::WithNext,
                false => Departure::Soon(Urgency::WhenPolled),
            };
            if endpoint.has_failed(reply.to) {
                continue;
            } else if busy.contains(&reply.to) {
                self.queue.push_back(reply);
                continue;
            }
            let frame = Frame::new(reply.kind, Awaits::Nothing, &[&reply.bytes]);
            let posted = peers.sender_to(reply.to).post(frame, &[&reply.bytes], departure);
            match posted {
                Ok(Posted::Accepted) if self.spare.len() < SPARE_BUFFERS => {
                    self.spare.push(reply.bytes)
                }
                Ok(Posted::Accepted) => {}
                Ok(_) => {
                    busy.push(reply.to);
                    self.queue.push_back(reply);
                }
                Err(cause) => cannot_reply(endpoint, cause),
            }
        }
        self.queue.len() < before
    }
}

impl Stream {
    /// Serves the next packet, and says whether it asks to be acknowledged.
    fn serve(&mut self, endpoint: &Endpoint, mut packet: &[u8], replies: &mut Replies) -> bool {
        self.next = self.next.wrapping_add(1);
        let Ok(header) = take::<Header>(&mut packet) else { return false };
        while let Some((frame, body)) = Frame::take(&mut packet) {
            let from = header.from as Rank;
            if let Some(reply) = self.serve_frame(endpoint, from, frame, body, &mut replies.spare) {
                replies.queue.push_back(reply);
            }
        }
        header.is(Purpose::FramesToAcknowledge)
    }

    fn serve_frame(
        &mut self,
        endpoint: &Endpoint,
        from: Rank,
        frame: Frame,
        body: &[u8],
        spare: &mut Vec<Vec<u8>>,
    ) -> Option<Reply> {
        let kind = match frame.kind()? {
            Kind::Reply => {
                endpoint.peers.accept_reply(from, Ok(body));
                return None;
            }
            Kind::Refusal => {
                let why = String::from_utf8_lossy(body);
                endpoint
                    .peers
                    .accept_reply(from, Err(error!(RmaRange, "rank {from} refused: {why}")));
                return None;
            }
            Kind::StallQuery => {
                let bytes = endpoint.stalls.queries.answer(body)?;
                return Some(Reply { to: from, kind: Kind::StallReply, bytes });
            }
            Kind::StallReply => {
                endpoint.stalls.queries.accept_reply(from, body);
                return None;
            }
            request => request,
        };
        let mut bytes = spare.pop().unwrap_or_default();
        bytes.clear();
        if let Err(why) = endpoint.server.serve(endpoint, from, kind, body, &mut bytes) {
            self.refusal.get_or_insert(why);
        }
        match frame.awaits() {
            Awaits::Nothing => {
                spare.push(bytes);
                return None;
            }
            Awaits::Confirmation => bytes.clear(),
            Awaits::Answer => {}
        }
        Some(match self.refusal.take() {
            None => Reply { to: from, kind: Kind::Reply, bytes },
            Some(why) => Reply { to: from, kind: Kind::Refusal, bytes: why.to_string().into() },
        })
    }
}

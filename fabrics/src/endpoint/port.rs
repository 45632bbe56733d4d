//! Polling one fabric: putting its packets in order, and sending the replies to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::{Error, Lock, Rank, Result, error};
use smallvec::SmallVec;

use super::Endpoint;
use super::frame::{Awaits, Frame, Header, Kind, MAX_PACKET, Purpose, take};
use super::line::{CREDIT, Departure};
use crate::contract::{Abilities, Fabric, Posted, Urgency};

/// Reply buffers kept for reuse.
const SPARE_BUFFERS: usize = 4;

pub(super) struct Port {
    pub(super) fabric: Arc<dyn Fabric>,
    pub(super) abilities: Abilities,
    /// False if the fabric itself refuses packets that the receiver has no room for.
    pub(super) needs_credit: bool,
    /// Whoever holds it is the one thread that polls. Nobody ever waits for it.
    desk: Lock<Desk>,
    /// Whether the desk has something to send that waits for room.
    backlog: AtomicBool,
}

#[derive(Default)]
struct Desk {
    senders: BTreeMap<Rank, Sender>,
    replies: Replies,
    errand_answer: Vec<u8>,
    /// The peers that may have returned credit, each with whether it wants a receipt.
    heard: Vec<(Rank, bool)>,
}

#[derive(Default)]
struct Sender {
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

impl Port {
    pub(super) fn new(fabric: Arc<dyn Fabric>, abilities: Abilities, needs_credit: bool) -> Self {
        let abilities =
            Abilities { max_request: abilities.max_request.min(MAX_PACKET), ..abilities };
        Self { fabric, abilities, needs_credit, desk: Lock::default(), backlog: false.into() }
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        // Relaxed: a hint; the desk's lock guards what it has to send.
        self.backlog.load(Ordering::Relaxed)
    }

    /// Whether some thread is polling.
    pub(super) fn is_being_served(&self) -> bool {
        self.desk.is_locked()
    }

    /// Serves what has arrived, unless another thread is doing so. Says whether anything happened.
    pub(super) fn poll(&self, endpoint: &Endpoint) -> bool {
        let Some(mut desk) = self.desk.try_lock() else { return false };
        let polled = self.fabric.poll(&mut |packet| desk.receive(endpoint, self, packet));
        let mut active = polled.unwrap_or_else(|lost| {
            endpoint.fail(lost);
            true
        });
        if desk.has_work() {
            active |= desk.replies.send(endpoint);
            desk.heard.retain(|&(peer, wants_receipt)| {
                let posted = endpoint.settle_credit(peer, wants_receipt);
                posted.map_err(|lost| endpoint.fail(lost)) == Ok(Posted::Busy)
            });
            let stuck = desk.has_work();
            if stuck != self.has_backlog() {
                self.backlog.store(stuck, Ordering::Relaxed);
                if stuck {
                    // This thread may be about to leave the library.
                    self.fabric.wake();
                }
            }
        }
        active
    }
}

impl Endpoint {
    /// Uses the credit that `peer` has returned, and returns its own.
    fn settle_credit(&self, peer: Rank, wants_receipt: bool) -> Result<Posted> {
        let mut sending = self.sending_to(peer);
        if sending.has_credit() && sending.send_held()? == Posted::Busy {
            return Ok(Posted::Busy);
        }
        if wants_receipt { sending.send_receipt() } else { Ok(Posted::Yes) }
    }
}

impl Desk {
    fn has_work(&self) -> bool {
        !self.replies.queue.is_empty() || !self.heard.is_empty()
    }

    #[inline]
    fn receive(&mut self, endpoint: &Endpoint, port: &Port, packet: &[u8]) {
        let mut body = packet;
        let Ok(header) = take::<Header>(&mut body) else { return };
        let from = header.from as Rank;
        if from >= endpoint.job.size || !std::ptr::eq(port, endpoint.port_to(from)) {
            return;
        }
        if !header.is(Purpose::Errand) {
            self.put_in_order(endpoint, port, header, packet);
        } else if std::ptr::eq(port, &endpoint.near) {
            endpoint.serve_errand(header, body, &mut self.errand_answer);
        }
    }

    /// Serves `packet` if it is its sender's next, and then those that overtook it.
    #[inline(never)]
    fn put_in_order(&mut self, endpoint: &Endpoint, port: &Port, header: Header, packet: &[u8]) {
        let from = header.from as Rank;
        let sender = self.senders.entry(from).or_default();
        let mut wants_receipt = false;
        match header.sequence.wrapping_sub(sender.next) {
            _ if header.is(Purpose::Receipt) => {}
            0 => {
                wants_receipt = sender.serve(endpoint, packet, &mut self.replies);
                while let Some(overtaker) = sender.early.remove(&sender.next) {
                    wants_receipt |= sender.serve(endpoint, &overtaker, &mut self.replies);
                }
            }
            1..CREDIT => drop(sender.early.insert(header.sequence, packet.to_vec())),
            _ => return,
        }
        if port.needs_credit {
            endpoint.correspondent(from).line.note(sender.next, header.served);
            match self.heard.iter_mut().rfind(|(peer, _)| *peer == from) {
                Some((_, wanted)) => *wanted |= wants_receipt,
                None => self.heard.push((from, wants_receipt)),
            }
        }
    }
}

impl Replies {
    /// Sends what the fabric will take, keeping each peer's replies in order.
    fn send(&mut self, endpoint: &Endpoint) -> bool {
        let before = self.queue.len();
        let mut busy = SmallVec::<[Rank; 8]>::new();
        for left in (0..before).rev() {
            let Some(reply) = self.queue.pop_front() else { break };
            let departure = match left != 0 && self.queue[0].to == reply.to {
                true => Departure::WithNext,
                false => Departure::Soon(Urgency::WhenPolled),
            };
            if busy.contains(&reply.to) {
                self.queue.push_back(reply);
                continue;
            }
            let frame = Frame::new(reply.kind, Awaits::Nothing, &[&reply.bytes]);
            let posted = endpoint.sending_to(reply.to).post(frame, &[&reply.bytes], departure);
            match posted {
                Ok(Posted::Yes) if self.spare.len() < SPARE_BUFFERS => self.spare.push(reply.bytes),
                Ok(Posted::Yes) => {}
                Ok(_) => {
                    busy.push(reply.to);
                    self.queue.push_back(reply);
                }
                Err(lost) => endpoint.fail(lost),
            }
        }
        self.queue.len() < before
    }
}

impl Sender {
    /// Serves the next packet, and says whether it asks for a receipt.
    fn serve(&mut self, endpoint: &Endpoint, mut packet: &[u8], replies: &mut Replies) -> bool {
        self.next = self.next.wrapping_add(1);
        let Ok(header) = take::<Header>(&mut packet) else { return false };
        while let Some((frame, body)) = Frame::take(&mut packet) {
            let from = header.from as Rank;
            if let Some(reply) = self.serve_frame(endpoint, from, frame, body, &mut replies.spare) {
                replies.queue.push_back(reply);
            }
        }
        header.is(Purpose::FramesForReceipt)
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
                endpoint.accept_reply(from, Ok(body));
                return None;
            }
            Kind::Refusal => {
                let why = String::from_utf8_lossy(body);
                endpoint.accept_reply(from, Err(error!(RmaRange, "rank {from} refused: {why}")));
                return None;
            }
            Kind::Inquiry => {
                let bytes = endpoint.inquiries.answer(body)?;
                return Some(Reply { to: from, kind: Kind::Testimony, bytes });
            }
            Kind::Testimony => {
                endpoint.inquiries.hear(from, body);
                return None;
            }
            request => request,
        };
        let mut bytes = spare.pop().unwrap_or_default();
        bytes.clear();
        if let Err(why) = endpoint.serve(from, kind, body, &mut bytes) {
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

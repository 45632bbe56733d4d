//! Polling one fabric: putting its frames in order, and sending the replies to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::{Error, Rank, error};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Endpoint;
use super::frame::{Header, Kind, take};
use super::requests::Sequel;
use crate::contract::{Abilities, Fabric, Posted, Urgency};

/// Reply buffers kept for reuse.
const SPARE_BUFFERS: usize = 4;

pub(super) struct Port {
    pub(super) fabric: Arc<dyn Fabric>,
    pub(super) abilities: Abilities,
    /// Whoever holds it is the one thread that polls. Nobody ever waits for it.
    desk: Mutex<Desk>,
    /// Whether replies wait for room in the fabric.
    backlog: AtomicBool,
}

#[derive(Default)]
struct Desk {
    senders: BTreeMap<Rank, Sender>,
    replies: VecDeque<Reply>,
    spare: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Sender {
    next: u32,
    /// Frames that overtook `next`.
    early: BTreeMap<u32, Vec<u8>>,
    /// Why a request failed, until a reply can say so.
    refusal: Option<Error>,
}

struct Reply {
    to: Rank,
    kind: Kind,
    bytes: Vec<u8>,
}

impl Port {
    pub(super) fn new(fabric: Arc<dyn Fabric>, abilities: Abilities) -> Self {
        Self { fabric, abilities, desk: Mutex::default(), backlog: AtomicBool::new(false) }
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        // Relaxed: a hint; the desk's lock guards the replies themselves.
        self.backlog.load(Ordering::Relaxed)
    }

    /// Serves what has arrived, unless another thread is doing so. Says whether anything happened.
    pub(super) fn poll(&self, endpoint: &Endpoint) -> bool {
        let Some(mut desk) = self.desk.try_lock() else { return false };
        let mut active =
            self.fabric.poll(&mut |frame| desk.receive(endpoint, frame)).unwrap_or_else(|lost| {
                endpoint.fail(lost);
                true
            });
        if !desk.replies.is_empty() {
            active |= desk.send_replies(endpoint);
            let stuck = !desk.replies.is_empty();
            let newly_stuck = stuck && !self.has_backlog();
            self.backlog.store(stuck, Ordering::Relaxed);
            if newly_stuck {
                // This thread may be about to leave the library.
                self.fabric.wake();
            }
        }
        active
    }
}

impl Desk {
    /// Serves `frame` if it is its sender's next, and then those that overtook it.
    fn receive(&mut self, endpoint: &Endpoint, frame: &[u8]) {
        let Ok(header) = take::<Header>(&mut { frame }) else { return };
        let from = header.from as Rank;
        if from >= endpoint.job.size {
            return;
        }
        let sender = self.senders.entry(from).or_default();
        if header.sequence != sender.next {
            sender.early.insert(header.sequence, frame.to_vec());
            return;
        }
        let mut overtaker;
        let mut frame = frame;
        loop {
            sender.next = sender.next.wrapping_add(1);
            self.replies.extend(sender.serve(endpoint, frame, &mut self.spare));
            let Some(next) = sender.early.remove(&sender.next) else { return };
            overtaker = next;
            frame = &overtaker;
        }
    }

    /// Sends what the fabric will take, keeping each peer's replies in order.
    fn send_replies(&mut self, endpoint: &Endpoint) -> bool {
        let before = self.replies.len();
        let mut busy = SmallVec::<[Rank; 8]>::new();
        self.replies.retain_mut(|Reply { to, kind, bytes }| {
            if busy.contains(to) {
                return true;
            }
            let sequel = Sequel::Forgotten(Urgency::WhenPolled);
            // SAFETY: a reply has no answer.
            match unsafe { endpoint.try_send(*to, *kind, &[bytes], sequel) } {
                Ok(Posted::Yes) if self.spare.len() < SPARE_BUFFERS => {
                    self.spare.push(std::mem::take(bytes));
                }
                Ok(Posted::Yes) => {}
                Ok(_) => busy.push(*to),
                Err(lost) => endpoint.fail(lost),
            }
            busy.contains(to)
        });
        self.replies.len() < before
    }
}

impl Sender {
    fn serve(
        &mut self,
        endpoint: &Endpoint,
        mut frame: &[u8],
        spare: &mut Vec<Vec<u8>>,
    ) -> Option<Reply> {
        let header = take::<Header>(&mut frame).ok()?;
        let from = header.from as Rank;
        let kind = match Kind::from_code(header.kind)? {
            Kind::Reply => {
                endpoint.accept_reply(from, Ok(frame));
                return None;
            }
            Kind::Refusal => {
                let why = String::from_utf8_lossy(frame);
                endpoint.accept_reply(from, Err(error!(RmaRange, "rank {from} refused: {why}")));
                return None;
            }
            Kind::Inquiry => {
                let bytes = endpoint.inquiries.answer(frame)?;
                return Some(Reply { to: from, kind: Kind::Testimony, bytes });
            }
            Kind::Testimony => {
                endpoint.inquiries.hear(from, frame);
                return None;
            }
            request => request,
        };
        let awaited = header.awaited != 0;
        let mut bytes = if awaited { spare.pop().unwrap_or_default() } else { Vec::new() };
        bytes.clear();
        if let Err(why) = endpoint.serve(from, kind, frame, &mut bytes) {
            self.refusal.get_or_insert(why);
        }
        awaited.then(|| match self.refusal.take() {
            None => Reply { to: from, kind: Kind::Reply, bytes },
            Some(why) => Reply { to: from, kind: Kind::Refusal, bytes: why.to_string().into() },
        })
    }
}

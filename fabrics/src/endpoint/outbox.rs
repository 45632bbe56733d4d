//! The packets from this rank to one peer: their order, and how many may be on their way.
//!
//! A network may store whatever is sent, so a sender needs credit, which the receiver returns as it
//! serves. Frames that find none are held, and leave in one packet when it comes back. So a lone
//! request is never delayed, and a flood travels in full packets and in bounded memory. A stream of
//! short writes does not use up its credit first: it is held whenever an acknowledgement is due.
//! Over sockets, where each packet costs a system call, so is the rest of a burst behind its first.

use std::sync::atomic::{AtomicU16, Ordering};

use bytemuck::bytes_of;
use farside_core::{Guard, Lock, Rank, Result};
use smallvec::SmallVec;

use super::frame::{Frame, Header, Purpose};
use super::transport::Transport;
use crate::contract::{Posted, Urgency};

/// The packets that a peer on the network may have yet to serve.
pub(super) const CREDITS: u16 = 16;

/// Both counts wrap. Only the thread that polls writes them. Relaxed: they guard no data, and that
/// thread takes the queue's lock afterwards, to send what was held for want of the new value.
#[derive(Default)]
pub(super) struct Outbox {
    queue: Lock<Queue>,
    /// How many of the peer's packets we have served.
    served: AtomicU16,
    /// How many of ours it has said that it has served.
    acknowledged: AtomicU16,
}

#[derive(Default)]
pub(super) struct Queue {
    sequence: u16,
    held: Vec<u8>,
    /// Whether a request that flushes cover was sent after the last that awaits a reply.
    pub(super) has_unconfirmed: bool,
    /// The same for those that only a full flush covers.
    pub(super) has_unconfirmed_signal: bool,
    /// The count of packets up to the last that asked to be acknowledged.
    asked: Option<u16>,
}

/// When a frame should leave.
#[derive(Clone, Copy)]
pub(super) enum Departure {
    /// As soon as there is credit.
    Soon(Urgency),
    /// The same, but it may wait for an acknowledgement that is on its way, since nobody expects it
    /// to arrive before a flush.
    InStream,
    /// With the next frame, or with a [`Sender::send_held`]. The caller sees to one of them.
    WithNext,
}

impl Outbox {
    /// Takes both counts after a packet has arrived.
    pub(super) fn update_credits(&self, served: u16, acknowledged: u16) {
        self.served.store(served, Ordering::Relaxed);
        // Packets overtake each other, so this one's count may be stale.
        if acknowledged.wrapping_sub(self.acknowledged.load(Ordering::Relaxed)) <= CREDITS {
            self.acknowledged.store(acknowledged, Ordering::Relaxed);
        }
    }

    pub(super) fn holds_frames(&self) -> bool {
        !self.queue.lock().held.is_empty()
    }

    /// Becomes the one thread that sends from rank `from` to rank `to`.
    pub(super) fn lock<'a>(&'a self, transport: &'a Transport, from: Rank, to: Rank) -> Sender<'a> {
        Sender { queue: self.queue.lock(), outbox: self, transport, from, to }
    }
}

pub(super) struct Sender<'a> {
    pub(super) queue: Guard<'a, Queue>,
    outbox: &'a Outbox,
    transport: &'a Transport,
    from: Rank,
    to: Rank,
}

impl Sender<'_> {
    /// Sends or holds one frame, whose body is the joined parts.
    pub(super) fn post(&mut self, frame: Frame, body: &[&[u8]], when: Departure) -> Result<Posted> {
        let room = self.transport.capabilities.max_request - size_of::<Header>();
        let is_full = self.queue.held.len() + size_of::<Frame>() + frame.len() > room;
        if is_full && self.send_held()? == Posted::Again {
            return Ok(Posted::Again);
        }
        let urgency = match when {
            Departure::Soon(urgency) if self.has_credit() => urgency,
            Departure::InStream if self.has_credit() && self.awaited().is_none() => Urgency::Now,
            // A long frame gains little from being batched, and would cost a copy.
            _ if frame.len() > room / 2 && self.has_credit() => Urgency::Now,
            _ if frame.len() > room / 2 => return Ok(Posted::Again),
            _ => {
                self.queue.held.extend_from_slice(bytes_of(&frame));
                body.iter().for_each(|part| self.queue.held.extend_from_slice(part));
                return Ok(Posted::Accepted);
            }
        };
        self.send(bytes_of(&frame), body, urgency)
    }

    /// Sends what is held, if there is credit.
    pub(super) fn send_held(&mut self) -> Result<Posted> {
        match (self.queue.held.is_empty(), self.has_credit()) {
            (true, _) => Ok(Posted::Accepted),
            (false, true) => self.send(&[], &[], Urgency::Now),
            (false, false) => Ok(Posted::Again),
        }
    }

    /// Tells the peer how many of its packets have been served. That needs no credit.
    pub(super) fn send_acknowledgement(&self) -> Result<Posted> {
        self.transport.fabric.send(
            self.to,
            &[bytes_of(&self.header(Purpose::Acknowledgement))],
            Urgency::Now,
        )
    }

    pub(super) fn holds_frames(&self) -> bool {
        !self.queue.held.is_empty()
    }

    pub(super) fn is_over_sockets(&self) -> bool {
        self.transport.is_network && !self.transport.capabilities.direct_transfers
    }

    pub(super) fn has_credit(&self) -> bool {
        !self.transport.is_network || self.unserved() < CREDITS
    }

    /// [`Queue::asked`], unless the answer has come.
    fn awaited(&self) -> Option<u16> {
        self.queue.asked.filter(|&asked| self.queue.sequence.wrapping_sub(asked) < self.unserved())
    }

    fn unserved(&self) -> u16 {
        self.queue.sequence.wrapping_sub(self.outbox.acknowledged.load(Ordering::Relaxed))
    }

    /// Sends what is held, and then `frame` with its body.
    fn send(&mut self, frame: &[u8], body: &[&[u8]], mut urgency: Urgency) -> Result<Posted> {
        // Asking halfway keeps a stream moving. Asking with the last credit ensures that it returns.
        let asks = self.transport.is_network && (self.unserved() + 1).is_multiple_of(CREDITS / 2);
        if asks || !self.queue.held.is_empty() {
            urgency = Urgency::Now;
        }
        let header = self.header(if asks { Purpose::FramesToAcknowledge } else { Purpose::Frames });
        let mut parts = SmallVec::<[&[u8]; 10]>::new();
        for &part in [bytes_of(&header), &self.queue.held, frame].iter().chain(body) {
            if !part.is_empty() {
                parts.push(part);
            }
        }
        let posted = self.transport.fabric.send(self.to, &parts, urgency)?;
        drop(parts);
        if posted == Posted::Accepted {
            self.queue.sequence = self.queue.sequence.wrapping_add(1);
            self.queue.held.clear();
            self.queue.asked = if asks { Some(self.queue.sequence) } else { self.awaited() };
        }
        Ok(posted)
    }

    fn header(&self, purpose: Purpose) -> Header {
        Header {
            from: self.from as u32,
            sequence: self.queue.sequence,
            served: self.outbox.served.load(Ordering::Relaxed),
            purpose: purpose as u16,
            kind: 0,
        }
    }
}

//! The packets from this rank to one peer: their order, and how many may be on their way.
//!
//! A network may store whatever is sent, so a sender needs credit, which the receiver returns as it
//! serves. Frames that find none are held, and leave in one packet when it comes back. So a lone
//! request is never delayed, and a flood travels in full packets and in bounded memory.

use std::sync::atomic::{AtomicU16, Ordering};

use bytemuck::bytes_of;
use farside_core::{Guard, Lock, Rank, Result};
use smallvec::SmallVec;

use super::frame::{Frame, Header, Purpose};
use super::port::Port;
use crate::contract::{Posted, Urgency};

/// The packets that a peer on the network may have yet to serve.
pub(super) const CREDIT: u16 = 16;

/// Both counts wrap. Only the thread that polls writes them. Relaxed: they guard no data, and that
/// thread takes the outbox's lock afterwards, to send what was held for want of the new value.
#[derive(Default)]
pub(super) struct Line {
    outbox: Lock<Outbox>,
    /// How many of the peer's packets we have served.
    served: AtomicU16,
    /// How many of ours it has said that it has served.
    confirmed: AtomicU16,
}

#[derive(Default)]
pub(super) struct Outbox {
    sequence: u16,
    held: Vec<u8>,
    /// Whether a request that flushes cover was sent after the last that awaits a reply.
    pub(super) unconfirmed: bool,
}

/// When a frame should leave.
#[derive(Clone, Copy)]
pub(super) enum Departure {
    /// As soon as there is credit.
    Soon(Urgency),
    /// With the next frame, which the caller is about to send.
    WithNext,
}

impl Line {
    /// Takes both counts after a packet has arrived.
    pub(super) fn note(&self, served: u16, confirmed: u16) {
        self.served.store(served, Ordering::Relaxed);
        // Packets overtake each other, so this one's count may be stale.
        if confirmed.wrapping_sub(self.confirmed.load(Ordering::Relaxed)) <= CREDIT {
            self.confirmed.store(confirmed, Ordering::Relaxed);
        }
    }

    pub(super) fn holds_frames(&self) -> bool {
        !self.outbox.lock().held.is_empty()
    }

    /// Becomes the one thread that sends from rank `from` to rank `to`.
    pub(super) fn open<'a>(&'a self, port: &'a Port, from: Rank, to: Rank) -> Sending<'a> {
        Sending { outbox: self.outbox.lock(), line: self, port, from, to }
    }
}

pub(super) struct Sending<'a> {
    pub(super) outbox: Guard<'a, Outbox>,
    line: &'a Line,
    port: &'a Port,
    from: Rank,
    to: Rank,
}

impl Sending<'_> {
    /// Sends or holds one frame, whose body is the joined parts.
    pub(super) fn post(&mut self, frame: Frame, body: &[&[u8]], when: Departure) -> Result<Posted> {
        let room = self.port.abilities.max_request - size_of::<Header>();
        let is_full = self.outbox.held.len() + size_of::<Frame>() + frame.len() > room;
        if is_full && self.send_held()? == Posted::Busy {
            return Ok(Posted::Busy);
        }
        let urgency = match when {
            Departure::Soon(urgency) if self.has_credit() => urgency,
            // A long frame gains little from company, and would cost a copy.
            _ if frame.len() > room / 2 && self.has_credit() => Urgency::Now,
            _ if frame.len() > room / 2 => return Ok(Posted::Busy),
            _ => {
                self.outbox.held.extend_from_slice(bytes_of(&frame));
                body.iter().for_each(|part| self.outbox.held.extend_from_slice(part));
                return Ok(Posted::Yes);
            }
        };
        self.send(bytes_of(&frame), body, urgency)
    }

    /// Sends what is held, if there is credit.
    pub(super) fn send_held(&mut self) -> Result<Posted> {
        match (self.outbox.held.is_empty(), self.has_credit()) {
            (true, _) => Ok(Posted::Yes),
            (false, true) => self.send(&[], &[], Urgency::Now),
            (false, false) => Ok(Posted::Busy),
        }
    }

    /// Tells the peer how many of its packets have been served. That needs no credit.
    pub(super) fn send_receipt(&self) -> Result<Posted> {
        self.port.fabric.send(self.to, &[bytes_of(&self.header(Purpose::Receipt))], Urgency::Now)
    }

    pub(super) fn has_credit(&self) -> bool {
        !self.port.needs_credit || self.unserved() < CREDIT
    }

    fn unserved(&self) -> u16 {
        self.outbox.sequence.wrapping_sub(self.line.confirmed.load(Ordering::Relaxed))
    }

    /// Sends what is held, and then `frame` with its body.
    fn send(&mut self, frame: &[u8], body: &[&[u8]], mut urgency: Urgency) -> Result<Posted> {
        // Asking halfway keeps a stream moving. Asking with the last credit ensures that it returns.
        let asks = self.port.needs_credit && (self.unserved() + 1).is_multiple_of(CREDIT / 2);
        if asks || !self.outbox.held.is_empty() {
            urgency = Urgency::Now;
        }
        let header = self.header(if asks { Purpose::FramesForReceipt } else { Purpose::Frames });
        let mut parts = SmallVec::<[&[u8]; 10]>::new();
        for &part in [bytes_of(&header), &self.outbox.held, frame].iter().chain(body) {
            if !part.is_empty() {
                parts.push(part);
            }
        }
        let posted = self.port.fabric.send(self.to, &parts, urgency)?;
        drop(parts);
        if posted == Posted::Yes {
            self.outbox.sequence = self.outbox.sequence.wrapping_add(1);
            self.outbox.held.clear();
        }
        Ok(posted)
    }

    fn header(&self, purpose: Purpose) -> Header {
        Header {
            from: self.from as u32,
            sequence: self.outbox.sequence,
            served: self.line.served.load(Ordering::Relaxed),
            purpose: purpose as u16,
            kind: 0,
        }
    }
}

//! The asking side of requests to a peer's agent.
//!
//! A peer serves our requests in the order we sent them and replies in that order, so a reply
//! needs no name and confirms everything before it.

use std::collections::VecDeque;

use farside_core::{Error, Lock, Rank, Result, error};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::frame::{Header, Kind};
use super::{Awaiting, Endpoint, Stall};
use crate::contract::{Completion, Posted, Ticket, Urgency};

/// Bounds the replies that a peer may have to store for us.
const MAX_AWAITED: usize = 32;

/// Where the reply to a request goes.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    /// Receives the reply.
    pub to: *mut u8,
    /// The reply's exact length.
    pub len: usize,
    /// Finishes when it is there. A flush waits for it too.
    pub done: Option<&'a Completion>,
}

/// What follows from sending a frame.
#[derive(Clone, Copy)]
pub(super) enum Sequel<'a> {
    /// Nothing: flushes do not wait for it.
    Forgotten(Urgency),
    /// The next flush must confirm that it was served.
    Flushed,
    /// A reply.
    Answered(Answer<'a>),
}

/// Our frames to one peer.
#[derive(Default)]
pub(super) struct Line {
    sending: Lock<Sending>,
    /// Never held across a call to the fabric, so that a poll can take it.
    awaited: Mutex<VecDeque<Awaited>>,
}

impl Line {
    pub(super) fn awaits_reply(&self) -> bool {
        !self.awaited.lock().is_empty()
    }
}

#[derive(Default)]
struct Sending {
    sequence: u32,
    /// Whether a request that flushes cover was sent after the last that awaits a reply.
    unconfirmed: bool,
}

struct Awaited {
    to: usize,
    len: usize,
    /// The request's own ticket, and those of flushes that began after it.
    tickets: SmallVec<[Ticket; 2]>,
}

impl Awaited {
    fn finish(self, result: &Result<()>) {
        self.tickets.into_iter().for_each(|ticket| ticket.finish(result.clone()));
    }
}

impl Endpoint {
    /// The most bytes in one request to, or one reply from, the [`super::Service`] of `peer`.
    pub fn max_request(&self, peer: Rank) -> usize {
        self.port_to(peer).abilities.max_request - size_of::<Header>()
    }

    /// Sends the joined parts to the service of `peer`. A flush waits until it has been served.
    ///
    /// # Safety
    /// The answer's buffer and completion stay valid until it or a later flush finishes.
    pub unsafe fn request(
        &self,
        peer: Rank,
        parts: &[&[u8]],
        answer: Option<Answer>,
    ) -> Result<()> {
        let sequel = answer.map_or(Sequel::Flushed, Sequel::Answered);
        // SAFETY: passed on from the caller.
        unsafe { self.send(peer, Kind::Service, parts, sequel) }
    }

    /// Sends a request to the service of `peer`, and waits for a reply that fills `reply`.
    pub fn call(&self, peer: Rank, parts: &[&[u8]], reply: &mut [u8]) -> Result<()> {
        let (to, len) = (reply.as_mut_ptr(), reply.len());
        self.completing(|done| {
            // SAFETY: both outlive `completing`.
            unsafe { self.request(peer, parts, Some(Answer { to, len, done: Some(done) })) }
        })
    }

    /// Sends the joined parts to the service of `peer`, and forgets them.
    pub fn notify(&self, peer: Rank, parts: &[&[u8]], urgency: Urgency) -> Result<()> {
        // SAFETY: there is no answer.
        unsafe { self.send(peer, Kind::Service, parts, Sequel::Forgotten(urgency)) }
    }

    /// # Safety
    /// As for [`Self::request`].
    pub(super) unsafe fn send(
        &self,
        peer: Rank,
        kind: Kind,
        parts: &[&[u8]],
        sequel: Sequel,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.persist_to(peer, || unsafe { self.try_send(peer, kind, parts, sequel) }).map(drop)
    }

    /// Posts until the fabric is no longer busy.
    #[inline]
    pub(super) fn persist(&self, post: impl FnMut() -> Result<Posted>) -> Result<Posted> {
        self.persist_as(|| Stall::new("room in a queue of the fabric"), post)
    }

    /// [`Self::persist`] for posts to `peer`.
    #[inline]
    pub(super) fn persist_to(
        &self,
        peer: Rank,
        post: impl FnMut() -> Result<Posted>,
    ) -> Result<Posted> {
        self.persist_as(|| Stall::new(format!("room in the queue to rank {peer}")), post)
    }

    #[inline]
    fn persist_as(
        &self,
        describe: impl Fn() -> Stall,
        mut post: impl FnMut() -> Result<Posted>,
    ) -> Result<Posted> {
        let mut waiter = self.waiter(Awaiting::Fabric);
        loop {
            match post()? {
                Posted::Busy => waiter.pause(&describe)?,
                taken => return Ok(taken),
            }
        }
    }

    /// # Safety
    /// As for [`Self::request`].
    pub(super) unsafe fn try_send(
        &self,
        peer: Rank,
        kind: Kind,
        parts: &[&[u8]],
        sequel: Sequel,
    ) -> Result<Posted> {
        let line = self.lines.get_or_insert(peer, Line::default);
        let mut sending = line.sending.lock();
        let answered = matches!(sequel, Sequel::Answered(_));
        if let Sequel::Answered(Answer { to, len, done }) = sequel {
            // Queued before the send, since another thread may poll the reply at once.
            let mut awaited = line.awaited.lock();
            self.check_health()?;
            if awaited.len() >= MAX_AWAITED {
                return Ok(Posted::Busy);
            }
            // SAFETY: the caller keeps the completion alive.
            let tickets = done.map(|done| unsafe { done.ticket() }).into_iter().collect();
            awaited.push_back(Awaited { to: to.expose_provenance(), len, tickets });
        }

        let header = Header {
            from: self.job.rank as u32,
            sequence: sending.sequence,
            kind: kind as u32,
            awaited: answered.into(),
        };
        let mut frame = SmallVec::<[&[u8]; 8]>::from_slice(&[bytemuck::bytes_of(&header)]);
        frame.extend_from_slice(parts);
        let urgency = if let Sequel::Forgotten(urgency) = sequel { urgency } else { Urgency::Now };
        let posted = self.port_to(peer).fabric.send(peer, &frame, urgency);

        if matches!(posted, Ok(Posted::Yes)) {
            sending.sequence = sending.sequence.wrapping_add(1);
            sending.unconfirmed =
                !answered && (sending.unconfirmed || matches!(sequel, Sequel::Flushed));
        } else if answered && let Some(unsent) = line.awaited.lock().pop_back() {
            unsent.finish(&Ok(()));
        }
        posted
    }

    /// Makes `done` wait until every request to `peer` so far has been served and answered.
    ///
    /// # Safety
    /// `done` stays alive until it finishes.
    pub(super) unsafe fn confirm_requests(&self, peer: Rank, done: &Completion) -> Result<()> {
        let Some(line) = self.lines.get(peer) else { return Ok(()) };
        let sending = line.sending.lock();
        if sending.unconfirmed {
            drop(sending);
            let answer = Answer { to: std::ptr::null_mut(), len: 0, done: Some(done) };
            // SAFETY: the reply is empty, and the caller keeps `done` alive.
            return unsafe { self.send(peer, Kind::Nothing, &[], Sequel::Answered(answer)) };
        }
        if let Some(last) = line.awaited.lock().back_mut() {
            // SAFETY: the caller keeps `done` alive.
            last.tickets.push(unsafe { done.ticket() });
        }
        Ok(())
    }

    /// Takes the reply to the oldest request that awaits one from `peer`.
    pub(super) fn accept_reply(&self, peer: Rank, reply: Result<&[u8]>) {
        let Some(line) = self.lines.get(peer) else { return };
        // Held during the copy, so that a flush cannot find the queue empty before the data is in.
        let mut queue = line.awaited.lock();
        let Some(awaited) = queue.pop_front() else { return };
        let result = reply.and_then(|bytes| match bytes.len() {
            len if len != awaited.len => Err(error!(Intern, "rank {peer} sent a malformed reply")),
            0 => Ok(()),
            len => {
                let to = std::ptr::with_exposed_provenance_mut::<u8>(awaited.to);
                // SAFETY: the requester keeps `len` bytes there writable until the tickets finish.
                unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), len) };
                Ok(())
            }
        });
        if let (Err(error), true) = (&result, awaited.tickets.is_empty()) {
            // Nobody is waiting for this reply, and the next flush must not pass for a success.
            self.failure.get_or_init(|| error.clone());
        }
        awaited.finish(&result);
    }

    /// Records a lost connection, and fails every request that awaits a reply.
    #[cold]
    pub(super) fn fail(&self, error: Error) {
        let failure = Err(self.failure.get_or_init(|| error).clone());
        for (_, line) in self.lines.iter() {
            line.awaited.lock().drain(..).for_each(|awaited| awaited.finish(&failure));
        }
    }

    /// The first lost connection, as an error.
    #[inline]
    pub fn check_health(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

//! The asking side of requests to a peer's agent.
//!
//! A peer serves our requests in the order we sent them and replies in that order, so a reply
//! needs no name and confirms everything before it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_core::arch::copy_racy;
use farside_core::{Error, Lock, Rank, Result, error};
use smallvec::SmallVec;

use super::frame::{Awaits, Frame, Header, Kind};
use super::line::{Departure, Line, Sending};
use super::{Awaiting, Endpoint, Stall};
use crate::contract::{Completion, Posted, Ticket, Urgency};
use crate::shm::Tray;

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
    /// The same, and a flush is likely to follow. So the first such request of a burst asks to be
    /// confirmed at once, which saves the flush a request of its own.
    FlushedSoon,
    /// A reply.
    Answered(Answer<'a>),
}

/// What this rank has sent to one peer, and awaits from it.
#[derive(Default)]
pub(super) struct Correspondent {
    pub(super) line: Line,
    /// Never held across a call to the fabric, so that a poll can take it.
    replies: Lock<Replies>,
    /// False only while a flush has nothing to wait for or to report. It changes under the line's
    /// lock. Release and Acquire: a flush that skips the locks still sees what the replies wrote.
    unsettled: AtomicBool,
}

impl Correspondent {
    pub(super) fn awaits_reply(&self) -> bool {
        !self.replies.lock().awaited.is_empty()
    }
}

#[derive(Default)]
struct Replies {
    awaited: VecDeque<Awaited>,
    /// A failure that nobody was waiting to hear of. The next flush reports it.
    untold: Option<Error>,
}

struct Awaited {
    to: usize,
    len: usize,
    /// The request's own ticket, and those of flushes that began after it.
    tickets: SmallVec<[Ticket; 2]>,
}

impl Awaited {
    #[inline]
    fn finish(mut self, result: &Result<()>) {
        while let Some(ticket) = self.tickets.pop() {
            ticket.finish(result.clone());
        }
    }
}

impl Endpoint {
    /// The most bytes in one request to, or one reply from, the [`super::Service`] of `peer`.
    pub fn max_request(&self, peer: Rank) -> usize {
        self.port_to(peer).abilities.max_request - size_of::<Header>() - size_of::<Frame>()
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
        let sequel = answer.map_or(Sequel::FlushedSoon, Sequel::Answered);
        // SAFETY: passed on from the caller.
        unsafe { self.send(peer, Kind::Service, parts, sequel) }
    }

    /// [`Self::request`] for one small operation, which may be quicker to wait for on the spot.
    /// Serving it must change nothing if it fails.
    ///
    /// # Safety
    /// As for [`Self::request`].
    #[inline]
    pub unsafe fn request_briefly(
        &self,
        peer: Rank,
        parts: [&[u8]; 2],
        answer: Option<Answer>,
    ) -> Result<()> {
        let may_wait = answer.is_none_or(|it| it.len <= Tray::ROOM) && self.is_at_hand(peer)?;
        // SAFETY: the answer fits a tray, and the rest is passed on from the caller.
        unsafe {
            match may_wait && self.try_errand(peer, Kind::Service, parts, answer)? {
                true => Ok(()),
                false => self.request(peer, &parts, answer),
            }
        }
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
        self.persist(peer, || unsafe { self.try_send(peer, kind, parts, sequel) }).map(drop)
    }

    /// Posts until the fabric is no longer busy.
    #[inline]
    pub(super) fn persist(
        &self,
        peer: Rank,
        mut post: impl FnMut() -> Result<Posted>,
    ) -> Result<Posted> {
        match post()? {
            Posted::Busy => self.await_room(peer, &mut post),
            taken => Ok(taken),
        }
    }

    #[cold]
    fn await_room(&self, peer: Rank, post: &mut dyn FnMut() -> Result<Posted>) -> Result<Posted> {
        let mut waiter = self.waiter(Awaiting::Fabric);
        loop {
            waiter.pause(|| no_room(peer))?;
            match post()? {
                Posted::Busy => {}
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
        let Correspondent { line, replies, unsettled } = self.correspondent(peer);
        let mut sending = line.open(self.port_to(peer), self.job.rank, peer);
        if !matches!(sequel, Sequel::Forgotten(_)) {
            unsettled.store(true, Ordering::Release);
        }
        let mut awaits = Awaits::Nothing;
        if matches!(sequel, Sequel::Answered(_) | Sequel::FlushedSoon) {
            // Queued before the send, since another thread may poll the reply at once.
            let awaited = &mut replies.lock().awaited;
            self.check_health()?;
            match sequel {
                Sequel::Answered(_) if awaited.len() >= MAX_AWAITED => return Ok(Posted::Busy),
                Sequel::Answered(Answer { to, len, done }) => {
                    let mut tickets = SmallVec::new();
                    if let Some(done) = done {
                        // SAFETY: the caller keeps the completion alive.
                        tickets.push(unsafe { done.ticket() });
                    }
                    awaited.push_back(Awaited { to: to.expose_provenance(), len, tickets });
                    awaits = Awaits::Answer;
                }
                _ if awaited.is_empty() && !sending.outbox.unconfirmed => {
                    awaited.push_back(Awaited { to: 0, len: 0, tickets: SmallVec::new() });
                    awaits = Awaits::Confirmation;
                }
                _ => {}
            }
        }

        let urgency = if let Sequel::Forgotten(urgency) = sequel { urgency } else { Urgency::Now };
        let posted = sending.post(Frame::new(kind, awaits, parts), parts, Departure::Soon(urgency));
        if matches!(posted, Ok(Posted::Yes)) {
            sending.outbox.unconfirmed |= !matches!(sequel, Sequel::Forgotten(_));
            sending.outbox.unconfirmed &= awaits == Awaits::Nothing;
        } else if awaits != Awaits::Nothing
            && let Some(unsent) = replies.lock().awaited.pop_back()
        {
            unsent.finish(&Ok(()));
        }
        posted
    }

    #[inline]
    pub(super) fn correspondent(&self, peer: Rank) -> &Correspondent {
        self.correspondents.get_or_insert(peer, Correspondent::default)
    }

    /// Becomes the one thread that sends to `peer`.
    pub(super) fn sending_to(&self, peer: Rank) -> Sending<'_> {
        self.correspondent(peer).line.open(self.port_to(peer), self.job.rank, peer)
    }

    /// Makes `done` wait until every request to `peer` so far has been served and answered.
    ///
    /// # Safety
    /// `done` stays alive until it finishes.
    #[inline]
    pub(super) unsafe fn confirm_requests(&self, peer: Rank, done: &Completion) -> Result<()> {
        let unsettled = |it: &&Correspondent| it.unsettled.load(Ordering::Acquire);
        let correspondent = self.correspondents.get(peer).filter(unsettled);
        // SAFETY: passed on from the caller.
        correspondent.map_or(Ok(()), |it| unsafe { self.settle(peer, it, done) })
    }

    /// # Safety
    /// As for [`Self::confirm_requests`].
    unsafe fn settle(&self, peer: Rank, it: &Correspondent, done: &Completion) -> Result<()> {
        let Correspondent { line, replies, unsettled } = it;
        let sending = line.open(self.port_to(peer), self.job.rank, peer);
        let mut replies = replies.lock();
        let untold = replies.untold.take();
        if sending.outbox.unconfirmed {
            drop((sending, replies));
            let answer = Answer { to: std::ptr::null_mut(), len: 0, done: Some(done) };
            // SAFETY: the reply is empty, and the caller keeps `done` alive.
            unsafe { self.send(peer, Kind::Nothing, &[], Sequel::Answered(answer)) }?;
        } else if let Some(last) = replies.awaited.back_mut() {
            // SAFETY: the caller keeps `done` alive.
            last.tickets.push(unsafe { done.ticket() });
        } else {
            unsettled.store(false, Ordering::Release);
        }
        if let Some(error) = untold {
            // SAFETY: as above. The flush goes on, since buffers may still be in use.
            unsafe { done.ticket() }.finish(Err(error));
        }
        Ok(())
    }

    /// Waits until every frame has left this rank.
    pub(super) fn await_departures(&self) -> Result<()> {
        self.correspondents.iter().try_for_each(|(peer, Correspondent { line, .. })| {
            self.waiter(Awaiting::Fabric).until(|| !line.holds_frames(), || no_room(peer))
        })
    }

    /// Takes the reply to the oldest request that awaits one from `peer`.
    pub(super) fn accept_reply(&self, peer: Rank, reply: Result<&[u8]>) {
        let Some(correspondent) = self.correspondents.get(peer) else { return };
        // Held during the copy, so that a flush cannot find the queue empty before the data is in.
        let mut replies = correspondent.replies.lock();
        let Some(awaited) = replies.awaited.pop_front() else { return };
        let mut result = reply.and_then(|bytes| match bytes.len() {
            len if len != awaited.len => Err(error!(Intern, "rank {peer} sent a malformed reply")),
            0 => Ok(()),
            len => {
                let to = std::ptr::with_exposed_provenance_mut::<u8>(awaited.to);
                // SAFETY: the requester keeps `len` bytes there writable until the tickets finish.
                unsafe { copy_racy(to, bytes.as_ptr(), len) };
                Ok(())
            }
        });
        // A reply confirms all before it, so it inherits their failures.
        result = replies.untold.take().map_or(result, Err);
        if awaited.tickets.is_empty() {
            replies.untold = result.err();
        } else {
            awaited.finish(&result);
        }
    }

    /// Records a lost connection, and fails every request that awaits a reply.
    #[cold]
    pub(super) fn fail(&self, error: Error) {
        if self.failure.get().is_none() {
            crate::log!(self.job, Error, Connection, "{error}");
        }
        let failure = Err(self.failure.get_or_init(|| error).clone());
        for (_, correspondent) in self.correspondents.iter() {
            let awaited = &mut correspondent.replies.lock().awaited;
            awaited.drain(..).for_each(|awaited| awaited.finish(&failure));
        }
    }

    /// The first lost connection, as an error.
    #[inline]
    pub fn check_health(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

fn no_room(peer: Rank) -> Stall {
    Stall::new(format!("room in the queue to rank {peer}"))
}

//! This rank's requests to each peer's agent, and the replies that it awaits. Nothing here waits.
//!
//! A peer serves our requests in the order we sent them and replies in that order, so a reply
//! needs no name and confirms everything before it.

use std::collections::VecDeque;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use farside_core::arch::copy_racy;
use farside_core::{Error, Lock, PeerTable, Rank, Result, error};
use smallvec::SmallVec;

use super::frame::{Awaits, Frame, Kind};
use super::health::Health;
use super::in_flight::InFlight;
use super::outbox::{Departure, Outbox, Sender};
use super::transport::Transport;
use crate::Job;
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

impl<'a> Answer<'a> {
    /// A reply with no bytes, which only says that the request was served.
    pub fn empty(done: &'a Completion) -> Self {
        Self { to: std::ptr::null_mut(), len: 0, done: Some(done) }
    }
}

/// How the sender learns that a request has been served.
#[derive(Clone, Copy)]
pub(super) enum CompletionMode<'a> {
    /// It does not: flushes do not wait for it.
    Untracked(Urgency),
    /// By the next flush that covers more than accesses.
    ByFullFlush,
    /// By the next flush.
    ByFlush,
    /// The same, and a flush is likely to follow. So the first such request of a burst asks to be
    /// confirmed at once, which saves the flush a request of its own.
    ByPromptFlush,
    /// By its reply.
    ByReply(Answer<'a>),
}

/// Whether a request may wait for others to share its packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Prompt,
    /// If a reply from its peer is due, it may wait until this rank next polls. That reply wakes the
    /// agent, if need be.
    UntilPoll,
}

pub(super) struct Peers {
    pub(super) job: Job,
    table: PeerTable<Peer>,
    pub(super) health: Health,
    /// Counts the user's fences. Relaxed: it only concerns operations that the user has ordered with
    /// the fence, and their records are under a lock.
    fences: AtomicU64,
    /// The peers whose outboxes hold frames until the next poll.
    deferred: Lock<Vec<Rank>>,
    /// Whether there are any. Relaxed: it spares the lock, under which it changes, and a poll that
    /// misses it is followed by one that does not.
    has_deferred: AtomicBool,
    pub(super) network: Option<Transport>,
    pub(super) node: Transport,
}

/// What this rank has sent to one peer, and awaits from it.
#[derive(Default)]
pub(super) struct Peer {
    pub(super) outbox: Outbox,
    pub(super) in_flight: InFlight,
    /// Never held across a call to the fabric, so that a poll can take it.
    replies: Lock<Replies>,
    /// False only while a flush has nothing to wait for or to report. It changes under the outbox's
    /// lock. Release and Acquire: a flush that skips the locks still sees what the replies wrote.
    needs_flush: AtomicBool,
}

#[derive(Default)]
struct Replies {
    awaited: VecDeque<Awaited>,
    /// A failure that nobody was waiting to hear of. The next flush reports it.
    unreported: Option<Error>,
}

#[derive(Default)]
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

impl Peers {
    pub(super) fn new(job: Job, node: Transport, network: Option<Transport>) -> Self {
        let (table, health, fences, deferred, has_deferred) = Default::default();
        Self { job, table, health, fences, deferred, has_deferred, network, node }
    }

    #[inline]
    pub(super) fn fences(&self) -> u64 {
        self.fences.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn count_fence(&self) {
        self.fences.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn transport_to(&self, peer: Rank) -> &Transport {
        self.network.as_ref().filter(|_| !self.job.is_neighbour(peer)).unwrap_or(&self.node)
    }

    #[inline]
    pub(super) fn get(&self, peer: Rank) -> Option<&Peer> {
        self.table.get(peer)
    }

    #[inline]
    pub(super) fn get_or_add(&self, peer: Rank) -> &Peer {
        self.table.get_or_insert(peer, Peer::default)
    }

    /// Becomes the one thread that sends to `peer`.
    pub(super) fn sender_to(&self, peer: Rank) -> Sender<'_> {
        self.get_or_add(peer).outbox.lock(self.transport_to(peer), self.job.alias_at(peer), peer)
    }

    /// Sends a request whose body is the joined parts.
    ///
    /// # Safety
    /// An answer's buffer and completion stay valid until it or a later flush finishes.
    pub(super) unsafe fn try_send(
        &self,
        peer: Rank,
        kind: Kind,
        parts: &[&[u8]],
        mode: CompletionMode,
    ) -> Result<Posted> {
        // SAFETY: passed on from the caller.
        unsafe { self.try_send_at(Pace::Prompt, peer, kind, parts, mode) }
    }

    /// # Safety
    /// As for [`Self::try_send`].
    pub(super) unsafe fn try_send_at(
        &self,
        pace: Pace,
        peer: Rank,
        kind: Kind,
        parts: &[&[u8]],
        mode: CompletionMode,
    ) -> Result<Posted> {
        use CompletionMode::*;
        let (Peer { replies, needs_flush, .. }, mut sender) =
            (self.get_or_add(peer), self.sender_to(peer));
        let is_tracked = !matches!(mode, Untracked(_) | ByFullFlush);
        if is_tracked {
            needs_flush.store(true, Ordering::Release);
        }
        let (mut awaits, mut is_deferred) = (Awaits::Nothing, false);
        if matches!(mode, ByReply(_) | ByPromptFlush) {
            // Queued before the send, since another thread may poll the reply at once.
            let awaited = &mut replies.lock().awaited;
            self.health.check_peer(peer)?;
            is_deferred =
                pace == Pace::UntilPoll && sender.is_over_sockets() && !awaited.is_empty();
            match mode {
                ByReply(_) if awaited.len() >= MAX_AWAITED => return Ok(Posted::Again),
                ByReply(Answer { to, len, done }) => {
                    let mut tickets = SmallVec::new();
                    if let Some(done) = done {
                        // SAFETY: the caller keeps the completion alive.
                        tickets.push(unsafe { done.ticket() });
                    }
                    awaited.push_back(Awaited { to: to.expose_provenance(), len, tickets });
                    awaits = Awaits::Answer;
                }
                _ if awaited.is_empty() && !sender.queue.has_unconfirmed => {
                    awaited.push_back(Awaited::default());
                    awaits = Awaits::Confirmation;
                }
                _ => {}
            }
        }

        if is_deferred && !sender.holds_frames() {
            self.defer(peer);
        }
        let departure = match mode {
            _ if is_deferred => Departure::WithNext,
            Untracked(urgency) => Departure::Soon(urgency),
            ByPromptFlush if awaits == Awaits::Nothing => Departure::InStream,
            _ => Departure::Soon(Urgency::Now),
        };
        let posted = sender.post(Frame::new(kind, awaits, parts), parts, departure);
        if matches!(posted, Ok(Posted::Accepted)) {
            sender.queue.has_unconfirmed |= is_tracked;
            sender.queue.has_unconfirmed &= awaits == Awaits::Nothing;
            sender.queue.has_unconfirmed_signal |= matches!(mode, ByFullFlush);
            sender.queue.has_unconfirmed_signal &= awaits == Awaits::Nothing;
        } else if awaits != Awaits::Nothing
            && let Some(unsent) = replies.lock().awaited.pop_back()
        {
            unsent.finish(&Ok(()));
        }
        posted
    }

    fn defer(&self, peer: Rank) {
        let mut deferred = self.deferred.lock();
        deferred.push(peer);
        self.has_deferred.store(true, Ordering::Relaxed);
    }

    /// Hands over each peer whose frames have waited for this poll.
    #[inline]
    pub(super) fn take_deferred(&self, take: impl FnMut(Rank)) {
        if self.has_deferred.load(Ordering::Relaxed) {
            let mut deferred = self.deferred.lock();
            self.has_deferred.store(false, Ordering::Relaxed);
            deferred.drain(..).for_each(take);
        }
    }

    /// Makes the next flush of `peer` cover the requests that only a full one does.
    pub(super) fn track_signals(&self, peer: Rank) {
        let Some(state) = self.get(peer) else { return };
        let mut sender = self.sender_to(peer);
        if std::mem::take(&mut sender.queue.has_unconfirmed_signal) {
            sender.queue.has_unconfirmed = true;
            state.needs_flush.store(true, Ordering::Release);
        }
    }

    /// Makes `done` wait until every request to `peer` so far has been served and answered.
    ///
    /// # Safety
    /// `done` stays alive until it finishes.
    #[inline]
    pub(super) unsafe fn try_flush(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        match self.get(peer).filter(|it| it.needs_flush.load(Ordering::Acquire)) {
            // SAFETY: passed on from the caller.
            Some(state) => unsafe { self.try_confirm(peer, state, done) },
            None => Ok(Posted::Accepted),
        }
    }

    /// # Safety
    /// As for [`Self::try_flush`].
    unsafe fn try_confirm(&self, peer: Rank, state: &Peer, done: &Completion) -> Result<Posted> {
        let (sender, mut replies) = (self.sender_to(peer), state.replies.lock());
        if let Some(error) = replies.unreported.take() {
            // SAFETY: the caller keeps `done` alive. The flush goes on, as buffers may be in use.
            unsafe { done.ticket() }.finish(Err(error));
        }
        if sender.queue.has_unconfirmed {
            drop((sender, replies));
            let mode = CompletionMode::ByReply(Answer::empty(done));
            // SAFETY: the reply is empty, and the caller keeps `done` alive.
            return unsafe { self.try_send(peer, Kind::Nothing, &[], mode) };
        }
        match replies.awaited.back_mut() {
            // SAFETY: the caller keeps `done` alive.
            Some(last) => last.tickets.push(unsafe { done.ticket() }),
            None => state.needs_flush.store(false, Ordering::Release),
        }
        Ok(Posted::Accepted)
    }

    /// Takes the reply to the oldest request that awaits one from `peer`.
    pub(super) fn accept_reply(&self, peer: Rank, reply: Result<&[u8]>) {
        // Held during the copy, so that a flush cannot find the queue empty before the data is in.
        let Some(mut replies) = self.get(peer).map(|it| it.replies.lock()) else { return };
        let Some(awaited) = replies.awaited.pop_front() else { return };
        let mut result = reply.and_then(|bytes| match bytes.len() {
            len if len != awaited.len => Err(error!(Intern, "rank {peer} sent a malformed reply")),
            len => {
                let to = std::ptr::with_exposed_provenance_mut::<u8>(awaited.to);
                // SAFETY: the requester keeps `len` bytes there writable until the tickets finish.
                unsafe { copy_racy(to, bytes.as_ptr(), len) };
                Ok(())
            }
        });
        // A reply confirms all before it, so it inherits their failures.
        result = replies.unreported.take().map_or(result, Err);
        if awaited.tickets.is_empty() {
            replies.unreported = result.err();
        } else {
            awaited.finish(&result);
        }
    }

    /// The peers that owe us a reply.
    pub(super) fn awaited(&self) -> impl Iterator<Item = Rank> {
        let owing = self.table.iter().filter(|(_, it)| !it.replies.lock().awaited.is_empty());
        owing.map(|(rank, _)| rank)
    }

    /// Whether every frame has left this rank.
    pub(super) fn is_drained(&self) -> bool {
        self.table.iter().all(|(peer, it)| !it.outbox.holds_frames() || self.health.has_ended(peer))
    }

    /// Fails the requests that await a reply from `peer`.
    #[cold]
    pub(super) fn fail_replies(&self, peer: Rank, error: &Error) {
        let (Some(peer), failure) = (self.get(peer), Err(error.clone())) else { return };
        peer.replies.lock().awaited.drain(..).for_each(|awaited| awaited.finish(&failure));
    }

    /// The same for every peer.
    #[cold]
    pub(super) fn fail_all_replies(&self, error: &Error) {
        self.table.iter().for_each(|(peer, _)| self.fail_replies(peer, error));
    }
}

//! Sending requests to a peer's agent and flushing, with a wait wherever a queue is full.

use std::sync::atomic::{Ordering, fence};

use farside_core::{Rank, Result};

use super::frame::Kind;
use super::in_flight::FlushMark;
use super::peers::{Answer, CompletionMode, Pace};
use super::poller::Chore;
use super::stall::Stall;
use super::wait::Awaiting;
use super::{Domain, Endpoint};
use crate::contract::{Completion, Posted, Urgency};

impl Endpoint {
    /// The most bytes in one request to, or one reply from, the [`super::Service`] of `peer`.
    #[inline]
    pub fn max_request(&self, peer: Rank) -> usize {
        self.peers.transport_to(peer).max_body()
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
        let mode = answer.map_or(CompletionMode::ByPromptFlush, CompletionMode::ByReply);
        // SAFETY: passed on from the caller.
        unsafe { self.send(peer, Kind::Service, parts, mode) }
    }

    /// Sends a request to the service of `peer`, and waits for a reply that fills `reply`.
    pub fn call(&self, peer: Rank, parts: &[&[u8]], reply: &mut [u8]) -> Result<()> {
        let (to, len) = (reply.as_mut_ptr(), reply.len());
        self.completing(|done| {
            // SAFETY: both outlive `completing`.
            unsafe { self.request(peer, parts, Some(Answer { to, len, done: Some(done) })) }
        })
    }

    /// Sends the joined parts to the service of `peer`. No flush waits for them.
    pub fn notify(&self, peer: Rank, parts: &[&[u8]], urgency: Urgency) -> Result<()> {
        // SAFETY: there is no answer.
        unsafe { self.send(peer, Kind::Service, parts, CompletionMode::Untracked(urgency)) }
    }

    /// [`Self::notify`] for a handler, or any caller that may not wait. It may overtake other requests.
    pub fn notify_later(&self, peer: Rank, request: &[u8]) {
        self.send_later(peer, Kind::Service, request.into());
    }

    pub(super) fn send_later(&self, peer: Rank, kind: Kind, body: Vec<u8>) {
        let transport = self.peers.transport_to(peer);
        let poller = if transport.is_network { &self.network_poller } else { &self.node_poller };
        poller.add_chore(transport, Chore::Send(peer, kind, body));
    }

    /// Wakes the sleeping threads of `peer`. Across a network it may overtake a signal; the woken
    /// thread spins for a while, and no sleep is unbounded.
    #[inline]
    pub fn ring(&self, peer: Rank) -> Result<()> {
        if self.job().is_neighbour(peer) {
            return self.shm.header_of(peer).map(|header| _ = header.application.ring());
        }
        let mode = CompletionMode::Untracked(Urgency::WhenPolled);
        // SAFETY: there is no answer.
        unsafe { self.send(peer, Kind::Nothing, &[], mode) }
    }

    /// [`Self::ring`] after a store to memory that `neighbour` shares with us. It does not wait for
    /// the store, so in a rare race a sleeper is left to wake by itself.
    #[inline]
    pub fn nudge(&self, neighbour: Rank) -> Result<()> {
        self.shm.header_of(neighbour).map(|header| _ = header.application.nudge())
    }

    /// Waits until all that any thread has posted to `peer` is complete at both ends.
    pub fn flush(&self, peer: Rank) -> Result<()> {
        self.peers.track_signals(peer);
        self.flush_accesses(peer)
    }

    /// [`Self::flush`], but for signals that ring and their data. Only the CPU of `peer` could
    /// confirm those, and a flush of a NIC's operations should not need it.
    pub fn flush_accesses(&self, peer: Rank) -> Result<()> {
        let (describe, mark) = (|| Stall::new(format!("a flush of rank {peer}")), self.mark(peer));
        // SAFETY: the completion outlives the wait.
        self.completing_as(describe, |done| unsafe { self.start_flush(peer, done) })?;
        self.check_peer(peer).map(|()| mark.into_iter().for_each(FlushMark::retire))
    }

    /// Makes this rank's ordered writes and atomics so far take effect before its later ordered
    /// operations on the same peer, whatever their bytes. It waits for nothing.
    #[inline]
    pub fn fence(&self) {
        self.peers.count_fence();
    }

    /// Whether a request to `peer` from across the network would now be served after all ordered
    /// operations on it, with no flush in between.
    pub fn requests_follow_accesses(&self, peer: Rank) -> bool {
        let is_remote = self.far_domain == Domain::Cpu && !self.job().is_neighbour(peer);
        is_remote && self.peers.get(peer).is_none_or(|it| it.in_flight.has_only_requests())
    }

    /// The ordered operations on `peer` so far. Retiring them after a [`Self::start_flush`] has
    /// finished spares a later one on the same bytes a flush of its own.
    #[inline]
    pub fn mark(&self, peer: Rank) -> Option<FlushMark<'_>> {
        self.peers.get(peer)?.in_flight.mark()
    }

    /// Makes `done` wait for what [`Self::flush_accesses`] does.
    ///
    /// # Safety
    /// `done` stays alive until it finishes, even if this returns an error.
    #[inline]
    pub unsafe fn start_flush(&self, peer: Rank, done: &Completion) -> Result<()> {
        self.sync_requests.note_flush();
        // Our stores to mapped memory reach every CPU before any later load or store of ours.
        fence(Ordering::SeqCst);
        // SAFETY: passed on from the caller.
        unsafe {
            _ = self.retry(peer, || self.peers.try_flush(peer, done))?;
            self.retry(peer, || self.try_flush_network(peer, done)).map(drop)
        }
    }

    /// The part of [`Self::start_flush`] that covers the NIC's operations, without waiting.
    ///
    /// # Safety
    /// `done` stays alive until it finishes.
    #[inline]
    pub unsafe fn try_flush_network(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        match &self.peers.network {
            Some(network) if self.far_domain == Domain::Nic || !self.job().is_neighbour(peer) => {
                // SAFETY: passed on from the caller.
                unsafe { network.fabric.flush(peer, done) }
            }
            _ => Ok(Posted::Accepted),
        }
    }

    /// # Safety
    /// As for [`Self::request`].
    pub(super) unsafe fn send(
        &self,
        peer: Rank,
        kind: Kind,
        parts: &[&[u8]],
        mode: CompletionMode,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.send_at(Pace::Prompt, peer, kind, parts, mode) }
    }

    /// # Safety
    /// As for [`Self::request`].
    pub(super) unsafe fn send_at(
        &self,
        pace: Pace,
        peer: Rank,
        kind: Kind,
        parts: &[&[u8]],
        mode: CompletionMode,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        let post = || unsafe { self.peers.try_send_at(pace, peer, kind, parts, mode) };
        self.retry(peer, post).map(drop)
    }

    /// Posts until the fabric is no longer busy.
    #[inline]
    pub(super) fn retry(
        &self,
        peer: Rank,
        mut post: impl FnMut() -> Result<Posted>,
    ) -> Result<Posted> {
        match post() {
            Ok(Posted::Again) => self.await_room(peer, &mut post).map_err(|it| self.after_loss(it)),
            Ok(taken) => Ok(taken),
            Err(error) => Err(self.after_loss(error)),
        }
    }

    #[cold]
    fn await_room(&self, peer: Rank, post: &mut dyn FnMut() -> Result<Posted>) -> Result<Posted> {
        let mut waiter = self.waiter(Awaiting::Fabric);
        loop {
            waiter.pause(|| Stall::new(format!("room in the queue to rank {peer}")))?;
            self.check_peer(peer)?;
            match post()? {
                Posted::Again => {}
                taken => return Ok(taken),
            }
        }
    }
}

//! Put, get and atomics: by the fabric where it can, and by the owner's agent where it cannot.

mod atomic;
mod signal;

use std::ops::Range;

use bytemuck::bytes_of;
use farside_core::arch::{copy_acquire, copy_racy};
use farside_core::{Result, memcheck};
use smallvec::SmallVec;

use super::Endpoint;
use super::frame::{Kind, Span};
use super::in_flight::{FlushMark, InFlight, Next, Operation, Remedy};
use super::memory::Remote;
use super::peers::{Answer, CompletionMode, Pace};
use super::shared_copy::SharedCopies;
use super::stall::Stall;
use crate::contract::{Completion, Piece, Posted};
use crate::shm::{Direction, ReplySlot};
pub use signal::{Signal, SignalOp};

/// Up to here, the copies that a request adds cost less than it saves over sockets.
const WORTH_COPIES: usize = 16 << 10;

/// Operations on one piece of a peer's memory, which they address by offset.
///
/// # Safety
/// For each, the owner still exposes the memory. Buffers stay valid, and `done` alive, until that
/// or a later flush finishes, even if the call returns an error.
#[derive(Clone, Copy)]
pub struct Transfers<'a> {
    endpoint: &'a Endpoint,
    memory: &'a Remote,
    /// `None` if they may take effect in any order.
    in_flight: Option<&'a InFlight>,
    pace: Pace,
}

/// Who carried a put.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Fabric,
    /// The agent carried at least part of it.
    Agent,
}

impl<'a> Transfers<'a> {
    #[inline]
    pub(super) fn new(endpoint: &'a Endpoint, memory: &'a Remote) -> Self {
        Self { endpoint, memory, in_flight: None, pace: Pace::Prompt }
    }

    /// Makes each take effect after this rank's earlier ordered operations on the same bytes.
    #[inline]
    pub fn ordered(self) -> Self {
        let peer = self.endpoint.peers.get_or_add(self.memory.peer());
        Self { in_flight: Some(&peer.in_flight), ..self }
    }

    /// Lets those of a burst travel together, for a caller who expects nothing of them before a
    /// flush or a wait. They still leave without either, within a few milliseconds.
    #[inline]
    pub fn batched(self) -> Self {
        Self { pace: Pace::UntilPoll, ..self }
    }

    /// Ensures that `next` cannot overtake an ordered operation on these offsets, if need be by
    /// waiting.
    #[inline]
    pub fn await_conflicts(self, next: Operation, offsets: Range<usize>) -> Result<()> {
        match self.remedy(next, offsets) {
            None => Ok(()),
            Some(Remedy::Fence) => self.fence_or_flush(),
            Some(Remedy::Flush) => self.endpoint.flush_accesses(self.memory.peer()),
        }
    }

    /// Makes later ordered operations on these offsets wait for one that has just been posted.
    #[inline]
    pub fn record(self, operation: Operation, offsets: Range<usize>) {
        self.in_flight.inspect(|it| {
            it.record(operation, self.addresses(offsets), self.endpoint.peers.fences())
        });
    }

    /// Writes the pieces, one after another, at `offset`. `done` finishes when they may be reused,
    /// which is at once for up to [`crate::contract::ALWAYS_COPIED`] bytes or mapped memory.
    ///
    /// # Safety
    /// See the type.
    #[inline]
    pub unsafe fn put(
        self,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.carry(offset, from, done) }.map(drop)
    }

    /// Reads `len` bytes at `offset`. `done` finishes when they are at `to`.
    ///
    /// # Safety
    /// See the type.
    #[inline]
    pub unsafe fn get(
        self,
        offset: usize,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<()> {
        self.memory.check(offset, len)?;
        let (offsets, answer) = (offset..offset + len, Answer { to, len, done });
        // SAFETY: passed on from the caller, and the offsets are inside the exposure.
        unsafe {
            if let Some(base) = self.memory.mapped() {
                self.await_conflicts(Operation::BlockingRead, offsets)?;
                copy_acquire(to, base.add(offset), len);
                Ok(())
            } else if self.prefers_agent(Direction::Get, offsets.clone())? {
                let span = self.memory.span(offset, len);
                self.ask(Kind::Get, false, offsets, [bytes_of(&span), &[]], Some(answer))
            } else {
                self.get_by_fabric(offset, answer)
            }
        }
    }

    /// Fills `to` from `offset`, and waits for it.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn read(self, offset: usize, to: &mut [u8]) -> Result<()> {
        let describe =
            || Stall::new(format!("a read of the memory of rank {}", self.memory.peer()));
        // SAFETY: the buffer and the completion outlive the wait.
        self.endpoint.completing_as(describe, |done| unsafe {
            self.get(offset, to.as_mut_ptr(), to.len(), Some(done))
        })
    }

    /// Sends the owner's service one short request that reads or `writes` these offsets. Serving it
    /// must change nothing if it fails.
    ///
    /// # Safety
    /// See the type.
    #[inline]
    pub unsafe fn request(
        self,
        writes: bool,
        offsets: Range<usize>,
        parts: [&[u8]; 2],
        answer: Option<Answer>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.ask(Kind::Service, writes, offsets, parts, answer) }
    }

    /// [`Endpoint::request`] to the owner, at this pace. The caller sees to its order.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn send_request(self, parts: &[&[u8]], answer: Option<Answer>) -> Result<()> {
        let mode = answer.map_or(CompletionMode::ByPromptFlush, CompletionMode::ByReply);
        // SAFETY: passed on from the caller.
        unsafe { self.endpoint.send_at(self.pace, self.memory.peer(), Kind::Service, parts, mode) }
    }

    #[inline]
    fn addresses(self, Range { start, end }: Range<usize>) -> Range<u64> {
        self.memory.address() + start as u64..self.memory.address() + end as u64
    }

    #[inline]
    fn remedy(self, operation: Operation, offsets: Range<usize>) -> Option<Remedy> {
        let (in_flight, peers) =
            (self.in_flight.filter(|it| it.mark().is_some())?, &self.endpoint.peers);
        let stays_on_node = operation.is_blocking()
            || operation.is_by_agent() && peers.job.is_neighbour(self.memory.peer());
        let nic = self.endpoint.network().filter(|_| !stays_on_node);
        in_flight.remedy(Next {
            operation,
            bytes: self.addresses(offsets),
            nic,
            fences: peers.fences(),
        })
    }

    /// Keeps what the NIC carries to the owner from now on behind what it has been given so far.
    fn fence_or_flush(self) -> Result<()> {
        let (endpoint, peer) = (self.endpoint, self.memory.peer());
        let mark = endpoint.mark(peer);
        let fence = || {
            endpoint
                .peers
                .network
                .as_ref()
                .map_or(Ok(Posted::Unsupported), |it| it.fabric.fence(peer))
        };
        match endpoint.retry(peer, fence)? {
            Posted::Accepted => mark.into_iter().for_each(FlushMark::fence),
            _ => endpoint.flush_accesses(peer)?,
        }
        Ok(())
    }

    /// Has `post` post an operation, in its turn.
    #[inline]
    fn in_turn<T>(
        self,
        operation: Operation,
        offsets: Range<usize>,
        post: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.await_conflicts(operation, offsets.clone())?;
        let posted = post();
        self.record(operation, offsets);
        posted
    }

    /// What a transfer by the fabric is. Within a node it is a system call.
    #[inline]
    fn by_fabric(self, direction: Direction) -> Operation {
        match (direction, self.endpoint.job().is_neighbour(self.memory.peer())) {
            (Direction::Get, true) => Operation::BlockingRead,
            (Direction::Put, true) => Operation::BlockingWrite,
            (Direction::Get, false) => Operation::NicRead,
            (Direction::Put, false) => Operation::NicWrite,
        }
    }

    /// Whether the owner is a neighbour whose application is likely to serve a request at once.
    #[inline]
    fn is_polled(self) -> Result<bool> {
        let (Endpoint { shm, .. }, peer) = (self.endpoint, self.memory.peer());
        Ok(shm.job().is_neighbour(peer) && shm.header_of(peer)?.is_polling())
    }

    /// A polling neighbour moves a few bytes sooner than a system call does. Over sockets, requests
    /// cost no more than transfers, keep their order and share packets. And unless a NIC would spare
    /// the target's CPU, a transfer that must follow another is better queued than waited for.
    #[inline]
    fn prefers_agent(self, direction: Direction, offsets: Range<usize>) -> Result<bool> {
        let transport = self.endpoint.peers.transport_to(self.memory.peer());
        let (can, len) = (&transport.capabilities, offsets.len());
        Ok(len != 0
            && (len <= ReplySlot::CAPACITY && self.is_polled()?
                || !(transport.is_network && can.hardware)
                    && len <= transport.max_body() - size_of::<Span>()
                    && (!can.direct_transfers && len <= WORTH_COPIES
                        || self.remedy(self.by_fabric(direction), offsets).is_some())))
    }

    /// Sends the owner's agent a request that concerns these offsets, and waits if that is quicker.
    ///
    /// # Safety
    /// See the type.
    #[inline]
    unsafe fn ask(
        self,
        kind: Kind,
        writes: bool,
        offsets: Range<usize>,
        parts: [&[u8]; 2],
        answer: Option<Answer>,
    ) -> Result<()> {
        let (endpoint, peer) = (self.endpoint, self.memory.peer());
        let operation = if writes { Operation::AgentWrite } else { Operation::AgentRead };
        self.await_conflicts(operation, offsets.clone())?;
        let may_wait = offsets.len() <= ReplySlot::CAPACITY && self.is_polled()?;
        let requests = &endpoint.sync_requests;
        // SAFETY: an answer is no longer than the offsets, and the caller vouches for the rest.
        if may_wait && unsafe { requests.try_call(endpoint, peer, kind, parts, answer) }? {
            return Ok(());
        }
        let mode = answer.map_or(CompletionMode::ByPromptFlush, CompletionMode::ByReply);
        // SAFETY: passed on from the caller.
        let sent = unsafe { endpoint.send_at(self.pace, peer, kind, &parts, mode) };
        self.record(operation, offsets);
        sent
    }

    /// # Safety
    /// See the type.
    #[inline]
    unsafe fn carry(
        self,
        mut offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Carrier> {
        let len = total(from);
        self.memory.check(offset, len)?;
        let offsets = offset..offset + len;
        if let Some(base) = self.memory.mapped() {
            self.await_conflicts(Operation::BlockingWrite, offsets)?;
            for piece in from {
                // SAFETY: the piece is readable, and its place is inside the mapped exposure.
                unsafe { copy_racy(base.add(offset), piece.start, piece.len) };
                offset += piece.len;
            }
            return Ok(Carrier::Fabric);
        }
        // SAFETY: passed on from the caller. Nobody may change a put's source meanwhile.
        unsafe {
            match (self.prefers_agent(Direction::Put, offsets.clone())?, from) {
                (false, _) => return self.put_by_fabric(offset, from, done),
                (true, &[Piece { start, len }]) => {
                    let (span, data) =
                        (self.memory.span(offset, len), std::slice::from_raw_parts(start, len));
                    self.ask(Kind::Put, true, offsets, [bytes_of(&span), data], None)?;
                }
                (true, _) => self.put_by_agent(offset, from, &[], CompletionMode::ByPromptFlush)?,
            }
        }
        Ok(Carrier::Agent)
    }

    /// # Safety
    /// See the type.
    unsafe fn put_by_fabric(
        self,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Carrier> {
        let (Self { endpoint, memory, .. }, mut carrier) = (self, Carrier::Fabric);
        let transport = endpoint.peers.transport_to(memory.peer());
        let post = |batch: &[Piece], offset| {
            let posted = memory.nearest(offset).map_or(Ok(Posted::Unsupported), |place| {
                // SAFETY: passed on from the caller.
                endpoint.retry(place.peer, || unsafe { transport.fabric.put(place, batch, done) })
            })?;
            if posted == Posted::Accepted {
                return Ok(());
            }
            carrier = Carrier::Agent;
            let room = transport.max_body() - size_of::<Span>();
            // SAFETY: the pieces are readable.
            in_batches(batch, offset, usize::MAX, room, |batch, offset| unsafe {
                self.put_by_agent(offset, batch, &[], CompletionMode::ByPromptFlush)
            })
        };
        self.in_turn(
            self.by_fabric(Direction::Put),
            offset..offset + total(from),
            || match from {
                // SAFETY: passed on from the caller.
                &[piece] if unsafe { self.try_shared_copy(Direction::Put, offset, piece) }? => {
                    Ok(())
                }
                _ => {
                    let limits = &transport.capabilities;
                    in_batches(from, offset, limits.max_pieces, limits.max_transfer, post)
                }
            },
        )?;
        Ok(carrier)
    }

    /// Sends the pieces to the owner's agent in one frame, with the `signal` that follows, if any.
    ///
    /// # Safety
    /// The pieces are readable, and the mode has no answer.
    unsafe fn put_by_agent(
        self,
        offset: usize,
        from: &[Piece],
        signal: &[u8],
        mode: CompletionMode,
    ) -> Result<()> {
        let (span, mut parts) = (self.memory.span(offset, total(from)), SmallVec::<[_; 7]>::new());
        parts.extend([signal, bytes_of(&span)]);
        for piece in from.iter().filter(|piece| piece.len != 0) {
            // SAFETY: the piece is readable, and nobody may change a put's source meanwhile.
            parts.push(unsafe { std::slice::from_raw_parts(piece.start, piece.len) });
        }
        let kind = if signal.is_empty() { Kind::Put } else { Kind::PutSignal };
        // SAFETY: there is no answer.
        self.in_turn(Operation::AgentWrite, offset..offset + span.len as usize, || unsafe {
            self.endpoint.send(self.memory.peer(), kind, &parts, mode)
        })
    }

    /// # Safety
    /// See the type.
    unsafe fn get_by_fabric(self, offset: usize, Answer { to, len, done }: Answer) -> Result<()> {
        let Self { endpoint, memory, .. } = self;
        let transport = endpoint.peers.transport_to(memory.peer());
        memcheck::mark_written(to, len);
        // SAFETY: passed on from the caller, for parts of the same bytes.
        self.in_turn(self.by_fabric(Direction::Get), offset..offset + len, || unsafe {
            let is_done = self.try_shared_copy(Direction::Get, offset, Piece { start: to, len })?;
            let mut copied = if is_done { len } else { 0 };
            while copied < len {
                let (at, to) = (offset + copied, to.wrapping_add(copied));
                let mut step = (len - copied).min(transport.capabilities.max_transfer);
                let posted = memory.nearest(at).map_or(Ok(Posted::Unsupported), |place| {
                    endpoint.retry(place.peer, || transport.fabric.get(place, to, step, done))
                })?;
                if posted == Posted::Unsupported {
                    step = step.min(transport.max_body());
                    let span = memory.span(at, step);
                    let mode = CompletionMode::ByReply(Answer { to, len: step, done });
                    self.in_turn(Operation::AgentRead, at..at + step, || {
                        endpoint.send(memory.peer(), Kind::Get, &[bytes_of(&span)], mode)
                    })?;
                }
                copied += step;
            }
            Ok(())
        })
    }

    /// # Safety
    /// See the type.
    #[inline]
    unsafe fn try_shared_copy(self, way: Direction, offset: usize, local: Piece) -> Result<bool> {
        let Endpoint { shared_copies, shm, peers, .. } = self.endpoint;
        // SAFETY: passed on from the caller.
        Ok(local.len >= SharedCopies::SHORTEST
            && unsafe { shared_copies.try_copy((shm, peers), way, (self.memory, offset), local) }
                .map_err(|error| self.endpoint.after_loss(error))?)
    }
}

#[inline]
fn total(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.len).sum()
}

/// Regroups pieces bound for `offset` into batches within both limits, leaving out empty ones.
fn in_batches(
    pieces: &[Piece],
    mut offset: usize,
    max_pieces: usize,
    max_len: usize,
    mut post: impl FnMut(&[Piece], usize) -> Result<()>,
) -> Result<()> {
    let mut batch = SmallVec::<[Piece; 8]>::new();
    let mut room = max_len;
    for &Piece { mut start, mut len } in pieces {
        while len != 0 {
            let step = len.min(room);
            batch.push(Piece { start, len: step });
            (start, len, room) = (start.wrapping_add(step), len - step, room - step);
            if room == 0 || batch.len() == max_pieces {
                post(&batch, offset)?;
                batch.clear();
                offset += max_len - room;
                room = max_len;
            }
        }
    }
    if batch.is_empty() { Ok(()) } else { post(&batch, offset) }
}

//! Put, get, atomics and flush, by the fabric where it can and by the agent where it cannot.

use std::sync::atomic::{Ordering, fence};

use bytemuck::bytes_of;
use farside_core::arch::copy_racy;
use farside_core::{Error, Rank, Result, ensure, error};
use smallvec::SmallVec;

use super::frame::{Kind, Span, WordUpdate};
use super::requests::Sequel;
use super::{Answer, Domain, Endpoint, Remote, Stall};
use crate::contract::{Atomic, AtomicOp, Completion, Piece, Posted};
use crate::shm::{Direction, Tray};

/// Who carried a put.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    Fabric,
    /// The agent carried at least part of it.
    Agent,
}

impl Endpoint {
    /// Writes the pieces, one after another, at `offset`. `done` finishes when they may be reused,
    /// which is at once for up to [`crate::contract::ALWAYS_COPIED`] bytes or mapped memory.
    ///
    /// # Safety
    /// The pieces stay readable, and `done` alive, until it or a later flush finishes, even if
    /// this returns an error. The owner still exposes the memory.
    #[inline]
    pub unsafe fn put(
        &self,
        to: &Remote,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.carry(to, offset, from, done) }.map(drop)
    }

    /// # Safety
    /// As for [`Self::put`].
    #[inline]
    pub(super) unsafe fn carry(
        &self,
        to: &Remote,
        mut offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Carrier> {
        let len = from.iter().map(|piece| piece.len).sum();
        to.check(offset, len)?;
        let Some(base) = to.mapped() else {
            if self.is_quicker_by_request(to, len)? {
                // SAFETY: the pieces are readable.
                return unsafe { self.put_briefly(to, offset, from) }.map(|()| Carrier::Agent);
            }
            // SAFETY: passed on from the caller.
            return unsafe { self.put_unmapped(to, offset, from, done) };
        };
        for piece in from {
            // SAFETY: the piece is readable, and its place is inside the mapped exposure.
            unsafe { copy_racy(base.add(offset), piece.start, piece.len) };
            offset += piece.len;
        }
        Ok(Carrier::Fabric)
    }

    /// Whether `len` bytes are so few that asking a neighbour that polls anyway beats a system call.
    #[inline]
    fn is_quicker_by_request(&self, memory: &Remote, len: usize) -> Result<bool> {
        Ok((1..=Tray::ROOM).contains(&len) && self.is_at_hand(memory.peer())?)
    }

    /// # Safety
    /// The pieces are readable.
    #[inline]
    unsafe fn put_briefly(&self, to: &Remote, offset: usize, from: &[Piece]) -> Result<()> {
        if let &[Piece { start, len }] = from {
            let span = Span::of(to, offset, len);
            // SAFETY: the piece is readable, and nobody may change a put's source meanwhile.
            let parts = [bytes_of(&span), unsafe { std::slice::from_raw_parts(start, len) }];
            // SAFETY: there is no answer.
            if unsafe { self.try_errand(to.peer(), Kind::Put, parts, None) }? {
                return Ok(());
            }
        }
        // SAFETY: the pieces are readable.
        unsafe { self.request_put(to, offset, from, (Kind::Put, &[]), Sequel::FlushedSoon) }
    }

    /// # Safety
    /// As for [`Self::put`].
    unsafe fn put_unmapped(
        &self,
        to: &Remote,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Carrier> {
        if let &[Piece { start, len }] = from
            // SAFETY: passed on from the caller.
            && unsafe { self.copy_with_help(Direction::Put, to, offset, start, len) }?
        {
            return Ok(Carrier::Fabric);
        }
        let port = self.port_to(to.peer());
        let mut carrier = Carrier::Fabric;
        let (max_pieces, max_len) = (port.abilities.max_pieces, port.abilities.max_transfer);
        in_batches(from, offset, max_pieces, max_len, |batch, offset| {
            if let Some(place) = to.nearest(offset)
                // SAFETY: passed on from the caller.
                && self.persist(place.peer, || unsafe { port.fabric.put(place, batch, done) })? == Posted::Yes
            {
                return Ok(());
            }
            carrier = Carrier::Agent;
            let room = self.max_request(to.peer()) - size_of::<Span>();
            in_batches(batch, offset, usize::MAX, room, |batch, offset| {
                // SAFETY: the pieces are readable.
                unsafe {
                    self.request_put(to, offset, batch, (Kind::Put, &[]), Sequel::FlushedSoon)
                }
            })
        })?;
        Ok(carrier)
    }

    /// Sends `prefix`, a span and the pieces to the owner's agent in one frame.
    ///
    /// # Safety
    /// The pieces are readable, and the sequel is not an answer.
    pub(super) unsafe fn request_put(
        &self,
        to: &Remote,
        offset: usize,
        from: &[Piece],
        (kind, prefix): (Kind, &[u8]),
        sequel: Sequel,
    ) -> Result<()> {
        let span = Span::of(to, offset, from.iter().map(|piece| piece.len).sum());
        let mut parts = SmallVec::<[&[u8]; 7]>::new();
        parts.push(prefix);
        parts.push(bytes_of(&span));
        for piece in from.iter().filter(|piece| piece.len != 0) {
            // SAFETY: the piece is readable, and nobody may change a put's source meanwhile.
            parts.push(unsafe { std::slice::from_raw_parts(piece.start, piece.len) });
        }
        // SAFETY: there is no answer.
        unsafe { self.send(to.peer(), kind, &parts, sequel) }
    }

    /// Reads `len` bytes at `offset`. `done` finishes when they are at `to`.
    ///
    /// # Safety
    /// `to` stays writable, and `done` alive, until it or a later flush finishes, even if this
    /// returns an error. The owner still exposes the memory.
    #[inline]
    pub unsafe fn get(
        &self,
        from: &Remote,
        offset: usize,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<()> {
        from.check(offset, len)?;
        if let Some(base) = from.mapped() {
            // SAFETY: `to` is writable, and the source is inside the mapped exposure.
            unsafe { copy_racy(to, base.add(offset), len) };
            return Ok(());
        }
        let answer = Answer { to, len, done };
        // SAFETY: passed on from the caller. A tray has room for what is quicker by request.
        unsafe {
            if !self.is_quicker_by_request(from, len)? {
                return self.get_unmapped(from, offset, answer);
            }
            let span = Span::of(from, offset, len);
            match self.try_errand(from.peer(), Kind::Get, [bytes_of(&span), &[]], Some(answer))? {
                true => Ok(()),
                false => self.request_get(from, offset, answer),
            }
        }
    }

    /// # Safety
    /// As for [`Self::get`].
    unsafe fn get_unmapped(&self, from: &Remote, offset: usize, answer: Answer) -> Result<()> {
        let Answer { to, len, done } = answer;
        // SAFETY: passed on from the caller.
        if unsafe { self.copy_with_help(Direction::Get, from, offset, to, len) }? {
            return Ok(());
        }
        let port = self.port_to(from.peer());
        let mut copied = 0;
        while copied < len {
            let (at, to) = (offset + copied, to.wrapping_add(copied));
            let mut step = (len - copied).min(port.abilities.max_transfer);
            let posted = from.nearest(at).map_or(Ok(Posted::Unable), |place| {
                // SAFETY: passed on from the caller.
                self.persist(place.peer, || unsafe { port.fabric.get(place, to, step, done) })
            })?;
            if posted == Posted::Unable {
                step = step.min(self.max_request(from.peer()));
                // SAFETY: passed on from the caller.
                unsafe { self.request_get(from, at, Answer { to, len: step, done }) }?;
            }
            copied += step;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::get`].
    unsafe fn request_get(&self, from: &Remote, offset: usize, answer: Answer) -> Result<()> {
        let span = Span::of(from, offset, answer.len);
        // SAFETY: passed on from the caller.
        unsafe { self.send(from.peer(), Kind::Get, &[bytes_of(&span)], Sequel::Answered(answer)) }
    }

    /// Fills `to` from `offset`, and waits for it.
    ///
    /// # Safety
    /// The owner still exposes the memory.
    pub unsafe fn read(&self, from: &Remote, offset: usize, to: &mut [u8]) -> Result<()> {
        let describe = || Stall::new(format!("a read of the memory of rank {}", from.peer()));
        // SAFETY: the buffer and the completion outlive the wait.
        self.completing_as(describe, |done| unsafe {
            self.get(from, offset, to.as_mut_ptr(), to.len(), Some(done))
        })
    }

    /// Applies an atomic in the memory's domain. Unless `old` is null, `done` finishes when the
    /// word's former bytes are there. A NIC must have the operation, though a read may be an add.
    ///
    /// # Safety
    /// `old` stays writable, and `done` alive, until it or a later flush finishes. The owner still
    /// exposes the memory.
    pub unsafe fn atomic(
        &self,
        at: &Remote,
        offset: usize,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.persist(at.peer(), || unsafe { self.try_atomic(at, offset, atomic, old, done) })
            .map(drop)
    }

    /// [`Self::atomic`], except that it answers [`Posted::Busy`] instead of waiting.
    ///
    /// # Safety
    /// As for [`Self::atomic`].
    pub unsafe fn try_atomic(
        &self,
        at: &Remote,
        offset: usize,
        mut atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let width = usize::from(atomic.width);
        at.check(offset, width)?;
        let aligned = (at.address() as usize + offset).is_multiple_of(width);
        ensure!(aligned, Intern, "an atomic at offset {offset} is misaligned");

        if let Some(base) = at.mapped_for_atomics() {
            // SAFETY: the word is mapped and aligned, and `old` is null or writable.
            unsafe { Atomic::store_value(old, atomic.width, atomic.execute(base.add(offset))) };
            return Ok(Posted::Yes);
        }
        if at.domain() == Domain::Cpu {
            let update = WordUpdate::new(at.id(), offset, atomic);
            let sequel = match old.is_null() {
                true => Sequel::Flushed,
                false => Sequel::Answered(Answer { to: old, len: width, done }),
            };
            // SAFETY: passed on from the caller.
            return unsafe { self.try_send(at.peer(), Kind::Atomic, &[bytes_of(&update)], sequel) };
        }
        let (port, place) =
            self.far.as_ref().zip(at.on_network(offset)).ok_or_else(|| unregistered(at.peer()))?;
        let offered = |op| port.abilities.atomics.has(op, width);
        if atomic.op == AtomicOp::Read && !offered(AtomicOp::Read) {
            let op = if offered(AtomicOp::Add) { AtomicOp::Add } else { AtomicOp::CompareSwap };
            atomic = Atomic { op, operand: 0, expected: 0, ..atomic };
        }
        ensure!(offered(atomic.op), Intern, "the NIC has no {width}-byte {:?}", atomic.op);
        // SAFETY: passed on from the caller.
        unsafe { port.fabric.atomic(place, atomic, old, done) }
    }

    /// Applies an atomic, waits for it, and returns the word's former value.
    ///
    /// # Safety
    /// The owner still exposes the memory.
    pub unsafe fn fetch(&self, at: &Remote, offset: usize, atomic: Atomic) -> Result<u64> {
        let mut old = [0; 8];
        let describe = || Stall::new(format!("an atomic on the memory of rank {}", at.peer()));
        // SAFETY: the buffer and the completion outlive the wait.
        self.completing_as(describe, |done| unsafe {
            self.atomic(at, offset, atomic, old.as_mut_ptr(), Some(done))
        })?;
        // SAFETY: the buffer holds the widest word.
        Ok(unsafe { Atomic::load_value(old.as_ptr(), atomic.width) })
    }

    /// Makes `done` wait until all that any thread has posted to `peer` is complete at both ends.
    ///
    /// # Safety
    /// `done` stays alive until it finishes, even if this returns an error.
    #[inline]
    pub unsafe fn start_flush(&self, peer: Rank, done: &Completion) -> Result<()> {
        self.errands.note_flush();
        // Our stores to mapped memory reach every CPU before any later load or store of ours.
        fence(Ordering::SeqCst);
        // SAFETY: passed on from the caller.
        unsafe { self.confirm_requests(peer, done) }?;
        // SAFETY: passed on from the caller.
        self.persist(peer, || unsafe { self.try_flush_network(peer, done) }).map(drop)
    }

    /// The part of [`Self::start_flush`] that covers the NIC's operations, without waiting.
    ///
    /// # Safety
    /// `done` stays alive until it finishes.
    #[inline]
    pub unsafe fn try_flush_network(&self, peer: Rank, done: &Completion) -> Result<Posted> {
        match &self.far {
            Some(port) if self.far_domain == Domain::Nic || !self.job.is_neighbour(peer) => {
                // SAFETY: passed on from the caller.
                unsafe { port.fabric.flush(peer, done) }
            }
            _ => Ok(Posted::Yes),
        }
    }

    /// Waits until all that any thread has posted to `peer` is complete at both ends.
    pub fn flush(&self, peer: Rank) -> Result<()> {
        let describe = || Stall::new(format!("a flush of rank {peer}"));
        // SAFETY: the completion outlives the wait.
        self.completing_as(describe, |done| unsafe { self.start_flush(peer, done) })?;
        self.check_health()
    }
}

#[cold]
fn unregistered(owner: Rank) -> Error {
    error!(
        Other,
        "the NIC cannot reach this memory of rank {owner}, perhaps a mapped file; atomics on it \
         need FARSIDE_ATOMICS=cpu"
    )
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

//! Put-with-signal: a flag that never lands before its data.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::bytes_of;
use farside_core::{Rank, Result, ensure};

use super::frame::{Kind, Span, WordUpdate};
use super::requests::Sequel;
use super::transfer::Carrier;
use super::{Domain, Endpoint, Remote};
use crate::contract::{Atomic, AtomicOp, Completion, Piece, Posted, Urgency};

/// What a signal does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOp {
    /// Stores the value, whole. It is not atomic with a NIC's adds to the same word.
    Set,
    /// Adds the value atomically.
    Add,
}

/// An update of an aligned 8-byte word. Two signals may land in either order.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    /// The memory that holds the word.
    pub at: &'a Remote,
    /// The word's offset.
    pub offset: usize,
    /// What to do.
    pub op: SignalOp,
    /// The value to store or add.
    pub value: u64,
    /// Whether to ring the owner's bell afterwards. Across a network that takes its CPU.
    pub ring: bool,
}

impl Signal<'_> {
    fn update(&self) -> WordUpdate {
        let op = if self.op == SignalOp::Set { AtomicOp::Swap } else { AtomicOp::Add };
        WordUpdate::new(self.at.id(), self.offset, Atomic { op, ..Atomic::add(self.value) })
    }
}

impl Endpoint {
    /// [`Self::put`], and then a signal to the same peer. Whoever sees the signal sees this data,
    /// though not that of earlier puts. A flush covers both.
    ///
    /// # Safety
    /// As for [`Self::put`], for both pieces of memory.
    #[inline]
    pub unsafe fn put_signal(
        &self,
        to: &Remote,
        offset: usize,
        from: &[Piece],
        signal: Signal,
        done: Option<&Completion>,
    ) -> Result<()> {
        signal.check()?;
        let len: usize = from.iter().map(|piece| piece.len).sum();
        let peer = to.peer();
        let by_agent = signal.at.domain() == Domain::Cpu && signal.at.mapped().is_none();
        if by_agent && len <= self.max_request(peer) - size_of::<(WordUpdate, Span)>() {
            to.check(offset, len)?;
            let update = signal.update();
            // SAFETY: the pieces are readable.
            return unsafe {
                self.request_put(
                    to,
                    offset,
                    from,
                    (Kind::PutSignal, bytes_of(&update)),
                    Sequel::Flushed,
                )
            };
        }
        // SAFETY: passed on from the caller.
        unsafe {
            self.put_ahead_of(signal.at, to, offset, from, done)?;
            self.signal(signal)
        }
    }

    /// [`Self::put`], such that no later atomic, signal or request that updates `flags`, of the
    /// same peer, lands before this data. It waits for the peer only if nothing else ensures that.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[inline]
    pub unsafe fn put_ahead_of(
        &self,
        flags: &Remote,
        to: &Remote,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<()> {
        let len: usize = from.iter().map(|piece| piece.len).sum();
        let peer = to.peer();
        let by_agent = flags.domain() == Domain::Cpu && flags.mapped().or(to.mapped()).is_none();
        if by_agent && len <= self.max_request(peer) - size_of::<Span>() {
            to.check(offset, len)?;
            // SAFETY: the pieces are readable. Requests are served in order.
            return unsafe {
                self.request_put(to, offset, from, (Kind::Put, &[]), Sequel::Flushed)
            };
        }
        // SAFETY: passed on from the caller.
        let carrier = unsafe { self.carry(to, offset, from, done) }?;
        let stays_ahead = match flags.domain() {
            // The signal's release, or the mailbox's, orders the stores before it.
            Domain::Cpu => to.mapped().is_some(),
            Domain::Nic => {
                carrier == Carrier::Fabric
                    && !self.job.is_neighbour(peer)
                    && self.port_to(peer).abilities.writes_in_order
            }
        };
        if len == 0 || stays_ahead { Ok(()) } else { self.flush(peer) }
    }

    /// A signal with no data. A flush covers it.
    ///
    /// # Safety
    /// The owner still exposes the memory.
    #[inline]
    pub unsafe fn signal(&self, signal: Signal) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.raise(signal, Sequel::Flushed) }
    }

    /// [`Self::signal`] for one that its owner will wait for. A flush need not cover it, which can
    /// save that flush a round trip.
    ///
    /// # Safety
    /// The owner exposes the memory until it has seen the signal.
    #[inline]
    pub unsafe fn signal_awaited(&self, signal: Signal) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.raise(signal, Sequel::Forgotten(Urgency::Now)) }
    }

    /// # Safety
    /// The owner exposes the memory until the signal lands, and the sequel is not an answer.
    #[inline]
    unsafe fn raise(&self, signal: Signal, sequel: Sequel) -> Result<()> {
        signal.check()?;
        let Signal { at, offset, op, value, ring } = signal;
        if let Some(base) = at.mapped_for_atomics() {
            // SAFETY: the word is inside the mapped exposure, and aligned.
            let word = unsafe { AtomicU64::from_ptr(base.add(offset).cast()) };
            // Release: publishes the data to whoever acquires the word.
            match op {
                SignalOp::Set => word.store(value, Ordering::Release),
                SignalOp::Add => drop(word.fetch_add(value, Ordering::Release)),
            }
        } else if at.domain() == Domain::Cpu {
            let update = signal.update();
            // SAFETY: there is no answer. Serving the request rings the bell.
            return unsafe { self.send(at.peer(), Kind::PutSignal, &[bytes_of(&update)], sequel) };
        } else {
            // SAFETY: passed on from the caller.
            unsafe { self.signal_by_nic(signal) }?;
        }
        if ring { self.ring(at.peer()) } else { Ok(()) }
    }

    /// # Safety
    /// The owner still exposes the memory.
    unsafe fn signal_by_nic(&self, Signal { at, offset, op, value, ring }: Signal) -> Result<()> {
        let no_result = std::ptr::null_mut();
        match (op, self.far.as_ref().zip(at.on_network(offset))) {
            (SignalOp::Set, Some((port, place))) => {
                let word = [bytes_of(&value).into()];
                // SAFETY: so short a put is copied before it returns.
                let posted =
                    self.persist(place.peer, || unsafe { port.fabric.put(place, &word, None) })?;
                ensure!(posted == Posted::Yes, Intern, "the NIC cannot write a signal");
            }
            // SAFETY: there is no result.
            _ => unsafe { self.atomic(at, offset, Atomic::add(value), no_result, None) }?,
        }
        if ring && self.job.is_neighbour(at.peer()) {
            // A neighbour's bell is far quicker than the NIC, and would ring too early.
            self.flush(at.peer())?;
        }
        Ok(())
    }

    /// Wakes the sleeping threads of `peer`. Across a network it may overtake a signal; the woken
    /// thread spins for a while, and no sleep is unbounded.
    #[inline]
    pub fn ring(&self, peer: Rank) -> Result<()> {
        if self.job.is_neighbour(peer) {
            return self.shm.bell_of(peer).map(|bell| _ = bell.ring());
        }
        // SAFETY: there is no answer.
        unsafe { self.send(peer, Kind::Nothing, &[], Sequel::Forgotten(Urgency::WhenPolled)) }
    }

    /// [`Self::ring`] after a store to memory that `neighbour` shares with us. It does not wait for
    /// the store, so in a rare race a sleeper is left to wake by itself.
    #[inline]
    pub fn nudge(&self, neighbour: Rank) -> Result<()> {
        self.shm.bell_of(neighbour).map(|bell| _ = bell.nudge())
    }
}

impl Signal<'_> {
    #[inline]
    fn check(&self) -> Result<()> {
        self.at.check(self.offset, 8)?;
        let aligned = (self.at.address() + self.offset as u64).is_multiple_of(8);
        ensure!(aligned, Disp, "a signal must be aligned to 8 bytes");
        Ok(())
    }
}

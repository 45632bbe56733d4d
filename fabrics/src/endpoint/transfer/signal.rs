//! Put-with-signal: a flag that never lands before its data.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::bytes_of;
use farside_core::{Result, ensure};

use super::{Carrier, Transfers, total};
use crate::contract::Domain;
use crate::contract::{Atomic, AtomicOp, Completion, Piece, Posted, Urgency};
use crate::endpoint::Endpoint;
use crate::endpoint::frame::{Kind, Span, WordUpdate};
use crate::endpoint::memory::Remote;
use crate::endpoint::peers::CompletionMode;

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
    /// Whether to ring the owner's doorbell afterwards. Across a network that takes its CPU.
    pub ring: bool,
}

impl Transfers<'_> {
    /// [`Self::put`], and then a signal to the same peer. Whoever sees the signal sees this data,
    /// though not that of earlier puts. A flush covers both.
    ///
    /// # Safety
    /// See the type, for both pieces of memory.
    #[inline]
    pub unsafe fn put_signal(
        self,
        offset: usize,
        from: &[Piece],
        signal: Signal,
        done: Option<&Completion>,
    ) -> Result<()> {
        signal.check()?;
        let by_agent = signal.at.domain() == Domain::Cpu && signal.at.mapped().is_none();
        let room = self.endpoint.max_request(self.memory.peer()) - size_of::<(WordUpdate, Span)>();
        // SAFETY: passed on from the caller.
        unsafe {
            if by_agent && total(from) <= room {
                self.memory.check(offset, total(from))?;
                let update = signal.update();
                return self.put_by_agent(offset, from, bytes_of(&update), CompletionMode::ByFlush);
            }
            self.put_ahead_of(signal.at, offset, from, done)?;
            signal.post(self.endpoint, CompletionMode::ByFlush)
        }
    }

    /// [`Self::put`], such that no later atomic, signal or request that updates `flags`, of the
    /// same peer, lands before this data. It waits for the peer only if nothing else ensures that.
    ///
    /// # Safety
    /// See the type.
    #[inline]
    pub unsafe fn put_ahead_of(
        self,
        flags: &Remote,
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<()> {
        let (Self { endpoint, memory: to, .. }, len) = (self, total(from));
        let transport = endpoint.peers.transport_to(to.peer());
        let by_agent = flags.domain() == Domain::Cpu && flags.mapped().or(to.mapped()).is_none();
        if by_agent && len <= transport.max_body() - size_of::<Span>() {
            to.check(offset, len)?;
            // SAFETY: the pieces are readable. Requests are served in order.
            return unsafe { self.put_by_agent(offset, from, &[], CompletionMode::ByFlush) };
        }
        // SAFETY: passed on from the caller.
        let carrier = unsafe { self.carry(offset, from, done) }?;
        let stays_ahead = match flags.domain() {
            // The signal's release, or the mailbox's, orders the stores before it.
            Domain::Cpu => to.mapped().is_some(),
            Domain::Nic => carrier == Carrier::Fabric && transport.capabilities.writes_in_order,
        };
        if len == 0 || stays_ahead { Ok(()) } else { endpoint.flush(to.peer()) }
    }
}

impl Signal<'_> {
    /// Sends a signal with no data, which its owner will wait for. A flush need not cover it, which
    /// can save that flush a round trip.
    ///
    /// # Safety
    /// The owner exposes the memory until it has seen the signal.
    #[inline]
    pub unsafe fn send(self, endpoint: &Endpoint) -> Result<()> {
        self.check()?;
        // SAFETY: passed on from the caller.
        unsafe { self.post(endpoint, CompletionMode::Untracked(Urgency::Now)) }
    }

    #[inline]
    fn check(&self) -> Result<()> {
        self.at.check(self.offset, 8)?;
        let aligned = (self.at.address() + self.offset as u64).is_multiple_of(8);
        ensure!(aligned, Disp, "a signal must be aligned to 8 bytes");
        Ok(())
    }

    fn update(&self) -> WordUpdate {
        let op = if self.op == SignalOp::Set { AtomicOp::Swap } else { AtomicOp::Add };
        WordUpdate::new(self.at.id(), self.offset, Atomic { op, ..Atomic::add(self.value) })
    }

    /// # Safety
    /// The word has been checked and is exposed until the signal lands. The mode has no answer.
    #[inline]
    unsafe fn post(self, endpoint: &Endpoint, mode: CompletionMode) -> Result<()> {
        let Self { at, offset, op, value, ring } = self;
        if let Some(base) = at.mapped_for_atomics() {
            // SAFETY: the word is inside the mapped exposure, and aligned.
            let word = unsafe { AtomicU64::from_ptr(base.add(offset).cast()) };
            // Release: publishes the data to whoever acquires the word.
            match op {
                SignalOp::Set => word.store(value, Ordering::Release),
                SignalOp::Add => drop(word.fetch_add(value, Ordering::Release)),
            }
        } else if at.domain() == Domain::Cpu {
            let update = self.update();
            // SAFETY: there is no answer. Serving the request rings the doorbell.
            return unsafe {
                endpoint.send(at.peer(), Kind::PutSignal, &[bytes_of(&update)], mode)
            };
        } else {
            // SAFETY: passed on from the caller.
            unsafe { self.post_to_nic(endpoint) }?;
        }
        if ring { endpoint.ring(at.peer()) } else { Ok(()) }
    }

    /// # Safety
    /// The owner still exposes the memory.
    unsafe fn post_to_nic(self, endpoint: &Endpoint) -> Result<()> {
        let Self { at, offset, op, value, ring } = self;
        match (op, endpoint.peers.network.as_ref().zip(at.on_network(offset))) {
            (SignalOp::Set, Some((network, place))) => {
                let word = [bytes_of(&value).into()];
                // SAFETY: so short a put is copied before it returns.
                let put = || unsafe { network.fabric.put(place, &word, None) };
                let posted = endpoint.retry(place.peer, put)?;
                ensure!(posted == Posted::Accepted, Intern, "the NIC cannot write a signal");
            }
            // SAFETY: passed on from the caller.
            _ => unsafe { Transfers::new(endpoint, at).add(offset, value) }?,
        }
        // A neighbour's doorbell is far quicker than the NIC, and would ring too early.
        if ring && endpoint.job().is_neighbour(at.peer()) {
            endpoint.flush(at.peer())
        } else {
            Ok(())
        }
    }
}

//! Put-with-signal: a flag that never lands before its data.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::bytes_of;
use farside_core::{Result, ensure};

use super::atomic::unregistered;
use super::{Carrier, Transfers, in_batches, total};
use crate::contract::Domain;
use crate::contract::{Atomic, AtomicOp, Completion, Piece, Posted, Urgency};
use crate::endpoint::Endpoint;
use crate::endpoint::frame::{Kind, Span, WordUpdate};
use crate::endpoint::memory::Remote;
use crate::endpoint::peers::CompletionMode;

/// Up to so many bytes are sent in several requests, if a put would need a flush.
const WORTH_REQUESTS: usize = 64 << 10;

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
    /// Whether to ring the owner's doorbell afterwards. Across a network that takes its CPU, which
    /// then updates the word too, so that data, signal and ring are one request. Hence a signal that
    /// rings is never atomic with a NIC's atomics, whatever the domain.
    pub ring: bool,
}

/// How a flag reaches its word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Store,
    Request,
    NicAtomic,
    NicWrite,
}

impl Way {
    /// The way of an atomic that is executed in `domain`.
    #[inline]
    fn of(flags: &Remote, domain: Domain) -> Self {
        match (domain, flags.mapped()) {
            (Domain::Nic, _) => Self::NicAtomic,
            (Domain::Cpu, Some(_)) => Self::Store,
            (Domain::Cpu, None) => Self::Request,
        }
    }
}

impl Transfers<'_> {
    /// [`Self::put`], and then a signal to the same peer. Whoever sees the signal sees this data,
    /// though not that of earlier puts. [`Endpoint::flush`] covers both.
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
        let room = self.endpoint.max_request(self.memory.peer()) - size_of::<(WordUpdate, Span)>();
        let mode = if signal.ring { CompletionMode::ByFullFlush } else { CompletionMode::ByFlush };
        // SAFETY: passed on from the caller.
        unsafe {
            if signal.way() == Way::Request && total(from) <= room {
                self.memory.check(offset, total(from))?;
                return self.put_by_agent(offset, from, bytes_of(&signal.update()), mode);
            }
            self.put_before((signal.way(), mode), offset, from, done)?;
            signal.post(self.endpoint, mode)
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
        let flag = (Way::of(flags, flags.domain()), CompletionMode::ByFlush);
        // SAFETY: passed on from the caller.
        unsafe { self.put_before(flag, offset, from, done) }
    }

    /// Puts data that must land before a flag, which will take this way in this mode.
    ///
    /// # Safety
    /// See the type. The mode has no answer.
    #[inline]
    unsafe fn put_before(
        self,
        (way, mode): (Way, CompletionMode),
        offset: usize,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<()> {
        let (Self { endpoint, memory: to, .. }, len) = (self, total(from));
        let transport = endpoint.peers.transport_to(to.peer());
        let (can, room) = (&transport.capabilities, transport.max_body() - size_of::<Span>());
        let most = if can.signals_follow_writes { room } else { WORTH_REQUESTS };
        if way == Way::Request && to.mapped().is_none() && len <= most {
            to.check(offset, len)?;
            // SAFETY: the pieces are readable. Requests are served in order.
            return in_batches(from, offset, usize::MAX, room, |batch, offset| unsafe {
                self.put_by_agent(offset, batch, &[], mode)
            });
        }
        // SAFETY: passed on from the caller.
        let carrier = unsafe { self.carry(offset, from, done) }?;
        match (way, carrier) {
            // The flag's release, the mailbox's or the NIC's doorbell orders the stores before it.
            _ if len == 0 || to.mapped().is_some() => Ok(()),
            _ if !transport.is_network => endpoint.flush_accesses(to.peer()),
            (Way::Request, _) if can.signals_follow_writes => Ok(()),
            (Way::NicAtomic, Carrier::Fabric) if can.orders_atomics_after_writes() => Ok(()),
            (Way::NicWrite, Carrier::Fabric) if can.writes_in_order => Ok(()),
            (Way::Request, _) | (_, Carrier::Fabric) => self.fence_or_flush(),
            (_, Carrier::Agent) => endpoint.flush_accesses(to.peer()),
        }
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

    #[inline]
    fn way(&self) -> Way {
        match Way::of(self.at, if self.ring { Domain::Cpu } else { self.at.domain() }) {
            Way::NicAtomic if self.op == SignalOp::Set => Way::NicWrite,
            way => way,
        }
    }

    /// # Safety
    /// The word has been checked and is exposed until the signal lands. The mode has no answer.
    #[inline]
    unsafe fn post(self, endpoint: &Endpoint, mode: CompletionMode) -> Result<()> {
        let Self { at, offset, op, value, ring } = self;
        match self.way() {
            Way::Store => {
                let base = at.mapped().expect("the way was chosen for that");
                // SAFETY: the word is inside the mapped exposure, and aligned.
                let word = unsafe { AtomicU64::from_ptr(base.add(offset).cast()) };
                // Release: publishes the data to whoever acquires the word.
                match op {
                    SignalOp::Set => word.store(value, Ordering::Release),
                    SignalOp::Add => drop(word.fetch_add(value, Ordering::Release)),
                }
                if ring { endpoint.ring(at.peer()) } else { Ok(()) }
            }
            // SAFETY: there is no answer. Serving the request rings the doorbell.
            Way::Request => unsafe {
                endpoint.send(at.peer(), Kind::PutSignal, &[bytes_of(&self.update())], mode)
            },
            Way::NicWrite => {
                let reached = endpoint.peers.network.as_ref().zip(at.on_network(offset));
                let (network, place) = reached.ok_or_else(|| unregistered(at.peer()))?;
                let word = [bytes_of(&value).into()];
                // SAFETY: so short a put is copied before it returns.
                let put = || unsafe { network.fabric.put(place, &word, None) };
                let posted = endpoint.retry(place.peer, put)?;
                ensure!(posted == Posted::Accepted, Intern, "the NIC cannot write a signal");
                Ok(())
            }
            // SAFETY: passed on from the caller.
            Way::NicAtomic => unsafe { Transfers::new(endpoint, at).add(offset, value) },
        }
    }
}

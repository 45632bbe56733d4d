//! Atomics on words, executed by whoever the memory's domain names.

use bytemuck::bytes_of;
use farside_core::{Error, Rank, Result, ensure, error};

use super::Transfers;
use crate::contract::Domain;
use crate::contract::{Atomic, AtomicOp, Completion, Posted};
use crate::endpoint::frame::{Kind, WordUpdate};
use crate::endpoint::peers::{Answer, CompletionMode};
use crate::endpoint::stall::Stall;

/// These keep no order by themselves: see [`Self::await_conflicts`].
impl Transfers<'_> {
    /// Applies an atomic. Unless `old` is null, `done` finishes when the word's former bytes are
    /// there. A NIC must have the operation, though a read may be an add.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn atomic(
        self,
        offset: usize,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        let post = || unsafe { self.try_atomic(offset, atomic, old, done) };
        self.endpoint.retry(self.memory.peer(), post).map(drop)
    }

    /// [`Self::atomic`], except that it answers [`Posted::Again`] instead of waiting.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn try_atomic(
        self,
        offset: usize,
        mut atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted> {
        let (at, peers, width) = (self.memory, &self.endpoint.peers, usize::from(atomic.width));
        at.check(offset, width)?;
        let aligned = (at.address() as usize + offset).is_multiple_of(width);
        ensure!(aligned, Intern, "an atomic at offset {offset} is misaligned");

        if let Some(base) = at.mapped_for_atomics() {
            // SAFETY: the word is mapped and aligned, and `old` is null or writable.
            unsafe { Atomic::store_value(old, atomic.width, atomic.execute(base.add(offset))) };
            return Ok(Posted::Accepted);
        }
        if at.domain() == Domain::Cpu {
            let update = WordUpdate::new(at.id(), offset, atomic);
            let mode = match old.is_null() {
                true => CompletionMode::ByFlush,
                false => CompletionMode::ByReply(Answer { to: old, len: width, done }),
            };
            // SAFETY: passed on from the caller.
            return unsafe { peers.try_send(at.peer(), Kind::Atomic, &[bytes_of(&update)], mode) };
        }
        let reached = peers.network.as_ref().zip(at.on_network(offset));
        let (network, place) = reached.ok_or_else(|| unregistered(at.peer()))?;
        let offered = |op| network.capabilities.atomics.has(op, width);
        if atomic.op == AtomicOp::Read && !offered(AtomicOp::Read) {
            let op = if offered(AtomicOp::Add) { AtomicOp::Add } else { AtomicOp::CompareSwap };
            atomic = Atomic { op, operand: 0, expected: 0, ..atomic };
        }
        ensure!(offered(atomic.op), Intern, "the NIC has no {width}-byte {:?}", atomic.op);
        // SAFETY: passed on from the caller.
        unsafe { network.fabric.atomic(place, atomic, old, done) }
    }

    /// Applies an atomic, waits for it, and returns the word's former value.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn fetch(self, offset: usize, atomic: Atomic) -> Result<u64> {
        let (mut old, owner) = ([0; 8], self.memory.peer());
        let describe = || Stall::new(format!("an atomic on the memory of rank {owner}"));
        // SAFETY: the buffer and the completion outlive the wait.
        self.endpoint.completing_as(describe, |done| unsafe {
            self.atomic(offset, atomic, old.as_mut_ptr(), Some(done))
        })?;
        // SAFETY: the buffer holds the widest word.
        Ok(unsafe { Atomic::load_value(old.as_ptr(), atomic.width) })
    }

    /// Adds to an 8-byte word, and waits for nothing. A flush covers it.
    ///
    /// # Safety
    /// See the type.
    pub unsafe fn add(self, offset: usize, value: u64) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.atomic(offset, Atomic::add(value), std::ptr::null_mut(), None) }
    }
}

#[cold]
pub(super) fn unregistered(owner: Rank) -> Error {
    error!(
        Other,
        "the NIC cannot reach this memory of rank {owner}, perhaps a mapped file; atomics on it \
         need FARSIDE_ATOMICS=cpu"
    )
}

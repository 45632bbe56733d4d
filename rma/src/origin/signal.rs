//! Puts with a signal.
//!
//! A signal is an ordinary atomic of the window. It passes the same gate in the same domain, so it
//! is atomic with accumulates on its word, bulk ones too. It never lands before its own data, but
//! says nothing of earlier puts.

use std::sync::Arc;

use farside_core::datatype::{Element, Run};
use farside_core::reduce::Op;
use farside_core::{Result, ensure, error};
use farside_fabrics::contract::{ALWAYS_COPIED, AtomicOp, Completion, Piece};
use farside_fabrics::endpoint::{Domain, Remote, SignalOp};

use super::Origin;
use crate::atomics::update::{Operands, Update};
use crate::buffer::{Buffer, Place, one_block};

use crate::properties::Flavour;
use crate::record::Taken;

/// An aligned 64-bit word that lies inside a target's memory.
pub(crate) struct SignalWord<'a> {
    memory: &'a Remote,
    /// In a dynamic window, the region that holds it.
    region: Option<Arc<Remote>>,
    pub(crate) offset: usize,
}

impl SignalWord<'_> {
    pub(crate) fn area(&self) -> &Remote {
        self.region.as_deref().unwrap_or(self.memory)
    }
}

#[inline(always)]
pub(crate) fn signal_update(op: SignalOp) -> Result<&'static Update> {
    Update::reduce(if op == SignalOp::Set { Op::Replace } else { Op::Sum }, Element::U64)
}

impl<'a> Origin<'a> {
    pub(crate) fn signal_word(&self, displacement: isize) -> Result<SignalWord<'a>> {
        let (target, rank) = (self.target, self.target.rank);
        let outside =
            || error!(RmaRange, "a signal at {displacement} is not in the window of rank {rank}");
        let at = target.offset_of(displacement).ok_or_else(outside)? as usize;
        let is_dynamic = self.members.flavour == Flavour::Dynamic;
        let region = is_dynamic.then(|| self.members.region(target, at as u64)).transpose()?;
        let offset = at - region.as_ref().map_or(0, |region| region.address() as usize);
        let word = SignalWord { memory: &target.memory, region, offset };
        if word.area().size().saturating_sub(offset) < 8 {
            return Err(outside());
        }
        let aligned = (word.area().address() + offset as u64).is_multiple_of(8);
        ensure!(aligned, Disp, "the signal at {displacement} is not aligned to 8 bytes");
        Ok(word)
    }

    /// [`Self::put`], such that a later signal in `flags` cannot land before the data.
    ///
    /// # Safety
    /// As for [`Self::put`].
    pub(crate) unsafe fn put_ahead_of(
        &self,
        flags: &Remote,
        origin: Buffer,
        place: Place,
    ) -> Result<()> {
        let Self { members, target, .. } = *self;
        let in_order = target.is_synchronous() && flags.mapped_for_atomics().is_some();
        let block = one_block(origin, place).filter(|_| !in_order && members.check.is_none());
        let Some((start, _, len)) = block.filter(|&(start, _, len)| len != 0 && !start.is_null())
        else {
            // SAFETY: passed on from the caller.
            unsafe { self.put(origin, place) }?;
            if !in_order {
                members.flush(target)?;
            }
            return members.checked(|check| {
                let runs = self.runs_of(place, place.datatype.layout(), origin.len());
                runs.map_or(Ok(()), |runs| check.precede_signal(target.peer(), runs))
            });
        };
        let mut walk = self.walk(place, place.datatype.layout(), 1)?;
        let posted = self.record("put", len, || {
            walk.advance(len, |mut section, before| {
                let (area, start) = (section.area, start.wrapping_add(before));
                // SAFETY: the caller vouches for the origin. A contiguous section is one block.
                section.for_each_block(section.len, |offset, len| unsafe {
                    self.put_block_ahead_of(flags, area, offset, Piece { start, len }, None)
                })
            })
        });
        if len > ALWAYS_COPIED {
            target.note_borrowed_buffer();
        }
        posted
    }

    /// # Safety
    /// The block fits the area at `offset`, and stays readable until `done` or a flush finishes.
    pub(crate) unsafe fn put_block_ahead_of(
        &self,
        flags: &Remote,
        area: &Remote,
        offset: usize,
        from: Piece,
        done: Option<&Completion>,
    ) -> Result<()> {
        self.took(|| Taken::direct(area));
        // SAFETY: passed on from the caller.
        unsafe { self.data(area).put_ahead_of(flags, offset, &[from], done) }
    }

    /// The bytes of a word of `area`, as the checker names them.
    pub(crate) fn word_at(&self, area: &Remote, offset: usize) -> Run {
        let start = if self.members.flavour == Flavour::Dynamic { area.address() } else { 0 };
        Run::block(start as isize + offset as isize, 8)
    }

    /// Updates a signal word, and wakes its owner if that is cheap.
    ///
    /// # Safety
    /// An aligned word lies at `offset` of `area`, which is memory of the target in this window.
    pub(crate) unsafe fn signal(
        &self,
        area: &Remote,
        offset: usize,
        op: SignalOp,
        value: u64,
    ) -> Result<()> {
        let (endpoint, peer) = (self.endpoint(), self.target.peer());
        self.members.checked(|check| check.signal(peer, self.word_at(area, offset)))?;
        let nic_lacks_swap = area.domain() == Domain::Nic
            && endpoint.network().is_some_and(|nic| !nic.atomics.has(AtomicOp::Swap, 8));
        if op == SignalOp::Set && nic_lacks_swap {
            // SAFETY: passed on from the caller.
            return unsafe { self.set_by_compare_swap(area, offset, value) };
        }
        self.is_prompt.set(true);
        let operands =
            Operands { operand: (&raw const value).cast(), result: std::ptr::null_mut() };
        // SAFETY: the caller vouches for the word, and the operand is copied.
        unsafe { self.update_at(area, offset, signal_update(op)?, operands, None) }?;
        // An agent rings the doorbell itself, and a NIC cannot.
        if area.mapped_for_atomics().is_some() { endpoint.ring(peer) } else { Ok(()) }
    }

    /// A plain write could be undone by an add that the NIC is in the middle of. Signals mostly
    /// count up by one, so the first guess is mostly right and this takes one round trip.
    ///
    /// # Safety
    /// As for [`Self::signal`].
    unsafe fn set_by_compare_swap(&self, area: &Remote, offset: usize, value: u64) -> Result<()> {
        let (update, mut guess) = (Update::compare_swap(Element::U64)?, value.wrapping_sub(1));
        loop {
            let (pair, mut found) = ([value, guess], 0u64);
            let operands =
                Operands { operand: pair.as_ptr().cast(), result: (&raw mut found).cast() };
            // SAFETY: the caller vouches for the word, and `found` outlives `completing`.
            self.endpoint().completing(|done| unsafe {
                self.update_at(area, offset, update, operands, Some(done))
            })?;
            if found == guess {
                return Ok(());
            }
            guess = found;
        }
    }
}

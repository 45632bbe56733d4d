//! Notified access: a put, and then an update of a word that tells the target of it.
//!
//! A signal is an ordinary atomic of the window. It passes the same gate in the same domain, so it
//! is atomic with accumulates on its word, bulk ones too. It never lands before its own data, but
//! says nothing of earlier puts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::datatype::{Datatype, Element, Run};
use farside_core::reduce::Op;
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::contract::{ALWAYS_COPIED, AtomicOp, Piece};
use farside_fabrics::endpoint::{Awaiting, Domain, Remote, SignalOp, Stall};

use crate::atomics::{Operands, Update};
use crate::check::Effect;
use crate::record::Traffic;
use crate::transfer::one_block;
use crate::window::Target;
use crate::{Buffer, Flavour, Place, Window};

/// An update of an aligned 64-bit word of the target.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    /// Where the word is, in the target's units. In a dynamic window, its address.
    pub displacement: isize,
    /// What to do to it.
    pub op: SignalOp,
    /// The value to store or add.
    pub value: u64,
}

/// How a word is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `word == value`
    Equal,
    /// `word != value`
    NotEqual,
    /// `word > value`
    Greater,
    /// `word >= value`
    GreaterOrEqual,
    /// `word < value`
    Less,
    /// `word <= value`
    LessOrEqual,
}

impl Comparison {
    /// Whether `word` stands in this relation to `value`.
    #[inline]
    pub fn holds<T: Ord>(self, word: T, value: T) -> bool {
        match self {
            Self::Equal => word == value,
            Self::NotEqual => word != value,
            Self::Greater => word > value,
            Self::GreaterOrEqual => word >= value,
            Self::Less => word < value,
            Self::LessOrEqual => word <= value,
        }
    }

    /// As C writes it.
    pub fn sign(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }
}

/// An aligned 64-bit word that lies inside a target's memory.
struct Word<'a> {
    target: &'a Target,
    /// In a dynamic window, the region that holds it.
    region: Option<Arc<Remote>>,
    offset: usize,
}

impl Word<'_> {
    fn area(&self) -> &Remote {
        self.region.as_deref().unwrap_or(&self.target.memory)
    }

    /// Reads a word of this rank, and sees the data of every signal in its value.
    fn load(&self) -> u64 {
        let base = self.area().mapped().expect("a rank maps its own memory");
        // SAFETY: the word is aligned and in the window. Acquire: pairs with the signal.
        unsafe { AtomicU64::from_ptr(base.add(self.offset).cast()) }.load(Ordering::Acquire)
    }
}

impl Window {
    /// [`Self::put`], and then a signal to the same rank. Whoever sees the signal sees this data.
    /// Both travel at once, in any epoch, and are completed like any other operation.
    ///
    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn put_signal(&self, origin: Buffer, place: Place, signal: Signal) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.put_signal_in(self, origin, place, signal) }
    }

    /// [`Self::put_signal`] whose word is in `flags`, a window with the same ranks.
    ///
    /// # Safety
    /// As for [`Self::put`].
    pub unsafe fn put_signal_in(
        &self,
        flags: &Self,
        origin: Buffer,
        place: Place,
        signal: Signal,
    ) -> Result<()> {
        let target = self.accessible(place.rank)?;
        let word = flags.word(flags.accessible(place.rank)?, signal.displacement)?;
        ensure!(
            Arc::ptr_eq(&self.runtime, &flags.runtime) && word.target.peer() == target.peer(),
            Rank,
            "rank {} is not the same process in the window and in its signals",
            place.rank
        );
        let in_order = target.synchronous && word.target.synchronous;
        let block = one_block(origin, place).filter(|_| !in_order && self.check.is_none());
        if let Some((start, _, len)) = block.filter(|&(start, _, len)| len != 0 && !start.is_null())
        {
            let mut walk = self.walk(target, place, place.datatype.layout(), 1)?;
            let mut post = || {
                walk.advance(len, |mut section, before| {
                    let (area, start) = (section.area, start.wrapping_add(before));
                    section.for_each_block(section.len, |offset, len| {
                        let from = &[Piece { start, len }];
                        // SAFETY: the caller vouches for the origin. A contiguous section is one block.
                        unsafe {
                            self.endpoint().put_ahead_of(word.area(), area, offset, from, None)
                        }
                    })
                })
            };
            let posted = match self.observed {
                true => self.record(Traffic::new(Effect::PUT, None, place, len), post),
                false => post(),
            };
            if len > ALWAYS_COPIED {
                target.note_borrowing();
            }
            posted?;
        } else {
            // SAFETY: passed on from the caller.
            unsafe { self.put(origin, place) }?;
            if !in_order {
                self.flush_target(target)?;
            }
            self.checked(|check| {
                let len = origin.count * origin.datatype.size();
                let runs = self.runs_of(target, place, place.datatype.layout(), len);
                runs.map_or(Ok(()), |runs| check.reveal(target.peer(), runs))
            })?;
        }
        flags.raise_word(&word, signal)
    }

    /// A signal with no data.
    pub fn signal(&self, rank: Rank, signal: Signal) -> Result<()> {
        let target = self.accessible(rank)?;
        self.raise_word(&self.word(target, signal.displacement)?, signal)
    }

    #[inline]
    fn raise_word(&self, word: &Word, Signal { displacement, op, value }: Signal) -> Result<()> {
        // SAFETY: the word is aligned and in its area.
        let raise = || unsafe { self.raise(word.target, word.area(), word.offset, op, value) };
        if !self.observed {
            return raise();
        }
        let (rank, datatype) = (word.target.rank, Datatype::of(Element::U64));
        let (place, action) =
            (Place { rank, displacement, count: 1, datatype }, Some(as_update(op)?.action));
        self.record(Traffic { call: "signal", place, bytes: 8, action }, raise)
    }

    /// The value of this rank's signal word. Like the waits, it needs no epoch.
    pub fn read_signal(&self, displacement: isize) -> Result<u64> {
        Ok(self.word(self.target(self.rank())?, displacement)?.load())
    }

    /// The value of this rank's signal word, if it compares so with `value`. If not, this makes
    /// progress, so a loop of tests ends.
    pub fn test_signal(
        &self,
        displacement: isize,
        comparison: Comparison,
        value: u64,
    ) -> Result<Option<u64>> {
        let seen = self.read_signal(displacement)?;
        if comparison.holds(seen, value) {
            return Ok(Some(seen));
        }
        self.endpoint().progress_or_yield();
        self.endpoint().check_health().map(|()| None)
    }

    /// Waits until this rank's signal word compares so with `value`, and returns what it held then.
    pub fn wait_signal(
        &self,
        displacement: isize,
        comparison: Comparison,
        value: u64,
    ) -> Result<u64> {
        let word = self.word(self.target(self.rank())?, displacement)?;
        let mut seen = 0;
        let holds = || {
            seen = word.load();
            comparison.holds(seen, value)
        };
        self.endpoint().waiter(Awaiting::Memory).until(holds, || {
            let (sign, now) = (comparison.sign(), word.load());
            Stall::new(format!(
                "its signal at {displacement} in {self} to be {sign} {value}: it is {now}"
            ))
        })?;
        Ok(seen)
    }

    fn word<'a>(&self, target: &'a Target, displacement: isize) -> Result<Word<'a>> {
        let rank = target.rank;
        let outside =
            || error!(RmaRange, "a signal at {displacement} is not in the window of rank {rank}");
        let at = target.offset_of(displacement).ok_or_else(outside)? as usize;
        let region = (self.flavour() == Flavour::Dynamic).then(|| self.region(target, at as u64));
        let region = region.transpose()?;
        let offset = at - region.as_ref().map_or(0, |region| region.address() as usize);
        let word = Word { target, region, offset };
        if word.area().size().saturating_sub(offset) < 8 {
            return Err(outside());
        }
        let aligned = (word.area().address() + offset as u64).is_multiple_of(8);
        ensure!(aligned, Disp, "the signal at {displacement} is not aligned to 8 bytes");
        Ok(word)
    }

    /// Updates a signal word, and wakes its owner if that is cheap.
    ///
    /// # Safety
    /// An aligned word lies at `offset` of `area`, which is memory of `target` in this window.
    pub(crate) unsafe fn raise(
        &self,
        target: &Target,
        area: &Remote,
        offset: usize,
        op: SignalOp,
        value: u64,
    ) -> Result<()> {
        self.checked(|check| {
            let start = if self.flavour() == Flavour::Dynamic { area.address() } else { 0 };
            let word = Run::block(start as isize + offset as isize, 8);
            check.announce_signalled(target.peer(), Effect::SIGNAL, word)
        })?;
        let endpoint = self.endpoint();
        let nic_lacks_swap = area.domain() == Domain::Nic
            && endpoint.network().is_some_and(|nic| !nic.atomics.has(AtomicOp::Swap, 8));
        if op == SignalOp::Set && nic_lacks_swap {
            // SAFETY: passed on from the caller.
            return unsafe { self.set_by_compare_swap(target, area, offset, value) };
        }
        let operands =
            Operands { operand: (&raw const value).cast(), result: std::ptr::null_mut() };
        // SAFETY: the caller vouches for the word, and the operand is copied.
        unsafe { self.update_at(target, area, offset, as_update(op)?, operands, None) }?;
        // An agent rings the bell itself, and a NIC cannot.
        if area.mapped_for_atomics().is_some() { endpoint.ring(target.peer()) } else { Ok(()) }
    }

    /// A plain write could be undone by an add that the NIC is in the middle of. Signals mostly
    /// count up by one, so the first guess is mostly right and this takes one round trip.
    ///
    /// # Safety
    /// As for [`Self::raise`].
    unsafe fn set_by_compare_swap(
        &self,
        target: &Target,
        area: &Remote,
        offset: usize,
        value: u64,
    ) -> Result<()> {
        let update = Update::compare_swap(Element::U64)?;
        let mut guess = value.wrapping_sub(1);
        loop {
            let (pair, mut found) = ([value, guess], 0u64);
            let operands =
                Operands { operand: pair.as_ptr().cast(), result: (&raw mut found).cast() };
            // SAFETY: the caller vouches for the word, and `found` outlives `completing`.
            self.endpoint().completing(|done| unsafe {
                self.update_at(target, area, offset, update, operands, Some(done))
            })?;
            if found == guess {
                return Ok(());
            }
            guess = found;
        }
    }
}

#[inline(always)]
pub(crate) fn as_update(op: SignalOp) -> Result<Update> {
    Update::reduce(if op == SignalOp::Set { Op::Replace } else { Op::Sum }, Element::U64)
}

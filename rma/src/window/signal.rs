//! Notified access: a put, and then an update of a word that tells the target of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::{Rank, Result, ensure};
use farside_fabrics::endpoint::{Awaiting, SignalOp, Stall};

use super::Window;
use crate::buffer::{Buffer, Place};
use crate::origin::{Origin, SignalWord};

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
        self.general(place.rank, |data| {
            flags.general(place.rank, |flag| {
                let word = flag.signal_word(signal.displacement)?;
                ensure!(
                    Arc::ptr_eq(self.runtime(), flags.runtime())
                        && flag.target.peer() == data.target.peer(),
                    Rank,
                    "rank {} is not the same process in the window and in its signals",
                    place.rank
                );
                // SAFETY: passed on from the caller.
                unsafe { data.put_ahead_of(word.area(), origin, place) }?;
                send(flag, &word, signal)
            })
        })
    }

    /// A signal with no data.
    pub fn signal(&self, rank: Rank, signal: Signal) -> Result<()> {
        self.general(rank, |flag| send(flag, &flag.signal_word(signal.displacement)?, signal))
    }

    /// The value of this rank's signal word. Like the waits, it needs no epoch.
    pub fn read_signal(&self, displacement: isize) -> Result<u64> {
        let word = self.own_word(displacement)?;
        let seen = load(&word);
        self.note_seen(&word).map(|()| seen)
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
        self.members().endpoint().progress_or_yield();
        self.check_whole().map(|()| None)
    }

    /// Waits until this rank's signal word compares so with `value`, and returns what it held then.
    pub fn wait_signal(
        &self,
        displacement: isize,
        comparison: Comparison,
        value: u64,
    ) -> Result<u64> {
        let word = self.own_word(displacement)?;
        let mut seen = 0;
        let holds = || {
            seen = load(&word);
            comparison.holds(seen, value)
        };
        self.members().endpoint().waiter(Awaiting::Memory).until_checked(
            holds,
            || self.check_whole(),
            || {
                let (sign, now) = (comparison.sign(), load(&word));
                Stall::new(format!(
                    "its signal at {displacement} in {self} to be {sign} {value}: it is {now}"
                ))
            },
        )?;
        self.note_seen(&word).map(|()| seen)
    }

    fn note_seen(&self, word: &SignalWord) -> Result<()> {
        self.members().checked(|check| {
            let own = Origin::new(self.members(), self.members().target(self.rank())?);
            check.note_seen(own.word_at(word.area(), word.offset))
        })
    }

    fn own_word(&self, displacement: isize) -> Result<SignalWord<'_>> {
        Origin::new(self.members(), self.members().target(self.rank())?).signal_word(displacement)
    }
}

fn send(origin: &Origin, word: &SignalWord, Signal { op, value, .. }: Signal) -> Result<()> {
    // SAFETY: a signal word is aligned and in its area.
    origin.record("signal", 8, || unsafe { origin.signal(word.area(), word.offset, op, value) })
}

/// Reads a word of this rank, and sees the data of every signal in its value.
fn load(word: &SignalWord) -> u64 {
    let base = word.area().mapped().expect("a rank maps its own memory");
    // SAFETY: the word is aligned and in the window. Acquire: pairs with the signal.
    unsafe { AtomicU64::from_ptr(base.add(word.offset).cast()) }.load(Ordering::Acquire)
}

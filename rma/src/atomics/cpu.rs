//! Updates in the CPUs' domain: by the origin where the memory is mapped, else by the agent.

use std::convert::Infallible;
use std::ops::Range;

use farside_core::datatype::{Cursor, Run};
use farside_core::reduce::WordUpdate;

use super::gate::Gate;
use super::pieces::Router;
use super::route::{Decision, Executor, LockCause, MOST_CPU_WORDS, Route, decide};
use super::slots::Slots;
use super::stripes::Stripes;
use super::update::{Operands, Update};
use crate::control::Geometry;

/// An update that holds several stripes lets others in after this many bytes.
const LONGEST_HOLD: usize = 64 << 10;

/// A target's memory, and the gate to it, as this process maps them.
#[derive(Clone, Copy)]
pub(crate) struct MappedMemory<'a> {
    pub(crate) gate: Gate<'a>,
    pub(crate) geometry: Geometry,
    /// What offsets count from. Within a page, it is the same in the target's process.
    pub(crate) base: *mut u8,
    pub(crate) slots: &'a Slots,
}

impl MappedMemory<'_> {
    /// Updates `count` neighbouring elements, at least one, if they are words and that needs no lock.
    ///
    /// # Safety
    /// They are in the memory, and the operands are valid for them.
    #[inline(always)]
    pub(crate) unsafe fn try_words(
        self,
        update: &Update,
        offset: usize,
        count: usize,
        operands: Operands,
    ) -> Option<()> {
        let (first, on_word, width) =
            (self.base.wrapping_add(offset), update.on_word?, update.width);
        if count > MOST_CPU_WORDS || first.addr() & (width - 1) != 0 {
            return None;
        }
        let stripe = self.geometry.sole_stripe_of(offset, offset + (count - 1) * width)?;
        self.gate.word_if_open(
            stripe,
            self.slots.find()?,
            #[inline(always)]
            // SAFETY: the caller vouches for the elements, which are words, and for the operands.
            || unsafe { each_word(on_word, width, first, count, operands) },
        )
    }

    /// Runs an `atomic` of the caller's on the element at `offset`, on the terms of [`Self::try_words`].
    #[inline(always)]
    pub(crate) fn try_word(
        self,
        update: &Update,
        offset: usize,
        atomic: impl FnOnce(),
    ) -> Option<()> {
        update.on_word.filter(|_| self.address(offset) & (update.width as u64 - 1) == 0)?;
        self.gate.word_if_open(self.geometry.stripe_of(offset), self.slots.find()?, atomic)
    }

    /// Updates the elements of `run`, and returns the route of the first.
    ///
    /// # Safety
    /// They are in the memory, and the operands are valid for them.
    #[inline]
    pub(crate) unsafe fn update(self, update: &Update, run: Run, operands: Operands) -> Decision {
        let offset = run.offset as usize;
        let stripe = self.geometry.sole_stripe_of(offset, offset + run.len - update.width);
        let Some(stripe) = stripe.filter(|_| run.count == 1) else {
            // SAFETY: passed on from the caller.
            return unsafe { self.update_pieces(update, run, operands) };
        };
        let (address, count) = (self.address(offset), update.element.count_in(run.len));
        let decision = decide(update.action, update.element, address, count, Executor::Cpu);
        let has_words = Executor::Cpu.is_word(address, update.width);
        // SAFETY: passed on from the caller.
        unsafe { self.update_in(stripe, (decision.route, has_words), update, run, operands) };
        decision
    }

    /// Updates the next `len` bytes of a cursor, whose offsets count from `shift` and stay within
    /// `bounds`, and returns the route of the first element.
    ///
    /// # Safety
    /// As for [`Self::update`].
    pub(crate) unsafe fn update_ahead(
        self,
        update: &Update,
        (cursor, shift, len): (&mut Cursor, isize, usize),
        bounds: Range<usize>,
        operands: Operands,
    ) -> Decision {
        let run = cursor.next_run(len).expect("the cursor has `len` bytes left");
        let shifted = |run: Run| Run { offset: run.offset.wrapping_add(shift), ..run };
        let (granule, mut done) = (self.geometry.granule_shift, run.bytes());
        let granules = ((bounds.end - 1) >> granule) - (bounds.start >> granule) + 1;
        let stripes = Stripes::consecutive(self.geometry.stripe_of(bounds.start), granules);
        // Many short runs share one taking of all the locks that any of them might need.
        let is_scattered =
            done < len && len > MOST_CPU_WORDS * update.width && len / done >= stripes.len();
        let (base, most) =
            (self.base.wrapping_offset(shift), LONGEST_HOLD - LONGEST_HOLD % update.width);
        // SAFETY: the caller vouches for the elements, and the gate keeps other updates out.
        unsafe {
            if !is_scattered {
                let first = self.update(update, shifted(run), operands);
                cursor.for_each_run(len - done, |run, before| {
                    _ = self.update(update, shifted(run), operands.after(done + before))
                });
                return first;
            }
            let mut first = Some(run);
            while let step @ 1.. = most.min(len - done) {
                self.gate.locked_all(
                    stripes.iter(),
                    self.slots.holder,
                    update.on_word.is_some(),
                    || {
                        first.take().inspect(|&run| update.apply(base, run, operands));
                        update.apply_ahead(base, cursor, step, operands.after(done));
                    },
                );
                done += step;
            }
        }
        Decision { route: Route::Locked, cause: Some(LockCause::LongRun) }
    }

    /// # Safety
    /// As for [`Self::update`].
    #[inline(never)]
    unsafe fn update_pieces(self, update: &Update, run: Run, operands: Operands) -> Decision {
        let (geometry, address) = (self.geometry, self.address(0));
        let router = Router { executor: Executor::Cpu, geometry, address };
        let Ok(first) = router.cut::<Infallible>(update, run, operands, |it| {
            // SAFETY: the caller vouches for the piece.
            unsafe {
                self.update_in(it.stripe, (it.route, it.has_words), update, it.run, it.operands)
            };
            Ok(())
        });
        first
    }

    /// # Safety
    /// As for [`Self::update`]. Unless the route is locked, the run is one block of words.
    #[inline(always)]
    unsafe fn update_in(
        self,
        stripe: usize,
        (route, has_words): (Route, bool),
        update: &Update,
        run: Run,
        operands: Operands,
    ) {
        let Some(on_word) = update.on_word.filter(|_| route != Route::Locked) else {
            // SAFETY: the caller vouches for the run, and the gate keeps other updates out.
            let apply = || unsafe { update.apply(self.base, run, operands) };
            return self.gate.locked(stripe, self.slots.holder, has_words, apply);
        };
        let (first, count) =
            (self.base.wrapping_offset(run.offset), run.len >> update.width.ilog2());
        // SAFETY: the caller vouches for the words, and for the operands.
        let atomics = || unsafe { each_word(on_word, update.width, first, count, operands) };
        self.gate.word(stripe, self.slots.holder, self.slots.find_or_take(), atomics);
    }

    #[inline(always)]
    fn address(self, offset: usize) -> u64 {
        self.base.wrapping_add(offset).addr() as u64
    }
}

/// # Safety
/// `count` aligned words of this width start at `first`, and the operands are valid for them.
#[inline(always)]
unsafe fn each_word(
    on_word: WordUpdate,
    width: usize,
    first: *mut u8,
    count: usize,
    operands: Operands,
) {
    for at in (0..count).map(|index| index * width) {
        let Operands { operand, result } = operands.after(at);
        // SAFETY: passed on from the caller.
        unsafe { on_word(first.add(at), operand, result) };
    }
}

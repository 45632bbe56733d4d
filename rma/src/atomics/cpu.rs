//! Updates in the CPUs' domain: by the origin where the memory is mapped, else by the agent.

use std::convert::Infallible;

use farside_core::datatype::Run;
use farside_fabrics::contract::Atomic;

use super::gate::Gate;
use super::pieces::Terrain;
use super::route::{Executor, Route, route};
use super::seats::Seats;
use super::{Operands, Update};
use crate::control::Geometry;

/// A target's memory, and the gate to it, as this process maps them.
#[derive(Clone, Copy)]
pub(crate) struct MappedMemory<'a> {
    pub(crate) gate: Gate<'a>,
    pub(crate) geometry: Geometry,
    /// What offsets count from. Within a page, it is the same in the target's process.
    pub(crate) base: *mut u8,
    pub(crate) seats: &'a Seats,
}

impl MappedMemory<'_> {
    /// Updates the one element at `offset` if it is word class, and says whether it was.
    ///
    /// # Safety
    /// The element is in the memory, and the operands are valid for it.
    #[inline(always)]
    pub(crate) unsafe fn update_word(
        self,
        update: Update,
        offset: usize,
        operands: Operands,
    ) -> bool {
        let Some(route) = self.word_route(update, offset, 1) else { return false };
        // SAFETY: the caller vouches for the element, which is a word, and for the operands.
        let atomic = || unsafe { self.execute(update, route, offset, operands) };
        self.gate.word(self.geometry.stripe_of(offset), self.seats.find_or_take(), atomic);
        true
    }

    /// Updates `count` neighbouring elements, at least one, if that needs no lock and one stripe.
    ///
    /// # Safety
    /// The elements are in the memory, and the operands are valid for them.
    #[inline(always)]
    pub(crate) unsafe fn update_words_if_open(
        self,
        update: Update,
        offset: usize,
        count: usize,
        operands: Operands,
    ) -> Option<()> {
        let (route, width) = (self.word_route(update, offset, count)?, update.width());
        self.gate.word_if_open(
            self.geometry.sole_stripe_of(offset, offset + (count - 1) * width)?,
            self.seats.find()?,
            // SAFETY: the caller vouches for the elements, which are words, and for the operands.
            #[inline(always)]
            || unsafe { self.execute_each(update, route, offset, count, operands) },
        )
    }

    #[inline(always)]
    fn word_route(self, update: Update, offset: usize, count: usize) -> Option<Route> {
        let route =
            route(update.action, update.element, self.address(offset), count, Executor::Cpu);
        (route != Route::Locked).then_some(route)
    }

    #[inline(always)]
    fn address(self, offset: usize) -> u64 {
        self.base.wrapping_add(offset).addr() as u64
    }

    /// # Safety
    /// As for [`Self::execute`], for `count` neighbouring words.
    #[inline(always)]
    unsafe fn execute_each(
        self,
        update: Update,
        route: Route,
        offset: usize,
        count: usize,
        operands: Operands,
    ) {
        for at in (0..count).map(|index| index * update.width()) {
            // SAFETY: passed on from the caller.
            unsafe { self.execute(update, route, offset + at, operands.after(at)) }
        }
    }

    /// # Safety
    /// An aligned word of the memory is at `offset`, and the operands are valid for it.
    #[inline(always)]
    unsafe fn execute(self, update: Update, route: Route, offset: usize, operands: Operands) {
        let (word, width) = (self.base.wrapping_add(offset), update.width() as u8);
        // SAFETY: passed on from the caller.
        unsafe {
            let old = if let Route::Native(op) = route {
                update.as_atomic(op, operands.operand).execute(word)
            } else {
                let guess = Atomic { width, ..Atomic::READ }.execute(word);
                let Ok(old) = update.by_cas_loop::<Infallible>(
                    operands.operand,
                    guess,
                    #[inline(always)]
                    |atomic| Ok(atomic.execute(word)),
                );
                old
            };
            Atomic::store_value(operands.result, width, old);
        }
    }

    /// Updates the elements of `run`.
    ///
    /// # Safety
    /// They are in the memory, and the operands are valid for them.
    pub(crate) unsafe fn update(self, update: Update, run: Run, operands: Operands) {
        let (offset, width) = (run.offset as usize, update.width());
        let stripe = self.geometry.sole_stripe_of(offset, offset + run.len - width);
        let Some(stripe) = stripe.filter(|_| run.count == 1) else {
            // SAFETY: passed on from the caller.
            return unsafe { self.update_pieces(update, run, operands) };
        };
        let count = update.element.count_in(run.len);
        if let Some(route) = self.word_route(update, offset, count) {
            // SAFETY: the caller vouches for the elements, which are words, and for the operands.
            let atomics = || unsafe { self.execute_each(update, route, offset, count, operands) };
            self.gate.word(stripe, self.seats.find_or_take(), atomics);
        } else {
            let has_words = Executor::Cpu.is_word(self.address(offset), width);
            // SAFETY: the caller vouches for the run, and the gate keeps other updates out.
            self.gate
                .locked(stripe, has_words, || unsafe { update.apply(self.base, run, operands) });
        }
    }

    /// # Safety
    /// As for [`Self::update`].
    #[inline(never)]
    unsafe fn update_pieces(self, update: Update, run: Run, operands: Operands) {
        let Self { gate, geometry, base, .. } = self;
        let terrain = Terrain { executor: Executor::Cpu, geometry, address: self.address(0) };
        let Ok(()) = terrain.cut::<Infallible>(update, run, operands, |piece| {
            if piece.route == Route::Locked {
                // SAFETY: the caller vouches for the piece, and the gate keeps other updates out.
                let apply = || unsafe { update.apply(base, piece.run, piece.operands) };
                gate.locked(piece.stripe, piece.has_words, apply);
            } else {
                // SAFETY: the caller vouches for the piece.
                unsafe { self.update_word(update, piece.run.offset as usize, piece.operands) };
            }
            Ok(())
        });
    }
}

//! The way of every operation while something watches: see `Settings::is_observed`.
//!
//! The express lanes are shut then, so each operation reaches a general method. That tests
//! `Window::observed` once, and comes here.

use farside_core::datatype::{Datatype, Layout, Run};
use farside_core::reduce::Op;
use farside_core::{Rank, Result};

use crate::atomics::{Operands, Update};
use crate::check::{Effect, Lent, Operation};
use crate::record::Traffic;
use crate::window::Target;
use crate::{Action, Buffer, Place, Window};

/// An operation on the first `len` bytes of a place.
struct Observed<'a> {
    effect: Effect,
    action: Option<Action>,
    place: Place<'a>,
    layout: &'a Layout,
    len: usize,
    lent: Lent<'a>,
}

/// Each takes the arguments of an operation and `start`, which performs it.
///
/// # Safety
/// For each, as for that operation.
impl Window {
    #[cold]
    pub(crate) unsafe fn observe_transfer(
        &self,
        effect: Effect,
        origin: Buffer,
        place: Place,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let layout = place.datatype.layout();
        let len = match effect.writes {
            true => origin.count.saturating_mul(origin.datatype.size()),
            false => place.count.saturating_mul(layout.size()),
        };
        let lent = [Some(origin), None];
        // SAFETY: passed on from the caller.
        unsafe { self.observe(Observed { effect, action: None, place, layout, len, lent }, start) }
    }

    #[cold]
    pub(crate) unsafe fn observe_items(
        &self,
        [origin, result]: Lent,
        place: Place,
        op: Op,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let size_of =
            |count: usize, it: &Datatype| count.saturating_mul(it.element_layout().size());
        let origin = origin.filter(|_| op != Op::NoOp);
        let updated = origin.map_or(0, |it| size_of(it.count, it.datatype));
        let fetches = result.is_some();
        let effect = Effect { writes: updated != 0, fetches, element: place.datatype.element() };
        let len = if fetches { size_of(place.count, place.datatype) } else { updated };
        let (layout, lent) = (place.datatype.element_layout(), [origin, result]);
        // SAFETY: passed on from the caller.
        unsafe {
            self.observe(
                Observed { effect, action: Some(Action::Reduce(op)), place, layout, len, lent },
                start,
            )
        }
    }

    #[cold]
    pub(crate) unsafe fn observe_element(
        &self,
        update: Update,
        (rank, displacement): (Rank, isize),
        operands: Operands,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (effect, datatype) = (update.effect(operands), Datatype::of(update.element));
        let one = |base: *mut u8| (!base.is_null()).then_some(Buffer { base, count: 1, datatype });
        // The operands of a compare-and-swap are the library's own copy.
        let is_lent = effect.writes && update.action != Action::CompareSwap;
        let lent = [one(operands.operand.cast_mut()).filter(|_| is_lent), one(operands.result)];
        let place = Place { rank, displacement, count: 1, datatype };
        let (layout, len) = (datatype.element_layout(), update.width());
        // SAFETY: passed on from the caller.
        unsafe {
            self.observe(
                Observed { effect, action: Some(update.action), place, layout, len, lent },
                start,
            )
        }
    }

    unsafe fn observe(
        &self,
        Observed { effect, action, place, layout, len, lent }: Observed,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = || self.record(Traffic::new(effect, action, place, len), start);
        let Some(check) = &self.check else { return start() };
        // This may take a lock or wait for a post, which orders the operation.
        let target = self.accessible(place.rank)?;
        let Some(runs) = self.runs_of(target, place, layout, len) else { return start() };
        let lent = if self.hints.lends_buffers { lent } else { Lent::default() };
        let operation = Operation { target: target.peer(), effect, runs, lent, blocks: false };
        // SAFETY: the hint extends the caller's promise to the operation's completion.
        unsafe { check.perform(operation, start) }
    }

    /// The first `len` bytes of a place, unless there are none or the operation will be refused.
    pub(crate) fn runs_of(
        &self,
        target: &Target,
        place: Place,
        layout: &Layout,
        len: usize,
    ) -> Option<Vec<Run>> {
        let fits = (1..=place.count.checked_mul(layout.size())?).contains(&len);
        let is_valid = fits && self.walk(target, place, layout, 1).is_ok();
        let origin = target.offset_of(place.displacement).filter(|_| is_valid)?;
        Some(Operation::runs(layout.cursor(place.count), origin, len))
    }
}

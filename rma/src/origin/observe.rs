//! Showing an operation to the checker and the recorder.

use farside_core::Result;
use farside_core::datatype::{Datatype, Layout, Run};
use farside_core::reduce::Op;

use super::Origin;
use crate::atomics::update::{Operands, Update};
use crate::buffer::{Buffer, Place};
use crate::check::{Effect, Operation, OriginBuffers, runs};
use crate::record::Path;

/// An operation on the first `len` bytes of a place.
pub(super) struct Observed<'a> {
    call: &'static str,
    effect: Effect,
    place: Place<'a>,
    layout: &'a Layout,
    len: usize,
    buffers: OriginBuffers<'a>,
}

impl<'a> Observed<'a> {
    pub(super) fn transfer(effect: Effect, origin: Buffer<'a>, place: Place<'a>) -> Self {
        let layout = place.datatype.layout();
        let (call, len) = match effect.writes {
            true => ("put", origin.count.saturating_mul(origin.datatype.size())),
            false => ("get", place.count.saturating_mul(layout.size())),
        };
        let buffers = if effect.writes { [Some(origin), None] } else { [None, Some(origin)] };
        Self { call, effect, place, layout, len, buffers }
    }

    pub(super) fn items([origin, result]: OriginBuffers<'a>, place: Place<'a>, op: Op) -> Self {
        let size_of =
            |count: usize, it: &Datatype| count.saturating_mul(it.element_layout().size());
        let origin = origin.filter(|_| op != Op::NoOp);
        let updated = origin.map_or(0, |it| size_of(it.count, it.datatype));
        let fetches = result.is_some();
        let effect = Effect { writes: updated != 0, fetches, element: place.datatype.element() };
        let len = if fetches { size_of(place.count, place.datatype) } else { updated };
        let (call, layout) = (Update::name_of_reduction(fetches), place.datatype.element_layout());
        Self { call, effect, place, layout, len, buffers: [origin, result] }
    }

    /// The place is given in bytes.
    pub(super) fn array(update: &Update, place: Place<'a>, operands: Operands) -> Self {
        let (effect, datatype) = (Effect::of(update, operands), place.datatype);
        let array = |base: *mut u8| {
            (!base.is_null()).then_some(Buffer { base, count: place.count, datatype })
        };
        // The operands of a compare-and-swap are the library's own copy.
        let is_borrowed = effect.writes && !update.is_compare_swap();
        let buffers =
            [array(operands.operand.cast_mut()).filter(|_| is_borrowed), array(operands.result)];
        let (call, layout) = (update.name(effect.fetches), datatype.element_layout());
        Self { call, effect, place, layout, len: place.count, buffers }
    }
}

impl Origin<'_> {
    /// Has `start` perform the operation that `describe` describes.
    ///
    /// # Safety
    /// As for that operation.
    #[inline]
    pub(super) unsafe fn observe<'b>(
        &self,
        describe: impl FnOnce() -> Observed<'b>,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.members.observed {
            return start();
        }
        std::hint::cold_path();
        let Observed { call, effect, place, layout, len, buffers } = describe();
        let start = || self.record(call, len, start);
        let Some(check) = &self.members.check else { return start() };
        let Some(runs) = self.runs_of(place, layout, len) else { return start() };
        let buffers =
            if self.members.hints.lends_buffers { buffers } else { OriginBuffers::default() };
        let operation =
            Operation { target: self.target.peer(), effect, runs, buffers, blocks: false };
        // SAFETY: the hint extends the caller's promise to the operation's completion.
        unsafe { check.perform(operation, start) }
    }

    /// Has `start` perform an operation on `bytes`, and records the route that it took.
    #[inline]
    pub(crate) fn record(
        &self,
        call: &'static str,
        bytes: usize,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let timer = self.members.time(call, Some(self.target.rank));
        let started = start();
        if let Some(timer) = timer {
            let path =
                self.taken.take().map(|it| Path::new(self.endpoint(), self.target.peer(), it));
            timer.finish_operation(started.is_ok(), path, bytes);
        }
        started
    }

    /// The first `len` bytes of a place, unless there are none or the operation will be refused.
    pub(super) fn runs_of(&self, place: Place, layout: &Layout, len: usize) -> Option<Vec<Run>> {
        let fits = (1..=place.count.checked_mul(layout.size())?).contains(&len);
        let is_valid = fits && self.walk(place, layout, 1).is_ok();
        let origin = self.target.offset_of(place.displacement).filter(|_| is_valid)?;
        Some(runs(layout.cursor(place.count), origin, len).collect())
    }
}

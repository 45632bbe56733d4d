//! The heap's operations while something watches; see [`crate::observe`].

use farside_core::Result;
use farside_core::datatype::{Datatype, Element, Run};
use farside_fabrics::contract::Piece;

use super::peer::Span;
use super::{Finish, Heap};
use crate::check::{Effect, Operation};
use crate::record::Traffic;
use crate::{Action, Buffer, Place};

impl Heap {
    /// Has `start` perform an operation on `span`, whose source or result is at `local`.
    ///
    /// # Safety
    /// `local` is null, or as many bytes as the span has are readable there until `finish`.
    #[inline(always)]
    pub(super) unsafe fn perform(
        &self,
        (effect, action): (Effect, Option<Action>),
        span: &Span,
        (local, finish): (*const u8, Finish),
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match self.window.observed {
            // SAFETY: passed on from the caller.
            true => unsafe { self.observe((effect, action), span, (local, finish), start) },
            false => start(),
        }
    }

    /// # Safety
    /// As for [`Self::perform`].
    #[cold]
    unsafe fn observe(
        &self,
        (effect, action): (Effect, Option<Action>),
        span: &Span,
        (local, finish): (*const u8, Finish),
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = || self.window.record(span.traffic(effect, action), start);
        let Some(check) = &self.window.check else { return start() };
        let datatype = Datatype::of(Element::Byte);
        let buffer = Buffer { base: local.cast_mut(), count: span.len, datatype };
        let operation = Operation {
            target: span.target.peer(),
            effect,
            runs: vec![span.run()],
            lent: [(!local.is_null()).then_some(buffer), None],
            blocks: finish == Finish::Now,
        };
        // SAFETY: passed on from the caller.
        unsafe { check.perform(operation, start) }
    }

    /// Tells the checker that the program has seen what was written to these bytes of this rank.
    #[inline]
    pub fn note_seen(&self, Piece { start, len }: Piece) -> Result<()> {
        self.window.check.as_ref().map_or(Ok(()), |check| {
            let bytes = Run::block(start.addr() as isize, len);
            check.reveal(self.endpoint().job().rank, vec![bytes])
        })
    }
}

impl Span<'_> {
    /// An operation on all of it, as the recorder takes it.
    pub(super) fn traffic(&self, effect: Effect, action: Option<Action>) -> Traffic<'static> {
        let element = effect.element.unwrap_or(Element::Byte);
        let (count, datatype) = (self.len / element.width(), Datatype::of(element));
        let place =
            Place { rank: self.target.rank, displacement: self.address as isize, count, datatype };
        Traffic::new(effect, action, place, self.len)
    }
}

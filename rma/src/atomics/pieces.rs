//! Cutting a run into pieces that each take one route in one stripe.

use std::convert::Infallible;

use farside_core::datatype::Run;

use super::route::{Decision, Executor, Route, decide};
use super::stripes::Stripes;
use super::update::{Operands, Update};
use crate::control::Geometry;

/// Elements that are updated together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    /// One element, unless the route is locked.
    pub(crate) run: Run,
    pub(crate) operands: Operands,
    pub(crate) stripe: usize,
    pub(crate) route: Route,
    /// Whether any of its elements may be word class, so that the lock alone keeps nobody out.
    pub(crate) has_words: bool,
}

/// What routing needs to know of a target's memory.
#[derive(Clone, Copy)]
pub(crate) struct Router {
    pub(crate) executor: Executor,
    pub(crate) geometry: Geometry,
    /// What offsets count from, in the target's process.
    pub(crate) address: u64,
}

impl Router {
    /// Visits the pieces of `run` in order, and returns the route of the first.
    pub(crate) fn cut<E>(
        self,
        update: &Update,
        run: Run,
        mut operands: Operands,
        mut visit: impl FnMut(Piece) -> Result<(), E>,
    ) -> Result<Decision, E> {
        let (width, mut first_decision) = (update.width, None);
        let mut emit = |run: Run, decision: Decision| {
            first_decision.get_or_insert(decision);
            let first = self.address_of(run.offset);
            // Steps that are multiples of the width keep the alignment of the first element.
            let uniform = run.count == 1 || run.stride.unsigned_abs().is_multiple_of(width);
            let has_words = self.executor.is_word(if uniform { first } else { 0 }, width);
            let stripe = self.geometry.stripe_of(run.offset as usize);
            let piece = Piece { run, operands, stripe, route: decision.route, has_words };
            operands = operands.after(run.bytes());
            visit(piece)
        };
        let decide = |offset, count| {
            decide(update.action, update.element, self.address_of(offset), count, self.executor)
        };
        self.by_granule(run, width, |part| {
            let whole = decide(part.offset, update.element.count_in(part.bytes()));
            if whole.route == Route::Locked {
                return emit(part, whole);
            }
            let elements = |block| (0..part.len).step_by(width).map(move |at| block + at as isize);
            (part.blocks().flat_map(elements))
                .try_for_each(|offset| emit(Run::block(offset, width), decide(offset, 1)))
        })?;
        Ok(first_decision.expect("a run has an element"))
    }

    /// The stripes of the elements of `run`.
    pub(crate) fn stripes_of(self, run: Run, width: usize) -> Stripes {
        let mut stripes = Stripes::default();
        let Ok(()) = self.by_granule::<Infallible>(run, width, |part| {
            stripes = stripes | Stripes::one(self.geometry.stripe_of(part.offset as usize));
            Ok(())
        });
        stripes
    }

    /// Visits the longest parts of `run` whose elements all start in one granule.
    fn by_granule<E>(
        self,
        run: Run,
        width: usize,
        mut visit: impl FnMut(Run) -> Result<(), E>,
    ) -> Result<(), E> {
        let granule = 1usize << self.geometry.granule_shift;
        let into_granule = |offset: isize| offset as usize & (granule - 1);
        let mut index = 0;
        while index < run.count {
            let offset = run.offset + index as isize * run.stride;
            let (first, left) = (into_granule(offset), run.count - index);
            let last = first + run.len - width;
            if last < granule {
                let room = if run.stride > 0 { granule - 1 - last } else { first };
                let more = room.checked_div(run.stride.unsigned_abs()).unwrap_or(left);
                let count = left.min(more + 1);
                visit(Run { offset, count, ..run })?;
                index += count;
                continue;
            }
            let mut done = 0;
            while done < run.len {
                let offset = offset + done as isize;
                let len =
                    (granule - into_granule(offset)).next_multiple_of(width).min(run.len - done);
                visit(Run::block(offset, len))?;
                done += len;
            }
            index += 1;
        }
        Ok(())
    }

    fn address_of(self, offset: isize) -> u64 {
        self.address.wrapping_add_signed(offset as i64)
    }
}

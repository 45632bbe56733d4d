//! Cutting a run into pieces that each take one route in one stripe.

use farside_core::datatype::Run;

use super::route::{Executor, Route, route};
use super::{Operands, Update};
use crate::control::Geometry;

/// Elements that are updated together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// One element, unless the route is locked.
    pub(super) run: Run,
    pub(super) operands: Operands,
    pub(super) stripe: usize,
    pub(super) route: Route,
    /// Whether any of its elements may be word class, so that the lock alone keeps nobody out.
    pub(super) has_words: bool,
}

/// A target's memory, as routing sees it.
#[derive(Clone, Copy)]
pub(super) struct Terrain {
    pub(super) executor: Executor,
    pub(super) geometry: Geometry,
    /// What offsets count from, in the target's process.
    pub(super) address: u64,
}

impl Terrain {
    /// Visits the pieces of `run` in order.
    pub(super) fn cut<E>(
        self,
        update: Update,
        run: Run,
        mut operands: Operands,
        mut visit: impl FnMut(Piece) -> Result<(), E>,
    ) -> Result<(), E> {
        let width = update.width();
        let mut emit = |run: Run, route| {
            let first = self.address_of(run.offset);
            // Steps that are multiples of the width keep the alignment of the first element.
            let uniform = run.count == 1 || run.stride.unsigned_abs().is_multiple_of(width);
            let has_words = self.executor.is_word(if uniform { first } else { 0 }, width);
            let stripe = self.geometry.stripe_of(run.offset as usize);
            let piece = Piece { run, operands, stripe, route, has_words };
            operands = operands.after(run.bytes());
            visit(piece)
        };
        let route = |offset, count| {
            route(update.action, update.element, self.address_of(offset), count, self.executor)
        };
        self.by_granule(run, width, |part| {
            if route(part.offset, update.element.count_in(part.bytes())) == Route::Locked {
                return emit(part, Route::Locked);
            }
            let elements = |block| (0..part.len).step_by(width).map(move |at| block + at as isize);
            (part.blocks().flat_map(elements))
                .try_for_each(|offset| emit(Run::block(offset, width), route(offset, 1)))
        })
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

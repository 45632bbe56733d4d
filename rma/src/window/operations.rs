//! A window's puts, gets and atomics. Each tries the fast tier, and then the general one.

use std::ptr::null_mut;

use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_core::{Rank, Result, ensure};

use super::Window;
use super::fast::FastPath;
use crate::atomics::route::Action;
use crate::atomics::update::{Operands, Update};
use crate::buffer::{Buffer, Place, one_block};
use crate::origin::Origin;

impl Window {
    /// The fast tier's way to `rank`, which may be any number.
    #[inline(always)]
    pub fn fast_path(&self, rank: Rank) -> Option<FastPath<'_>> {
        self.members().targets.get(rank).map(|target| FastPath { epochs: &self.epochs, target })
    }

    /// Writes the items of `origin` to `place`, which must have room for them.
    ///
    /// # Safety
    /// The items stay readable and unchanged until the operation has completed locally.
    #[inline(always)]
    pub unsafe fn put(&self, origin: Buffer, place: Place) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let fast = one_block(origin, place).and_then(|(local, shift, len)| {
                self.fast_path(place.rank)?.put(local, place.displacement, shift, len)
            });
            let fast = fast.or_else(|| self.members().put_mapped(origin, place));
            fast.map_or_else(|| self.general(place.rank, |it| it.put(origin, place)), Ok)
        }
    }

    /// Reads the items at `place` into `origin`, which must have room for them.
    ///
    /// # Safety
    /// The items stay writable and unread until the operation has completed locally.
    #[inline(always)]
    pub unsafe fn get(&self, origin: Buffer, place: Place) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let fast = one_block(origin, place).and_then(|(local, shift, len)| {
                self.fast_path(place.rank)?.get(local, place.displacement, shift, len)
            });
            let fast = fast.or_else(|| self.members().get_mapped(origin, place));
            fast.map_or_else(|| self.general(place.rank, |it| it.get(origin, place)), Ok)
        }
    }

    /// Combines the items of `origin` into those at `place`, each element atomically.
    ///
    /// # Safety
    /// The items of `origin` are readable during the call.
    #[inline(always)]
    pub unsafe fn accumulate(&self, origin: Buffer, place: Place, op: Op) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match plain_array(origin, place, op) {
                Some((operand, update, count)) => self.update_array(
                    update,
                    place,
                    count,
                    Operands { operand, result: null_mut() },
                ),
                None => self.update_items(origin, None, place, op),
            }
        }
    }

    /// [`Self::accumulate`] that also fetches the former items into `result`. For [`Op::NoOp`],
    /// `origin` is ignored.
    ///
    /// # Safety
    /// The items of `origin` are readable during the call. Those of `result` stay writable and
    /// unread until the operation has completed locally.
    #[inline]
    pub unsafe fn get_accumulate(
        &self,
        origin: Buffer,
        result: Buffer,
        place: Place,
        op: Op,
    ) -> Result<()> {
        let operand = match op {
            Op::NoOp => Some(null_mut()),
            _ => plain_array(origin, place, op).map(|(operand, ..)| operand),
        };
        // SAFETY: passed on from the caller.
        unsafe {
            match operand.zip(plain_array(result, place, op)) {
                Some((operand, (result, update, count))) => {
                    self.update_array(update, place, count, Operands { operand, result })
                }
                None => self.update_items(origin, Some(result), place, op),
            }
        }
    }

    /// [`Self::get_accumulate`] of one element.
    ///
    /// # Safety
    /// As for [`Self::get_accumulate`], for one element at each pointer.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        operand: *const u8,
        result: *mut u8,
        element: Element,
        rank: Rank,
        displacement: isize,
        op: Op,
    ) -> Result<()> {
        let (datatype, operands) = (Datatype::of(element), Operands { operand, result });
        let place = Place { rank, displacement, count: 1, datatype };
        let has_buffers = (!operand.is_null() || op == Op::NoOp) && !result.is_null();
        let one = |base| Buffer { base, count: 1, datatype };
        // SAFETY: passed on from the caller.
        unsafe {
            match Update::of(Action::Reduce(op), element).filter(|it| it.is_dense && has_buffers) {
                Some(update) => self.update_array(update, place, 1, operands),
                None => self.general(rank, |it| {
                    it.update_items(one(operand.cast_mut()), Some(one(result)), place, op)
                }),
            }
        }
    }

    /// Replaces one element by `new` if it equals `expected`, and fetches its former value.
    ///
    /// # Safety
    /// As for [`Self::get_accumulate`], for one element at each pointer.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        element: Element,
        rank: Rank,
        displacement: isize,
    ) -> Result<()> {
        let update = Update::compare_swap(element)?;
        ensure!(
            !new.is_null() && !expected.is_null() && !result.is_null(),
            Buffer,
            "a buffer is null"
        );
        let place = Place { rank, displacement, count: 1, datatype: Datatype::of(element) };
        // SAFETY: the caller vouches for one element at each pointer.
        unsafe {
            update.with_pair(new, expected, |operand| {
                self.update_array(update, place, 1, Operands { operand, result })
            })?;
        }
        let members = self.members();
        let Some(check) = members.check.as_ref().filter(|_| members.hints.lends_buffers) else {
            return Ok(());
        };
        [new, expected].into_iter().filter(|&it| it != result).try_for_each(|it| {
            let source = Buffer { base: it.cast_mut(), count: 1, datatype: place.datatype };
            // SAFETY: as above.
            unsafe { check.borrow(members.group.job_rank(rank), source) }
        })
    }

    /// Updates `count` elements that touch each other, from the displacement of `place` on.
    ///
    /// # Safety
    /// The operands are valid for as many, and the result stays so until a flush.
    #[inline(always)]
    unsafe fn update_array(
        &self,
        update: &Update,
        place: Place,
        count: usize,
        operands: Operands,
    ) -> Result<()> {
        let Place { rank, displacement, .. } = place;
        // SAFETY: passed on from the caller.
        unsafe {
            let fast = (self.members().mapped_area(rank, displacement))
                .and_then(|(area, offset)| area.update(update, offset as usize, count, operands));
            let general =
                |it: &Origin| it.update_array(update, displacement, count * update.width, operands);
            fast.map_or_else(|| self.general(rank, general), Ok)
        }
    }

    /// # Safety
    /// As for [`Self::get_accumulate`].
    #[inline(never)]
    unsafe fn update_items(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        place: Place,
        op: Op,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let fast = self.members().update_mapped(origin, result, place, op);
            fast.map_or_else(
                || self.general(place.rank, |it| it.update_items(origin, result, place, op)),
                Ok,
            )
        }
    }

    /// Runs an operation of the general tier, once the epoch allows it.
    #[inline(never)]
    pub(crate) fn general(
        &self,
        rank: Rank,
        operation: impl FnOnce(&Origin) -> Result<()>,
    ) -> Result<()> {
        operation(&Origin::new(self.members(), self.epochs.accessible(rank)?))
    }
}

/// The start of `buffer`, the update and the count, if it and `place` are the same array of
/// elements that have no holes, and `op` is defined for those.
#[inline(always)]
fn plain_array(buffer: Buffer, place: Place, op: Op) -> Option<(*mut u8, &'static Update, usize)> {
    let (start, shift, len) = one_block(buffer, place)?;
    let update =
        Update::of(Action::Reduce(op), place.datatype.element()?).filter(|it| it.is_dense)?;
    let is_plain =
        shift == 0 && !start.is_null() && buffer.datatype.element() == Some(update.element);
    is_plain.then_some((start, update, update.element.count_in(len)))
}

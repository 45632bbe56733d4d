//! The calls: checking their arguments, and walking their datatypes.

use farside_core::datatype::{Datatype, Element, Run};
use farside_core::reduce::Op;
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::contract::Completion;

use super::update::{self, Operands, Update, are_alike};
use crate::transfer::{Local, bytes_in, check_room, one_block, with_dense};
use crate::{Action, Buffer, Place, Window};

impl Window {
    /// Combines the items of `origin` into those at `place`, each element atomically.
    ///
    /// # Safety
    /// The items of `origin` are readable during the call.
    #[inline(always)]
    pub unsafe fn accumulate(&self, origin: Buffer, place: Place, op: Op) -> Result<()> {
        if let Some((operand, element, len)) = plain_array(origin, place)
            && let Some(update) = Update::of(Action::Reduce(op), element)
        {
            let operands = Operands { operand, result: std::ptr::null_mut() };
            // SAFETY: the origin is that array.
            if let Some(outcome) = unsafe { self.update_array(update, place, operands, len) } {
                return outcome;
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { self.update_items(origin, None, place, op) }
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
            Op::NoOp => Some(std::ptr::null_mut()),
            _ => plain_array(origin, place).map(|(operand, ..)| operand),
        };
        if let Some((operand, (result, element, len))) = operand.zip(plain_array(result, place))
            && let Some(update) = Update::of(Action::Reduce(op), element)
            // SAFETY: the origin, if there is one, and the result are such arrays.
            && let Some(outcome) = unsafe { self.update_array(update, place, Operands { operand, result }, len) }
        {
            return outcome;
        }
        // SAFETY: passed on from the caller.
        unsafe { self.update_items(origin, Some(result), place, op) }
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
        if element.size() == element.width()
            && (!operand.is_null() || op == Op::NoOp)
            && !result.is_null()
            && let Some(update) = Update::of(Action::Reduce(op), element)
        {
            // SAFETY: passed on from the caller.
            return unsafe {
                self.update_one(update, rank, displacement, Operands { operand, result })
            };
        }
        let datatype = Datatype::of(element);
        let one = |base| Buffer { base, count: 1, datatype };
        let place = Place { rank, displacement, count: 1, datatype };
        // SAFETY: passed on from the caller.
        unsafe { self.update_items(one(operand.cast_mut()), Some(one(result)), place, op) }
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
        let mut both = [0; 2 * update::WIDEST_SWAP];
        // SAFETY: the caller vouches for one element at each pointer, and `both` holds two.
        unsafe {
            let (to, width) = (both.as_mut_ptr(), update.width());
            farside_core::arch::copy_racy(to, new, width);
            farside_core::arch::copy_racy(to.add(width), expected, width);
            self.update_one(update, rank, displacement, Operands { operand: to, result })
        }
    }

    /// Updates `len` bytes at `place` if they need no walk: one element, or memory that is mapped.
    ///
    /// # Safety
    /// The operands are valid for as many, and the result stays so until a flush.
    #[inline(always)]
    unsafe fn update_array(
        &self,
        update: Update,
        Place { rank, displacement, .. }: Place,
        operands: Operands,
        len: usize,
    ) -> Option<Result<()>> {
        if len == update.width() {
            // SAFETY: passed on from the caller.
            return Some(unsafe { self.update_one(update, rank, displacement, operands) });
        }
        let target = self.targets.get(rank).filter(|target| target.is_express)?;
        let run = Run::block(target.mapped_offset(displacement, 0, len)? as isize, len);
        // SAFETY: the run is in the mapped memory, and the caller vouches for the operands.
        unsafe { target.mapped_memory().update(update, run, operands) };
        target.stores.note_stores();
        Some(Ok(()))
    }

    /// # Safety
    /// The operands are valid for one element, and the result stays so until a flush.
    #[inline(always)]
    unsafe fn update_one(
        &self,
        update: Update,
        rank: Rank,
        displacement: isize,
        operands: Operands,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.express(rank).and_then(|lane| lane.apply(update, displacement, 1, operands))
            {
                Some(()) => Ok(()),
                None => self.update_one_slowly(update, rank, displacement, operands),
            }
        }
    }

    /// # Safety
    /// As for [`Self::update_one`].
    #[inline(never)]
    unsafe fn update_one_slowly(
        &self,
        update: Update,
        rank: Rank,
        displacement: isize,
        operands: Operands,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            let start = || self.start_update_one(update, rank, displacement, operands);
            match self.observed {
                true => self.observe_element(update, (rank, displacement), operands, start),
                false => start(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::update_one`].
    unsafe fn start_update_one(
        &self,
        update: Update,
        rank: Rank,
        displacement: isize,
        operands: Operands,
    ) -> Result<()> {
        let (target, width) = (self.accessible(rank)?, update.width());
        if let Some(offset) = target.offset_inside(displacement, 0, width) {
            // SAFETY: the element is in the memory, and the caller vouches for the operands.
            return unsafe {
                self.update_at(target, &target.memory, offset, update, operands, None)
            };
        }
        let datatype = Datatype::of(update.element);
        let place = Place { rank, displacement, count: 1, datatype };
        self.walk(target, place, datatype.element_layout(), width)?.advance(width, |section, _| {
            // SAFETY: the walk vouches for the section, and the caller for the operands.
            unsafe { self.update_section(target, update, section, operands, None) }
        })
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
            let start = || self.start_update_items(origin, result, place, op);
            match self.observed {
                true => self.observe_items([Some(origin), result], place, op, start),
                false => start(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::get_accumulate`].
    unsafe fn start_update_items(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        place: Place,
        op: Op,
    ) -> Result<()> {
        let target = self.accessible(place.rank)?;
        let origin = (op != Op::NoOp).then_some(origin);
        let size_of =
            |count, datatype: &Datatype| bytes_in(count, datatype.element_layout().size());
        let held = size_of(place.count, place.datatype)?;
        let updated = origin.map_or(Ok(0), |it| size_of(it.count, it.datatype))?;
        let fetched = if result.is_some() { held } else { 0 };
        if updated == 0 && fetched == 0 {
            return Ok(());
        }

        check_room(updated, held, "the target")?;
        let element = element_of(place.datatype, "target")?;
        let (update, width) = (Update::reduce(op, element)?, element.width());
        let mut origin = (origin.filter(|_| updated != 0))
            .map(|buffer| {
                check_element(buffer.datatype, element, "origin")?;
                Local::new(buffer, buffer.datatype.element_layout())
            })
            .transpose()?;
        let mut result = result
            .map(|buffer| {
                check_room(held, size_of(buffer.count, buffer.datatype)?, "the result")?;
                check_element(buffer.datatype, element, "result")?;
                Local::for_results(buffer, element)
            })
            .transpose()?;
        let mut walk = self.walk(target, place, place.datatype.element_layout(), width)?;

        // What a short origin leaves of the target is still fetched.
        let rest = (Update::reduce(Op::NoOp, element)?, fetched.saturating_sub(updated));
        for (update, len) in [(update, updated), rest].into_iter().filter(|&(_, len)| len != 0) {
            let post = |operands: Operands, len, done: Option<&Completion>| {
                walk.advance(len, |section, before| {
                    // SAFETY: the walk vouches for the section, and `with_dense` for the operands.
                    unsafe {
                        self.update_section(target, update, section, operands.after(before), done)
                    }
                })
            };
            // SAFETY: the caller vouches for the buffers, and their sizes were checked above.
            unsafe {
                with_dense(
                    self.endpoint(),
                    origin.take().as_mut(),
                    result.as_mut(),
                    len,
                    width,
                    post,
                )
            }?;
        }
        Ok(())
    }
}

/// The start of `buffer`, the element and the length, if it and `place` are the same array of
/// elements that have no holes.
#[inline(always)]
fn plain_array(buffer: Buffer, place: Place) -> Option<(*mut u8, Element, usize)> {
    let (start, shift, len) = one_block(buffer, place)?;
    let element = place.datatype.element().filter(|it| it.size() == it.width())?;
    let is_plain = shift == 0 && !start.is_null() && buffer.datatype.element() == Some(element);
    is_plain.then_some((start, element, len))
}

fn element_of(datatype: &Datatype, side: &str) -> Result<Element> {
    datatype.element().ok_or_else(|| error!(Type, "the {side}'s datatype mixes types of element"))
}

fn check_element(datatype: &Datatype, target: Element, side: &str) -> Result<()> {
    let own = element_of(datatype, side)?;
    ensure!(
        are_alike(own, target),
        Type,
        "the {side} holds {own:?}, but the target holds {target:?}"
    );
    Ok(())
}

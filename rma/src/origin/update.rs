//! Atomic updates: walking their datatypes, and handing them to this CPU, the target's agent or
//! its NIC.

use farside_core::datatype::{Datatype, Element, Run};
use farside_core::reduce::Op;
use farside_core::{Result, ensure, error};
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::{Domain, Operation, Remote};

use super::Origin;
use super::local::{Local, bytes_in, check_room, with_dense};
use super::nic::{NicMemory, nic};
use super::observe::Observed;
use super::walk::Section;
use crate::atomics::route::Executor;
use crate::atomics::update::{Operands, Update, are_alike};
use crate::buffer::{Buffer, Place};
use crate::record::Taken;

impl Origin<'_> {
    /// Updates `len` bytes of elements that touch each other.
    ///
    /// # Safety
    /// The operands are valid for as many, and the result stays so until a flush.
    pub(crate) unsafe fn update_array(
        &self,
        update: &Update,
        displacement: isize,
        len: usize,
        operands: Operands,
    ) -> Result<()> {
        let (target, datatype) = (self.target, Datatype::of(Element::Byte));
        let place = Place { rank: target.rank, displacement, count: len, datatype };
        // SAFETY: the offset or the walk is in the memory, and the caller vouches for the operands.
        unsafe {
            self.observe(
                || Observed::array(update, place, operands),
                || match target.offset_inside(displacement, 0, len) {
                    _ if len == 0 => Ok(()),
                    Some(offset) if len == update.width => {
                        self.update_at(&target.memory, offset, update, operands, None)
                    }
                    _ => self.walk(place, datatype.layout(), update.width)?.advance(
                        len,
                        |section, before| {
                            self.update_section(update, section, operands.after(before), None)
                        },
                    ),
                },
            )
        }
    }

    /// # Safety
    /// As for [`crate::Window::get_accumulate`].
    pub(crate) unsafe fn update_items(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        place: Place,
        op: Op,
    ) -> Result<()> {
        let describe = || Observed::items([Some(origin), result], place, op);
        // SAFETY: passed on from the caller.
        unsafe { self.observe(describe, || self.start_update_items(origin, result, place, op)) }
    }

    /// Updates the one element at `offset` of `area`.
    ///
    /// # Safety
    /// It lies in the area and the operands are valid for it. The result and `done` stay so until
    /// that, or a later flush, finishes.
    pub(crate) unsafe fn update_at(
        &self,
        area: &Remote,
        offset: usize,
        update: &Update,
        operands: Operands,
        done: Option<&Completion>,
    ) -> Result<()> {
        if area.domain() == Domain::Cpu
            && let Some(memory) = self.target.area_for_cpu(area)
        {
            // SAFETY: passed on from the caller.
            let decision = unsafe {
                memory.update(update, Run::block(offset as isize, update.width), operands)
            };
            self.took(|| Taken::Cpu(decision));
            self.target.mapped.stores.note_stores();
            return Ok(());
        }
        if area.mapped().is_some() || self.is_for_nic(area, update) {
            let mut cursor = None;
            let section = Section::block(area, offset..offset + update.width, &mut cursor);
            // SAFETY: passed on from the caller.
            return unsafe { self.update_section(update, section, operands, done) };
        }
        // SAFETY: passed on from the caller.
        let posted = unsafe { self.send_element(update, area, offset, operands, done) };
        if !operands.result.is_null() {
            self.target.note_borrowed_buffer();
        }
        posted.and_then(|()| self.map_if_busy(area, 0))
    }

    #[inline]
    fn is_for_nic(&self, area: &Remote, update: &Update) -> bool {
        area.domain() == Domain::Nic && nic(self.endpoint()).at_width(update.width) != Executor::Cpu
    }

    /// # Safety
    /// As for [`Self::update_at`], for the section's elements.
    unsafe fn update_section(
        &self,
        update: &Update,
        mut section: Section,
        operands: Operands,
        done: Option<&Completion>,
    ) -> Result<()> {
        let (target, area, len, fetches) =
            (self.target, section.area, section.len, !operands.result.is_null());
        let is_for_nic = self.is_for_nic(area, update);
        if !is_for_nic && let Some(memory) = target.area_for_cpu(area) {
            if area.domain() == Domain::Nic {
                self.data(area)
                    .await_conflicts(Operation::BlockingWrite, section.bounds.clone())?;
            }
            let ahead = (section.cursor, section.shift, len);
            // SAFETY: passed on from the caller.
            let decision = unsafe { memory.update_ahead(update, ahead, section.bounds, operands) };
            self.took(|| Taken::Cpu(decision));
            target.mapped.stores.note_stores();
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        let posted = unsafe {
            match is_for_nic {
                true => NicMemory::new(self, area).update(update, section, operands, done),
                false => self.send_update(update, &mut section, operands, len, done),
            }
        };
        if fetches {
            target.note_borrowed_buffer();
        }
        posted.and_then(|()| self.map_if_busy(area, len))
    }

    /// # Safety
    /// As for [`Self::update_items`].
    unsafe fn start_update_items(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        place: Place,
        op: Op,
    ) -> Result<()> {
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
        let mut walk = self.walk(place, place.datatype.element_layout(), width)?;

        // What a short origin leaves of the target is still fetched.
        let rest = (Update::reduce(Op::NoOp, element)?, fetched.saturating_sub(updated));
        for (update, len) in [(update, updated), rest].into_iter().filter(|&(_, len)| len != 0) {
            let post = |operands: Operands, len, done: Option<&Completion>| {
                walk.advance(len, |section, before| {
                    // SAFETY: the walk vouches for the section, and `with_dense` for the operands.
                    unsafe { self.update_section(update, section, operands.after(before), done) }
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

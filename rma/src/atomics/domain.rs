//! Handing an update to whoever executes it: this CPU, the target's agent or its NIC.

use farside_core::Result;
use farside_core::datatype::{Cursor, Run};
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::{Domain, Remote};

use super::nic::NicMemory;
use super::{Operands, Update};
use crate::Window;
use crate::transfer::Section;
use crate::window::Target;
use crate::wire::Kind;

impl Window {
    /// Updates the one element at `offset` of `area`, by whichever route it takes.
    ///
    /// # Safety
    /// It lies in the area and the operands are valid for it. The result and `done` stay so until
    /// that, or a later flush, finishes.
    pub(crate) unsafe fn update_at(
        &self,
        target: &Target,
        area: &Remote,
        offset: usize,
        update: Update,
        operands: Operands,
        done: Option<&Completion>,
    ) -> Result<()> {
        if let Some(memory) = target.area_for_cpu(area)
            // SAFETY: passed on from the caller.
            && unsafe { memory.update_word(update, offset, operands) }
        {
            return Ok(());
        }
        if area.domain() == Domain::Cpu && area.mapped().is_none() {
            // SAFETY: passed on from the caller.
            let posted = unsafe { self.send_element(update, area, offset, operands, done) };
            if !operands.result.is_null() {
                target.note_borrowing();
            }
            return posted;
        }
        let len = update.width();
        let cursor = &mut Cursor::over(Run::block(offset as isize, len));
        let section = Section { area, shift: 0, cursor, len };
        // SAFETY: passed on from the caller.
        unsafe { self.update_section(target, update, section, operands, done) }
    }

    /// # Safety
    /// The section lies in its area and the operands are valid for it. The results and `done` stay
    /// so until that, or a later flush, finishes.
    pub(crate) unsafe fn update_section(
        &self,
        target: &Target,
        update: Update,
        mut section: Section,
        operands: Operands,
        done: Option<&Completion>,
    ) -> Result<()> {
        let (area, len, fetches) = (section.area, section.len, !operands.result.is_null());
        if let Some(memory) = target.area_for_cpu(area) {
            return section.for_each_run(|run, before| {
                // SAFETY: passed on from the caller.
                unsafe { memory.update(update, run, operands.after(before)) };
                target.stores.note_stores();
                Ok(())
            });
        }
        let posted = if area.domain() == Domain::Nic {
            let memory = NicMemory::new(self, target, area);
            // SAFETY: passed on from the caller.
            section.for_each_run(|run, before| unsafe {
                memory.update(update, run, operands.after(before), done)
            })
        } else {
            let kind = if fetches { Kind::FetchAndUpdate } else { Kind::Update };
            // SAFETY: passed on from the caller.
            unsafe { self.send_packed(kind, Some(update), &mut section, operands, len, done) }
        };
        if fetches {
            target.note_borrowing();
        }
        posted
    }
}

//! The commonest calls on a mapped target, as code that calls nothing and cannot fail.
//!
//! Each either does the whole job or returns `None` having done nothing, and leaves the general
//! method to wait or to explain. With no calls in it, a C entry point needs next to no stack frame.

use farside_core::Rank;
use farside_core::arch::copy_racy;
use farside_core::datatype::Element;

use crate::atomics::{Operands, Update};
use crate::window::{Access, Target};
use crate::{Action, Window};

/// A target that this rank has touched before.
#[derive(Clone, Copy)]
pub struct Express<'a> {
    pub(crate) window: &'a Window,
    pub(crate) target: &'a Target,
}

impl Window {
    /// The express lane to `rank`, which may be any number.
    #[inline(always)]
    pub fn express(&self, rank: Rank) -> Option<Express<'_>> {
        self.targets.get(rank).map(|target| Express { window: self, target })
    }
}

impl Express<'_> {
    /// Writes `len` bytes, more than 0, that start `shift` bytes after the displacement.
    ///
    /// # Safety
    /// As many are readable at `from`.
    #[inline(always)]
    pub unsafe fn put(
        self,
        from: *const u8,
        displacement: isize,
        shift: isize,
        len: usize,
    ) -> Option<()> {
        let to = self.target.mapped(self.target.mapped_offset(displacement, shift, len)?);
        // SAFETY: the caller vouches for one side, and the other is in the mapped window.
        unsafe { copy_racy(to, from, len) };
        self.target.stores.note_stores();
        Some(())
    }

    /// The reverse of [`Self::put`].
    ///
    /// # Safety
    /// `len` bytes are writable at `to`.
    #[inline(always)]
    pub unsafe fn get(
        self,
        to: *mut u8,
        displacement: isize,
        shift: isize,
        len: usize,
    ) -> Option<()> {
        let from = self.target.mapped(self.target.mapped_offset(displacement, shift, len)?);
        // SAFETY: the caller vouches for one side, and the other is in the mapped window.
        unsafe { copy_racy(to, from, len) };
        Some(())
    }

    /// Updates `count` elements, if they are few. Unless `result` is null, it gets their former
    /// values. Pass constants for `action` and `element`, so that the choice of route folds away.
    ///
    /// # Safety
    /// `operand` holds as many elements, or for a compare-and-swap the one new value and then the
    /// expected one. `result` is null or has room for as many.
    #[inline(always)]
    pub unsafe fn update(
        self,
        action: Action,
        element: Element,
        displacement: isize,
        count: usize,
        operand: *const u8,
        result: *mut u8,
    ) -> Option<()> {
        let operands = Operands { operand, result };
        // SAFETY: passed on from the caller.
        unsafe { self.apply(Update::of(action, element)?, displacement, count, operands) }
    }

    /// # Safety
    /// The operands are valid for `count` elements.
    #[inline(always)]
    pub(crate) unsafe fn apply(
        self,
        update: Update,
        displacement: isize,
        count: usize,
        operands: Operands,
    ) -> Option<()> {
        let len = count.checked_mul(update.width())?;
        let offset = self.target.mapped_offset(displacement, 0, len)?;
        // SAFETY: the elements are in the mapped memory, and the caller vouches for the operands.
        unsafe { self.target.mapped_memory().update_words_if_open(update, offset, count, operands) }
    }

    /// [`Window::flush_local`].
    #[inline(always)]
    pub fn flush_local(self) -> Option<()> {
        let passive = self.target.is_express && self.target.access() > Access::Active;
        (passive && self.target.flushes.count_unless_due()).then_some(())
    }

    /// [`Window::flush`].
    #[inline(always)]
    pub fn flush(self) -> Option<()> {
        self.flush_local().map(|()| self.target.stores.fence())
    }
}

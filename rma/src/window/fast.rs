//! A window's way into the [fast tier](crate::mapped).
//!
//! Each call either does the whole job, or returns `None` having done nothing and leaves it to the
//! method of [`Window`] with the same name. A C entry point can inline these with no error path.

use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::datatype::Element;

use crate::atomics::route::Action;
use crate::atomics::update::{Operands, Update};

use crate::epoch::Epochs;
use crate::properties::LockKind;
use crate::rwlock;
use crate::target::{Access, Target};

#[cfg(doc)]
use super::Window;

/// A target that this rank has touched before.
#[derive(Clone, Copy)]
pub struct FastPath<'a> {
    pub(super) epochs: &'a Epochs,
    pub(super) target: &'a Target,
}

impl FastPath<'_> {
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
        // SAFETY: passed on from the caller.
        unsafe {
            self.target.mapped.area().put(self.target.offset_after(displacement, shift)?, from, len)
        }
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
        // SAFETY: passed on from the caller.
        unsafe {
            self.target.mapped.area().get(self.target.offset_after(displacement, shift)?, to, len)
        }
    }

    /// Updates `count` elements that touch each other. Unless `result` is null, it gets their former
    /// values.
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
        let update = Update::of(action, element).filter(|it| it.is_dense)?;
        let offset = self.target.offset_after(displacement, 0)?;
        // SAFETY: passed on from the caller.
        unsafe {
            self.target.mapped.area().update(update, offset, count, Operands { operand, result })
        }
    }

    /// [`Self::update`] of one element, with the new value and the expected one apart.
    ///
    /// # Safety
    /// One element is readable at each of those, and writable at `result`.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        self,
        element: Element,
        displacement: isize,
        values: [*mut u8; 2],
        result: *mut u8,
    ) -> Option<()> {
        let update = Update::of(Action::CompareSwap, element)?;
        let offset = self.target.offset_after(displacement, 0)?;
        // SAFETY: passed on from the caller.
        unsafe { self.target.mapped.area().compare_and_swap(update, offset, values, result) }
    }

    /// [`Window::flush_local`].
    #[inline(always)]
    pub fn flush_local(self) -> Option<()> {
        let Target { mapped, unflushed, flushes, .. } = self.target;
        mapped.control()?;
        (self.target.access() > Access::Active
            && unflushed.is_empty()
            && flushes.count_unless_due())
        .then_some(())
    }

    /// [`Window::flush`].
    #[inline(always)]
    pub fn flush(self) -> Option<()> {
        self.flush_local().map(|()| self.target.mapped.stores.fence())
    }

    /// [`Window::lock`] of a kind that takes the lock, if nobody else holds it.
    #[inline(always)]
    pub fn lock(self, kind: LockKind) -> Option<()> {
        let exclusive = kind == LockKind::Exclusive;
        let word = self.lock_word().filter(|_| self.target.access() == Access::Closed)?;
        // SeqCst, here and in `unlock`, as for every atomic on the lock's word.
        word.compare_exchange(
            0,
            rwlock::held_alone(exclusive),
            Ordering::SeqCst,
            Ordering::Relaxed,
        )
        .ok()?;
        self.epochs.note_single_lock();
        self.target.set_access(if exclusive { Access::Exclusive } else { Access::Shared });
        Some(())
    }

    /// [`Window::unlock`] of a lock that was taken.
    #[inline(always)]
    pub fn unlock(self) -> Option<()> {
        let access = self.target.access();
        let word = self.lock_word().filter(|_| access >= Access::Shared)?;
        self.flush_local()?;
        self.target.set_access(Access::Closed);
        word.fetch_sub(rwlock::held_alone(access == Access::Exclusive), Ordering::SeqCst);
        Some(())
    }

    /// The word, if this CPU may update it and single locks are allowed now.
    #[inline(always)]
    fn lock_word(&self) -> Option<&AtomicU64> {
        self.target.fast_lock().filter(|_| self.epochs.is_idle())
    }
}

//! The fast tier: contiguous operations on a target whose memory this rank has mapped.
//!
//! Windows and the symmetric heap keep one [`Mapped`] record for each target, and try it first. An
//! operation here takes any size, element and reduction, and is complete when it returns. If the
//! record does not cover it, it returns `None` having done nothing, and the caller turns to the
//! general tier in [`crate::origin`], which can wait and can explain an error.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::arch::{LazyFence, copy_acquire, copy_racy};
use farside_core::datatype::Run;

use crate::atomics::cpu::MappedMemory;
use crate::atomics::slots::Slots;
use crate::atomics::update::{Operands, Update};
use crate::control::{Control, Geometry};

pub(crate) struct Mapped {
    /// `size` while an epoch allows operations, and otherwise 0. Acquire and Release: a thread may
    /// use a lock that another took.
    open_size: AtomicUsize,
    /// Our addresses for the memory and for its control block.
    base: usize,
    control: usize,
    geometry: Geometry,
    slots: Arc<Slots>,
    /// Covers the plain stores of operations on the target.
    pub(crate) stores: LazyFence,
    size: usize,
}

impl Mapped {
    /// A closed record. With no `mapping` it covers nothing.
    ///
    /// # Safety
    /// For as long as it is used, the mapping is `[base, control]`: `size` bytes on which this CPU
    /// may execute atomics, and their control block, which has this geometry and these slots.
    pub(crate) unsafe fn new(
        mapping: Option<[*mut u8; 2]>,
        size: usize,
        geometry: Geometry,
        slots: Arc<Slots>,
    ) -> Self {
        let [base, control] = mapping.map_or([0; 2], |it| it.map(<*mut u8>::expose_provenance));
        let (size, (open_size, stores)) = (mapping.map_or(0, |_| size), Default::default());
        Self { open_size, base, control, geometry, slots, stores, size }
    }

    #[inline(always)]
    pub(crate) fn set_open(&self, is_open: bool) {
        self.open_size.store(if is_open { self.size } else { 0 }, Ordering::Release);
    }

    /// Our address for the control block, unless there is no mapping.
    #[inline(always)]
    pub(crate) fn control(&self) -> Option<*mut u8> {
        (self.control != 0).then(|| std::ptr::with_exposed_provenance_mut(self.control))
    }

    /// Our address for `len` bytes, more than 0, if operations may go there now.
    #[inline(always)]
    pub(crate) fn bytes(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let room = self.open_size.load(Ordering::Acquire).checked_sub(offset)?;
        (len.wrapping_sub(1) < room)
            .then(|| std::ptr::with_exposed_provenance_mut(self.base + offset))
    }

    /// # Safety
    /// `len` bytes are readable at `from`.
    #[inline(always)]
    pub(crate) unsafe fn put(&self, offset: usize, from: *const u8, len: usize) -> Option<()> {
        // SAFETY: the caller vouches for one side, and the other is mapped.
        unsafe { copy_racy(self.bytes(offset, len)?, from, len) };
        self.stores.note_stores();
        Some(())
    }

    /// # Safety
    /// `len` bytes are writable at `to`.
    #[inline(always)]
    pub(crate) unsafe fn get(&self, offset: usize, to: *mut u8, len: usize) -> Option<()> {
        // SAFETY: the caller vouches for one side, and the other is mapped.
        unsafe { copy_acquire(to, self.bytes(offset, len)?, len) };
        Some(())
    }

    /// Updates `count` elements that touch each other.
    ///
    /// # Safety
    /// The operands are valid for as many.
    #[inline(always)]
    pub(crate) unsafe fn update(
        &self,
        update: &Update,
        offset: usize,
        count: usize,
        operands: Operands,
    ) -> Option<()> {
        self.bytes(offset, count.checked_mul(update.width)?)?;
        // SAFETY: the elements are mapped, and the caller vouches for the operands.
        unsafe {
            if count != 1 || self.memory().try_words(update, offset, 1, operands).is_none() {
                self.update_run(update, offset, count, operands);
            }
        }
        Some(())
    }

    /// # Safety
    /// The elements are mapped, and the operands are valid for them.
    #[inline(never)]
    unsafe fn update_run(&self, update: &Update, offset: usize, count: usize, operands: Operands) {
        let run = Run::block(offset as isize, count * update.width);
        // SAFETY: passed on from the caller.
        unsafe {
            if self.memory().try_words(update, offset, count, operands).is_none() {
                self.memory().update(update, run, operands);
                self.stores.note_stores();
            }
        }
    }

    /// # Safety
    /// There is a mapping.
    #[inline(always)]
    unsafe fn memory(&self) -> MappedMemory<'_> {
        let [base, control] = [self.base, self.control].map(std::ptr::with_exposed_provenance_mut);
        // SAFETY: `new` was promised that this is a control block.
        let gate = unsafe { Control::gate(control, self.geometry) };
        MappedMemory { gate, geometry: self.geometry, base, slots: &self.slots }
    }
}

//! The fast tier: operations on a target whose memory this rank has mapped.
//!
//! Windows and the symmetric heap keep one [`Mapped`] record for each target, and try it first. An
//! operation here takes any size, element and reduction, and is complete when it returns. If the
//! record does not cover it, it returns `None` having done nothing, and the caller turns to the
//! general tier in [`crate::origin`], which can wait and can explain an error.

use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::arch::{LazyFence, copy_acquire, copy_racy};
use farside_core::datatype::Run;
use farside_fabrics::contract::Atomic;
use farside_fabrics::endpoint::Remote;

use crate::atomics::cpu::MappedMemory;
use crate::atomics::slots::Slots;
use crate::atomics::update::{Operands, Update};
use crate::control::{Control, Geometry};

pub(crate) struct Mapped {
    /// `size` while an epoch allows operations, and otherwise 0. Acquire and Release: a thread may
    /// use a lock that another took.
    open_size: AtomicUsize,
    /// Our address for the memory. Relaxed, like `size`: see [`Self::set_memory`].
    base: AtomicUsize,
    /// Our address for the control block, or 0.
    control: usize,
    geometry: Geometry,
    slots: Arc<Slots>,
    /// Covers the plain stores of operations on the target.
    pub(crate) stores: LazyFence,
    size: AtomicUsize,
}

/// One piece of a target's memory that operations may go to now. It may be empty.
#[derive(Clone, Copy)]
pub(crate) struct Area<'a> {
    target: &'a Mapped,
    base: usize,
    size: usize,
}

impl Mapped {
    /// A closed record with no memory. With no `control` it never covers anything.
    ///
    /// # Safety
    /// For as long as it is used, this CPU may execute atomics on the control block, which has this
    /// geometry and these slots.
    pub(crate) unsafe fn new(
        control: Option<*mut u8>,
        geometry: Geometry,
        slots: Arc<Slots>,
    ) -> Self {
        let (open_size, base, size, stores) = Default::default();
        let control = control.map_or(0, <*mut u8>::expose_provenance);
        Self { open_size, base, control, geometry, slots, stores, size }
    }

    /// Covers `memory` from the next opening on, if it is mapped.
    ///
    /// # Safety
    /// As for [`Self::area_of`]. No other thread is using the record.
    pub(crate) unsafe fn set_memory(&self, memory: &Remote) {
        // SAFETY: passed on from the caller.
        if let Some(area) = unsafe { self.area_of(memory) } {
            self.base.store(area.base, Ordering::Relaxed);
            self.size.store(area.size, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn set_open(&self, is_open: bool) {
        let size = if is_open { self.size.load(Ordering::Relaxed) } else { 0 };
        self.open_size.store(size, Ordering::Release);
    }

    /// Our address for the control block, if there is one.
    #[inline(always)]
    pub(crate) fn control(&self) -> Option<*mut u8> {
        (self.control != 0).then(|| with_exposed_provenance_mut(self.control))
    }

    /// The target's one memory.
    #[inline(always)]
    pub(crate) fn area(&self) -> Area<'_> {
        let size = self.open_size.load(Ordering::Acquire);
        Area { target: self, base: self.base.load(Ordering::Relaxed), size }
    }

    /// Another piece of the target's memory, if it is mapped.
    ///
    /// # Safety
    /// The control block guards it, and it stays open for as long as the area is used.
    #[inline(always)]
    pub(crate) unsafe fn area_of(&self, memory: &Remote) -> Option<Area<'_>> {
        // SAFETY: passed on from the caller.
        unsafe { self.area_at(memory.mapped_for_atomics()?.expose_provenance(), memory.size()) }
    }

    /// # Safety
    /// As for [`Self::area_of`], of memory that is mapped for atomics at `base`.
    #[inline(always)]
    pub(crate) unsafe fn area_at(&self, base: usize, size: usize) -> Option<Area<'_>> {
        (self.control != 0).then_some(Area { target: self, base, size })
    }
}

impl<'a> Area<'a> {
    /// Our address for `len` bytes, more than 0, if they are all here.
    #[inline(always)]
    pub(crate) fn bytes(self, offset: usize, len: usize) -> Option<*mut u8> {
        let room = self.size.checked_sub(offset)?;
        (len.wrapping_sub(1) < room).then(|| with_exposed_provenance_mut(self.base + offset))
    }

    /// Follows plain stores to the area.
    #[inline(always)]
    pub(crate) fn note_stores(self) {
        self.target.stores.note_stores();
    }

    /// # Safety
    /// `len` bytes are readable at `from`.
    #[inline(always)]
    pub(crate) unsafe fn put(self, offset: usize, from: *const u8, len: usize) -> Option<()> {
        // SAFETY: the caller vouches for one side, and the other is mapped.
        unsafe { copy_racy(self.bytes(offset, len)?, from, len) };
        self.note_stores();
        Some(())
    }

    /// # Safety
    /// `len` bytes are writable at `to`.
    #[inline(always)]
    pub(crate) unsafe fn get(self, offset: usize, to: *mut u8, len: usize) -> Option<()> {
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
        self,
        update: &Update,
        offset: usize,
        count: usize,
        operands: Operands,
    ) -> Option<()> {
        self.bytes(offset, count.checked_mul(update.width)?)?;
        // SAFETY: the elements are mapped, and the caller vouches for the operands.
        unsafe {
            if count != 1 || self.memory().try_words(update, offset, 1, operands).is_none() {
                update_run(self.target, self.base, update, (offset, count), operands);
            }
        }
        Some(())
    }

    /// [`Self::update`] for a compare-and-swap of a word, if that needs no lock.
    ///
    /// # Safety
    /// One element is readable at `new` and `expected`, and writable at `result`.
    #[inline(always)]
    pub(crate) unsafe fn compare_and_swap(
        self,
        update: &Update,
        offset: usize,
        [new, expected]: [*mut u8; 2],
        result: *mut u8,
    ) -> Option<()> {
        let word = self.bytes(offset, update.width)?;
        // SAFETY: the element is mapped, and the caller vouches for the rest.
        unsafe {
            self.memory().try_word(
                update,
                offset,
                #[inline(always)]
                || match update.width {
                    8 => swap_word::<8>(word, new, expected, result),
                    4 => swap_word::<4>(word, new, expected, result),
                    2 => swap_word::<2>(word, new, expected, result),
                    _ => swap_word::<1>(word, new, expected, result),
                },
            )
        }
    }

    /// # Safety
    /// The area is not empty.
    #[inline(always)]
    pub(crate) unsafe fn memory(self) -> MappedMemory<'a> {
        let &Mapped { control, geometry, ref slots, .. } = self.target;
        // SAFETY: only a record with a control block has areas that are not empty.
        let gate = unsafe { Control::gate(with_exposed_provenance_mut(control), geometry) };
        MappedMemory { gate, geometry, base: with_exposed_provenance_mut(self.base), slots }
    }
}

/// # Safety
/// The word is aligned, and each pointer is valid for one.
#[inline(always)]
unsafe fn swap_word<const WIDTH: u8>(
    word: *mut u8,
    new: *const u8,
    expected: *const u8,
    result: *mut u8,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let [new, expected] = [new, expected].map(|it| Atomic::load_value(it, WIDTH));
        let old = Atomic { width: WIDTH, ..Atomic::compare_swap(expected, new) }.execute(word);
        Atomic::store_value(result, WIDTH, old);
    }
}

/// The rest of [`Area::update`].
///
/// # Safety
/// The elements are in the target's area at `base`, and the operands are valid for them.
#[inline(never)]
unsafe fn update_run(
    target: &Mapped,
    base: usize,
    update: &Update,
    (offset, count): (usize, usize),
    operands: Operands,
) {
    let run = Run::block(offset as isize, count * update.width);
    // SAFETY: passed on from the caller.
    unsafe {
        let memory = Area { target, base, size: offset + run.len }.memory();
        if memory.try_words(update, offset, count, operands).is_none() {
            memory.update(update, run, operands);
            target.stores.note_stores();
        }
    }
}

//! Handles of teams and contexts: small numbers, so that a bad one is found without following it.
//!
//! Above the number, a handle counts the objects that had it before. So a stale one names nothing.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use farside_core::PeerTable;
use parking_lot::Mutex;

use super::prelude::*;

#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Handle<T> {
    pub const INVALID: Self = Self(0, PhantomData);
}

// These are the first that start-up makes, and shmem.h has the same numbers.
impl Handle<Context> {
    pub const DEFAULT: Self = Self(1, PhantomData);
}

impl Handle<Team> {
    pub const WORLD: Self = Self(1, PhantomData);
    pub const SHARED: Self = Self(2, PhantomData);
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// Objects by handle. A look-up takes no lock.
pub struct Table<T> {
    slots: PeerTable<Slot<T>>,
    /// The last number given out, and the next handles for those that have come back.
    numbers: Mutex<(usize, Vec<usize>)>,
}

/// What a handle grows by each time that its number is used again.
const GENERATION: usize = 1 << 32;

struct Slot<T> {
    /// The last one given out. Relaxed: whoever has it was given it after the store.
    handle: AtomicUsize,
    /// Release and Acquire: whoever finds an object sees all of it.
    object: AtomicPtr<T>,
}

impl<T: Send + Sync> Table<T> {
    pub fn new() -> Self {
        Self { slots: PeerTable::default(), numbers: Mutex::default() }
    }

    pub fn insert(&self, object: T) -> Handle<T> {
        let (last, spare) = &mut *self.numbers.lock();
        let handle = spare.pop().unwrap_or(*last + 1);
        *last = (handle % GENERATION).max(*last);
        let vacant = || Slot { handle: 0.into(), object: AtomicPtr::default() };
        let slot = self.slots.get_or_insert(handle % GENERATION, vacant);
        slot.handle.store(handle, Ordering::Relaxed);
        slot.object.store(Box::into_raw(Box::new(object)), Ordering::Release);
        Handle(handle, PhantomData)
    }

    #[inline(always)]
    fn object(&self, Handle(handle, _): Handle<T>) -> Option<&AtomicPtr<T>> {
        let slot = self.slots.get(handle % GENERATION)?;
        (slot.handle.load(Ordering::Relaxed) == handle).then_some(&slot.object)
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle<T>) -> Option<&T> {
        // SAFETY: a slot holds null or a box, and `remove` promises that this is not in use.
        unsafe { self.object(handle)?.load(Ordering::Acquire).as_ref() }
    }

    /// # Safety
    /// No thread is using the object, as the standard demands of one that is being destroyed.
    pub unsafe fn remove(&self, handle: Handle<T>) -> Option<Box<T>> {
        let object = self.object(handle)?.swap(std::ptr::null_mut(), Ordering::Acquire);
        (!object.is_null()).then(|| {
            self.numbers.lock().1.push(handle.0.wrapping_add(GENERATION));
            // SAFETY: it came from `insert`, and the swap made it ours alone.
            unsafe { Box::from_raw(object) }
        })
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        let objects = self.slots.iter().map(|(_, slot)| slot.object.load(Ordering::Acquire));
        // SAFETY: each came from `insert`, and nothing borrows the table any more.
        objects.filter(|it| !it.is_null()).for_each(|it| drop(unsafe { Box::from_raw(it) }));
    }
}

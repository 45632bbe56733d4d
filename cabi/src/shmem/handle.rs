//! Handles of teams and contexts: small numbers, so that a bad one is found without following it.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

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
    /// Release and Acquire: whoever finds an object sees all of it.
    slots: PeerTable<AtomicPtr<T>>,
    /// The last number given out, and those that have come back.
    numbers: Mutex<(usize, Vec<usize>)>,
}

impl<T: Send + Sync> Table<T> {
    pub fn new() -> Self {
        Self { slots: PeerTable::default(), numbers: Mutex::default() }
    }

    pub fn insert(&self, object: T) -> Handle<T> {
        let (last, spare) = &mut *self.numbers.lock();
        let number = spare.pop().unwrap_or(*last + 1);
        *last = number.max(*last);
        let slot = self.slots.get_or_insert(number, AtomicPtr::default);
        slot.store(Box::into_raw(Box::new(object)), Ordering::Release);
        Handle(number, PhantomData)
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle<T>) -> Option<&T> {
        // SAFETY: a slot holds null or a box, and `remove` promises that this is not in use.
        unsafe { self.slots.get(handle.0)?.load(Ordering::Acquire).as_ref() }
    }

    /// # Safety
    /// No thread is using the object, as the standard demands of one that is being destroyed.
    pub unsafe fn remove(&self, handle: Handle<T>) -> Option<Box<T>> {
        let object = self.slots.get(handle.0)?.swap(std::ptr::null_mut(), Ordering::Acquire);
        (!object.is_null()).then(|| {
            self.numbers.lock().1.push(handle.0);
            // SAFETY: it came from `insert`, and the swap made it ours alone.
            unsafe { Box::from_raw(object) }
        })
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        let objects = self.slots.iter().map(|(_, slot)| slot.load(Ordering::Acquire));
        // SAFETY: each came from `insert`, and nothing borrows the table any more.
        objects.filter(|it| !it.is_null()).for_each(|it| drop(unsafe { Box::from_raw(it) }));
    }
}

//! A rank's access to its own elements.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use farside_core::arch::copy_racy;
use farside_core::{Result, ensure};

use super::{Passive, Window};

impl<T: Pod> Window<T> {
    /// Copies this rank's elements from `index` on. An element that a peer is updating at that
    /// moment may come out as a mixture of its old and new bytes.
    pub fn read_local(&self, index: usize, into: &mut [T]) -> Result<()> {
        let own = self.own_elements(index, into.len())?;
        self.raw().sync();
        // SAFETY: both sides have that many elements, and any bytes make a `T`.
        unsafe { copy_racy(into.as_mut_ptr().cast(), own, size_of_val(into)) };
        Ok(())
    }

    /// Overwrites this rank's elements from `index` on. This is not atomic with peers' updates.
    pub fn write_local(&self, index: usize, from: &[T]) -> Result<()> {
        let own = self.own_elements(index, from.len())?;
        // SAFETY: both sides have that many elements, and `&self` shows that none is lent.
        unsafe { copy_racy(own, from.as_ptr().cast(), size_of_val(from)) };
        self.raw().sync();
        Ok(())
    }

    fn own_elements(&self, index: usize, count: usize) -> Result<*mut u8> {
        self.universe.enter_locally()?;
        self.shared().await_close()?;
        let len = self.len();
        ensure!(
            index <= len && count <= len - index,
            RmaRange,
            "{count} elements from index {index} lie outside the {len} of this rank"
        );
        Ok(self.raw().local().base.wrapping_add(index * size_of::<T>()))
    }

    /// Lends this rank's elements as a plain slice. It takes this rank's exclusive lock to keep
    /// peers out, so it waits for those that hold the lock, such as one inside
    /// [`lock_all`](Self::lock_all) that has touched this rank.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut window = farside::Window::<f64>::allocate(world, 100)?;
    /// window.local()?.fill(0.5);
    /// assert_eq!(window.local()?.iter().sum::<f64>(), 50.0);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// The slice cannot be kept into an epoch:
    ///
    /// ```compile_fail,E0499
    /// # fn misuse(mut window: farside::Window<u8>) -> farside::Result<u8> {
    /// let local = window.local()?;
    /// window.fence()?.close()?;
    /// Ok(local[0])
    /// # }
    /// ```
    pub fn local(&mut self) -> Result<Local<'_, T>> {
        let elements = self.own_slice();
        Ok(Local { elements, _lock: self.lock(self.rank())? })
    }

    /// [`Self::local`] under a shared lock.
    ///
    /// # Safety
    /// The result is only read, and no rank writes to another unless it holds that rank's lock alone
    /// or is in an active epoch with it.
    pub(crate) unsafe fn local_shared(&mut self) -> Result<Local<'_, T>> {
        let elements = self.own_slice();
        Ok(Local { elements, _lock: self.lock_shared(self.rank())? })
    }

    fn own_slice(&self) -> *mut [T] {
        let start = match self.len() {
            0 => NonNull::dangling().as_ptr(),
            _ => self.raw().local().base.cast(),
        };
        std::ptr::slice_from_raw_parts_mut(start, self.len())
    }

    /// The elements of `rank`, for loads and stores that the caller synchronises. The pointer is
    /// valid until the window is dropped, and must not be used while `rank` holds a [`Local`].
    ///
    /// From now on, dropping an epoch of this window waits as closing it does. If the other ranks
    /// turn out to be waiting for this one instead, the drop returns, and [`run`](crate::run) fails.
    ///
    /// # Errors
    /// If this process cannot map them, as it always can in a
    /// [shared](Self::allocate_shared) window.
    pub fn as_ptr(&self, rank: usize) -> Result<*mut [T]> {
        self.universe.enter()?;
        self.shared().await_close()?;
        // Relaxed: see where it is read.
        self.has_lent_pointer.store(true, Ordering::Relaxed);
        let portion = self.raw().share(rank)?;
        let len = portion.size / size_of::<T>();
        ensure!(len == 0 || !portion.base.is_null(), RmaShared, "rank {rank} is not mapped here");
        let is_aligned = len == 0 || portion.base.cast::<T>().is_aligned();
        ensure!(is_aligned, RmaShared, "the elements of rank {rank} are not aligned here");
        Ok(std::ptr::slice_from_raw_parts_mut(portion.base.cast(), len))
    }

    /// Where each rank's elements start, if a get from any of them is just a load.
    pub(crate) fn mapped_parts(&self) -> Result<Option<Vec<*const T>>> {
        self.universe.enter()?;
        if !self.is_immediate {
            return Ok(None);
        }
        let start = |rank| {
            let base = self.raw().share(rank)?.base;
            Ok((!base.is_null()).then_some(base.cast_const().cast()))
        };
        (0..self.ranks()).map(start).collect()
    }
}

/// A rank's own elements, which no peer can reach until this is dropped. See [`Window::local`].
pub struct Local<'w, T: Pod> {
    elements: *mut [T],
    _lock: Passive<'w, T>,
}

// SAFETY: it is a mutable slice of plain data, and a lock that belongs to the rank.
unsafe impl<T: Pod> Send for Local<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Local<'_, T> {}

impl<T: Pod> Deref for Local<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lock keeps peers from writing, and its borrow of the window keeps this rank out.
        unsafe { &*self.elements }
    }
}

impl<T: Pod> DerefMut for Local<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and a shared lock's holder never calls this.
        unsafe { &mut *self.elements }
    }
}

impl<T: Pod> AsRef<[T]> for Local<'_, T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Pod> AsMut<[T]> for Local<'_, T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Local<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

//! Transfers whose buffers are borrowed until a scope ends.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use farside_core::Result;

use super::{Epoch, Target};
use crate::buffer::Items;
use crate::{Elements, ElementsMut, Number, Op};

/// Starts transfers that overlap, with buffers that are borrowed for `'env`. See [`Epoch::scope`].
pub struct Scope<'env, T: Pod> {
    epoch: &'env Epoch<'env, T>,
    targets: RefCell<BTreeSet<usize>>,
    /// Invariant, or a buffer could be borrowed for less than the whole scope.
    borrow: PhantomData<&'env mut &'env ()>,
}

impl<T: Pod> Epoch<'_, T> {
    /// Runs `body`, whose transfers do not wait, and then waits until their buffers are free and
    /// their results are there. It waits even if `body` fails or panics.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let mut window = farside::Window::from_vec(world, vec![world.rank(); 2])?;
    /// let mut rows = vec![[9; 2]; world.size()];
    /// window.lock_all()?.scope(|scope| {
    ///     rows.iter_mut().enumerate().try_for_each(|(rank, row)| scope.get(row, (rank, 0)))
    /// })?;
    /// assert_eq!(rows[0], [0, 0]);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// A result cannot be read early:
    ///
    /// ```compile_fail,E0503
    /// # fn misuse(epoch: farside::Epoch<u8>) -> farside::Result<u8> {
    /// let mut row = [0; 2];
    /// epoch.scope(|scope| {
    ///     scope.get(&mut row, (0, 0))?;
    ///     Ok(row[0])
    /// })
    /// # }
    /// ```
    ///
    /// A source cannot be changed, nor end, before the scope does:
    ///
    /// ```compile_fail,E0597
    /// # fn misuse(epoch: farside::Epoch<u8>) -> farside::Result<()> {
    /// epoch.scope(|scope| {
    ///     let row = vec![0; 1000];
    ///     scope.put(&row, (0, 0))
    /// })
    /// # }
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl FnOnce(&Scope<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.try_scope(body)
    }

    /// [`Self::scope`] for a `body` with an error type of its own.
    pub fn try_scope<'env, R, E>(
        &'env self,
        body: impl FnOnce(&Scope<'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        // The body gets only a reference, so nothing can keep the scope from being dropped here.
        body(&Scope { epoch: self, targets: RefCell::default(), borrow: PhantomData })
    }
}

impl<'env, T: Pod> Scope<'env, T> {
    /// Starts an [`Epoch::put`].
    #[inline]
    pub fn put<'a>(
        &self,
        from: &'env (impl Elements<T> + ?Sized),
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        // SAFETY: the source outlives the scope, which drains its targets.
        unsafe { self.epoch.post_put(&Items::of(from), &self.track(to)) }
    }

    /// Starts an [`Epoch::get`].
    #[inline]
    pub fn get<'a>(
        &self,
        into: &'env mut (impl ElementsMut<T> + ?Sized),
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        // SAFETY: the sink outlives the scope, which drains its targets.
        unsafe { self.epoch.post_get(&Items::of_mut(into), &self.track(from)) }
    }

    #[inline]
    pub(crate) fn track<'a>(&self, target: impl Into<Target<'a, T>>) -> Target<'a, T> {
        let target = target.into();
        if !self.epoch.window.is_immediate {
            self.targets.borrow_mut().insert(target.rank);
        }
        target
    }
}

impl<'env, T: Number> Scope<'env, T> {
    /// Starts an [`Epoch::fetch_accumulate`].
    #[inline]
    pub fn fetch_accumulate<'a>(
        &self,
        from: &(impl Elements<T> + ?Sized),
        old: &'env mut (impl ElementsMut<T> + ?Sized),
        to: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        // SAFETY: the sink outlives the scope, which drains its targets.
        unsafe {
            self.epoch.post_fetch(
                Some((&Items::of(from), op)),
                &Items::of_mut(old),
                &self.track(to),
            )
        }
    }

    /// Starts an [`Epoch::get_atomic`].
    #[inline]
    pub fn get_atomic<'a>(
        &self,
        into: &'env mut (impl ElementsMut<T> + ?Sized),
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        // SAFETY: the sink outlives the scope, which drains its targets.
        unsafe { self.epoch.post_fetch(None, &Items::of_mut(into), &self.track(from)) }
    }
}

impl<T: Pod> Drop for Scope<'_, T> {
    fn drop(&mut self) {
        let epoch = self.epoch;
        let start = |&rank: &usize| epoch.abort_if_failed(epoch.window.raw().request(rank));
        for request in Vec::from_iter(self.targets.get_mut().iter().map(start)) {
            epoch.abort_if_failed(request.wait());
        }
    }
}

impl<T: Pod> fmt::Debug for Scope<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

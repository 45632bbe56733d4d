//! Transfers whose buffers are borrowed for the call, and the steps that all forms share.

use std::ptr::null_mut;

use bytemuck::Pod;
use farside_core::{Error, ErrorClass, Result, ensure, error, reduce};
use farside_rma::{Action, FastPath};

use super::{Epoch, Target};
use crate::buffer::Items;
use crate::{Datatype, Elements, ElementsMut, Integer, Number, Op, Part};

impl<T: Pod> Epoch<'_, T> {
    /// Writes elements to the window. They land by the next flush or the end of the epoch.
    ///
    /// # Errors
    /// If the epoch does not cover the rank, or the elements do not all lie in its part.
    #[inline(always)]
    pub fn put<'a>(
        &self,
        from: &(impl Elements<T> + ?Sized),
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let to = to.into();
        // SAFETY: the source is borrowed until `complete_locally` has returned.
        let posted = unsafe { self.post_put(&Items::of(from), &to) };
        if self.window.is_immediate { posted } else { self.complete_locally(to.rank, posted) }
    }

    /// A [`put`](Self::put) from this rank's own elements of the window, as in a halo exchange. One
    /// that a peer is writing at that moment may be sent as a mixture of its old and new bytes.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let next = (world.rank() + 1) % world.size();
    /// let mut cells = farside::Window::from_vec(world, vec![0, 1, 2, 3])?;
    /// cells.fence()?.put_own(3..4, (next, 0))?;
    /// assert_eq!(cells.into_vec()?, [3, 1, 2, 3]);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// # Errors
    /// Also if this rank has no such elements.
    pub fn put_own<'a>(
        &self,
        from: impl Into<Part<'a, T>>,
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let (window, to) = (self.window, to.into());
        let from = from.into().within(window.raw().local().base.cast(), window.len())?;
        if window.is_immediate && to.rank != window.rank() {
            // SAFETY: the put is a copy between two ranks' memory, which allows for races on both
            // sides and is over when it returns.
            return unsafe { self.post_put(&from, &to) };
        }
        window.raw().sync();
        // SAFETY: the elements are this rank's, and the epoch shows that none is lent. A network
        // needs a source that does not change.
        self.put(&unsafe { from.to_vec() }, to)
    }

    /// Reads elements from the window, and waits for them. Errors are as for [`put`](Self::put).
    #[inline(always)]
    pub fn get<'a>(
        &self,
        into: &mut (impl ElementsMut<T> + ?Sized),
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        // SAFETY: the sink is borrowed until `complete_locally` has returned.
        self.complete_locally(from.rank, unsafe { self.post_get(&Items::of_mut(into), &from) })
    }

    /// # Safety
    /// The source's memory stays borrowed until the operation has completed locally.
    #[inline(always)]
    pub(super) unsafe fn post_put(&self, from: &Items<T>, to: &Target<T>) -> Result<()> {
        let len = from.len * size_of::<T>();
        // SAFETY: the source has that many bytes.
        let copy = |direct: FastPath| unsafe { direct.put(from.base, to.displacement, 0, len) };
        if self.fast_path(from, to).and_then(copy).is_some() {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        unsafe { self.raw_for(to)?.put(from.bytes(), to.as_bytes(from)?) }
            .map_err(|error| self.in_elements(error, *to, from.len))
    }

    /// # Safety
    /// The sink's memory stays borrowed until the operation has completed locally.
    #[inline(always)]
    pub(super) unsafe fn post_get(&self, into: &Items<T>, from: &Target<T>) -> Result<()> {
        let len = into.len * size_of::<T>();
        // SAFETY: the sink has that many bytes.
        let copy = |direct: FastPath| unsafe { direct.get(into.base, from.displacement, 0, len) };
        if self.fast_path(into, from).and_then(copy).is_some() {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        unsafe { self.raw_for(from)?.get(into.bytes(), from.as_bytes(into)?) }
            .map_err(|error| self.in_elements(error, *from, into.len))
    }

    /// The fast path to the target, if neither side has a datatype. Addresses have none.
    #[inline(always)]
    fn fast_path(&self, local: &Items<T>, target: &Target<T>) -> Option<FastPath<'_>> {
        let is_plain = local.datatype.is_none() && target.datatype.is_none() && !target.is_address;
        self.window
            .raw()
            .fast_path(target.rank)
            .filter(|_| is_plain && self.window.universe.is_ready())
    }

    /// Says in elements that a target is out of range, as the window does in bytes.
    #[cold]
    #[inline(never)]
    pub(crate) fn in_elements(&self, error: Error, at: Target<T>, len: usize) -> Error {
        let (Target { rank, displacement: index, .. }, span) =
            (at, at.datatype.map_or(len, Datatype::span));
        let is_range = error.class() == ErrorClass::RmaRange && !at.is_address;
        match is_range.then(|| self.window.len_of(rank)) {
            Some(Ok(held)) if span.saturating_add(index as usize) > held => error!(
                RmaRange,
                "{span} elements from index {index} lie outside the {held} of rank {rank}"
            ),
            _ => error,
        }
    }

    /// Returns `posted`, once no operation on `rank` uses a buffer. Even one that failed may.
    #[inline(always)]
    pub(crate) fn complete_locally(&self, rank: usize, posted: Result<()>) -> Result<()> {
        if self.window.raw().fast_path(rank).and_then(FastPath::flush_local).is_none() {
            self.drain(rank, posted.is_ok());
        }
        posted
    }

    /// Waits until no operation on `rank`, which the epoch may not even cover, uses a buffer.
    #[inline(never)]
    fn drain(&self, rank: usize, is_covered: bool) {
        let raw = self.window.raw();
        // A flush allocates nothing, and drives progress for a caller that polls.
        self.abort_if_failed(match is_covered && self.is_passive() {
            true => raw.flush_local(rank),
            false => raw.request(rank).and_then(|request| request.wait()),
        });
    }

    /// Ends the job unless borrowed buffers are free again.
    #[inline(always)]
    pub(super) fn abort_if_failed<R>(&self, drained: Result<R>) -> R {
        drained.unwrap_or_else(|cause| self.window.universe.abort_while_lent(&cause))
    }
}

/// Atomic operations. Each is atomic, element by element, with all the others, from any rank and of
/// any size. None is atomic with a put, a get or a local copy.
impl<T: Number> Epoch<'_, T> {
    /// Combines elements into the window. They land by the next flush or the end of the epoch.
    ///
    /// # Errors
    /// As for [`put`](Self::put), and if `op` is not defined for `T`.
    #[inline(always)]
    pub fn accumulate<'a>(
        &self,
        from: &(impl Elements<T> + ?Sized),
        to: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        let (from, to) = (Items::of(from), to.into());
        let op = op.on::<T>()?;
        let action = Action::Reduce(op);
        if let Some(direct) = self.fast_path(&from, &to)
            // SAFETY: the source is that many elements.
            && unsafe { direct.update(action, T::ELEMENT, to.displacement, from.len, from.base, null_mut()) }.is_some()
        {
            return Ok(());
        }
        let place = to.as_numbers(&from)?;
        // SAFETY: the source is borrowed during the call, and not used after it.
        unsafe { self.raw_for(&to)?.accumulate(from.numbers(), place, op) }
            .map_err(|error| self.in_elements(error, to, from.len))
    }

    /// Like [`accumulate`](Self::accumulate), but also waits for the elements' former values.
    #[inline]
    pub fn fetch_accumulate<'a>(
        &self,
        from: &(impl Elements<T> + ?Sized),
        old: &mut (impl ElementsMut<T> + ?Sized),
        to: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        let to = to.into();
        // SAFETY: the sink is borrowed until `complete_locally` has returned.
        self.complete_locally(to.rank, unsafe {
            self.post_fetch(Some((&Items::of(from), op)), &Items::of_mut(old), &to)
        })
    }

    /// Like [`get`](Self::get), but reads each element atomically.
    #[inline]
    pub fn get_atomic<'a>(
        &self,
        into: &mut (impl ElementsMut<T> + ?Sized),
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        // SAFETY: the sink is borrowed until `complete_locally` has returned.
        self.complete_locally(from.rank, unsafe {
            self.post_fetch(None, &Items::of_mut(into), &from)
        })
    }

    /// Combines `operand` into one element, and returns its former value.
    #[inline(always)]
    pub fn fetch_and_op<'a>(&self, operand: T, at: impl Into<Target<'a, T>>, op: Op) -> Result<T> {
        self.fetch_one(Action::Reduce(op.on::<T>()?), [operand; 2], at.into())
    }

    /// Reads one element atomically.
    #[inline(always)]
    pub fn fetch<'a>(&self, at: impl Into<Target<'a, T>>) -> Result<T> {
        self.fetch_one(Action::Reduce(reduce::Op::NoOp), [T::zeroed(); 2], at.into())
    }

    /// Stores `new` in one element if that equals `expected`, and returns its former value.
    #[inline(always)]
    pub fn compare_and_swap<'a>(
        &self,
        expected: T,
        new: T,
        at: impl Into<Target<'a, T>>,
    ) -> Result<T>
    where
        T: Integer,
    {
        self.fetch_one(Action::CompareSwap, [new, expected], at.into())
    }

    /// Updates one element, and waits for its former value. Only a swap has a second operand.
    #[inline(always)]
    fn fetch_one(&self, action: Action, operands: [T; 2], at: Target<T>) -> Result<T> {
        at.check_single()?;
        let Target { rank, displacement, is_address, .. } = at;
        let mut old = T::zeroed();
        let (first, result) = (operands.as_ptr().cast::<u8>(), (&raw mut old).cast());
        // SAFETY: the pointers are to as many elements as each call needs, and outlive `complete_locally`.
        let posted = unsafe {
            if let Some(direct) = self
                .window
                .raw()
                .fast_path(rank)
                .filter(|_| !is_address && self.window.universe.is_ready())
                && direct.update(action, T::ELEMENT, displacement, 1, first, result).is_some()
            {
                direct.flush_local().unwrap_or_else(|| self.drain(rank, true));
                return Ok(old);
            }
            let window = self.raw_for(&at)?;
            match action {
                Action::Reduce(op) => {
                    window.fetch_and_op(first, result, T::ELEMENT, rank, displacement, op)
                }
                Action::CompareSwap => {
                    let expected = first.add(size_of::<T>());
                    window.compare_and_swap(first, expected, result, T::ELEMENT, rank, displacement)
                }
            }
        };
        self.complete_locally(rank, posted).map_err(|error| self.in_elements(error, at, 1))?;
        Ok(old)
    }

    /// # Safety
    /// The sink's memory stays borrowed until the operation has completed locally.
    #[inline]
    pub(super) unsafe fn post_fetch(
        &self,
        update: Option<(&Items<T>, Op)>,
        old: &Items<T>,
        at: &Target<T>,
    ) -> Result<()> {
        let (from, op) = match update {
            Some((from, op)) => (from, op.on::<T>()?),
            None => (old, reduce::Op::NoOp),
        };
        let (operands, results) = (from.len, old.len);
        ensure!(operands == results, Count, "there are {operands} operands, but {results} results");
        let (origin, result) = (from.numbers(), old.numbers());
        // SAFETY: the source is borrowed during the call, and the caller vouches for the sink.
        unsafe { self.raw_for(at)?.get_accumulate(origin, result, at.as_numbers(old)?, op) }
            .map_err(|error| self.in_elements(error, *at, results))
    }
}

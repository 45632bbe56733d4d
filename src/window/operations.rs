//! Transfers whose buffers are borrowed for the call, and the steps that all forms share.

use bytemuck::Pod;
use farside_core::datatype::Datatype as Raw;
use farside_core::{Result, ensure, reduce};
use farside_rma::Buffer;

use super::{Epoch, Target};
use crate::buffer::Items;
use crate::{Integer, Number, Op, Sink, Source};

impl<T: Pod> Epoch<'_, T> {
    /// Writes elements to the window. They land by the next flush or the end of the epoch.
    ///
    /// # Errors
    /// If the epoch does not cover the rank, or the elements do not all lie in its part.
    #[inline(always)]
    pub fn put<'a>(
        &self,
        from: impl Into<Source<'a, T>>,
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let to = to.into();
        // SAFETY: the source is borrowed until `settle` has returned.
        let posted = unsafe { self.post_put(&from.into(), &to) };
        if self.window.is_immediate { posted } else { self.settle(to.rank, posted) }
    }

    /// Reads elements from the window, and waits for them. Errors are as for [`put`](Self::put).
    #[inline(always)]
    pub fn get<'a>(
        &self,
        into: impl Into<Sink<'a, T>>,
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        // SAFETY: the sink is borrowed until `settle` has returned.
        self.settle(from.rank, unsafe { self.post_get(&into.into(), &from) })
    }

    /// # Safety
    /// The source's memory stays borrowed until the operation has completed locally.
    #[inline(always)]
    pub(super) unsafe fn post_put(&self, from: &Source<T>, to: &Target<T>) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.window.raw().put(buffer(&from.0, from.0.as_bytes()), to.as_bytes(&from.0)?) }
    }

    /// # Safety
    /// The sink's memory stays borrowed until the operation has completed locally.
    #[inline(always)]
    pub(super) unsafe fn post_get(&self, into: &Sink<T>, from: &Target<T>) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe {
            self.window.raw().get(buffer(&into.0, into.0.as_bytes()), from.as_bytes(&into.0)?)
        }
    }

    /// Returns `posted`, once no operation on `rank` uses a buffer. Even one that failed may.
    #[inline(always)]
    pub(super) fn settle(&self, rank: usize, posted: Result<()>) -> Result<()> {
        if posted.is_ok() && self.is_passive() {
            self.insist(self.window.raw().flush_local(rank));
        } else {
            self.drain(rank);
        }
        posted
    }

    /// Waits until no operation on `rank`, which need not be valid, uses a buffer.
    pub(super) fn drain(&self, rank: usize) {
        self.insist(self.window.raw().request(rank).and_then(|request| request.wait()));
    }

    /// Ends the job unless borrowed buffers are free again.
    #[inline(always)]
    pub(super) fn insist<R>(&self, drained: Result<R>) -> R {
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
        from: impl Into<Source<'a, T>>,
        to: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        let from = from.into().0;
        let place = to.into().as_numbers(&from)?;
        // SAFETY: the source is borrowed during the call, and not used after it.
        unsafe { self.window.raw().accumulate(buffer(&from, from.as_numbers()), place, op.raw()) }
    }

    /// Like [`accumulate`](Self::accumulate), but also waits for the elements' former values.
    #[inline]
    pub fn fetch_accumulate<'a>(
        &self,
        from: impl Into<Source<'a, T>>,
        old: impl Into<Sink<'a, T>>,
        to: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<()> {
        let to = to.into();
        // SAFETY: the sink is borrowed until `settle` has returned.
        self.settle(to.rank, unsafe { self.post_fetch(Some((&from.into(), op)), &old.into(), &to) })
    }

    /// Like [`get`](Self::get), but reads each element atomically.
    #[inline]
    pub fn get_atomic<'a>(
        &self,
        into: impl Into<Sink<'a, T>>,
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        // SAFETY: the sink is borrowed until `settle` has returned.
        self.settle(from.rank, unsafe { self.post_fetch(None, &into.into(), &from) })
    }

    /// Combines `operand` into one element, and returns its former value.
    #[inline(always)]
    pub fn fetch_and_op<'a>(&self, operand: T, at: impl Into<Target<'a, T>>, op: Op) -> Result<T> {
        self.update_one(operand, at.into(), op.raw())
    }

    /// Reads one element atomically.
    #[inline(always)]
    pub fn fetch<'a>(&self, at: impl Into<Target<'a, T>>) -> Result<T> {
        self.update_one(T::zeroed(), at.into(), reduce::Op::NoOp)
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
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        // SAFETY: each pointer is to one element, and the result outlives the operation.
        self.fetch_one(at.into(), |old, rank, displacement| unsafe {
            self.window.raw().compare_and_swap(new, expected, old, T::ELEMENT, rank, displacement)
        })
    }

    #[inline(always)]
    fn update_one(&self, operand: T, at: Target<T>, op: reduce::Op) -> Result<T> {
        let operand = (&raw const operand).cast();
        // SAFETY: each pointer is to one element, and the result outlives the operation.
        self.fetch_one(at, |old, rank, displacement| unsafe {
            self.window.raw().fetch_and_op(operand, old, T::ELEMENT, rank, displacement, op)
        })
    }

    /// Has `post` start an operation that fetches one element, and waits for that.
    #[inline(always)]
    fn fetch_one(
        &self,
        at: Target<T>,
        post: impl FnOnce(*mut u8, usize, isize) -> Result<()>,
    ) -> Result<T> {
        at.check_single()?;
        let mut old = T::zeroed();
        self.settle(at.rank, post((&raw mut old).cast(), at.rank, at.displacement))?;
        Ok(old)
    }

    /// # Safety
    /// The sink's memory stays borrowed until the operation has completed locally.
    #[inline]
    pub(super) unsafe fn post_fetch(
        &self,
        update: Option<(&Source<T>, Op)>,
        old: &Sink<T>,
        at: &Target<T>,
    ) -> Result<()> {
        let old = &old.0;
        let (from, op) = update.map_or((old, reduce::Op::NoOp), |(from, op)| (&from.0, op.raw()));
        let (operands, results) = (from.len, old.len);
        ensure!(operands == results, Count, "there are {operands} operands, but {results} results");
        let (origin, result) = (buffer(from, from.as_numbers()), buffer(old, old.as_numbers()));
        // SAFETY: the source is borrowed during the call, and the caller vouches for the sink.
        unsafe { self.window.raw().get_accumulate(origin, result, at.as_numbers(old)?, op) }
    }
}

#[inline(always)]
pub(super) fn buffer<'a, T>(items: &Items<T>, (count, datatype): (usize, &'a Raw)) -> Buffer<'a> {
    Buffer { base: items.base, count, datatype }
}

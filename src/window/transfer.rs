//! Transfers that own their buffers.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytemuck::Pod;
use farside_core::Result;
use farside_rma::Request;

use super::{Epoch, Target, Window};
use crate::buffer::Items;
use crate::{Elements, Number, Op};

/// A transfer under way, which owns its buffer. Dropping it waits; forgetting it leaks the buffer.
///
/// ```
/// # farside::run(|world| -> farside::Result<()> {
/// let mut window = farside::Window::from_vec(world, vec![1, 2, 3])?;
/// let epoch = window.lock_all()?;
/// let transfer = epoch.start_get(vec![0; 2], (0, 1))?;
/// // Compute here.
/// assert_eq!(transfer.wait()?, [2, 3]);
/// # Ok(()) }).unwrap()
/// ```
///
/// It ends before its epoch does:
///
/// ```compile_fail,E0505
/// # fn misuse(epoch: farside::Epoch<u8>) -> farside::Result<Vec<u8>> {
/// let transfer = epoch.start_get(vec![0; 2], (0, 0))?;
/// epoch.close()?;
/// transfer.wait()
/// # }
/// ```
#[must_use = "dropping a transfer waits for it"]
pub struct Transfer<'e, T: Pod> {
    window: &'e Window<T>,
    request: Request,
    buffer: Vec<T>,
}

impl<T: Pod> Epoch<'_, T> {
    /// Starts a [`put`](Self::put) of all of `from`.
    pub fn start_put<'a>(
        &self,
        from: Vec<T>,
        to: impl Into<Target<'a, T>>,
    ) -> Result<Transfer<'_, T>> {
        // SAFETY: `start` keeps the vector for as long as it is in use.
        self.start(from, to.into(), |from, to| unsafe { self.post_put(&Items::of(from), to) })
    }

    /// Starts a [`get`](Self::get) that fills all of `into`.
    pub fn start_get<'a>(
        &self,
        into: Vec<T>,
        from: impl Into<Target<'a, T>>,
    ) -> Result<Transfer<'_, T>> {
        // SAFETY: `start` keeps the vector for as long as it is in use.
        self.start(into, from.into(), |into, from| unsafe {
            self.post_get(&Items::of_mut(into), from)
        })
    }

    fn start(
        &self,
        mut buffer: Vec<T>,
        target: Target<T>,
        post: impl FnOnce(&mut Vec<T>, &Target<T>) -> Result<()>,
    ) -> Result<Transfer<'_, T>> {
        let posted = post(&mut buffer, &target);
        match self.window.raw().request(target.rank) {
            // An operation that failed may be partly under way, so the transfer waits then too.
            Ok(request) => posted.and(Ok(Transfer { window: self.window, request, buffer })),
            Err(lost) => {
                mem::forget(buffer);
                Err(lost)
            }
        }
    }
}

impl<T: Number> Epoch<'_, T> {
    /// Starts a [`fetch_accumulate`](Self::fetch_accumulate) that fills all of `old`.
    pub fn start_fetch_accumulate<'a>(
        &self,
        from: &(impl Elements<T> + ?Sized),
        old: Vec<T>,
        to: impl Into<Target<'a, T>>,
        op: Op,
    ) -> Result<Transfer<'_, T>> {
        let from = Items::of(from);
        // SAFETY: `start` keeps the vector for as long as it is in use.
        self.start(old, to.into(), |old, to| unsafe {
            self.post_fetch(Some((&from, op)), &Items::of_mut(old), to)
        })
    }
}

impl<T: Pod> Transfer<'_, T> {
    /// Makes some progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        if !self.request.is_complete() {
            self.window.raw().runtime().endpoint().progress_or_yield();
        }
        self.request.is_complete()
    }

    /// Waits until the buffer is free, and hands it back. A put may not have landed yet.
    pub fn wait(mut self) -> Result<Vec<T>> {
        self.finish()
    }

    fn finish(&mut self) -> Result<Vec<T>> {
        self.request.wait()?;
        Ok(mem::take(&mut self.buffer))
    }
}

/// It needs no particular executor: each poll makes progress, and asks to be polled again.
impl<T: Pod> Future for Transfer<'_, T> {
    type Output = Result<Vec<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.test() {
            return Poll::Ready(self.get_mut().finish());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

// The network's pointers are to the heap, so the transfer itself may move.
impl<T: Pod> Unpin for Transfer<'_, T> {}

impl<T: Pod> Drop for Transfer<'_, T> {
    fn drop(&mut self) {
        if self.request.wait().is_err() {
            // The network has not said that it has let go.
            mem::forget(mem::take(&mut self.buffer));
        }
    }
}

impl<T: Pod> fmt::Debug for Transfer<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Transfer");
        fields.field("complete", &self.request.is_complete()).finish_non_exhaustive()
    }
}

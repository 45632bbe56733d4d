//! Messages and collectives that own their buffers while they go on.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytemuck::Pod;
use farside_collectives::{Collective, Mode, Reduction, Request as Raw, Root, Status};
use farside_core::Result;

use super::messages::{address, pattern};
use super::{Communicator, Envelope, numbers, operator, sink, source};
use crate::{Number, Op, Sink};

/// An operation under way, which gives an `R` when it has ended.
///
/// Dropping it cancels a receive that has no message yet, and waits for anything else. While a
/// thread unwinds, it leaks the buffer instead.
#[must_use = "dropping a request waits for it"]
pub struct Request<R> {
    raw: Raw,
    is_receive: bool,
    /// Owns the buffer.
    conclude: Option<Box<dyn FnOnce(Status) -> Result<R> + Send>>,
    comm: Communicator,
}

impl<R> Request<R> {
    /// Makes progress once, and says whether the operation has ended.
    pub fn test(&self) -> bool {
        if let (false, Ok(comm)) = (self.raw.is_complete(), self.comm.raw()) {
            comm.engine().runtime().endpoint().progress_or_yield();
        }
        self.raw.is_complete()
    }

    /// Waits for the operation to end.
    pub fn wait(mut self) -> Result<R> {
        if !self.raw.is_complete() {
            self.comm.raw()?;
        }
        let status = self.raw.wait();
        self.end_with(status)
    }

    fn end_with(&mut self, status: Status) -> Result<R> {
        self.conclude.take().expect("a request ends once")(status)
    }
}

/// It needs no particular executor: each poll makes progress, and asks to be polled again.
impl<R> Future for Request<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        if !self.test() {
            self.comm.raw()?;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let status = self.raw.wait();
        Poll::Ready(self.end_with(status))
    }
}

impl<R> Drop for Request<R> {
    fn drop(&mut self) {
        if self.raw.is_complete() {
            return;
        }
        if std::thread::panicking() || self.comm.raw().is_err() {
            // The fabric may still write to the buffer, and to the engine's record of the transfer.
            return std::mem::forget((self.conclude.take(), self.comm.raw.clone()));
        }
        if self.is_receive {
            self.raw.cancel().expect("a receive can be cancelled");
        }
        self.raw.wait();
    }
}

impl<R> fmt::Debug for Request<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("has_ended", &self.raw.is_complete()).finish()
    }
}

/// Operations that return at once. Each takes a vector, and its [`Request`] hands that back.
impl Communicator {
    /// Starts a [`Self::send`].
    pub fn start_send<T: Pod + Send>(
        &self,
        data: Vec<T>,
        to: usize,
        tag: u32,
    ) -> Result<Request<Vec<T>>> {
        // SAFETY: the request frees the vector only once the send has ended.
        let raw =
            unsafe { self.raw()?.start_send(source(&data), address(to, tag)?, Mode::Standard) }?;
        Ok(self.returning(raw, data))
    }

    /// Starts a [`Self::receive`]. The vector comes back cut to the length of the message.
    ///
    /// ```
    /// # farside::run(|world| -> farside::Result<()> {
    /// let request = world.start_receive(vec![0u8; 100], None, 3)?;
    /// assert!(!request.test());
    /// world.send(b"hello", world.rank(), 3)?;
    /// assert_eq!(request.wait()?.0, b"hello");
    /// # Ok(()) }).unwrap()
    /// ```
    pub fn start_receive<T: Pod + Send>(
        &self,
        mut room: Vec<T>,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<(Vec<T>, Envelope)>> {
        // SAFETY: the request touches the vector only once the receive has ended.
        let raw = unsafe { self.raw()?.start_receive(sink(&mut room), pattern(from, tag)?) }?;
        let mut request = self.request(raw, |status| {
            let envelope = Envelope::of::<T>(status)?;
            room.truncate(envelope.len);
            Ok((room, envelope))
        });
        request.is_receive = true;
        Ok(request)
    }

    /// Starts a [`Self::barrier`]. Collective.
    pub fn start_barrier(&self) -> Result<Request<()>> {
        // SAFETY: a barrier has no buffers.
        Ok(self.returning(unsafe { self.raw()?.start(&Collective::Barrier) }?, ()))
    }

    /// Starts a [`Self::broadcast`]. Collective.
    pub fn start_broadcast<T: Pod + Send>(
        &self,
        mut data: Vec<T>,
        root: usize,
    ) -> Result<Request<Vec<T>>> {
        let broadcast = Collective::Broadcast { buffer: sink(&mut data), root: Root::Rank(root) };
        // SAFETY: the request touches the vector only once the broadcast has ended.
        let raw = unsafe { self.raw()?.start(&broadcast) }?;
        Ok(self.returning(raw, data))
    }

    /// Starts an [`Self::all_reduce`]. Collective.
    pub fn start_all_reduce<T: Number>(&self, mut data: Vec<T>, op: Op) -> Result<Request<Vec<T>>> {
        let (receive, operator) = (numbers(&Sink::from(&mut data).0), &operator(op));
        let reduction = Collective::Allreduce(Reduction { send: None, receive, operator });
        // SAFETY: the request touches the vector only once the reduction has ended.
        let raw = unsafe { self.raw()?.start(&reduction) }?;
        Ok(self.returning(raw, data))
    }

    fn returning<R: Send + 'static>(&self, raw: Raw, value: R) -> Request<R> {
        self.request(raw, |status| status.checked().map(|_| value))
    }

    fn request<R>(
        &self,
        raw: Raw,
        conclude: impl FnOnce(Status) -> Result<R> + Send + 'static,
    ) -> Request<R> {
        let comm = Self::new(self.raw.clone(), &self.universe);
        Request { raw, is_receive: false, conclude: Some(Box::new(conclude)), comm }
    }
}

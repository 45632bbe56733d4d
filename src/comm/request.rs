//! Messages and collectives that own their buffers while they go on.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytemuck::Pod;
use farside_collectives::{Collective, Mode, Reduction, Request as Raw, Root, Status, Watchdog};
use farside_core::{Error, Result};

use super::messages::{address, pattern};
use super::{Communicator, Envelope, operator, sink, source};
use crate::buffer::Items;
use crate::{Number, Op};

/// An operation under way, which gives an `R` when it has ended.
///
/// Dropping it cancels a receive that has no message yet, and waits for anything else. After about
/// a second it leaves the rest of that wait to the thread's next call to Farside, so `?` ends the
/// job with its error. While a thread unwinds, nothing waits and the operation goes on.
#[must_use = "dropping a request waits for it"]
pub struct Request<R> {
    /// Only `drop` takes it.
    raw: ManuallyDrop<Raw>,
    watchdog: Cell<Watchdog>,
    is_receive: bool,
    /// The value that holds the buffer, until `conclude` turns it into the result.
    buffer: Option<Box<dyn Any + Send>>,
    conclude: fn(Box<dyn Any + Send>, Status) -> Result<R>,
    comm: Communicator,
}

impl<R> Request<R> {
    /// Makes progress once, and says whether the operation has ended.
    pub fn test(&self) -> bool {
        if let (false, Ok(comm)) = (self.raw.is_complete(), self.comm.raw()) {
            comm.engine().runtime().endpoint().progress_or_yield();
        }
        let mut watchdog = self.watchdog.take();
        let has_ended = self.raw.is_complete_watched(&mut watchdog);
        self.watchdog.set(watchdog);
        has_ended
    }

    /// Waits for the operation to end.
    pub fn wait(mut self) -> Result<R> {
        self.comm.universe.enter_locally()?;
        if !self.raw.is_complete() {
            self.comm.raw()?;
        }
        let status = self.raw.wait();
        self.end_with(status)
    }

    fn end_with(&mut self, status: Status) -> Result<R> {
        (self.conclude)(self.buffer.take().expect("a request ends once"), status)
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
        // SAFETY: this is its last use.
        let raw = unsafe { ManuallyDrop::take(&mut self.raw) };
        let universe = &self.comm.universe;
        if self.is_receive && !raw.is_complete() && !universe.has_ended() {
            raw.cancel().expect("a receive can be cancelled");
        }
        let may_wait = !std::thread::panicking() && !universe.has_ended();
        if may_wait && !raw.is_complete() && !universe.is_deferring() {
            let mut watchdog = Watchdog::default();
            // The request itself ends with any error of this wait.
            _ = universe.endpoint().wait(|| raw.is_complete() || watchdog.is_due(), || raw.stall());
        }
        if raw.is_complete() {
            return;
        }
        let buffer = self.buffer.take();
        if !may_wait {
            return universe.abandon(raw, Box::new(buffer));
        }
        universe.defer(move |_| {
            let status = raw.wait();
            drop(buffer);
            status.checked().map(drop)
        });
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
        let mut request = self.request(raw, room, |room, status| {
            let mut room: Vec<T> = unbox(room);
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
        let raw = unsafe { self.raw()?.start(&Collective::Barrier) }?;
        Ok(self.request(raw, (), |_, status| status.checked().map(drop)))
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
        let (receive, operator) = (Items::of_mut(&mut data).numbers(), &operator::<T>(op)?);
        let reduction = Collective::Allreduce(Reduction { send: None, receive, operator });
        // SAFETY: the request touches the vector only once the reduction has ended.
        let raw = unsafe { self.raw()?.start(&reduction) }?;
        Ok(self.returning(raw, data))
    }

    fn returning<T: Pod + Send>(&self, raw: Raw, data: Vec<T>) -> Request<Vec<T>> {
        self.request(raw, data, |data, status| {
            status.checked().map(|_| unbox(data)).map_err(Error::in_elements::<T>)
        })
    }

    fn request<R>(
        &self,
        raw: Raw,
        buffer: impl Any + Send,
        conclude: fn(Box<dyn Any + Send>, Status) -> Result<R>,
    ) -> Request<R> {
        let comm = Self::new(self.raw.clone(), &self.universe);
        Request {
            raw: ManuallyDrop::new(raw),
            watchdog: Cell::default(),
            is_receive: false,
            buffer: Some(Box::new(buffer)),
            conclude,
            comm,
        }
    }
}

fn unbox<B: Any>(buffer: Box<dyn Any + Send>) -> B {
    *buffer.downcast().expect("a request keeps what it was given")
}

//! Sends, receives and probes on a communicator.

use std::sync::Arc;

use farside_core::{Rank, Result};

use super::{Awaited, Comm, Watchdog, Work, check_tag};
use crate::buffer::OwnedBuffer;
use crate::message::{Claimed, Key, Sent, Traffic, Transfer};
use crate::{Address, Buffer, Pattern, Persistent, Request, Source, Status};

/// When a send is complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When its buffer may be reused, which may take a matching receive.
    Standard,
    /// At once, from a copy that counts against the attached buffer.
    Buffered,
    /// Not before a receive has matched it.
    Synchronous,
}

/// A message that a probe has taken for its caller alone.
#[must_use]
pub struct Message {
    comm: Comm,
    claimed: Option<Claimed>,
}

impl Message {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.claimed.as_ref().map_or(Status::NULL, Claimed::status)
    }

    /// Whether it is the empty message from [`Source::Null`].
    pub fn is_null(&self) -> bool {
        self.claimed.is_none()
    }

    /// Begins to receive it.
    ///
    /// # Safety
    /// As for [`Comm::receive`].
    pub unsafe fn start_receive(self, buffer: Buffer) -> Request {
        let Self { comm, claimed } = self;
        let Some(claimed) = claimed else { return Request::new(&comm, Work::Done(&Status::NULL)) };
        // A buffer that cannot exist has room for nothing.
        let buffer = buffer.check().map_or(Buffer::EMPTY, |()| buffer);
        let pattern = Key::pattern(comm.context(Traffic::Messages), None, None);
        let receive =
            Arc::new(Transfer::posted(buffer, pattern, None, comm.engine().runtime().checker()));
        // SAFETY: the request keeps the transfer until it is done, and the caller vouches for the buffer.
        unsafe { comm.engine().messaging.receive_claimed(receive.lend(), claimed) };
        Request::new(&comm, Work::Receive(receive))
    }
}

impl Comm {
    /// Sends a message.
    ///
    /// # Safety
    /// The buffer is readable, and nothing writes it, until the send is complete.
    #[inline]
    pub unsafe fn send(&self, buffer: Buffer, to: Address, mode: Mode) -> Result<()> {
        self.check_revoked()?;
        let Some((peer, key)) = self.route(buffer, to)? else { return Ok(()) };
        // SAFETY: the caller vouches for the buffer.
        unsafe {
            if mode == Mode::Standard
                && let Some(sent) = self.engine().messaging.try_send(peer, key, 0, buffer)
            {
                self.engine().messaging.look_for_ring(sent);
                return Ok(());
            }
            self.send_and_wait(Transfer::send(buffer, peer, key), mode)
        }
    }

    /// # Safety
    /// As for [`Self::send`].
    unsafe fn send_and_wait(&self, send: Transfer, mode: Mode) -> Result<()> {
        if mode == Mode::Buffered {
            // SAFETY: passed on from the caller.
            return unsafe { self.send_copy(send) }.map(drop);
        }
        let send = send.with_handshake(mode == Mode::Synchronous);
        // SAFETY: the caller vouches for the buffer, and the transfer outlasts the wait.
        unsafe { self.engine().messaging.send(send.lend()) };
        self.wait(|| send.is_done(), Awaited::Transfer(&send));
        send.error().map_or(Ok(()), Err)
    }

    /// Begins a send.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn start_send(&self, buffer: Buffer, to: Address, mode: Mode) -> Result<Request> {
        // SAFETY: passed on from the caller.
        unsafe { self.start_send_borrowing(buffer, to, mode) }.map(Request::keeping_comm)
    }

    /// [`Self::start_send`] with a request that does not keep the communicator alive.
    ///
    /// # Safety
    /// As for that, and the communicator outlives the request.
    #[inline(always)]
    pub unsafe fn start_send_borrowing(
        &self,
        buffer: Buffer,
        to: Address,
        mode: Mode,
    ) -> Result<Request> {
        let messaging = &self.engine().messaging;
        // SAFETY: the caller vouches for the buffer and for the communicator.
        unsafe {
            let Some((peer, key)) = self.route(buffer, to)? else {
                return Ok(Request::borrowing(self, Work::NOTHING));
            };
            let at_once = (mode == Mode::Standard && !self.is_revoked())
                .then(|| messaging.try_send(peer, key, 0, buffer));
            let (sent, transfer) = match at_once.flatten() {
                Some(sent) => (sent, None),
                None => self.start_transfer(Transfer::send(buffer, peer, key), mode)?,
            };
            messaging.look_for_ring(sent);
            Ok(Request::borrowing(self, Work::send(sent, transfer)))
        }
    }

    /// Begins a send that needs further steps, and gives the transfer unless the data was copied.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(never)]
    unsafe fn start_transfer(
        &self,
        send: Transfer,
        mode: Mode,
    ) -> Result<(Sent, Option<Arc<Transfer>>)> {
        // SAFETY: passed on from the caller.
        let transfer = unsafe {
            match mode {
                Mode::Buffered => self.send_copy(send)?,
                _ => self.post_send(send.with_handshake(mode == Mode::Synchronous)),
            }
        };
        Ok((
            Sent::of(&transfer).expect("it is a send"),
            (mode != Mode::Buffered).then_some(transfer),
        ))
    }

    /// Describes a send that can be started many times.
    pub fn prepare_send(&self, buffer: Buffer, to: Address, mode: Mode) -> Result<Persistent> {
        self.check_send(buffer, to)?;
        let items = OwnedBuffer::new(buffer);
        // SAFETY: whoever starts it vouches for the buffer, and keeps the communicator.
        Ok(Persistent::new(self, move |comm| unsafe {
            comm.start_send_borrowing(items.buffer(), to, mode)
        }))
    }

    /// Receives a message. An `Err` is a bad argument; any later failure is in the status.
    ///
    /// # Safety
    /// The buffer is writable, and nothing else uses it, until the receive is complete.
    #[inline]
    pub unsafe fn receive(&self, buffer: Buffer, from: Pattern) -> Result<Status> {
        buffer.check().and_then(|()| self.check_revoked())?;
        let Some(pattern) = self.pattern(from)? else { return Ok(Status::NULL) };
        if let Source::Rank(rank) = from.source
            && let peer = self.peers().job_rank(rank)
            // SAFETY: the caller vouches for the buffer.
            && let Some((status, _)) = unsafe { self.engine().messaging.try_receive(peer, pattern, buffer, true) }
        {
            return Ok(status);
        }
        let (messaging, receive) = (&self.engine().messaging, self.new_receive(buffer, pattern));
        // SAFETY: the caller vouches for the buffer, and the transfer outlasts the wait.
        unsafe { messaging.receive(receive.lend()) };
        let is_done = || {
            if from.source == Source::Any
                && !receive.is_done()
                && let Err(why) = self.check_acknowledged()
            {
                messaging.withdraw(&receive, Err(why).into());
            }
            receive.is_done()
        };
        self.wait(is_done, Awaited::Transfer(&receive));
        Ok(receive.status().expect("the wait ended").clone())
    }

    /// Begins a receive.
    ///
    /// # Safety
    /// As for [`Self::receive`].
    #[inline]
    pub unsafe fn start_receive(&self, buffer: Buffer, from: Pattern) -> Result<Request> {
        // SAFETY: passed on from the caller.
        unsafe { self.start_receive_borrowing(buffer, from) }.map(Request::keeping_comm)
    }

    /// [`Self::start_receive`] with a request that does not keep the communicator alive.
    ///
    /// # Safety
    /// As for that, and the communicator outlives the request.
    #[inline(always)]
    pub unsafe fn start_receive_borrowing(&self, buffer: Buffer, from: Pattern) -> Result<Request> {
        buffer.check()?;
        let messaging = &self.engine().messaging;
        // SAFETY: the request keeps the transfer until it is done, and the caller vouches for the rest.
        unsafe {
            let work = self.pattern(from)?.map_or(Work::Done(&Status::NULL), |pattern| {
                if let Err(why) = self.check_revoked() {
                    std::hint::cold_path();
                    return Work::Receive(Arc::new(Transfer::finished(Err(why).into())));
                }
                let receive = messaging.pool.allocate(self.new_receive(buffer, pattern));
                messaging.receive(receive.lend());
                Work::Receive(receive)
            });
            Ok(Request::borrowing(self, work))
        }
    }

    /// Describes a receive that can be started many times.
    pub fn prepare_receive(&self, buffer: Buffer, from: Pattern) -> Result<Persistent> {
        buffer.check().and(self.pattern(from))?;
        let items = OwnedBuffer::new(buffer);
        // SAFETY: whoever starts it vouches for the buffer, and keeps the communicator.
        Ok(Persistent::new(self, move |comm| unsafe {
            comm.start_receive_borrowing(items.buffer(), from)
        }))
    }

    /// Sends and receives at once. With no `send`, what `receive` holds now is sent.
    ///
    /// # Safety
    /// As for [`Self::send`] and [`Self::receive`].
    pub unsafe fn send_receive(
        &self,
        send: Option<Buffer>,
        to: Address,
        receive: Buffer,
        from: Pattern,
    ) -> Result<Status> {
        receive.check().and(self.pattern(from)).and(self.check_revoked())?;
        let data = send.unwrap_or(receive);
        let messaging = &self.engine().messaging;
        // SAFETY: the caller vouches for both buffers, and the transfer outlasts the wait for it.
        unsafe {
            let is_unsent = |&(peer, key): &_| messaging.try_send(peer, key, 0, data).is_none();
            let Some((peer, key)) = self.route(data, to)?.filter(is_unsent) else {
                return self.receive(receive, from);
            };
            let transfer = Transfer::send(data, peer, key);
            let transfer = if send.is_some() { transfer } else { transfer.copied() };
            messaging.send(transfer.lend());
            let received = self.receive(receive, from);
            self.wait(|| transfer.is_done(), Awaited::Transfer(&transfer));
            received.map(|status| transfer.error().map_or(status, |error| Err(error).into()))
        }
    }

    /// Begins a [`Self::send_receive`].
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn start_send_receive(
        &self,
        send: Option<Buffer>,
        to: Address,
        receive: Buffer,
        from: Pattern,
    ) -> Result<Request> {
        let pattern = receive.check().and(self.pattern(from))?;
        let data = send.unwrap_or(receive);
        let route = self.route(data, to)?;
        let sent = route.map(|(peer, key)| {
            let transfer = Transfer::send(data, peer, key);
            // SAFETY: the caller vouches for the data.
            unsafe { self.post_send(if send.is_some() { transfer } else { transfer.copied() }) }
        });
        let received = match pattern {
            // SAFETY: the caller vouches for the buffer.
            Some(pattern) => unsafe { self.post_receive(receive, pattern) },
            None => Arc::new(Transfer::finished(Status::NULL)),
        };
        Ok(Request::new(self, Work::All(sent.into_iter().chain([received]).collect())))
    }

    /// Waits for a message that a receive would take, and leaves it.
    pub fn probe(&self, from: Pattern) -> Result<Status> {
        self.look_until_found(from, || self.peek(from))
    }

    /// Makes progress once, and tells of a message that a receive would take.
    pub fn try_probe(&self, from: Pattern) -> Result<Option<Status>> {
        self.look_twice(from, || self.peek(from))
    }

    /// Waits for a message, and takes it out of matching.
    pub fn claim(&self, from: Pattern) -> Result<Message> {
        self.look_until_found(from, || self.take(from))
    }

    /// Makes progress once, and takes a message out of matching if there is one.
    pub fn try_claim(&self, from: Pattern) -> Result<Option<Message>> {
        self.look_twice(from, || self.take(from))
    }

    pub(super) fn peek(&self, from: Pattern) -> Result<Option<Status>> {
        Ok(self.pattern(from)?.map_or(Some(Status::NULL), |key| self.engine().messaging.peek(key)))
    }

    fn take(&self, from: Pattern) -> Result<Option<Message>> {
        let message = |claimed| Message { comm: self.clone(), claimed };
        Ok(match self.pattern(from)? {
            Some(pattern) => self.engine().messaging.claim(pattern).map(Some).map(message),
            None => Some(message(None)),
        })
    }

    fn look_twice<T>(
        &self,
        from: Pattern,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.check_revoked()?;
        if let Some(found) = look()? {
            return Ok(Some(found));
        }
        self.engine().endpoint().progress_or_yield();
        self.look_unless_hopeless(from, look)
    }

    #[inline]
    fn look_unless_hopeless<T>(
        &self,
        from: Pattern,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if !self.engine().messaging.has_interruptions() {
            return look();
        }
        self.check_revoked().and(self.pattern(from))?;
        // Asked first, since all that a dead rank has sent is there by the time that this fails.
        let source = self.check_source(from);
        look()?.map_or(source.map(|()| None), |found| Ok(Some(found)))
    }

    fn look_until_found<T>(
        &self,
        from: Pattern,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<T> {
        let (mut found, mut watchdog) = (None, Watchdog::default());
        let is_found = || {
            found = self.look_unless_hopeless(from, &look).transpose();
            if found.is_none() && watchdog.is_due() {
                self.check_departures(Awaited::Probe(from));
            }
            found.is_some()
        };
        self.engine().endpoint().wait(is_found, || self.stalled_receive(from))?;
        found.expect("the wait ended")
    }

    #[inline(always)]
    fn check_send(&self, buffer: Buffer, to: Address) -> Result<()> {
        buffer.check()?;
        check_tag(to.tag)?;
        to.rank.map_or(Ok(()), |rank| self.check_peer(rank))
    }

    /// Checks a send that begins now, and gives its receiver's job rank and its key unless it goes nowhere.
    #[inline(always)]
    fn route(&self, buffer: Buffer, to: Address) -> Result<Option<(Rank, Key)>> {
        self.check_send(buffer, to)?;
        let Some(rank) = to.rank else { return Ok(None) };
        self.engine().runtime().checker().inspect(|checker| checker.will_send(buffer));
        let key = Key::new(self.context(Traffic::Messages), self.rank(), to.tag);
        Ok(Some((self.peers().job_rank(rank), key)))
    }

    /// Checks a pattern, and gives its key unless it takes from nobody.
    #[inline]
    fn pattern(&self, from: Pattern) -> Result<Option<Key>> {
        from.tag.map_or(Ok(()), check_tag)?;
        let source = match from.source {
            Source::Rank(rank) => self.check_peer(rank).map(|()| Some(rank))?,
            Source::Any => None,
            Source::Null => return Ok(None),
        };
        Ok(Some(Key::pattern(self.context(Traffic::Messages), source, from.tag)))
    }

    #[inline(always)]
    pub(super) fn new_receive(&self, buffer: Buffer, pattern: Key) -> Transfer {
        let sender = match Pattern::from(pattern).source {
            Source::Rank(rank) => Some(self.peers().job_rank(rank)),
            Source::Any | Source::Null => None,
        };
        Transfer::posted(buffer, pattern, sender, self.engine().runtime().checker())
    }

    /// # Safety
    /// As for [`Self::send`].
    #[inline]
    unsafe fn post_send(&self, send: Transfer) -> Arc<Transfer> {
        let send = Arc::new(send);
        // SAFETY: the transfer is new, and the caller vouches for its data.
        unsafe { self.engine().messaging.send(send.share()) };
        self.engine().messaging.continue_in_background();
        send
    }

    /// # Safety
    /// As for [`Self::receive`].
    #[inline]
    unsafe fn post_receive(&self, buffer: Buffer, pattern: Key) -> Arc<Transfer> {
        let receive = Arc::new(self.new_receive(buffer, pattern));
        // SAFETY: the transfer is new, and the caller vouches for the buffer.
        unsafe { self.engine().messaging.receive(receive.share()) };
        receive
    }

    /// A buffered send.
    ///
    /// # Safety
    /// The data is readable during the call.
    unsafe fn send_copy(&self, send: Transfer) -> Result<Arc<Transfer>> {
        let engine = self.engine();
        let session = self.0.session.as_ref().map(|session| session.buffer());
        let mut buffers = std::iter::once(self.buffer()).chain(session);
        let buffer = buffers.find(|buffer| buffer.is_attached()).unwrap_or(engine.buffer());
        // SAFETY: passed on from the caller.
        let send = Arc::new(unsafe { send.copied() });
        buffer.admit(&send).or_else(|_| {
            // Earlier messages may have been received without our having heard.
            engine.endpoint().progress();
            buffer.admit(&send)
        })?;
        // SAFETY: the transfer is new, and owns its data.
        unsafe { engine.messaging.send(send.share()) };
        if !send.is_done() {
            self.track_freed(Work::All(vec![send.clone()]));
            engine.messaging.continue_in_background();
        }
        send.error().map_or(Ok(send), Err)
    }
}

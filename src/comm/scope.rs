//! Messages whose buffers are borrowed until a scope ends.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use farside_collectives::{Mode, Request as Raw};
use farside_core::{Error, Result, error};

use super::messages::{address, pattern};
use super::{Communicator, sink, source};
use crate::{Elements, ElementsMut};

/// Starts messages that overlap, with buffers that are borrowed for `'env`. See
/// [`Communicator::messages`].
pub struct Messages<'env> {
    comm: &'env Communicator,
    requests: RefCell<Vec<(Raw, Reword)>>,
    /// Invariant, or a buffer could be borrowed for less than the whole scope.
    borrow: PhantomData<&'env mut &'env ()>,
}

/// Says a message's error in its elements.
type Reword = fn(Error) -> Error;

impl Communicator {
    /// Runs `body`, whose sends and receives do not wait, and then waits for them all.
    ///
    /// If `body` fails, those that still need their buffer and have no match are cancelled. If it
    /// panics while one needs its buffer, the job is aborted.
    ///
    /// ```
    /// # use farside::Datatype;
    /// # farside::run(|world| -> farside::Result<()> {
    /// let (matrix, mut halo) = ([11, 12, 21, 22], [0; 2]);
    /// let column = Datatype::strided(2, 1, 2)?;
    /// world.messages(|messages| {
    ///     messages.receive(&mut halo, None, 0)?;
    ///     messages.send(column.of(&matrix)?, (world.rank() + 1) % world.size(), 0)
    /// })?;
    /// assert_eq!(halo, [11, 21]);
    /// # Ok(()) }).unwrap()
    /// ```
    ///
    /// A buffer cannot be read early:
    ///
    /// ```compile_fail,E0503
    /// # fn misuse(world: &farside::Communicator) -> farside::Result<u8> {
    /// let mut halo = [0; 2];
    /// world.messages(|messages| {
    ///     messages.receive(&mut halo, 0, 0)?;
    ///     Ok(halo[0])
    /// })
    /// # }
    /// ```
    ///
    /// Nor can it end before the scope does:
    ///
    /// ```compile_fail,E0597
    /// # fn misuse(world: &farside::Communicator) -> farside::Result<()> {
    /// world.messages(|messages| {
    ///     let row = vec![0u8; 100_000];
    ///     messages.send(&row, 0, 0)
    /// })
    /// # }
    /// ```
    pub fn messages<'env, R>(
        &'env self,
        body: impl FnOnce(&Messages<'env>) -> Result<R>,
    ) -> Result<R> {
        self.try_messages(body)
    }

    /// [`Self::messages`] for a `body` with an error type of its own.
    pub fn try_messages<'env, R, E: From<Error>>(
        &'env self,
        body: impl FnOnce(&Messages<'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        // The body gets only a reference, so nothing can keep the scope from being dropped here.
        let scope = Messages { comm: self, requests: RefCell::default(), borrow: PhantomData };
        let value = body(&scope)?;
        let requests = scope.requests.take();
        let wait = |(request, reword): &(Raw, Reword)| request.wait().error.map(reword);
        let errors = Vec::from_iter(requests.iter().filter_map(wait));
        errors.into_iter().next().map_or(Ok(value), |error| Err(error.into()))
    }
}

impl<'env> Messages<'env> {
    /// Starts a [`Communicator::send`].
    pub fn send<T: Pod>(
        &self,
        data: &'env (impl Elements<T> + ?Sized),
        to: usize,
        tag: u32,
    ) -> Result<()> {
        let (data, to) = (source(data), address(to, tag)?);
        // SAFETY: the source outlives the scope, which waits for the request.
        let request = unsafe { self.comm.raw()?.start_send(data, to, Mode::Standard) }?;
        self.requests.borrow_mut().push((request, Error::in_elements::<T>));
        Ok(())
    }

    /// Starts a [`Communicator::receive`].
    pub fn receive<T: Pod>(
        &self,
        room: &'env mut (impl ElementsMut<T> + ?Sized),
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<()> {
        let (room, from) = (sink(room), pattern(from, tag)?);
        // SAFETY: the sink outlives the scope, which waits for the request.
        let request = unsafe { self.comm.raw()?.start_receive(room, from) }?;
        self.requests.borrow_mut().push((request, Error::in_elements::<T>));
        Ok(())
    }
}

impl Drop for Messages<'_> {
    fn drop(&mut self) {
        let requests = self.requests.get_mut();
        requests.retain(|(request, _)| !request.is_complete());
        for (request, _) in requests.iter() {
            request.cancel().expect("a send or a receive can be cancelled");
        }
        for (request, _) in requests.iter().filter(|(request, _)| !request.is_complete()) {
            if std::thread::panicking() {
                self.comm.universe.abort_while_lent(&error!(Other, "it panicked amid a message"));
            }
            request.wait();
        }
    }
}

impl fmt::Debug for Messages<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Messages").field("started", &self.requests.borrow().len()).finish()
    }
}

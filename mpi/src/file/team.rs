//! The collective steps of a file's ranks.
//!
//! They are futures, so that one text serves blocking and nonblocking calls. Those of a blocking
//! team wait on the spot, and [`finish`] runs them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use farside_collectives::{Buffer, Collective, Comm, Operator, Reduction, Root};
use farside_core::Rank;
use farside_core::reduce::Op;

use crate::prelude::*;

#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub comm: &'a Comm,
    is_blocking: bool,
}

/// Takes a future as far as it can go.
pub fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs the steps of a blocking team.
pub fn finish<T>(steps: impl Future<Output = T>) -> T {
    let Poll::Ready(value) = poll(pin!(steps)) else {
        unreachable!("a blocking team never yields")
    };
    value
}

impl<'a> Team<'a> {
    pub fn blocking(comm: &'a Comm) -> Self {
        Self { comm, is_blocking: true }
    }

    /// Its futures must be polled to their ends.
    pub fn nonblocking(comm: &'a Comm) -> Self {
        Self { comm, is_blocking: false }
    }

    pub fn is_first(self) -> bool {
        self.comm.rank() == 0
    }

    /// # Safety
    /// The collective's buffers are the caller's alone until this ends.
    async unsafe fn run(self, collective: Collective<'_>) -> Result<()> {
        if self.is_blocking {
            // SAFETY: the caller's promise.
            return Ok(unsafe { self.comm.run(&collective) }?);
        }
        // SAFETY: the caller's promise, and the future is polled to its end.
        let request = unsafe { self.comm.start(&collective) }?;
        poll_fn(|_| request.status().map_or(Poll::Pending, Poll::Ready)).await.checked()?;
        Ok(())
    }

    pub async fn barrier(self) -> Result<()> {
        // SAFETY: it has no buffers.
        unsafe { self.run(Collective::Barrier) }.await
    }

    /// Replaces each word with the largest of all ranks'.
    pub async fn maximize(self, words: &mut [u64]) -> Result<()> {
        let (receive, operator) = (Buffer::words(words), &Operator::Predefined(Op::Max));
        // SAFETY: the words are borrowed.
        unsafe { self.run(Collective::Allreduce(Reduction { send: None, receive, operator })) }
            .await
    }

    /// The least of all ranks' values.
    pub async fn least(self, value: u64) -> Result<u64> {
        let mut words = [!value];
        self.maximize(&mut words).await?;
        Ok(!words[0])
    }

    /// The sum of the values of the ranks up to this one.
    pub async fn running_total(self, value: u64) -> Result<u64> {
        let mut words = [value];
        let (receive, operator) = (Buffer::words(&mut words), &Operator::Predefined(Op::Sum));
        // SAFETY: the word is ours.
        unsafe { self.run(Collective::Scan(Reduction { send: None, receive, operator })) }.await?;
        Ok(words[0])
    }

    pub async fn broadcast<T: bytemuck::Pod>(self, mut value: T, root: Rank) -> Result<T> {
        let buffer = Buffer::bytes((&raw mut value).cast(), size_of::<T>());
        // SAFETY: the value is ours, and any bytes make one.
        unsafe { self.run(Collective::Broadcast { buffer, root: Root::Rank(root) }) }.await?;
        Ok(value)
    }

    /// Fails on every rank if it fails on one. It is also a barrier.
    pub async fn agree<T>(self, own: Result<T>) -> Result<T> {
        self.agree_on(own, "", 0).await
    }

    /// [`Self::agree`], which also fails unless all ranks give the same value for `what`.
    pub async fn agree_on<T>(self, own: Result<T>, what: &str, value: u64) -> Result<T> {
        let failed = if own.is_err() { !(self.comm.rank() as u64) } else { 0 };
        let mut words = [failed, value, !value];
        self.maximize(&mut words).await?;
        if words[0] == 0 {
            ensure!(words[1] == !words[2], MPI_ERR_NOT_SAME, "the ranks differ in {what}");
            return own;
        }
        let (first, mut code, mut text) = (!words[0] as Rank, 0, [0; 512]);
        if let Err(error) = &own {
            code = error.code();
            text.iter_mut().zip(error.message().bytes()).for_each(|(to, from)| *to = from);
        }
        let (code, text) = (self.broadcast(code, first).await?, self.broadcast(text, first).await?);
        let (text, rank) = (String::from_utf8_lossy(&text), self.comm.group().job_rank(first));
        own.and(Err(Error::new(
            code,
            format_args!("on rank {rank}, {}", text.trim_end_matches('\0')),
        )))
    }
}

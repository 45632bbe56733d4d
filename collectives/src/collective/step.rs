//! The steps that schedules are made of.
//!
//! A schedule is an `async fn` over these steps, and the compiler turns it into the state machine.
//! A blocking collective polls that on the stack and a nonblocking one in the progress hook. No
//! waker is used.
//!
//! A step that fails records its error and the schedule goes on, so that no other rank is left
//! waiting and no transfer is left pointing into a finished schedule.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use farside_core::{Error, Group, Rank, Result, ensure, error};

use super::choice::Forced;
use super::shape::{Tree, wrap};
use crate::message::{Context, Key, Manner, Transfer};
use crate::task::until;
use crate::{Buffer, Engine, Operator, Tag};

/// One execution of a schedule on one rank.
pub(crate) struct Run<'a> {
    engine: &'a Engine,
    context: Context,
    tag: Tag,
    manner: Manner,
    failure: OnceCell<Error>,
    /// Whether a receive has left part of its room unwritten.
    short: Cell<bool>,
}

impl<'a> Run<'a> {
    /// A run whose messages carry `context` and `tag`.
    ///
    /// # Safety
    /// Every buffer that is given to a step is valid until that step ends, and a step that has been
    /// polled is polled to its end.
    #[inline]
    pub unsafe fn new(engine: &'a Engine, context: Context, tag: Tag, manner: Manner) -> Self {
        Self { engine, context, tag, manner, failure: OnceCell::new(), short: Cell::new(false) }
    }

    /// The members of `group`, among whom the caller is `rank`.
    #[inline]
    pub fn among(&'a self, group: &'a Group, rank: Rank) -> Circle<'a> {
        Circle { run: self, group, rank }
    }

    /// The first error of any step.
    #[inline]
    pub fn result(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// [`Self::result`], or an error if a message was shorter than its room.
    pub fn exact_result(&self) -> Result<()> {
        self.result()?;
        ensure!(!self.short.get(), Count, "the ranks are in different collective calls");
        Ok(())
    }

    #[inline]
    fn note(&self, error: Option<Error>) {
        if let Some(error) = error {
            self.failure.get_or_init(|| error);
        }
    }

    #[inline]
    fn note_shortfall(&self, short: bool) {
        self.short.set(self.short.get() | short);
    }

    /// Sources are job ranks, so that any subgroup can use the same context and tag.
    #[inline]
    fn key(&self, source: Rank) -> Key {
        Key::new(self.context, source, self.tag)
    }

    async fn end_of(&self, transfer: &Transfer) {
        until(|| transfer.is_done()).await;
        self.note(transfer.error());
        self.note_shortfall(transfer.fell_short());
    }
}

/// What is left of an exchange.
pub(crate) struct Exchange<'a> {
    unsent: Option<(Rank, Buffer<'a>)>,
    from: Rank,
    room: Buffer<'a>,
}

/// The ranks that take part in one stage of a schedule.
#[derive(Clone, Copy)]
pub(crate) struct Circle<'a> {
    run: &'a Run<'a>,
    group: &'a Group,
    /// The caller.
    pub rank: Rank,
}

impl<'a> Circle<'a> {
    #[inline]
    pub fn size(self) -> usize {
        self.group.size()
    }

    /// The rank that is `distance`, at most the size, after the caller's.
    #[inline]
    pub fn after(self, distance: usize) -> Rank {
        wrap(self.rank + distance, self.size())
    }

    /// The rank that is `distance`, at most the size, before the caller's.
    #[inline]
    pub fn before(self, distance: usize) -> Rank {
        self.after(self.size() - distance)
    }

    #[inline]
    pub(super) fn tree(self, root: Rank) -> Tree {
        Tree::new(self.rank, self.size(), root)
    }

    #[inline]
    pub(super) fn forced(self) -> &'a Forced {
        &self.run.engine.forced
    }

    pub async fn send(self, to: Rank, data: Buffer<'_>) {
        if !self.try_send(to, data) {
            let send = self.new_send(self.run.manner, to, data);
            // SAFETY: the run's maker vouches for the buffer, and for polling until this is done.
            unsafe { self.run.engine.post.send(send.lend()) };
            self.run.end_of(&send).await;
        }
    }

    pub async fn receive(self, from: Rank, room: Buffer<'_>) {
        if !self.try_receive(from, room) {
            self.await_message(from, room).await;
        }
    }

    async fn await_message(self, from: Rank, room: Buffer<'_>) {
        let receive = self.new_receive(from, room);
        // SAFETY: the run's maker vouches for the buffer, and for polling until this is done.
        unsafe { self.run.engine.post.receive(receive.lend()) };
        self.run.end_of(&receive).await;
    }

    /// Sends and receives at once.
    pub async fn exchange(self, to: Rank, data: Buffer<'_>, from: Rank, room: Buffer<'_>) {
        if let Some(rest) = self.begin_exchange(to, data, from, room) {
            self.finish_exchange(rest).await;
        }
    }

    /// Does as much of an [`Self::exchange`] as needs no wait, and returns any rest. A short
    /// exchange within a node mostly has none, and setting up a future would double its cost.
    #[inline(always)]
    pub fn begin_exchange<'b>(
        self,
        to: Rank,
        data: Buffer<'b>,
        from: Rank,
        room: Buffer<'b>,
    ) -> Option<Exchange<'b>> {
        // Sending first takes the posting of the receive off the other rank's critical path.
        let unsent = (!self.try_send(to, data)).then_some((to, data));
        (unsent.is_some() || !self.try_receive(from, room)).then_some(Exchange {
            unsent,
            from,
            room,
        })
    }

    pub async fn finish_exchange(self, Exchange { unsent, from, room }: Exchange<'_>) {
        let Some((to, data)) = unsent else { return self.await_message(from, room).await };
        let post = &self.run.engine.post;
        let (send, receive) =
            (self.new_send(Manner::Detached, to, data), self.new_receive(from, room));
        // SAFETY: the run's maker vouches for the buffers, and for polling until both are done.
        unsafe {
            post.send(send.lend());
            post.receive(receive.lend());
        }
        self.run.end_of(&send).await;
        self.run.end_of(&receive).await;
    }

    /// Sends and receives any number of messages at once.
    pub async fn exchange_all<'b>(
        self,
        sends: impl IntoIterator<Item = (Rank, Buffer<'b>)>,
        receives: impl IntoIterator<Item = (Rank, Buffer<'b>)>,
    ) {
        let post = &self.run.engine.post;
        let mut pending = Vec::new();
        for (to, data) in sends.into_iter().filter(|&(to, data)| !self.try_send(to, data)) {
            let send = Arc::new(self.new_send(Manner::Detached, to, data));
            // SAFETY: the run's maker vouches for the buffer.
            unsafe { post.send(send.share()) };
            pending.push(send);
        }
        for (from, room) in receives {
            let receive = Arc::new(self.new_receive(from, room));
            // SAFETY: the run's maker vouches for the buffer.
            unsafe { post.receive(receive.share()) };
            pending.push(receive);
        }
        for transfer in &pending {
            self.run.end_of(transfer).await;
        }
    }

    /// Copies within this rank, as a message to itself would.
    #[inline]
    pub fn copy(self, from: Buffer, to: Buffer) {
        let (len, room) = (from.len(), to.len());
        if len > room {
            self.run.note(Some(error!(Truncate, "{len} bytes do not fit in a block of {room}")));
        }
        // SAFETY: the run's maker vouches for both buffers.
        unsafe { to.fill_from(from) };
    }

    /// Computes `inout = input op inout`.
    #[inline]
    pub fn combine(self, operator: &Operator, input: Buffer, inout: Buffer) {
        debug_assert_eq!(input.count, inout.count);
        if self.run.short.get() {
            // An operand may be uninitialised.
            return self
                .run
                .note(Some(error!(Count, "the ranks reduce different amounts of data")));
        }
        // SAFETY: the run's maker vouches for both buffers, which hold the same items.
        self.run.note(unsafe { operator.apply(input.base, inout) }.err());
    }

    #[inline]
    fn try_send(self, to: Rank, data: Buffer) -> bool {
        let post = &self.run.engine.post;
        // SAFETY: the run's maker vouches for the buffer.
        unsafe { post.try_send(self.group.job_rank(to), self.run.key(post.rank()), data) }.is_some()
    }

    #[inline]
    fn try_receive(self, from: Rank, room: Buffer) -> bool {
        let (run, from) = (self.run, self.group.job_rank(from));
        // SAFETY: the run's maker vouches for the buffer.
        let receive = || unsafe { run.engine.post.try_receive(from, run.key(from), room) };
        let status = (run.manner == Manner::Waiting).then(receive).flatten();
        status.map(|status| run.note_shortfall(status.bytes < room.len())).is_some()
    }

    #[inline]
    fn new_send(self, manner: Manner, to: Rank, data: Buffer) -> Transfer {
        let key = self.run.key(self.run.engine.post.rank());
        Transfer::send(data, self.group.job_rank(to), key, manner)
    }

    #[inline]
    fn new_receive(self, from: Rank, room: Buffer) -> Transfer {
        Transfer::receive(room, self.run.key(self.group.job_rank(from)))
    }
}

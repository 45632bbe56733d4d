//! The steps that schedules are made of.
//!
//! A schedule is an `async fn` over these steps, and the compiler turns it into the state machine.
//! A blocking collective polls that on the stack and a nonblocking one in the progress hook. No
//! waker is used.
//!
//! Every message of a collective must fill its receive exactly, and carry the receiver's own
//! [`Digest`]. Once a step has failed, the schedule goes on so that no other rank is left waiting,
//! but touches no data: it sends empty messages that are marked as failed, and discards what it
//! receives. So the failure reaches each rank whose result depends on it, and no byte that nobody
//! sent is copied, combined or forwarded.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use farside_core::{Error, ErrorClass, Group, Rank, Result, error};
use farside_rma::one_sided::Endpoint;
use smallvec::SmallVec;

use super::topology::{Tree, wrap};
use crate::algorithms::Forced;
use crate::message::{Context, Key, Transfer};
use crate::task::until;
use crate::{Buffer, Engine, Operator, Tag};

/// Whether the caller waits for a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallMode {
    Blocking,
    Nonblocking,
}

/// What a message says of its sender: three flags, and a hash of the arguments that all ranks must
/// pass alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest(pub(super) u32);

impl Digest {
    const FAILED: u32 = 1;
    const LONG: u32 = 2;
    /// The failure is due to a lost rank.
    const LOST: u32 = 4;

    pub fn has_failed(self) -> bool {
        self.0 & Self::FAILED != 0
    }

    /// Whether the sender runs the collective's algorithm for long data.
    #[inline]
    pub fn is_long(self) -> bool {
        self.0 & Self::LONG != 0
    }
}

/// Scrambles a word, so that each bit of it changes about half of the result's high bits.
#[inline]
pub(super) fn mix(word: u64) -> u64 {
    let word = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (word ^ word >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// One execution of a schedule on one rank.
pub(crate) struct Execution<'a> {
    engine: &'a Engine,
    context: Context,
    tag: Tag,
    call_mode: CallMode,
    failure: OnceCell<Error>,
}

impl<'a> Execution<'a> {
    /// An execution whose messages carry `context` and `tag`.
    ///
    /// # Safety
    /// Every buffer that is given to a step is valid until that step ends, and a step that has been
    /// polled is polled to its end.
    #[inline]
    pub unsafe fn new(engine: &'a Engine, context: Context, tag: Tag, call_mode: CallMode) -> Self {
        Self { engine, context, tag, call_mode, failure: OnceCell::new() }
    }

    /// The members of `group`, among whom the caller is `rank`.
    #[inline]
    pub fn among(&'a self, group: &'a Group, rank: Rank) -> Subgroup<'a> {
        Subgroup { execution: self, group, rank, digest: Digest(0) }
    }

    /// The first error of any step.
    #[inline]
    pub fn result(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    #[cold]
    fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    /// Whether its communicator is revoked or has a failed member. Every rank's steps then fail by
    /// themselves, and need no word from this one.
    #[cold]
    fn is_interrupted(&self) -> bool {
        self.engine.messaging.interruption(self.context, None).is_some()
    }

    /// Sources are the receiver's numbers for them, so that any subgroup can use the same context and tag.
    #[inline]
    fn key(&self, source: Rank) -> Key {
        Key::new(self.context, source, self.tag)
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
pub(crate) struct Subgroup<'a> {
    execution: &'a Execution<'a>,
    pub(super) group: &'a Group,
    /// The caller.
    pub rank: Rank,
    digest: Digest,
}

impl<'a> Subgroup<'a> {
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
        &self.execution.engine.forced
    }

    #[inline]
    pub(super) fn endpoint(self) -> &'a Endpoint {
        self.execution.engine.endpoint()
    }

    /// Another stage of the same collective, in which the caller is `rank` of `group`.
    #[inline]
    pub(super) fn among(self, group: &'a Group, rank: Rank) -> Self {
        Self { group, rank, ..self }
    }

    /// The same ranks, whose messages are errors unless their sender gave the same `value`.
    #[inline]
    pub fn agreeing_on(self, value: usize) -> Self {
        let hash = mix((value as u64).wrapping_add(u64::from(self.digest.0) << 32)) >> 32;
        Self {
            digest: Digest(hash as u32 & !(Digest::FAILED | Digest::LONG | Digest::LOST)),
            ..self
        }
    }

    /// The same ranks, with messages that say whether the caller runs the `long` algorithm.
    #[inline]
    pub(super) fn choosing(self, long: bool) -> Self {
        let flag = if long { Digest::LONG } else { 0 };
        Self { digest: Digest(self.digest.0 & !Digest::LONG | flag), ..self }
    }

    #[inline]
    pub(super) fn is_long(self) -> bool {
        self.digest.is_long()
    }

    #[inline]
    pub(super) fn has_failed(self) -> bool {
        self.execution.failure.get().is_some()
    }

    /// Runs `steps`, which move the library's own data, even though the collective has failed.
    pub(super) async fn despite_failure(self, steps: impl AsyncFnOnce(Subgroup)) {
        if self.execution.is_interrupted() {
            return;
        }
        let execution = Execution { failure: OnceCell::new(), ..*self.execution };
        // Boxed, to keep the state of every schedule that might come here small.
        Box::pin(steps(execution.among(self.group, self.rank))).await;
    }

    pub async fn send(self, to: Rank, data: Buffer<'_>) {
        if !self.try_send(to, data) {
            let send = self.new_send(to, data);
            // SAFETY: `Execution::new` demands valid buffers, and polling until this is done.
            unsafe { self.execution.engine.messaging.send(send.lend()) };
            self.end_of(&send).await;
        }
    }

    pub async fn receive(self, from: Rank, room: Buffer<'_>) {
        self.receive_digest(from, room).await;
    }

    /// [`Self::receive`], which returns the message's digest.
    pub(super) async fn receive_digest(self, from: Rank, room: Buffer<'_>) -> Digest {
        match self.try_receive(from, room) {
            Some(digest) => digest,
            None => self.await_message(self.new_receive(from, room)).await,
        }
    }

    /// [`Self::receive_digest`] for a message that another rank than `from` may send in its place.
    pub(super) async fn receive_from_any(self, from: Rank, room: Buffer<'_>) -> Digest {
        let mut receive = self.new_receive(from, room);
        receive.key = Key::pattern(self.execution.context, None, Some(self.execution.tag));
        self.await_message(receive).await
    }

    async fn await_message(self, receive: Transfer) -> Digest {
        // SAFETY: `Execution::new` demands valid buffers, and polling until this is done.
        unsafe { self.execution.engine.messaging.receive(receive.lend()) };
        self.end_of(&receive).await;
        Digest(receive.digest())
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
        let is_done = unsent.is_none() && self.try_receive(from, room).is_some();
        (!is_done).then_some(Exchange { unsent, from, room })
    }

    pub async fn finish_exchange(self, Exchange { unsent, from, room }: Exchange<'_>) {
        let Some((to, data)) = unsent else {
            self.await_message(self.new_receive(from, room)).await;
            return;
        };
        let messaging = &self.execution.engine.messaging;
        let (send, receive) = (self.new_send(to, data), self.new_receive(from, room));
        // SAFETY: `Execution::new` demands valid buffers, and polling until both are done.
        unsafe {
            messaging.send(send.lend());
            messaging.receive(receive.lend());
        }
        self.end_of(&send).await;
        self.end_of(&receive).await;
    }

    /// Sends and receives any number of messages at once.
    pub async fn exchange_all<'b>(
        self,
        sends: impl IntoIterator<Item = (Rank, Buffer<'b>)>,
        receives: impl IntoIterator<Item = (Rank, Buffer<'b>)>,
    ) {
        let messaging = &self.execution.engine.messaging;
        let mut pending = SmallVec::<[_; 4]>::new();
        // SAFETY: `Execution::new` demands valid buffers, and polling until each transfer is done.
        unsafe {
            for (to, data) in sends.into_iter().filter(|&(to, data)| !self.try_send(to, data)) {
                let send = messaging.pool.allocate(self.new_send(to, data));
                messaging.send(send.lend());
                pending.push(send);
            }
            for (from, room) in receives {
                if !pending.is_empty() || self.try_receive(from, room).is_none() {
                    let receive = messaging.pool.allocate(self.new_receive(from, room));
                    messaging.receive(receive.lend());
                    pending.push(receive);
                }
            }
        }
        for transfer in &pending {
            self.end_of(transfer).await;
        }
        // SAFETY: they are done, and were only lent.
        pending.into_iter().for_each(|transfer| unsafe { messaging.pool.recycle(transfer) });
    }

    /// Copies within this rank, as a message to itself would.
    #[inline]
    pub fn copy(self, from: Buffer, to: Buffer) {
        if from.len() != to.len() {
            self.refuse(self.execution.engine.messaging.rank(), from.len(), to.len(), self.digest);
        } else if !self.has_failed() {
            // SAFETY: `Execution::new` demands valid buffers.
            unsafe { to.fill_from(from) };
        }
    }

    /// Computes `inout = input op inout`.
    #[inline]
    pub fn combine(self, operator: &Operator, input: Buffer, inout: Buffer) {
        debug_assert_eq!(input.count, inout.count);
        if self.has_failed() {
            return;
        }
        // SAFETY: `Execution::new` demands valid buffers, which hold the same items.
        let apply = AssertUnwindSafe(|| unsafe { operator.apply(input.base, inout) });
        let panicked = |_| Err(error!(Op, "the reduction's function panicked"));
        if let Err(error) = catch_unwind(apply).unwrap_or_else(panicked) {
            self.execution.fail(error);
        }
    }

    async fn end_of(self, transfer: &Transfer) {
        until(|| transfer.is_done()).await;
        let status = transfer.status().expect("the transfer is done");
        match (&status.error, status.source) {
            (Some(error), _) => {
                if error.class() != ErrorClass::Truncate && !error.class().is_recoverable() {
                    // Only a mismatch is sure to reach every rank that must change course for it.
                    self.endpoint().fail_waits(error.clone());
                }
                self.execution.fail(error.clone());
            }
            (None, crate::Source::Rank(from)) => {
                self.check(from, status.bytes, transfer.buffer().len(), Digest(transfer.digest()));
            }
            _ => {}
        }
    }

    /// Fails the collective unless the message from the job rank `from` is the expected one.
    #[inline]
    pub(super) fn check(self, from: Rank, len: usize, room: usize, digest: Digest) {
        if len != room || digest != self.digest {
            self.refuse(from, len, room, digest);
        }
    }

    #[cold]
    fn refuse(self, from: Rank, len: usize, room: usize, digest: Digest) {
        self.execution.fail(if digest.0 & Digest::LOST != 0 {
            let class = self.endpoint().job().loss_class();
            Error::new(
                class,
                format_args!("rank {from}, whose data this rank needs, has lost a peer"),
            )
        } else if digest.has_failed() {
            error!(Count, "the collective has failed on rank {from}, whose data this rank needs")
        } else if len == room || digest.is_long() != self.is_long() {
            error!(
                Count,
                "rank {from} and this rank pass different counts, types, roots or operations"
            )
        } else {
            Error::of_lengths(Some(from), len, room)
        });
    }

    /// The buffer and the digest to use in place of `buffer` and the caller's own.
    #[inline]
    fn unless_failed<'b>(self, buffer: Buffer<'b>) -> (Buffer<'b>, u32) {
        (if self.has_failed() { Buffer::EMPTY } else { buffer }, self.digest_to_send())
    }

    #[inline]
    pub(super) fn digest_to_send(self) -> u32 {
        let flags = |error: &Error| match error.class() {
            ErrorClass::ProcFailed | ErrorClass::ProcAborted => Digest::FAILED | Digest::LOST,
            _ => Digest::FAILED,
        };
        self.digest.0 | self.execution.failure.get().map_or(0, flags)
    }

    #[inline]
    fn try_send(self, to: Rank, data: Buffer) -> bool {
        let (messaging, (data, digest)) =
            (&self.execution.engine.messaging, self.unless_failed(data));
        if self.has_failed() && self.execution.is_interrupted() {
            return true;
        }
        let (to, key) = self.route(to);
        // SAFETY: `Execution::new` demands valid buffers.
        unsafe { messaging.try_send(to, key, digest, data) }.is_some()
    }

    #[inline]
    fn try_receive(self, from: Rank, room: Buffer) -> Option<Digest> {
        let (execution, from) = (self.execution, self.group.job_rank(from));
        if self.has_failed() {
            return None;
        }
        let (messaging, may_wait) =
            (&execution.engine.messaging, execution.call_mode == CallMode::Blocking);
        // SAFETY: `Execution::new` demands valid buffers.
        let (status, digest) =
            unsafe { messaging.try_receive(from, execution.key(from), room, may_wait) }?;
        self.check(from, status.bytes, room.len(), Digest(digest));
        Some(Digest(digest))
    }

    #[inline]
    fn new_send(self, to: Rank, data: Buffer) -> Transfer {
        let ((to, key), (data, digest)) = (self.route(to), self.unless_failed(data));
        Transfer::send(data, to, key).with_digest(digest)
    }

    /// The job rank of the member `to`, and the key of a message for it.
    #[inline]
    fn route(self, to: Rank) -> (Rank, Key) {
        let to = self.group.job_rank(to);
        (to, self.execution.key(self.endpoint().job().alias_at(to)))
    }

    #[inline]
    fn new_receive(self, from: Rank, room: Buffer) -> Transfer {
        let from = self.group.job_rank(from);
        Transfer::receive(self.unless_failed(room).0, self.execution.key(from)).expecting(from)
    }
}

//! The sending end of a partitioned message.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;
use farside_core::{Error, Rank, Result, ensure};
use farside_rma::one_sided::{Completion, Remote, Signal};
use farside_rma::{Block, Piece, SignalOp};
use parking_lot::Mutex;

use super::{EMPTY, FIRST_PARTITION, LENGTH, Offer};
use crate::buffer::OwnedBuffer;
use crate::message::Traffic;
use crate::task::{Task, until};
use crate::{Buffer, Comm, Status, Tag};

pub struct Sender {
    comm: Comm,
    destination: Rank,
    items: OwnedBuffer,
    partition_len: usize,
    /// Where items with gaps are packed.
    staging: Option<Block>,
    offer: Arc<OnceLock<Result<Offer>>>,
    /// Opened at the first start, since a receiver that never starts may be gone.
    receiver: OnceLock<Link>,
    /// Relaxed throughout: they only catch a partition that is marked twice.
    is_ready: Vec<AtomicBool>,
    /// The partitions that wait for the receive to start, or `None` once it has.
    held: Mutex<Option<Vec<Range<usize>>>>,
    unsent: AtomicUsize,
    /// A partition that failed to leave will never be counted, so no later start can succeed.
    failure: OnceLock<Error>,
}

struct Link {
    buffer: Remote,
    counters: Remote,
    partition_len: usize,
}

impl Link {
    fn add(&self, counter: usize, value: usize) -> Signal<'_> {
        let (at, offset, value) = (&self.counters, counter * 8, value as u64);
        Signal { at, offset, op: SignalOp::Add, value, ring: false }
    }
}

impl Sender {
    pub fn new(
        comm: &Comm,
        items: Buffer,
        count: usize,
        destination: Rank,
        tag: Tag,
    ) -> Result<Arc<Self>> {
        let staging =
            items.contiguous().is_none().then(|| comm.engine().endpoint().allocate(items.len()));
        let sender = Arc::new(Self {
            comm: comm.clone(),
            destination,
            items: OwnedBuffer::new(items),
            partition_len: items.len() / count.max(1),
            staging: staging.transpose()?,
            offer: Arc::default(),
            receiver: OnceLock::new(),
            is_ready: (0..count).map(|_| AtomicBool::new(false)).collect(),
            held: Mutex::default(),
            unsent: AtomicUsize::new(0),
            failure: OnceLock::new(),
        });
        // It goes on if the send is freed, or a later send would take this one's offer.
        let (parent, slot) = (comm.clone(), sender.offer.clone());
        let take_offer = async move {
            let mut offer = Offer::zeroed();
            let room = Buffer::bytes((&raw mut offer).cast(), size_of::<Offer>());
            // SAFETY: the offer is the task's own, and a task is polled to its end.
            let receive = unsafe { parent.listen(destination, Traffic::PartitionOffer, tag, room) };
            until(|| receive.is_done()).await;
            slot.get_or_init(|| receive.error().map_or(Ok(offer), Err));
            Status::EMPTY
        };
        // SAFETY: the schedule holds nothing of one thread's.
        comm.engine().launch(unsafe { Task::new(take_offer) });
        Ok(sender)
    }

    pub async fn start(self: Arc<Self>) -> Status {
        self.is_ready.iter().for_each(|it| it.store(false, Ordering::Relaxed));
        // Relaxed: the lock publishes it.
        self.unsent.store(self.is_ready.len(), Ordering::Relaxed);
        *self.held.lock() = Some(Vec::new());
        self.run().await.into()
    }

    async fn run(&self) -> Result<()> {
        until(|| self.offer.get().is_some()).await;
        let offer = self.offer.wait().clone()?;
        let (rank, tag) = (self.destination, offer.start_tag as Tag);
        // SAFETY: there is no room.
        let started =
            unsafe { self.comm.listen(rank, Traffic::PartitionStart, tag, Buffer::EMPTY) };
        until(|| started.is_done()).await;
        started.error().map_or_else(|| self.connect(&offer), Err)?;

        let held = self.held.lock().take();
        held.into_iter().flatten().for_each(|partitions| self.send(partitions));
        // Acquire: pairs with `send`, so the flush covers every thread's puts.
        until(|| self.unsent.load(Ordering::Acquire) == 0).await;

        let (endpoint, peer) = (self.comm.engine().endpoint(), self.comm.peers().job_rank(rank));
        let done = Completion::new();
        // SAFETY: the completion is the task's own, and is waited for even after an error.
        let flushing = unsafe { endpoint.start_flush(peer, &done) }.and(endpoint.ring(peer));
        until(|| done.is_done()).await;
        self.failure.get().cloned().map_or(flushing.and(done.result()), Err)
    }

    fn connect(&self, offer: &Offer) -> Result<()> {
        if self.receiver.get().is_some() {
            return Ok(());
        }
        let (endpoint, peer) =
            (self.comm.engine().endpoint(), self.comm.peers().job_rank(self.destination));
        let open = |descriptor| endpoint.open(peer, descriptor, endpoint.domain_with(peer));
        let (buffer, counters) = (open(&offer.buffer)?, open(&offer.counters)?);
        let partition_len = offer.partition_len as usize;
        let link = self.receiver.get_or_init(|| Link { buffer, counters, partition_len });
        let len = self.items.buffer().len();
        let length = link.add(LENGTH, if len == 0 { EMPTY | self.is_ready.len() } else { len + 1 });
        // SAFETY: the receiver has started, and waits for this.
        unsafe { endpoint.at(&link.counters).put_signal(0, &[], length, None) }
    }

    pub fn mark_ready(&self, partitions: impl Iterator<Item = usize>) -> Result<()> {
        let endpoint = self.comm.engine().endpoint();
        if self.held.lock().is_some() {
            // The receive may have started without our having heard.
            endpoint.progress();
        }
        if let Some(checker) = self.comm.engine().runtime().checker() {
            // Partitions travel as puts, and carry no clock.
            checker.acknowledging(self.comm.peers().job_rank(self.destination));
        }
        let mut partitions = partitions.peekable();
        while let Some(first) = partitions.next() {
            // Neighbours leave in one put.
            let mut range = first..first + 1;
            while partitions.next_if_eq(&range.end).is_some() {
                range.end += 1;
            }
            let marked = range.clone().find(|&it| self.is_ready[it].load(Ordering::Relaxed));
            ensure!(marked.is_none(), Arg, "partition {} is already ready", marked.unwrap_or(0));
            self.is_ready[range.clone()].iter().for_each(|it| it.store(true, Ordering::Relaxed));
            let is_held = self.held.lock().as_mut().map(|held| held.push(range.clone())).is_some();
            if !is_held {
                self.send(range);
            }
        }
        // Relaxed: it only decides whether to help the schedule along.
        if self.unsent.load(Ordering::Relaxed) == 0 {
            endpoint.progress();
        }
        Ok(())
    }

    fn send(&self, partitions: Range<usize>) {
        let sent = match self.partition_len {
            _ if self.comm.is_revoked() => self.comm.check_revoked(),
            0 => self.signal_empty(partitions.clone()),
            len => self.put(partitions.start * len..partitions.end * len),
        };
        if let Err(error) = sent {
            self.failure.get_or_init(|| error);
        }
        // Release: see `run`.
        self.unsent.fetch_sub(partitions.len(), Ordering::Release);
    }

    fn signal_empty(&self, partitions: Range<usize>) -> Result<()> {
        let link = self.receiver.wait();
        let to = self.comm.engine().endpoint().at(&link.counters);
        let theirs = link.counters.size() / 8 - FIRST_PARTITION;
        let units = partitions.start * theirs..partitions.end * theirs;
        cut(units, self.is_ready.len()).try_for_each(|(index, units)| {
            // SAFETY: the receiver waits for the signal.
            unsafe { to.put_signal(0, &[], link.add(FIRST_PARTITION + index, units.len()), None) }
        })
    }

    /// Puts these bytes of the message, as far as they fit, with one signal for each of the
    /// receiver's partitions that they reach.
    fn put(&self, bytes: Range<usize>) -> Result<()> {
        let (link, items) = (self.receiver.wait(), self.items.buffer());
        let first = items.contiguous().unwrap_or_else(|| {
            let packed = self.staging.as_ref().expect("the items have gaps").start();
            // SAFETY: ready items are readable, and only this call has these bytes of the block.
            unsafe { items.pack(bytes.start, packed.add(bytes.start), bytes.len()) };
            packed
        });
        let to = self.comm.engine().endpoint().at(&link.buffer);
        let fitting = bytes.start..bytes.end.min(link.buffer.size());
        cut(fitting, link.partition_len).try_for_each(|(index, bytes)| {
            let piece = Piece { start: first.wrapping_add(bytes.start), len: bytes.len() };
            let signal = link.add(FIRST_PARTITION + index, piece.len);
            // SAFETY: the data stays until the flush, and the receiver waits for the signal.
            unsafe { to.put_signal(bytes.start, &[piece], signal, None) }
        })
    }
}

/// The pieces of `range` that lie in partitions of `len`, each with that partition's index.
fn cut(range: Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let indices = if range.is_empty() { 0..0 } else { range.start / len..range.end.div_ceil(len) };
    indices.map(move |it| (it, range.start.max(it * len)..range.end.min((it + 1) * len)))
}

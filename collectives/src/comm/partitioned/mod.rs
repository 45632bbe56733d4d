//! Partitioned messages, as puts with signals.
//!
//! The receiver exposes its buffer and a counter for each of its partitions, and *offers* them in a
//! message. Offers match sends in the order in which both were prepared. At each start the receiver
//! sends an empty message to say that its buffer is free. From then on a partition that is ready is
//! put straight there, and its bytes are added to the counters. Those are never reset.

mod receive;
mod send;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use farside_core::{Rank, Result, ensure, error};
use farside_rma::one_sided::Descriptor;

use super::{CollectiveId, Comm, Work, check_tag};
use crate::message::{Key, Traffic, Transfer};
use crate::{Address, Buffer, Persistent, Request, Status, Tag};
use receive::Receiver;
use send::Sender;

/// The first counter is one more than the length of the sender's message, once that is known.
const LENGTH: usize = 0;
const FIRST_PARTITION: usize = 1;
/// With this bit, that counter instead gives the number of partitions of a message with no bytes.
/// Those still arrive one by one: each end's partitions count as many units as the other has.
const EMPTY: usize = 1 << 63;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    buffer: Descriptor,
    counters: Descriptor,
    partition_len: u64,
    /// The tag of the messages that say that the buffer is free.
    start_tag: i64,
}

/// The partitions of a prepared send or receive.
pub struct Partitions {
    count: usize,
    side: Side,
}

/// Each holds `None` if the other end is nobody.
enum Side {
    Send(Option<Arc<Sender>>),
    Receive(Option<Arc<Receiver>>),
}

impl Partitions {
    /// Sends these partitions of a send that is under way: now, or when the receive has started.
    pub fn mark_ready(&self, partitions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let Side::Send(sender) = &self.side else {
            return Err(error!(Request, "the request is a receive"));
        };
        partitions.clone().try_for_each(|index| self.check(index))?;
        sender.as_ref().map_or(Ok(()), |sender| sender.mark_ready(partitions))
    }

    /// Whether a partition of the receive's latest start is in the buffer. This makes no progress.
    pub fn has_arrived(&self, index: usize) -> Result<bool> {
        let Side::Receive(receiver) = &self.side else {
            return Err(error!(Request, "the request is a send"));
        };
        self.check(index)?;
        let Some(receiver) = receiver else { return Ok(true) };
        let source = receiver.check();
        if receiver.has_arrived(index) { Ok(true) } else { source.map(|()| false) }
    }

    fn check(&self, index: usize) -> Result<()> {
        let count = self.count;
        ensure!(index < count, Arg, "there is no partition {} among {count}", index as isize);
        Ok(())
    }
}

impl Comm {
    /// Describes a send of `count` partitions, of which `first` is the first.
    pub fn prepare_partitioned_send(
        &self,
        first: Buffer,
        count: usize,
        to: Address,
    ) -> Result<(Persistent, Partitions)> {
        let whole = self.check_partitioned(first, count, to)?;
        let sender =
            to.rank.map(|rank| Sender::new(self, whole, count, rank, to.tag)).transpose()?;
        let partitions = Partitions { count, side: Side::Send(sender.clone()) };
        let start = move |comm: &Comm| match sender.clone() {
            // SAFETY: the schedule holds nothing of one thread's.
            Some(sender) => Ok(unsafe { comm.spawn(named("a partitioned send"), sender.start()) }),
            None => Ok(Request::new(comm, Work::NOTHING)),
        };
        Ok((Persistent::new(self, start), partitions))
    }

    /// The same for a receive, which names its source and tag exactly.
    ///
    /// # Safety
    /// The buffer is valid until both results are dropped and no start is under way.
    pub unsafe fn prepare_partitioned_receive(
        &self,
        first: Buffer,
        count: usize,
        from: Address,
    ) -> Result<(Persistent, Partitions)> {
        let whole = self.check_partitioned(first, count, from)?;
        // SAFETY: passed on from the caller.
        let receiver =
            from.rank.map(|rank| unsafe { Receiver::new(self, whole, count, rank, from.tag) });
        let receiver = receiver.transpose()?;
        let partitions = Partitions { count, side: Side::Receive(receiver.clone()) };
        let start = move |comm: &Comm| match receiver.clone() {
            // SAFETY: the schedule holds nothing of one thread's.
            Some(it) => Ok(unsafe { comm.spawn(named("a partitioned receive"), it.start()) }),
            None => Ok(Request::new(comm, Work::Done(&Status::NULL))),
        };
        Ok((Persistent::new(self, start), partitions))
    }

    /// Gives the buffer of all partitions.
    fn check_partitioned<'a>(
        &self,
        first: Buffer<'a>,
        count: usize,
        peer: Address,
    ) -> Result<Buffer<'a>> {
        let whole = Buffer { count: first.count.saturating_mul(count), ..first };
        whole.check().and(check_tag(peer.tag))?;
        peer.rank.map_or(Ok(()), |rank| self.check_peer(rank)).map(|()| whole)
    }

    /// Sends a copy of a few bytes, and does not wait.
    fn tell(&self, rank: Rank, traffic: Traffic, tag: Tag, bytes: &[u8]) {
        let data = Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len());
        let key = Key::new(self.context(traffic), self.rank(), tag);
        let send = Transfer::send(data, self.peers().job_rank(rank), key);
        // SAFETY: the bytes are readable, and the transfer is new and owns their copy.
        unsafe { self.engine().messaging.send(Arc::new(send.copied()).share()) };
    }

    /// Begins to receive what [`Self::tell`] sends.
    ///
    /// # Safety
    /// The room stays valid until the transfer is done.
    unsafe fn listen(&self, rank: Rank, traffic: Traffic, tag: Tag, room: Buffer) -> Arc<Transfer> {
        let pattern = Key::pattern(self.context(traffic), Some(rank), Some(tag));
        let receive = Arc::new(self.new_receive(room, pattern));
        // SAFETY: the transfer is new, and the caller vouches for the room.
        unsafe { self.engine().messaging.receive(receive.share()) };
        receive
    }
}

/// What a stall report calls it. Like a persistent collective, it starts in no particular order.
fn named(name: &'static str) -> CollectiveId {
    CollectiveId { name, traffic: Traffic::Persistent, tag: 0 }
}

//! The receiving end of a partitioned message.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::bytes_of;
use farside_core::{Error, Rank, Result};
use farside_rma::Block;
use farside_rma::one_sided::{Audience, Exposure};
use parking_lot::Mutex;

use super::{EMPTY, FIRST_PARTITION, LENGTH, Offer};
use crate::buffer::OwnedBuffer;
use crate::message::Traffic;
use crate::task::until;
use crate::{Buffer, Comm, Pattern, Source, Status, Tag};

pub struct Receiver {
    comm: Comm,
    source: Rank,
    tag: Tag,
    start_tag: Tag,
    items: OwnedBuffer,
    count: usize,
    partition_len: usize,
    /// Relaxed throughout: the program orders a start before its questions about that start.
    starts: AtomicU64,
    /// They drop before the memory that they expose.
    _exposures: [Exposure; 2],
    counters: Block,
    /// For items with gaps: where the data lands, and each partition's last start to be unpacked.
    staging: Option<(Block, Mutex<Vec<u64>>)>,
}

impl Receiver {
    /// # Safety
    /// The items are valid for as long as it lives.
    pub unsafe fn new(
        comm: &Comm,
        items: Buffer,
        count: usize,
        source: Rank,
        tag: Tag,
    ) -> Result<Arc<Self>> {
        let (engine, endpoint) = (comm.engine(), comm.engine().endpoint());
        let is_near = endpoint.job().is_neighbour(comm.peers().job_rank(source));
        let audience = if is_near { Audience::Node } else { Audience::Job };
        let counters = endpoint.allocate_zeroed((FIRST_PARTITION + count) * 8)?;
        let (landing, staging) = match items.contiguous() {
            Some(first) => (first, None),
            None => {
                let block = endpoint.allocate(items.len())?;
                (block.start(), Some((block, vec![0; count].into())))
            }
        };
        // SAFETY: the blocks outlive the exposures, and the caller vouches for the items.
        let exposures = unsafe {
            [
                endpoint.expose(landing, items.len(), audience)?,
                endpoint.expose(counters.start(), counters.size(), audience)?,
            ]
        };
        let (partition_len, start_tag) =
            (items.len() / count.max(1), engine.next_serial() as Tag & Tag::MAX);
        let offer = Offer {
            buffer: *exposures[0].descriptor(),
            counters: *exposures[1].descriptor(),
            partition_len: partition_len as u64,
            start_tag: start_tag.into(),
        };
        comm.tell(source, Traffic::PartitionOffer, tag, bytes_of(&offer));
        Ok(Arc::new(Self {
            comm: comm.clone(),
            source,
            tag,
            start_tag,
            items: OwnedBuffer::new(items),
            count,
            partition_len,
            starts: AtomicU64::new(0),
            _exposures: exposures,
            counters,
            staging,
        }))
    }

    pub async fn start(self: Arc<Self>) -> Status {
        self.starts.fetch_add(1, Ordering::Relaxed);
        self.comm.tell(self.source, Traffic::PartitionStart, self.start_tag, &[]);
        let arrived = Cell::new(0);
        let has_all = || {
            let missing = (arrived.get()..self.count).find(|&it| !self.has_arrived(it));
            arrived.set(missing.unwrap_or(self.count));
            missing.is_none() && self.sent_len().is_some()
        };
        until(|| has_all() || self.check().is_err()).await;
        if !has_all() {
            return self.check().into();
        }
        let (sent, room) = (self.sent_len().unwrap_or(0), self.items.buffer().len());
        Status {
            source: Source::Rank(self.source),
            tag: Some(self.tag),
            bytes: sent.min(room),
            error: (sent > room).then(|| Error::of_lengths(None, sent, room)),
            ..Status::EMPTY
        }
    }

    /// Fails if the sender has died, or the communicator is revoked.
    pub fn check(&self) -> Result<()> {
        self.comm.check_revoked()?;
        self.comm.check_source(Pattern { source: Source::Rank(self.source), tag: None })
    }

    fn counter(&self, index: usize) -> u64 {
        // SAFETY: the block is aligned, and has a word for each counter.
        let word = unsafe { AtomicU64::from_ptr(self.counters.start().cast::<u64>().add(index)) };
        // Acquire: pairs with the signal, which follows its data.
        word.load(Ordering::Acquire)
    }

    fn sent_len(&self) -> Option<usize> {
        let length = self.counter(LENGTH) as usize;
        if length & EMPTY == 0 { length.checked_sub(1) } else { Some(0) }
    }

    pub fn has_arrived(&self, index: usize) -> bool {
        let (start, skip) = (self.starts.load(Ordering::Relaxed), index * self.partition_len);
        let Some(sent) = self.sent_len() else { return start == 0 };
        let len = sent.saturating_sub(skip).min(self.partition_len);
        let units = if sent == 0 { self.counter(LENGTH) as usize - EMPTY } else { len };
        if self.counter(FIRST_PARTITION + index) < start * units as u64 {
            return false;
        }
        if let Some((block, unpacked)) = &self.staging {
            let mut unpacked = unpacked.lock();
            if std::mem::replace(&mut unpacked[index], start) != start {
                // SAFETY: the partition has landed, and the items are ours until the start ends.
                unsafe { self.items.buffer().unpack(skip, block.start().add(skip), len) };
            }
        }
        true
    }
}

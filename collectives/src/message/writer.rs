//! The sending end of a channel, a circular buffer in the peer's memory that [`wire`] lays out.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::bytes_of;
use farside_core::arch::prefetch_for_write;
use farside_core::{Rank, Result};
use farside_rma::one_sided::{Atomic, Endpoint, Remote, Signal};
use farside_rma::{Piece, SignalOp};

use super::Key;
use super::wire::{self, CELL, Header, Kind, STAMP_LEN, Shape};
use crate::Buffer;

const LINES_AHEAD: usize = 4;

/// A record to write.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub kind: Kind,
    pub key: Key,
    pub id: u64,
    pub digest: u32,
    /// The payload is `len` bytes of this, from its byte `skip` on.
    pub data: Buffer<'a>,
    pub skip: usize,
    pub len: usize,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(kind: Kind, key: Key, id: u64, data: Buffer<'a>) -> Self {
        Self { kind, key, id, digest: 0, data, skip: 0, len: data.len() }
    }
}

/// The way to one peer: its shared inbox at first, and a ring once it has offered one.
pub(super) struct Writer {
    peer: Rank,
    /// What the peer calls this rank.
    alias: Rank,
    /// Whether the channel is an inbox whose writers take turns.
    takes_turns: bool,
    ring: Option<Remote>,
    shape: Shape,
    /// The head and its flag when they were last read.
    head: u64,
    congested: bool,
    /// Where the next record goes in the ring, or is likely to in an inbox with turns.
    tail: u64,
    /// Whether the inbox had no room at the last try.
    refused: bool,
    /// Where data with gaps is packed for the network.
    staging: Vec<u8>,
}

impl Writer {
    pub fn to_inbox(endpoint: &Endpoint, peer: Rank) -> Self {
        let near = endpoint.job().is_neighbour(peer);
        Self::new(endpoint, peer, None, if near { Shape::NEAR_INBOX } else { Shape::FAR_INBOX })
    }

    pub fn to_ring(endpoint: &Endpoint, ring: Remote) -> Self {
        Self::new(endpoint, ring.peer(), Some(ring), Shape::RING)
    }

    fn new(endpoint: &Endpoint, peer: Rank, ring: Option<Remote>, shape: Shape) -> Self {
        let (job, staging) = (endpoint.job(), Vec::new());
        let (alias, takes_turns) = (job.alias_at(peer), job.settings.survive && ring.is_none());
        Self {
            peer,
            alias,
            takes_turns,
            ring,
            shape,
            head: 0,
            congested: false,
            tail: 0,
            refused: false,
            staging,
        }
    }

    #[inline]
    pub fn max_payload(&self) -> usize {
        self.shape.max_payload
    }

    /// Whether a message of `len` bytes may travel with its envelope.
    #[inline]
    pub fn takes_whole(&mut self, endpoint: &Endpoint, len: usize) -> Result<bool> {
        if self.congested {
            self.read_head(endpoint)?;
        }
        Ok(len <= self.shape.max_payload && !self.congested)
    }

    /// Writes the record and says so, unless there is no room.
    ///
    /// # Safety
    /// The payload is readable, and no longer than [`Self::max_payload`].
    #[inline(always)]
    pub unsafe fn write(&mut self, endpoint: &Endpoint, record: Record) -> Result<bool> {
        let Record { kind, key, id, digest, data, skip, len } = record;
        let Some(position) = self.reserve(endpoint, wire::record_len(len) as u64)? else {
            return Ok(false);
        };
        let header = Header::new(kind, key, digest, self.alias, id, len);
        let Some(memory) = self.remote(endpoint)?.mapped() else {
            // SAFETY: passed on from the caller.
            unsafe { self.put(endpoint, position, &header, record) }?;
            return self.finish(endpoint, len);
        };
        // SAFETY: the cells are reserved, and the caller vouches for the payload.
        unsafe {
            let cells = memory.add(self.shape.offset_of(position));
            // A store that misses holds up all later ones, so the next records' lines are fetched now.
            let next = cells.wrapping_add(wire::record_len(len));
            (0..LINES_AHEAD).for_each(|line| prefetch_for_write(next.wrapping_add(line * CELL)));
            // The reader is watching the first line, so that is touched last and all at once.
            data.pack(skip, cells.add(wire::payload_offset(len)), len);
            cells.add(STAMP_LEN).cast::<Header>().write(header);
            // Release: publishes the record.
            AtomicU64::from_ptr(cells.cast()).store(wire::stamp(position), Ordering::Release);
        }
        endpoint.nudge(self.peer)?;
        self.finish(endpoint, len)
    }

    /// Follows a record with a payload of `len` bytes.
    #[inline(always)]
    fn finish(&mut self, endpoint: &Endpoint, len: usize) -> Result<bool> {
        if self.takes_turns {
            let ended = self.end_turn(endpoint, wire::record_len(len) as u64);
            // The record has left, whatever became of its reader.
            ended
                .or_else(|error| if endpoint.has_ended(self.peer) { Ok(()) } else { Err(error) })?;
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`Self::write`]. The cells at `position` are reserved.
    #[inline(never)]
    unsafe fn put(
        &mut self,
        endpoint: &Endpoint,
        position: u64,
        header: &Header,
        Record { data, skip, len, .. }: Record,
    ) -> Result<()> {
        let mut front = [0; CELL - STAMP_LEN];
        front[..size_of::<Header>()].copy_from_slice(bytes_of(header));
        let front = &front[..wire::payload_offset(len) - STAMP_LEN];
        let start = data.contiguous().map(|start| start.wrapping_add(skip)).unwrap_or_else(|| {
            self.staging.reserve_exact(len);
            // SAFETY: the payload is readable, and the staging has room for it.
            unsafe { data.pack(skip, self.staging.as_mut_ptr(), len) };
            self.staging.as_mut_ptr()
        });
        let pieces = [front.into(), Piece { start, len }];
        let (at, offset) = (self.remote(endpoint)?, self.shape.offset_of(position));
        let value = wire::stamp(position);
        let stamp = Signal { at, offset, op: SignalOp::Set, value, ring: true };
        // SAFETY: the pieces outlive `completing`, and channels stay exposed until all have finished.
        endpoint.completing(|done| unsafe {
            endpoint.at(at).put_signal(offset + STAMP_LEN, &pieces, stamp, Some(done))
        })
    }

    #[inline]
    fn reserve(&mut self, endpoint: &Endpoint, len: u64) -> Result<Option<u64>> {
        if self.ring.is_none() {
            return if self.takes_turns {
                self.take_turn(endpoint, len)
            } else {
                self.reserve_in_inbox(endpoint, len)
            };
        }
        let position = self.tail;
        let fits = self.reaches(endpoint, position + len)?;
        if fits {
            self.tail += len;
        }
        Ok(fits.then_some(position))
    }

    /// A place that was taken and left empty would hold up every other writer. So a writer first
    /// has its bytes admitted, which it can undo, and takes a place only if they fit.
    #[inline(never)]
    fn reserve_in_inbox(&mut self, endpoint: &Endpoint, len: u64) -> Result<Option<u64>> {
        let (inbox, start) = (endpoint.bootstrap_of(self.peer)?, self.shape.start);
        // SAFETY: a bootstrap segment is exposed for as long as the job runs.
        let fetch = |word: usize, atomic| unsafe { endpoint.at(inbox).fetch(start + word, atomic) };
        // Writers that all kept asking would keep the count too high for any of them.
        if self.refused && !self.reaches(endpoint, fetch(wire::ADMITTED, Atomic::READ)? + len)? {
            return Ok(None);
        }
        self.refused = !self.reaches(endpoint, fetch(wire::ADMITTED, Atomic::add(len))? + len)?;
        match self.refused {
            true => fetch(wire::ADMITTED, Atomic::add(len.wrapping_neg())).map(|_| None),
            false => fetch(wire::TAIL, Atomic::add(len)).map(Some),
        }
    }

    /// A writer may die before it has filled its place. So in a job that survives that, one writes at a
    /// time, under its name, and the reader can take the turn back.
    #[inline(never)]
    fn take_turn(&mut self, endpoint: &Endpoint, len: u64) -> Result<Option<u64>> {
        const TRIES: usize = 8;
        for _ in 0..TRIES {
            if !self.reaches(endpoint, self.tail + len)? {
                break;
            }
            let free = self.tail / CELL as u64;
            let found =
                self.update_turn(endpoint, Atomic::compare_swap(free, free | self.as_holder()))?;
            if found == free {
                return Ok(Some(self.tail));
            }
            self.tail = wire::position_of_turn(found);
        }
        Ok(None)
    }

    #[inline(never)]
    fn end_turn(&mut self, endpoint: &Endpoint, len: u64) -> Result<()> {
        // The next writer's place must not be taken while ours could still stay empty.
        if self.remote(endpoint)?.mapped().is_none() {
            endpoint.flush(self.peer)?;
        }
        self.tail += len;
        self.update_turn(endpoint, Atomic::add((len / CELL as u64).wrapping_sub(self.as_holder())))
            .map(drop)
    }

    fn as_holder(&self) -> u64 {
        (self.alias as u64 + 1) << wire::HOLDER_SHIFT
    }

    fn update_turn(&self, endpoint: &Endpoint, atomic: Atomic) -> Result<u64> {
        // SAFETY: a bootstrap segment is exposed for as long as the job runs.
        unsafe { endpoint.at(self.remote(endpoint)?).fetch(self.shape.start + wire::TURN, atomic) }
    }

    /// Whether the channel has room up to position `end`.
    #[inline]
    fn reaches(&mut self, endpoint: &Endpoint, end: u64) -> Result<bool> {
        let capacity = self.shape.capacity as u64;
        if end > self.head + capacity {
            self.read_head(endpoint)?;
        }
        Ok(end <= self.head + capacity)
    }

    #[inline(never)]
    fn read_head(&mut self, endpoint: &Endpoint) -> Result<()> {
        let (remote, offset) = (self.remote(endpoint)?, self.shape.start + wire::HEAD);
        let word = match remote.mapped() {
            Some(memory) => {
                // SAFETY: the head is an aligned word of the mapping.
                let head = unsafe { AtomicU64::from_ptr(memory.add(offset).cast()) };
                // Acquire: the reader was done with the cells before it stored this.
                head.load(Ordering::Acquire)
            }
            None => {
                let mut word = [0; 8];
                // SAFETY: channels stay exposed until all ranks have finished.
                unsafe { endpoint.at(remote).read(offset, &mut word) }?;
                u64::from_ne_bytes(word)
            }
        };
        (self.head, self.congested) = (word & !wire::CONGESTED, word & wire::CONGESTED != 0);
        Ok(())
    }

    #[inline]
    fn remote<'a>(&'a self, endpoint: &'a Endpoint) -> Result<&'a Remote> {
        self.ring.as_ref().map_or_else(|| endpoint.bootstrap_of(self.peer), Ok)
    }
}

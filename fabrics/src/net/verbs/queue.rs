//! One connection's send queue: what is outstanding, what asks for a completion, and flushing.
//!
//! Work requests complete in order, so one completion retires all that came before it.

use std::collections::VecDeque;
use std::sync::Arc;

use farside_core::arch::copy_racy;
use farside_core::{Error, Rank, Result, error};
use smallvec::SmallVec;

use super::memory::Slots;
use super::nic::Nic;
use super::port::Address;
use super::sys::{self, QueuePair, Region, ibv_send_wr, ibv_sge, ibv_wc};
use crate::contract::{ALWAYS_COPIED, Atomic, Completion, Posted, Ticket};
use crate::net::memlock;
use crate::net::staging::Buffer;

/// The most work requests that one operation chains.
pub(super) const LONGEST_CHAIN: usize = 4;
/// The bytes of registered scratch space that each work request has.
pub(super) const SCRATCH: usize = ALWAYS_COPIED;

const DEPTH: usize = 128;
/// Without a completion now and then, the queue would fill for good.
const MOST_UNSIGNALLED: u64 = 32;

/// What an operation keeps from being reused or deregistered.
#[derive(Default)]
pub(super) enum Held {
    #[default]
    Nothing,
    Buffer(#[expect(dead_code, reason = "held to be dropped")] Buffer<Region>),
    Regions(#[expect(dead_code, reason = "held to be dropped")] SmallVec<[Arc<Region>; 1]>),
}

/// What is left to do when the device has fetched into our own memory.
#[derive(Default)]
pub(super) enum CopyOut {
    #[default]
    Nothing,
    Bytes {
        from: *const u8,
        to: *mut u8,
        len: usize,
    },
    Word {
        from: *const u64,
        to: *mut u8,
        swapped: bool,
    },
}

// SAFETY: whoever posts an operation lends its buffers to every thread until it finishes.
unsafe impl Send for CopyOut {}

/// What goes with a work request until it completes.
#[derive(Default)]
pub(super) struct Operation {
    pub held: Held,
    pub copy_out: CopyOut,
    pub ticket: Option<Ticket>,
}

impl Operation {
    fn finish(self, result: Result<()>) {
        // SAFETY: the device has written `from`, and the poster lent `to` until now.
        unsafe {
            match self.copy_out {
                _ if result.is_err() => {}
                CopyOut::Nothing => {}
                CopyOut::Bytes { from, to, len } => copy_racy(to, from, len),
                CopyOut::Word { from, to, swapped } => {
                    let word = from.read();
                    Atomic::store_value(to, 8, if swapped { word.swap_bytes() } else { word });
                }
            }
        }
        drop(self.held);
        if let Some(ticket) = self.ticket {
            ticket.finish(result);
        }
    }
}

/// Work requests are numbered in turn. A mark is the number of the first after some point.
pub(super) struct SendQueue {
    // Declared first: destroyed before the memory that it may still touch.
    pub pair: QueuePair,
    pub peer: Rank,
    pub inline_limit: usize,
    scratch: Slots,
    /// Each outstanding request, and whether it is signalled.
    outstanding: VecDeque<(Operation, bool)>,
    /// Tickets that finish when `retired` reaches their marks, which ascend.
    flushes: VecDeque<(u64, Ticket)>,
    retired: u64,
    after_last_signalled: u64,
    /// Requests for the agent do not count: no flush waits for them.
    after_last_access: u64,
    after_last_read: u64,
    /// Since the last flush, a write or an atomic was posted that its completion does not show to be
    /// in the target's memory.
    needs_flush_read: bool,
    /// The next work request must wait until the reads and atomics before it have completed.
    needs_fence: bool,
    failure: Option<Error>,
}

impl SendQueue {
    /// Its work requests are numbered from `first`, so that no completion of an earlier queue to this
    /// peer passes for one of its own.
    pub(super) fn new(nic: &Nic, peer: Rank, first: u64) -> Result<Self> {
        let (pair, inline_limit) = nic.reliable_pair(DEPTH).map_err(|cause| {
            memlock::explain(format_args!("create a queue pair for rank {peer}"), cause)
        })?;
        Ok(Self {
            pair,
            peer,
            inline_limit,
            scratch: Slots::new(&nic.memory.domain, DEPTH, SCRATCH, 0)?,
            outstanding: VecDeque::with_capacity(DEPTH),
            flushes: VecDeque::with_capacity(8),
            retired: first,
            after_last_signalled: first,
            after_last_access: first,
            after_last_read: first,
            needs_flush_read: false,
            needs_fence: false,
            failure: None,
        })
    }

    /// The rank whose queue a completion belongs to.
    #[inline]
    pub(super) fn owner(id: u64) -> Rank {
        (id >> 32) as Rank
    }

    #[inline]
    fn posted(&self) -> u64 {
        self.retired + self.outstanding.len() as u64
    }

    /// The error that broke the connection, if one has.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Whether any one operation fits.
    #[inline]
    pub(super) fn has_room(&self, nic: &Nic) -> bool {
        self.outstanding.len() + LONGEST_CHAIN <= DEPTH && nic.has_room()
    }

    /// Whether a completion is on its way.
    #[inline]
    pub(super) fn expects_completion(&self) -> bool {
        self.retired < self.after_last_signalled
    }

    /// The first `len` bytes of the next work request's scratch space.
    #[inline]
    pub(super) fn scratch(&self, len: usize) -> ibv_sge {
        self.scratch.span(self.posted() as usize % DEPTH, len)
    }

    /// Posts the chain that makes up one operation. If the device refuses, the connection fails.
    ///
    /// # Safety
    /// There is room, and what the chain and `operation` name stays valid until it finishes.
    #[inline]
    pub(super) unsafe fn post(
        &mut self,
        nic: &Nic,
        chain: &mut [ibv_send_wr],
        operation: Operation,
    ) -> Posted {
        let (first, count) = (self.posted(), chain.len());
        let end = first + count as u64;
        let is_access = !matches!(chain[0].opcode, sys::IBV_WR_SEND | sys::IBV_WR_SEND_WITH_IMM);
        let signalled = operation.ticket.is_some()
            || chain[0].send_flags & sys::IBV_SEND_SIGNALED != 0
            || !matches!(operation.held, Held::Nothing)
            || end - self.after_last_signalled >= MOST_UNSIGNALLED
            // A lone access is likely to be flushed at once, and then the flush sends nothing.
            || is_access && !self.expects_completion();
        if signalled {
            chain[count - 1].send_flags |= sys::IBV_SEND_SIGNALED;
            self.after_last_signalled = end;
            nic.expect_completion();
        }
        if std::mem::take(&mut self.needs_fence) {
            chain[0].send_flags |= sys::IBV_SEND_FENCE;
        }
        if is_access {
            self.after_last_access = end;
            match chain[0].opcode {
                sys::IBV_WR_RDMA_READ => self.after_last_read = end,
                _ => self.needs_flush_read |= !nic.port.places_writes_at_once(),
            }
        }
        self.outstanding.extend((1..count).map(|_| Default::default()));
        self.outstanding.push_back((operation, signalled));

        let chain = chain.as_mut_ptr();
        // SAFETY: every index is within the chain, and the caller vouches for the rest.
        let status = unsafe {
            for index in 0..count {
                let work = chain.add(index);
                (*work).wr_id = (self.peer as u64) << 32 | u64::from((first + index as u64) as u32);
                (*work).next = if index + 1 < count { work.add(1) } else { std::ptr::null_mut() };
            }
            self.pair.post(chain)
        };
        if let Err(cause) = status {
            let peer = self.peer;
            self.fail(nic, error!(Other, "the device refused work for rank {peer}: {cause}"));
        }
        Posted::Accepted
    }

    /// See `Fabric::flush`.
    ///
    /// # Safety
    /// `done` stays alive until its ticket finishes.
    #[inline]
    pub(super) unsafe fn flush(
        &mut self,
        nic: &Nic,
        peer: &Address,
        done: &Completion,
    ) -> Result<Posted> {
        self.check()?;
        if self.needs_flush_read {
            // SAFETY: the caller vouches for `done`.
            return Ok(unsafe { self.flush_by_reading(nic, peer, Some(done)) });
        }
        if self.after_last_access <= self.retired {
            return Ok(Posted::Accepted);
        }
        if self.after_last_access <= self.after_last_signalled {
            // SAFETY: the caller vouches for `done`.
            self.flushes.push_back((self.after_last_access, unsafe { done.ticket() }));
            return Ok(Posted::Accepted);
        }
        if !self.has_room(nic) {
            return Ok(Posted::Again);
        }
        // An empty write needs no key. It travels right behind the others, so it adds no round trip.
        let empty = ibv_send_wr { opcode: sys::IBV_WR_RDMA_WRITE, ..Default::default() };
        // SAFETY: there is room, the request names no memory, and the caller vouches for `done`.
        unsafe {
            let operation = Operation { ticket: Some(done.ticket()), ..Default::default() };
            Ok(self.post(nic, &mut [empty], operation))
        }
    }

    /// See `Fabric::fence`. A device's fence waits only for reads and atomics, so a read stands in
    /// for the writes.
    pub(super) fn fence(&mut self, nic: &Nic, peer: &Address) -> Result<Posted> {
        self.check()?;
        if nic.port.is_soft_roce() {
            // A fenced request that Soft-RoCE repeats waits for itself, for ever. But it executes
            // requests in order, and only a read twice, so only a read can be overtaken.
            let is_reading = self.retired < self.after_last_read;
            return Ok(if is_reading { Posted::Unsupported } else { Posted::Accepted });
        }
        if self.needs_flush_read
            // SAFETY: there is no completion.
            && unsafe { self.flush_by_reading(nic, peer, None) } == Posted::Again
        {
            return Ok(Posted::Again);
        }
        self.needs_fence = true;
        Ok(Posted::Accepted)
    }

    /// Reads a byte at the peer. PCIe lets no read pass an earlier write, even a relaxed one, so the
    /// answer shows that the writes are in memory. The fence keeps the read behind atomics, and
    /// behind writes that a card places out of order.
    ///
    /// # Safety
    /// As for [`Self::flush`].
    unsafe fn flush_by_reading(
        &mut self,
        nic: &Nic,
        peer: &Address,
        done: Option<&Completion>,
    ) -> Posted {
        if !self.has_room(nic) {
            return Posted::Again;
        }
        let mut span = self.scratch(1);
        let mut read = ibv_send_wr {
            opcode: sys::IBV_WR_RDMA_READ,
            send_flags: sys::IBV_SEND_FENCE,
            sg_list: &mut span,
            num_sge: 1,
            ..Default::default()
        };
        (read.wr.rdma.remote_addr, read.wr.rdma.rkey) =
            (u64::from_ne_bytes(peer.flush_address), peer.flush_key);
        self.needs_flush_read = false;
        // SAFETY: there is room, the queue keeps its scratch space, and the caller vouches for `done`.
        unsafe {
            let ticket = done.map(|done| done.ticket());
            self.post(nic, &mut [read], Operation { ticket, ..Default::default() })
        }
    }

    /// Posts an empty write, unless a completion is on its way anyhow. The peer's device acknowledges
    /// it even if the process is stopped, so it fails only if the peer is lost.
    pub(super) fn keep_alive(&mut self, nic: &Nic) {
        if !self.expects_completion() && self.has_room(nic) {
            let needed_read = self.needs_flush_read;
            let empty = ibv_send_wr { opcode: sys::IBV_WR_RDMA_WRITE, ..Default::default() };
            // SAFETY: there is room, and the request names no memory.
            _ = unsafe { self.post(nic, &mut [empty], Operation::default()) };
            self.needs_flush_read = needed_read;
        }
    }

    /// Tells the peer that `sender` will post nothing more, and returns the mark after that goodbye.
    /// If earlier work has yet to land, it only sees to it that a completion will come.
    pub(super) fn say_goodbye(&mut self, nic: &Nic, peer: &Address, sender: Rank) -> Option<u64> {
        if self.needs_flush_read {
            // SAFETY: there is no completion.
            _ = unsafe { self.flush_by_reading(nic, peer, None) };
        } else if !self.outstanding.is_empty() {
            self.keep_alive(nic);
        } else if self.has_room(nic) {
            let (opcode, send_flags) = (sys::IBV_WR_SEND_WITH_IMM, sys::IBV_SEND_SIGNALED);
            let mut goodbye = ibv_send_wr { opcode, send_flags, ..Default::default() };
            goodbye.__bindgen_anon_1.imm_data = sender as u32;
            // SAFETY: there is room, and the request names no memory.
            _ = unsafe { self.post(nic, &mut [goodbye], Operation::default()) };
            return Some(self.posted());
        }
        None
    }

    /// Who has said goodbye, if that is what has arrived.
    #[inline]
    pub(super) fn goodbye_in(arrival: &ibv_wc) -> Option<Rank> {
        // SAFETY: both fields of the union are plain numbers.
        let sender = unsafe { arrival.__bindgen_anon_1.imm_data };
        (arrival.wc_flags & sys::IBV_WC_WITH_IMM != 0).then_some(sender as Rank)
    }

    /// Destroys a queue on which both ends have said goodbye, and returns the mark after its last work.
    pub(super) fn close(mut self, nic: &Nic) -> u64 {
        self.retire(nic, self.outstanding.len(), &Ok(()));
        self.retired
    }

    /// The mark up to which work requests have completed.
    pub(super) fn retired(&self) -> u64 {
        self.retired
    }

    /// How many work requests precede `id`, unless it is no longer outstanding.
    #[inline]
    pub(super) fn position_of(&self, id: u64) -> Option<usize> {
        Some((id as u32).wrapping_sub(self.retired as u32) as usize)
            .filter(|&it| it < self.outstanding.len())
    }

    /// Finishes the work request `id`, and those before it. Threads may report out of order.
    #[inline]
    pub(super) fn retire_through(&mut self, nic: &Nic, id: u64) {
        if let Some(position) = self.position_of(id) {
            self.retire(nic, position + 1, &Ok(()));
        }
    }

    /// Breaks the connection and finishes everything with `why`. False if it was broken already.
    #[cold]
    pub(super) fn fail(&mut self, nic: &Nic, why: Error) -> bool {
        if self.failure.is_some() {
            return false;
        }
        // Stops the device from touching the buffers. It fails only if the device itself is gone.
        let _ = self.pair.enter(sys::IBV_QPS_ERR, Default::default(), 0);
        self.failure = Some(why.clone());
        self.retire(nic, self.outstanding.len(), &Err(why));
        true
    }

    #[inline]
    fn retire(&mut self, nic: &Nic, count: usize, result: &Result<()>) {
        for (operation, signalled) in self.outstanding.drain(..count) {
            if signalled {
                nic.count_completion();
            }
            operation.finish(result.clone());
        }
        self.retired += count as u64;
        while let Some((_, ticket)) = self.flushes.pop_front_if(|(mark, _)| *mark <= self.retired) {
            ticket.finish(result.clone());
        }
    }
}

//! Turning the contract's operations into work requests, on a queue that has room for them.

use std::mem::MaybeUninit;

use farside_core::Result;
use farside_core::arch::copy_racy;
use smallvec::SmallVec;

use super::memory::{MOST_STAGED, Use};
use super::nic::{MOST_INLINE, Nic};
use super::queue::{CopyOut, Held, LONGEST_CHAIN, Operation, SCRATCH, SendQueue};
use super::sys::{self, ibv_send_wr, ibv_sge, ibv_wr_opcode};
use crate::contract::{Atomic, AtomicOp, Completion, Piece, Posted, RemoteAddress};

/// Shorter pieces are copied faster than the device fetches them one by one.
const SHORTEST_GATHERED: usize = 1024;

type Spans = SmallVec<[ibv_sge; 32]>;

/// One operation on its way into a queue.
pub(super) struct Transfer<'a> {
    pub nic: &'a Nic,
    pub queue: &'a mut SendQueue,
    pub done: Option<&'a Completion>,
}

/// Each method is unsafe for the same reasons as its namesake in the contract.
impl Transfer<'_> {
    #[inline]
    pub(super) unsafe fn put(mut self, to: RemoteAddress, from: &[Piece]) -> Posted {
        let len = from.iter().map(|piece| piece.len).sum();
        // SAFETY: the caller lends the pieces.
        unsafe {
            if len >= from.len() * SHORTEST_GATHERED || len > MOST_STAGED {
                match self.in_place(from, len, Use::Read) {
                    Some((spans, held)) => return self.chain(to, spans, held),
                    None if len > MOST_STAGED => return self.cannot_pin(),
                    None => {}
                }
            }
            self.post_copy(access(sys::IBV_WR_RDMA_WRITE, to), from, len)
                .unwrap_or(Posted::Unsupported)
        }
    }

    #[inline]
    pub(super) unsafe fn get(mut self, from: RemoteAddress, to: *mut u8, len: usize) -> Posted {
        let work = access(sys::IBV_WR_RDMA_READ, from);
        let copy_out = |span: ibv_sge| CopyOut::Bytes { from: span.addr as *const u8, to, len };
        // SAFETY: the caller lends `to`, and the queue or `held` keeps the rest.
        unsafe {
            if len <= SCRATCH {
                let span = self.queue.scratch(len);
                return self.fetch(work, span, Held::Nothing, copy_out(span));
            }
            if len >= SHORTEST_GATHERED {
                match self.in_place(&[Piece { start: to, len }], len, Use::Write) {
                    Some((spans, held)) => {
                        return self.fetch(work, spans[0], held, CopyOut::Nothing);
                    }
                    None if len > MOST_STAGED => return self.cannot_pin(),
                    None => {}
                }
            }
            match self.nic.memory.stage(len) {
                Ok(Some(buffer)) => {
                    let span = buffer.registration().span(buffer.start(), len);
                    self.fetch(work, span, Held::Buffer(buffer), copy_out(span))
                }
                Ok(None) => Posted::Again,
                Err(_) => Posted::Unsupported,
            }
        }
    }

    /// `swapped` says that the device returns the old value in the other byte order.
    #[inline]
    pub(super) unsafe fn atomic(
        mut self,
        at: RemoteAddress,
        atomic: Atomic,
        old: *mut u8,
        swapped: bool,
    ) -> Posted {
        let mut work = ibv_send_wr::default();
        (work.opcode, work.wr.atomic.compare_add, work.wr.atomic.swap) = match atomic.op {
            AtomicOp::Add => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, atomic.operand, 0),
            _ => (sys::IBV_WR_ATOMIC_CMP_AND_SWP, atomic.expected, atomic.operand),
        };
        (work.wr.atomic.remote_addr, work.wr.atomic.rkey) = (at.address, at.key.0[0] as u32);
        let span = self.queue.scratch(8);
        // With nothing to fetch, the operation is done as far as its ticket goes.
        self.done = self.done.filter(|_| !old.is_null());
        let copy_out = CopyOut::Word { from: span.addr as *const u64, to: old, swapped };
        // SAFETY: the caller lends `old`, and the queue keeps its scratch space.
        unsafe { self.fetch(work, span, Held::Nothing, copy_out) }
    }

    pub(super) fn send(mut self, parts: &[&[u8]], len: usize) -> Result<Posted> {
        let pieces: SmallVec<[Piece; 8]> = parts.iter().map(|&part| part.into()).collect();
        let work = ibv_send_wr { opcode: sys::IBV_WR_SEND, ..Default::default() };
        // SAFETY: the pieces are slices, `len` bytes in all.
        unsafe { self.post_copy(work, &pieces, len) }
    }

    /// Posts a write or a send with a copy of the pieces, so no ticket need wait for it.
    #[inline]
    unsafe fn post_copy(
        &mut self,
        mut work: ibv_send_wr,
        from: &[Piece],
        len: usize,
    ) -> Result<Posted> {
        let mut packed = MaybeUninit::<[u8; MOST_INLINE]>::uninit();
        let mut held = Held::Nothing;
        let mut span = if len <= self.queue.inline_limit {
            work.send_flags = sys::IBV_SEND_INLINE;
            ibv_sge { addr: packed.as_mut_ptr() as u64, length: len as u32, lkey: 0 }
        } else if len <= SCRATCH {
            self.queue.scratch(len)
        } else {
            let Some(buffer) = self.nic.memory.stage(len)? else { return Ok(Posted::Again) };
            let span = buffer.registration().span(buffer.start(), len);
            held = Held::Buffer(buffer);
            span
        };
        // To some devices, a span of length 0 is 2 GiB long.
        (work.sg_list, work.num_sge) = (&raw mut span, i32::from(len > 0));
        // SAFETY: the span has room for `len` bytes. The provider copies inline data as it posts.
        unsafe {
            let mut to = span.addr as *mut u8;
            for piece in from {
                copy_racy(to, piece.start, piece.len);
                to = to.add(piece.len);
            }
            Ok(self.queue.post(self.nic, &mut [work], Operation { held, ..Default::default() }))
        }
    }

    /// Posts a read or an atomic whose answer goes to `span`.
    #[inline]
    unsafe fn fetch(
        &mut self,
        mut work: ibv_send_wr,
        mut span: ibv_sge,
        held: Held,
        copy_out: CopyOut,
    ) -> Posted {
        (work.sg_list, work.num_sge) = (&raw mut span, 1);
        // SAFETY: the caller vouches for the memory and for `done`.
        unsafe {
            let ticket = self.done.map(|done| done.ticket());
            self.queue.post(self.nic, &mut [work], Operation { held, copy_out, ticket })
        }
    }

    /// Posts a write that gathers the spans, as a chain if one work request cannot hold them all.
    unsafe fn chain(&mut self, mut to: RemoteAddress, mut spans: Spans, held: Held) -> Posted {
        let link = |spans: &mut [ibv_sge]| {
            let mut work = access(sys::IBV_WR_RDMA_WRITE, to);
            to.address += spans.iter().map(|span| u64::from(span.length)).sum::<u64>();
            (work.sg_list, work.num_sge) = (spans.as_mut_ptr(), spans.len() as i32);
            work
        };
        let mut chain: SmallVec<[_; LONGEST_CHAIN]> =
            spans.chunks_mut(self.nic.gather_limit()).map(link).collect();
        // SAFETY: `held` keeps the spans registered, and the caller vouches for them and for `done`.
        unsafe {
            let ticket = self.done.map(|done| done.ticket());
            self.queue.post(self.nic, &mut chain, Operation { held, ticket, ..Default::default() })
        }
    }

    /// Lets the device at the pieces where they lie: if they are registered anyway, or if they are
    /// too long to stage and can be pinned.
    unsafe fn in_place(&self, pieces: &[Piece], len: usize, to: Use) -> Option<(Spans, Held)> {
        let memory = &self.nic.memory;
        let (mut spans, mut regions) = (Spans::new(), SmallVec::new());
        for &piece in pieces {
            let region = match memory.covering(piece, to) {
                Some(region) => region,
                // SAFETY: the caller lends the piece until the operation has dropped the region.
                None if len > MOST_STAGED => unsafe { memory.pin(piece, to) }.ok()?,
                None => return None,
            };
            spans.push(region.span(piece.start, piece.len));
            if regions.last().is_none_or(|last| !std::sync::Arc::ptr_eq(last, &region)) {
                regions.push(region);
            }
        }
        Some((spans, Held::Regions(regions)))
    }

    /// Transfers under way may be what fills the locked-memory limit, so they get to finish first.
    fn cannot_pin(&self) -> Posted {
        if self.queue.expects_completion() { Posted::Again } else { Posted::Unsupported }
    }
}

#[inline]
fn access(opcode: ibv_wr_opcode, place: RemoteAddress) -> ibv_send_wr {
    let mut work = ibv_send_wr { opcode, ..Default::default() };
    (work.wr.rdma.remote_addr, work.wr.rdma.rkey) = (place.address, place.key.0[0] as u32);
    work
}

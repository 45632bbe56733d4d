//! The collectives that only move data, through shared buffers. Slots hold it packed.
//!
//! Each function demands that its buffers are valid, and never copies more than a slot holds.

use farside_core::{Rank, Result};

use super::buffers::CAPACITY;
use super::{Rest, Rounds};
use crate::{Blocks, Buffer};

impl Rounds<'_> {
    pub(super) unsafe fn broadcast(&self, buffer: Buffer, root: Rank) -> Result<Rest> {
        let (len, is_root) = (buffer.len(), root == self.all.rank);
        if len > CAPACITY && !self.agree(len)? {
            return Ok(Rest::Nothing);
        }
        for start in (0..len.max(1)).step_by(CAPACITY) {
            let bytes = CAPACITY.min(len - start);
            // SAFETY: as the module says.
            unsafe {
                self.publish(len, |to| _ = is_root.then(|| buffer.pack(start, to, bytes)))?;
                if !is_root && let Some(from) = self.read(root, len)? {
                    buffer.unpack(start, from, bytes);
                }
            }
        }
        Ok(Rest::Nothing)
    }

    /// `first` is the first block, on a rank that receives them.
    pub(super) unsafe fn gather(
        &self,
        send: Option<Buffer>,
        first: Option<Buffer>,
    ) -> Result<Rest> {
        let block = |rank| first.map(|first| Blocks::Even(first).get(rank));
        let own = block(self.all.rank);
        let data = send.or(own).expect("only a receiver takes part in place");
        let len = own.unwrap_or(data).len();
        if len > CAPACITY {
            return self.pass_on(len);
        }
        send.zip(own).inspect(|&(send, own)| self.all.copy(send, own));
        // SAFETY: as the module says.
        unsafe {
            self.publish(len, |to| data.pack(0, to, len))?;
            for rank in self.others() {
                if let Some(block) = block(rank)
                    && let Some(from) = self.read(rank, len)?
                {
                    block.unpack(0, from, len);
                }
            }
        }
        Ok(Rest::Nothing)
    }

    /// `first` is the root's first block.
    pub(super) unsafe fn scatter(
        &self,
        first: Buffer,
        receive: Option<Buffer>,
        root: Rank,
    ) -> Result<Rest> {
        let Some(room) = receive.filter(|_| root != self.all.rank) else {
            let total = first.len() * self.all.size();
            if total > CAPACITY {
                return self.pass_on(total);
            }
            receive.inspect(|&room| self.all.copy(Blocks::Even(first).get(root), room));
            // SAFETY: as the module says.
            return self
                .publish(total, |to| unsafe { self.every(first).pack(0, to, total) })
                .map(|()| Rest::Nothing);
        };
        let total = room.len().saturating_mul(self.all.size());
        if total > CAPACITY {
            return self.pass_on(total);
        }
        self.publish(total, |_| {})?;
        // SAFETY: as the module says.
        unsafe { self.take_own_block(root, room) }.map(|()| Rest::Nothing)
    }

    /// Both are first blocks.
    pub(super) unsafe fn alltoall(&self, send: Buffer, receive: Buffer) -> Result<Rest> {
        let (total, own) = (receive.len() * self.all.size(), self.all.rank);
        if total > CAPACITY {
            return self.pass_on(total);
        }
        let block = |first, rank| Blocks::Even(first).get(rank);
        self.all.copy(block(send, own), block(receive, own));
        // SAFETY: as the module says. Unless both sides are equally long, that copy has failed.
        unsafe {
            self.publish(total, |to| self.every(send).pack(0, to, total))?;
            for rank in self.others() {
                self.take_own_block(rank, block(receive, rank))?;
            }
        }
        Ok(Rest::Nothing)
    }

    /// The blocks of all ranks, given the first.
    #[inline(always)]
    fn every<'b>(&self, first: Buffer<'b>) -> Buffer<'b> {
        Buffer { count: first.count * self.all.size(), ..first }
    }

    /// Fills `room` from the slot of a rank that has a block for each.
    #[inline(always)]
    unsafe fn take_own_block(&self, rank: Rank, room: Buffer) -> Result<()> {
        let len = room.len();
        if let Some(blocks) = self.read(rank, len * self.all.size())? {
            // SAFETY: as the module says.
            unsafe { room.unpack(0, blocks.add(len * self.all.rank), len) };
        }
        Ok(())
    }
}

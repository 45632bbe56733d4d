//! Synchronous requests: short ones to a neighbour that is polling, which the sender waits for.
//!
//! One passes through the mailbox, so it keeps its place among other requests. But it needs no
//! sequence number, queue or ticket, and its reply comes straight to the sender's reply slot. That
//! halves the time of a lone operation and its flush. A burst of operations is better overlapped.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use bytemuck::bytes_of;
use farside_core::{Lock, Rank, Result};

use super::Endpoint;
use super::frame::{Header, Kind};
use super::peers::Answer;
use super::stall::Stall;
use super::wait::Awaiting;
use crate::contract::{Fabric, Posted, Urgency};

/// Relaxed, and not in one atomic step: the counts only choose between two ways that both work.
#[derive(Default)]
pub(super) struct SyncRequests {
    /// The last one's serial number, held until it is answered.
    serial: Lock<u16>,
    /// The operations since the last flush that could have been synchronous.
    candidates: AtomicU32,
    /// Whether the last flush that followed any followed several.
    in_bursts: AtomicBool,
}

impl SyncRequests {
    /// Counts an operation, and says whether a flush is likely to be next.
    #[inline]
    fn is_lone(&self) -> bool {
        let earlier = self.candidates.load(Ordering::Relaxed);
        self.candidates.store(earlier.saturating_add(1), Ordering::Relaxed);
        earlier == 0 && !self.in_bursts.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn note_flush(&self) {
        let candidates = self.candidates.load(Ordering::Relaxed);
        if candidates != 0 {
            self.in_bursts.store(candidates > 1, Ordering::Relaxed);
            self.candidates.store(0, Ordering::Relaxed);
        }
    }

    /// Has a polling neighbour serve a request now, if that pays, and says whether it did. A
    /// request that would fail is declined, so that sending it the usual way can tell why.
    ///
    /// # Safety
    /// The answer's buffer is writable, and at most [`crate::shm::ReplySlot::CAPACITY`] long.
    #[inline]
    pub(super) unsafe fn try_call(
        &self,
        endpoint: &Endpoint,
        peer: Rank,
        kind: Kind,
        [front, back]: [&[u8]; 2],
        answer: Option<Answer>,
    ) -> Result<bool> {
        if endpoint.is_oversubscribed() || !self.is_lone() {
            return Ok(false);
        }
        let Some(mut last) = self.serial.try_lock() else { return Ok(false) };
        // A wait that a fatal failure cut short may yet get its reply, over this one's.
        endpoint.check_peer(peer)?;
        let (shm, serial) = (&endpoint.shm, last.wrapping_add(1));
        let header = Header::synchronous(endpoint.job().alias_at(peer), serial, kind);
        if shm.send(peer, &[bytes_of(&header), front, back], Urgency::Now)? != Posted::Accepted {
            return Ok(false);
        }
        *last = serial;
        let slot = &shm.header().reply_slot;
        let describe = || Stall::new(format!("an operation on the memory of rank {peer}"));
        endpoint
            .waiter(Awaiting::Fabric)
            .until(|| slot.holds(serial) || endpoint.has_ended(peer), describe)?;
        let (to, len) = answer.map_or((std::ptr::null_mut(), 0), |it| (it.to, it.len));
        // SAFETY: passed on from the caller.
        Ok(unsafe { slot.take(serial, to, len) })
    }
}

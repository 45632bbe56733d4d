//! Errands: short requests to a polling neighbour, which the asker waits for on the spot.
//!
//! An errand passes through the mailbox, so it keeps its place among requests. But it needs no
//! sequence number, queue or ticket, and its answer comes straight to the asker's tray. That halves
//! the time of a lone operation and its flush. Operations that come in bursts are better overlapped.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use bytemuck::bytes_of;
use farside_core::{Lock, Rank, Result};

use super::frame::{Header, Kind};
use super::{Answer, Awaiting, Endpoint, Stall};
use crate::contract::{Fabric, Posted, Urgency};

/// Relaxed, and not in one atomic step: the counts only choose between two ways that both work.
#[derive(Default)]
pub(super) struct Errands {
    /// The last errand's serial number, held until it is answered.
    serial: Lock<u16>,
    /// The operations since the last flush that could have been errands.
    candidates: AtomicU32,
    /// Whether the last flush that followed any followed several.
    in_bursts: AtomicBool,
}

impl Errands {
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
}

impl Endpoint {
    /// Whether `peer` is a neighbour whose application is likely to serve a request at once.
    #[inline]
    pub(super) fn is_at_hand(&self, peer: Rank) -> Result<bool> {
        Ok(self.job.is_neighbour(peer) && self.shm.is_polling(peer)?)
    }

    /// Runs a request to a peer that [`Self::is_at_hand`] as an errand, if that pays, and says
    /// whether it did. A request that would fail is not run, so that sending it can tell why.
    ///
    /// # Safety
    /// The answer's buffer is writable, and at most [`crate::shm::Tray::ROOM`] long.
    #[inline]
    pub(super) unsafe fn try_errand(
        &self,
        peer: Rank,
        kind: Kind,
        [front, back]: [&[u8]; 2],
        answer: Option<Answer>,
    ) -> Result<bool> {
        if self.is_crowded() || !self.errands.is_lone() {
            return Ok(false);
        }
        let Some(mut last) = self.errands.serial.try_lock() else { return Ok(false) };
        // An errand that a lost connection cut short may yet be answered, over this one's answer.
        self.check_health()?;
        let serial = last.wrapping_add(1);
        let header = Header::of_errand(self.job.rank, serial, kind);
        if self.shm.send(peer, &[bytes_of(&header), front, back], Urgency::Now)? != Posted::Yes {
            return Ok(false);
        }
        *last = serial;
        let tray = self.shm.tray();
        let describe = || Stall::new(format!("an operation on the memory of rank {peer}"));
        self.waiter(Awaiting::Fabric).until(|| tray.holds(serial), describe)?;
        let (to, len) = answer.map_or((std::ptr::null_mut(), 0), |it| (it.to, it.len));
        // SAFETY: passed on from the caller.
        Ok(unsafe { tray.take(serial, to, len) })
    }

    /// Serves the errand of a neighbour. `answer` is scratch.
    #[inline]
    pub(super) fn serve_errand(&self, header: Header, request: &[u8], answer: &mut Vec<u8>) {
        let from = header.from as Rank;
        answer.clear();
        let served = header.errand_kind().and_then(|it| self.serve(from, it, request, answer).ok());
        let handed = self.shm.hand_back(from, header.sequence, served.map(|()| &answer[..]));
        handed.unwrap_or_else(|lost| self.fail(lost));
    }
}

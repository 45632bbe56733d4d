//! One rank's steps through the rounds of [shared buffers](super::buffers).

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use farside_core::{Rank, Result};

use super::buffers::{SLOTS, SharedBuffers};
use crate::collective::step::{Digest, Subgroup};

/// Once in this many rounds, a rank makes sure that it may fill as many more slots.
const BATCH: u32 = SLOTS / 2;
/// About a microsecond: the time in which a neighbour with a core of its own mostly comes.
const EAGER_POLLS: u32 = 1500;

/// Makes progress until the test holds, for which a rank of the group must come.
pub(crate) type Wait<'a> = &'a dyn Fn(Rank, &dyn Fn() -> bool) -> Result<()>;

/// One collective. An `Err` is a lost rank; any other failure is the subgroup's.
#[derive(Clone, Copy)]
pub(crate) struct Rounds<'a> {
    pub all: Subgroup<'a>,
    pub buffers: &'a SharedBuffers,
    pub wait: Wait<'a>,
}

impl Rounds<'_> {
    /// Begins a round, in which ranks must agree on `len`. Unless the collective has failed, `fill` gets
    /// this rank's room for that many bytes, or for a slot's capacity.
    #[inline(always)]
    pub(super) fn publish(&self, len: usize, fill: impl FnOnce(*mut u8)) -> Result<()> {
        let (all, round) = (&self.all, self.round().wrapping_add(1));
        if round.is_multiple_of(BATCH) {
            self.await_room(round)?;
        }
        let slot = self.buffers.slot(all.rank, round);
        if !all.has_failed() {
            fill(slot.data(len));
        }
        let header = slot.header();
        header.digest.store(all.digest_to_send(), Relaxed);
        header.len.store(len as u64, Relaxed);
        header.stamp.store(round, Release);
        self.buffers.round.store(round, Relaxed);
        self.others().try_for_each(|rank| all.endpoint().nudge(all.group.job_rank(rank)))
    }

    /// Waits for the data of `rank` in this round, and gives it unless the collective has failed.
    #[inline(always)]
    pub(super) fn read(&self, rank: Rank, len: usize) -> Result<Option<*mut u8>> {
        let (all, slot) = (&self.all, self.buffers.slot(rank, self.round()));
        if rank != all.rank {
            self.await_stamp(rank, self.round())?;
            let header = slot.header();
            let (theirs, digest) =
                (header.len.load(Relaxed) as usize, Digest(header.digest.load(Relaxed)));
            all.check(all.group.job_rank(rank), theirs, len, digest);
        }
        Ok((!all.has_failed()).then(|| slot.data(len)))
    }

    /// A round with no data that waits for all ranks, and says whether they agree.
    ///
    /// A rank that wants more than one round, or messages, begins with this. Unless it is true on all
    /// ranks, it is false on each such rank, which stops. So all ranks take equally many rounds.
    #[inline(always)]
    pub(super) fn agree(&self, len: usize) -> Result<bool> {
        self.publish(len, |_| {})?;
        self.others().try_for_each(|rank| self.read(rank, len).map(drop))?;
        Ok(!self.all.has_failed())
    }

    #[inline(always)]
    pub(super) fn others(&self) -> impl Iterator<Item = Rank> {
        (1..self.all.size()).map(|distance| self.all.after(distance))
    }

    #[inline(always)]
    fn round(&self) -> u32 {
        self.buffers.round.load(Relaxed)
    }

    /// Waits until the slots of the next batch have been read. Other work gets a turn too.
    #[inline(never)]
    fn await_room(&self, round: u32) -> Result<()> {
        self.all.endpoint().progress();
        self.others().try_for_each(|rank| self.await_stamp(rank, round.wrapping_sub(BATCH - 1)))
    }

    #[inline(always)]
    fn await_stamp(&self, rank: Rank, round: u32) -> Result<()> {
        let slot = self.buffers.slot(rank, round);
        let has_come = || slot.header().stamp.load(Acquire).wrapping_sub(round).cast_signed() >= 0;
        // No pause instruction: one takes a good part of the time that a stamp needs to arrive.
        let polls = if self.all.endpoint().is_oversubscribed() { 1 } else { EAGER_POLLS };
        if (0..polls).any(|_| has_come()) { Ok(()) } else { (self.wait)(rank, &has_come) }
    }
}

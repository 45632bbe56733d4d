//! The bytes of one peer that this rank's unflushed operations may still touch.
//!
//! The CPU, the NIC and the peer's agent each run at their own pace, and a NIC may reorder its own
//! work. Operations on the same bytes must still take effect in the order issued. So each that is
//! not complete when it returns is recorded here, and one that could overtake it flushes first.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::Lock;

use crate::contract::Capabilities;

/// The extents kept for one kind of operation. Beyond that, neighbours are merged, gaps and all.
const MOST_EXTENTS: usize = 512;

/// Who touches the target's bytes, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The target's agent reads them.
    AgentRead,
    /// The target's agent writes or updates them.
    AgentWrite,
    /// A get of the network.
    NicRead,
    /// A put of the network.
    NicWrite,
    /// An atomic of the network.
    NicAtomic,
    /// The same, but the user lets it overtake other atomics.
    UnorderedNicAtomic,
    /// A read that is complete when it returns.
    BlockingRead,
    /// A write or an update that is complete when it returns.
    BlockingWrite,
}

impl Operation {
    const RECORDED: [Self; 5] =
        [Self::AgentRead, Self::AgentWrite, Self::NicRead, Self::NicWrite, Self::NicAtomic];

    /// Whether it must wait for an `earlier` one on the same bytes.
    fn must_await(self, earlier: Self, nic: &Capabilities) -> bool {
        use Operation::*;
        match (earlier, self) {
            (AgentRead | NicRead, AgentRead | NicRead | BlockingRead) => false,
            // An agent serves requests in order.
            (AgentRead | AgentWrite, AgentRead | AgentWrite) => false,
            (NicWrite, NicWrite | NicAtomic | UnorderedNicAtomic) => !nic.writes_in_order,
            (NicAtomic, NicAtomic) => !nic.atomics_in_order,
            (NicAtomic, UnorderedNicAtomic) => false,
            _ => true,
        }
    }
}

/// Operations are numbered as they are recorded, so that a flush retires them without the lock.
///
/// Acquire and Release on both counts: an operation is recorded after it is posted, so a flush that
/// reads its number covers it, and a thread that finds it retired comes after that flush.
#[derive(Default)]
pub(super) struct InFlight {
    recorded: AtomicU64,
    retired: AtomicU64,
    /// For each kind that is recorded: disjoint, and in ascending order.
    extents: Lock<[Vec<Extent>; Operation::RECORDED.len()]>,
}

#[derive(Clone, Copy)]
struct Extent {
    start: u64,
    end: u64,
    /// The number of the last operation on it.
    last: u64,
}

impl Extent {
    fn join(self, other: Self) -> Self {
        let (start, end) = (self.start.min(other.start), self.end.max(other.end));
        Self { start, end, last: self.last.max(other.last) }
    }
}

/// The operations on a peer up to some moment.
#[must_use]
pub struct FlushMark<'a>(&'a InFlight, u64);

impl FlushMark<'_> {
    /// Forgets them, because a flush that began after that moment has finished.
    #[inline]
    pub fn retire(self) {
        self.0.retired.fetch_max(self.1, Ordering::AcqRel);
    }
}

impl InFlight {
    /// The operations so far, unless all have been retired.
    #[inline]
    pub(super) fn mark(&self) -> Option<FlushMark<'_>> {
        let recorded = self.recorded.load(Ordering::Acquire);
        (recorded > self.retired.load(Ordering::Acquire)).then_some(FlushMark(self, recorded))
    }

    /// Whether `next` could overtake an operation on these addresses.
    #[inline]
    pub(super) fn conflicts(&self, next: Operation, bytes: Range<u64>, nic: &Capabilities) -> bool {
        self.mark().is_some() && self.search(next, bytes, nic)
    }

    fn search(&self, next: Operation, bytes: Range<u64>, nic: &Capabilities) -> bool {
        let (all, retired) = (self.extents.lock(), self.retired.load(Ordering::Acquire));
        let overlaps = |extents: &[Extent]| {
            let from = &extents[extents.partition_point(|it| it.end <= bytes.start)..];
            from.iter().take_while(|it| it.start < bytes.end).any(|it| it.last > retired)
        };
        let mut kinds = Operation::RECORDED.into_iter().zip(all.iter());
        kinds.any(|(earlier, extents)| next.must_await(earlier, nic) && overlaps(extents))
    }

    /// Notes an operation that has just been posted. A blocking one needs no note.
    pub(super) fn record(&self, operation: Operation, Range { start, end }: Range<u64>) {
        let kind = match operation {
            Operation::BlockingRead | Operation::BlockingWrite => return,
            Operation::UnorderedNicAtomic => Operation::NicAtomic,
            other => other,
        };
        let (mut all, retired) = (self.extents.lock(), self.retired.load(Ordering::Acquire));
        // Relaxed: only the lock's holder writes it.
        let before = self.recorded.load(Ordering::Relaxed);
        if before == retired {
            all.iter_mut().for_each(Vec::clear);
        }
        let extents = &mut all[kind as usize];
        if extents.len() == MOST_EXTENTS {
            make_room(extents, retired);
        }
        let first = extents.partition_point(|it| it.end < start);
        let touched = first..first + extents[first..].partition_point(|it| it.start <= end);
        let live = extents[touched.clone()].iter().filter(|it| it.last > retired);
        let joined = live.fold(Extent { start, end, last: before + 1 }, |all, &it| all.join(it));
        extents.splice(touched, [joined]);
        self.recorded.store(before + 1, Ordering::Release);
    }
}

#[cold]
fn make_room(extents: &mut Vec<Extent>, retired: u64) {
    extents.retain(|it| it.last > retired);
    if extents.len() > MOST_EXTENTS / 2 {
        let mut is_second = false;
        extents.dedup_by(|next, kept| {
            is_second = !is_second;
            if is_second {
                *kept = kept.join(*next);
            }
            is_second
        });
    }
}

//! The bytes of one peer that this rank's unflushed operations may still touch.
//!
//! The CPU, the NIC and the peer's agent each run at their own pace, and a NIC may reorder its own
//! work. Operations on the same bytes must still take effect in the order issued. So each that is
//! not complete when it returns is recorded here, and one that could overtake it first has the NIC
//! fence, or else flushes.
//!
//! After the user's own fence, every earlier write counts as touching all bytes. So that fence costs
//! nothing until an operation follows that could really overtake one of them.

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

    /// Whether it must wait for an `earlier` one on the same bytes. `nic` is the one that will carry
    /// it, or its request.
    fn must_await(self, earlier: Self, nic: Option<&Capabilities>) -> bool {
        use Operation::*;
        match (earlier, self, nic) {
            (AgentRead | NicRead, AgentRead | NicRead | BlockingRead, _) => false,
            // An agent serves requests in order.
            (AgentRead | AgentWrite, AgentRead | AgentWrite, _) => false,
            (NicAtomic, UnorderedNicAtomic, _) => false,
            (NicAtomic, NicAtomic, Some(nic)) => !nic.atomics_in_order,
            (NicWrite, NicWrite, Some(nic)) => !nic.writes_in_order,
            (NicWrite, NicAtomic | UnorderedNicAtomic, Some(nic)) => {
                !nic.orders_atomics_after_writes()
            }
            (NicWrite, AgentRead | AgentWrite, Some(nic)) => !nic.signals_follow_writes,
            _ => true,
        }
    }

    pub(super) fn is_by_agent(self) -> bool {
        matches!(self, Self::AgentRead | Self::AgentWrite)
    }

    pub(super) fn is_blocking(self) -> bool {
        matches!(self, Self::BlockingRead | Self::BlockingWrite)
    }
}

/// What keeps an operation behind those that it could overtake.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remedy {
    /// One NIC carries them all, so its fence would do.
    Fence,
    Flush,
}

/// An operation that is about to be posted.
pub(super) struct Next<'a> {
    pub(super) operation: Operation,
    pub(super) bytes: Range<u64>,
    /// The NIC that will carry it, or its request.
    pub(super) nic: Option<&'a Capabilities>,
    /// How many fences the user has asked for.
    pub(super) fences: u64,
}

/// Operations are numbered as they are recorded, so that a flush retires them without the lock.
///
/// Acquire and Release on the counts: an operation is recorded after it is posted, so a flush or a
/// NIC's fence that reads its number covers it, and a thread that finds it covered comes after that.
#[derive(Default)]
pub(super) struct InFlight {
    recorded: AtomicU64,
    retired: AtomicU64,
    /// The NIC keeps whatever it is given from now on behind its operations up to this one.
    fenced: AtomicU64,
    records: Lock<Records>,
}

#[derive(Default)]
struct Records {
    kinds: [Kind; Operation::RECORDED.len()],
    /// How many of the user's fences the kinds take account of.
    fences: u64,
}

/// The operations of one kind.
#[derive(Default)]
struct Kind {
    /// Disjoint, and in ascending order.
    extents: Vec<Extent>,
    /// The number of the last that writes, and of the last such before the user's latest fence.
    last_write: u64,
    before_fence: u64,
}

impl Records {
    fn note_fences(&mut self, fences: u64) {
        if self.fences < fences {
            self.fences = fences;
            self.kinds.iter_mut().for_each(|kind| kind.before_fence = kind.last_write);
        }
    }
}

impl Kind {
    /// Whether an operation after the one numbered `covered` must precede any on `bytes`.
    fn precedes(&self, bytes: &Range<u64>, covered: u64) -> bool {
        let from = &self.extents[self.extents.partition_point(|it| it.end <= bytes.start)..];
        self.before_fence > covered
            || from.iter().take_while(|it| it.start < bytes.end).any(|it| it.last > covered)
    }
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

    /// Notes that the NIC has accepted a fence since that moment.
    pub(super) fn fence(self) {
        self.0.fenced.fetch_max(self.1, Ordering::AcqRel);
    }
}

impl InFlight {
    /// The operations so far, unless all have been retired.
    #[inline]
    pub(super) fn mark(&self) -> Option<FlushMark<'_>> {
        let recorded = self.recorded.load(Ordering::Acquire);
        (recorded > self.retired.load(Ordering::Acquire)).then_some(FlushMark(self, recorded))
    }

    /// Whether the peer's agent carries out all that have not been retired.
    pub(super) fn has_only_requests(&self) -> bool {
        let (operation, bytes) = (Operation::AgentWrite, 0..u64::MAX);
        self.mark().is_none()
            || self.remedy(Next { operation, bytes, nic: None, fences: 0 }).is_none()
    }

    /// What it takes to keep `next` from overtaking a recorded operation, if it could.
    pub(super) fn remedy(&self, Next { operation, bytes, nic, fences }: Next) -> Option<Remedy> {
        let (mut records, retired) = (self.records.lock(), self.retired.load(Ordering::Acquire));
        records.note_fences(fences);
        let remedy = |(earlier, kind): (Operation, &Kind)| {
            let (remedy, covered) = match nic.is_some() && !earlier.is_by_agent() {
                true => (Remedy::Fence, retired.max(self.fenced.load(Ordering::Acquire))),
                false => (Remedy::Flush, retired),
            };
            (operation.must_await(earlier, nic) && kind.precedes(&bytes, covered)).then_some(remedy)
        };
        Operation::RECORDED.into_iter().zip(&records.kinds).filter_map(remedy).max()
    }

    /// Notes an operation that has just been posted, after so many of the user's `fences`. A blocking
    /// one needs no note.
    pub(super) fn record(
        &self,
        operation: Operation,
        Range { start, end }: Range<u64>,
        fences: u64,
    ) {
        let operation = match operation {
            Operation::BlockingRead | Operation::BlockingWrite => return,
            Operation::UnorderedNicAtomic => Operation::NicAtomic,
            other => other,
        };
        let (mut records, retired) = (self.records.lock(), self.retired.load(Ordering::Acquire));
        records.note_fences(fences);
        // Relaxed: only the lock's holder writes it.
        let before = self.recorded.load(Ordering::Relaxed);
        if before == retired {
            records.kinds.iter_mut().for_each(|kind| kind.extents.clear());
        }
        let Kind { extents, last_write, .. } = &mut records.kinds[operation as usize];
        if !matches!(operation, Operation::AgentRead | Operation::NicRead) {
            *last_write = before + 1;
        }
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

//! What a target remembers of the operations on its memory in one window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use farside_core::Rank;
use farside_core::datatype::{Element, Run};

use super::CheckerState;
use super::clock::{Clock, Tick};
use super::codec::record;
use super::query::Query;
use super::site::SiteId;
use crate::atomics::update::{Operands, Update, are_alike};
use crate::name::WindowId;

/// A shadow with more blocks than this forgets all but the newest half as many.
const MOST_BLOCKS: usize = 1 << 16;

record! {
    /// What an operation does to its target.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Effect {
        pub writes: bool,
        /// Whether the origin gets data back. If so, completing it there completes it here.
        pub fetches: bool,
        /// What it updates atomically, unless it is a put or a get.
        pub element: Option<Element>,
    }
}

impl Effect {
    pub(crate) fn of(update: &Update, operands: Operands) -> Self {
        Self {
            writes: update.writes(),
            fetches: !operands.result.is_null(),
            element: Some(update.element),
        }
    }

    pub const PUT: Self = Self { writes: true, fetches: false, element: None };
    pub const GET: Self = Self { writes: false, fetches: true, element: None };
    pub const SIGNAL: Self = Self { element: Some(Element::U64), ..Self::PUT };

    /// Whether two operations may overlap in time, on blocks that start `distance` apart.
    fn tolerates(self, other: Self, distance: usize) -> bool {
        let atomic = self.element.zip(other.element).is_some_and(|(one, other)| {
            are_alike(one, other) && distance.is_multiple_of(one.width())
        });
        atomic || !self.writes && !other.writes
    }
}

record! {
    /// An operation, as a report needs it.
    #[derive(Clone, Copy, Debug)]
    pub(super) struct Identity {
        pub origin: Rank,
        /// Its place among the origin's operations on the window.
        pub serial: u64,
        pub effect: Effect,
        pub site: SiteId,
    }
}

record! {
    /// The earlier of two operations that conflict, and the first bytes that they share.
    #[derive(Debug)]
    pub(super) struct Conflict {
        pub earlier: Identity,
        pub was_complete: bool,
        pub bytes: Range<usize>,
    }
}

struct Record {
    identity: Identity,
    /// When its origin completed it.
    completed: OnceLock<Tick>,
    /// When, on the target, somebody may first have seen that it had landed.
    observed: OnceLock<Tick>,
}

struct Block {
    end: usize,
    record: Arc<Record>,
}

/// Blocks sort by the logarithm of their length, then their start, then their age. So those that
/// reach a byte start in one short range for each logarithm.
type Key = (u32, usize, usize);

#[derive(Default)]
pub(super) struct Shadow {
    blocks: BTreeMap<Key, Block>,
    /// A bit for each logarithm that a block has had.
    lengths: u64,
    /// How many blocks there have ever been.
    age: usize,
    /// The records that are not complete: by origin, whether they fetch, and serial.
    pending: BTreeMap<(Rank, bool, u64), Weak<Record>>,
}

impl Shadow {
    /// Records an operation on the rank `target`, unless it conflicts with an earlier one.
    fn admit(&mut self, target: Rank, access: &Access) -> Option<Conflict> {
        let Access { identity: new, clock, runs, .. } = access;
        let mut superseded = Vec::new();
        for bytes in blocks_of(runs) {
            for (&key @ (_, start, _), block) in self.overlapping(bytes.clone()) {
                let Record { identity: old, completed, observed } = &*block.record;
                let is_past = |rank, tick: &OnceLock<Tick>| {
                    tick.get().is_some_and(|&tick| clock.has_reached(rank, tick))
                };
                let is_ordered = is_past(old.origin, completed) || is_past(target, observed);
                if !is_ordered && !new.effect.tolerates(old.effect, start.abs_diff(bytes.start)) {
                    let bytes = bytes.start.max(start)..bytes.end.min(block.end);
                    let was_complete = completed.get().is_some();
                    return Some(Conflict { earlier: *old, was_complete, bytes });
                }
                // Whatever would conflict with the old block then conflicts with the new one.
                let stands_in = match new.effect == old.effect {
                    true => is_ordered || new.origin == old.origin,
                    false => is_ordered && new.effect == Effect::PUT,
                };
                if stands_in && bytes.start <= start && block.end <= bytes.end {
                    superseded.push(key);
                }
            }
        }
        superseded.iter().for_each(|key| drop(self.blocks.remove(key)));
        self.insert(*new, runs);
        None
    }

    fn insert(&mut self, identity: Identity, runs: &[Run]) {
        let (completed, observed) = Default::default();
        let record = Arc::new(Record { identity, completed, observed });
        for Range { start, end } in blocks_of(runs) {
            let length = (end - start).ilog2();
            self.lengths |= 1 << length;
            self.age += 1;
            self.blocks.insert((length, start, self.age), Block { end, record: record.clone() });
        }
        let Identity { origin, effect, serial, .. } = identity;
        self.pending.insert((origin, effect.fetches, serial), Arc::downgrade(&record));

        if self.blocks.len() > MOST_BLOCKS {
            self.blocks.retain(|&(.., born), _| self.age - born < MOST_BLOCKS / 2);
        }
        // Each record has a block or is gone, so this at least halves them.
        if self.pending.len() > 2 * self.blocks.len().max(1024) {
            self.pending.retain(|_, record| record.strong_count() != 0);
        }
    }

    fn overlapping(&self, bytes: Range<usize>) -> impl Iterator<Item = (&Key, &Block)> {
        let lengths = (0..u64::BITS - self.lengths.leading_zeros())
            .filter(|length| self.lengths >> length & 1 != 0);
        let candidates = lengths.flat_map(move |length| {
            let earliest = bytes.start.saturating_sub(usize::MAX >> (usize::BITS - 1 - length));
            self.blocks.range((length, earliest, 0)..(length, bytes.end, 0))
        });
        candidates.filter(move |(_, block)| block.end > bytes.start)
    }

    fn complete(&mut self, origin: Rank, complete: &Complete) {
        let Complete { serials, remotely, tick, .. } = complete;
        for fetches in [true, false].into_iter().filter(|&fetches| fetches || *remotely) {
            let keys = (origin, fetches, serials.start)..(origin, fetches, serials.end);
            for record in self.pending.extract_if(keys, |_, _| true).filter_map(|it| it.1.upgrade())
            {
                record.completed.get_or_init(|| *tick);
            }
        }
    }
}

fn blocks_of(runs: &[Run]) -> impl Iterator<Item = Range<usize>> {
    let blocks = |run: &Run| {
        let len = run.len;
        run.blocks().map(move |start| start as usize..(start as usize).saturating_add(len))
    };
    runs.iter().flat_map(blocks).filter(|block| !block.is_empty())
}

record! {
    /// An operation is about to start.
    pub(super) struct Access {
        pub window: WindowId,
        pub identity: Identity,
        pub clock: Clock,
        pub runs: Vec<Run>,
    }
}

impl Query for Access {
    type Answer = Option<Conflict>;

    fn answer(self, state: &CheckerState, _: Rank) -> Option<Conflict> {
        if self.identity.effect.writes {
            // It may be a flag, which the target sees with a load or others with an atomic.
            state.clock.lock().join(&self.clock);
        }
        state.windows.lock().get_mut(&self.window)?.0.admit(state.rank, &self)
    }
}

record! {
    /// The sender has completed some of its operations.
    pub(super) struct Complete {
        pub window: WindowId,
        pub serials: Range<u64>,
        /// Whether at the target too. If not, this covers only those that fetch.
        pub remotely: bool,
        pub tick: Tick,
    }
}

impl Query for Complete {
    type Answer = ();

    fn answer(self, state: &CheckerState, origin: Rank) {
        if let Some((shadow, _)) = state.windows.lock().get_mut(&self.window) {
            shadow.complete(origin, &self);
        }
    }
}

record! {
    /// Somebody has seen, or is about to be able to see, that the writes to these bytes landed.
    /// The answer is the clock of whoever has.
    pub(super) struct Observe {
        pub window: WindowId,
        pub runs: Vec<Run>,
        /// The sender's operation that did the looking, if one did.
        pub by: Option<u64>,
    }
}

impl Query for Observe {
    type Answer = Clock;

    fn answer(self, state: &CheckerState, asker: Rank) -> Clock {
        let tick = state.clock.lock().tick(state.rank);
        if let Some((shadow, _)) = state.windows.lock().get(&self.window) {
            for (_, block) in blocks_of(&self.runs).flat_map(|bytes| shadow.overlapping(bytes)) {
                let Identity { origin, serial, effect, .. } = block.record.identity;
                if effect.writes && (origin, Some(serial)) != (asker, self.by) {
                    block.record.observed.get_or_init(|| tick);
                }
            }
        }
        state.clock.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(origin: Rank, serial: u64, effect: Effect, bytes: Range<usize>) -> Access {
        Access {
            window: 1,
            identity: Identity { origin, serial, effect, site: 0 },
            clock: Clock::default(),
            runs: vec![Run::block(bytes.start as isize, bytes.len())],
        }
    }

    #[test]
    fn blocks_conflict_exactly_when_they_share_a_byte() {
        let ranges = || (0..20).flat_map(|start| (start + 1..20).map(move |end| start..end));
        for (old, new) in ranges().flat_map(|old| ranges().map(move |new| (old.clone(), new))) {
            let mut shadow = Shadow::default();
            assert!(shadow.admit(0, &access(0, 0, Effect::PUT, old.clone())).is_none());
            let found = shadow.admit(0, &access(1, 0, Effect::GET, new.clone()));
            let shared = old.start.max(new.start)..old.end.min(new.end);
            assert_eq!(found.map(|it| it.bytes), (!shared.is_empty()).then_some(shared));
        }
    }

    #[test]
    fn memory_is_bounded_and_the_newest_operations_are_kept() {
        let (mut shadow, count) = (Shadow::default(), 3 * MOST_BLOCKS);
        for at in 0..count {
            assert!(shadow.admit(0, &access(0, at as u64, Effect::PUT, at..at + 1)).is_none());
            assert!(shadow.blocks.len() <= MOST_BLOCKS && shadow.pending.len() <= 2 * MOST_BLOCKS);
        }
        let oldest = count - MOST_BLOCKS / 2;
        assert!(shadow.admit(0, &access(1, 0, Effect::GET, oldest..oldest + 1)).is_some());
    }

    #[test]
    fn a_counter_keeps_one_block_for_each_origin() {
        let (mut shadow, add) = (Shadow::default(), Effect::SIGNAL);
        for serial in 0..10_000 {
            assert!(shadow.admit(0, &access(serial as Rank % 3, serial, add, 8..16)).is_none());
        }
        assert!(shadow.blocks.len() == 3 && shadow.pending.len() <= 2048);
    }
}

//! What a rank remembers of the accesses to its memory.
//!
//! Two accesses conflict if one of them is an operation or its buffer, they share a byte, one writes,
//! and the later one's clock has not reached the end of the earlier one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use farside_core::Rank;
use smallvec::SmallVec;

use super::access::{Access, Effect, Kind, Record};
use super::clock::{Clock, Moment};
use super::extent::{Extent, Index};

/// An operation on more bytes is no write or read of a flag, unless it is atomic.
const WIDEST_FLAG: usize = 16;

pub(super) struct Conflict {
    /// In the order in which they came here, each with all its bytes.
    pub accesses: [(Access, Extent); 2],
    pub was_complete: bool,
    /// The first that they share.
    pub bytes: Range<usize>,
}

#[derive(Default)]
pub(super) struct Shadow {
    /// Operations, their buffers, and writes of flags.
    records: Index<Arc<Record>>,
    /// The accesses that were over at once.
    touches: Index<Access>,
    announced: BTreeMap<Rank, Announced>,
    /// All that the forgotten records knew, which whoever sees a flag may have learned by it.
    forgotten: Clock,
    /// The first.
    pub conflict: Option<Conflict>,
}

/// One origin's writes that have landed once a later one is seen to have.
#[derive(Default)]
struct Announced {
    /// Each with the moment from which its origin's writes are such later ones.
    writes: Vec<(Moment, Weak<Record>)>,
    /// The moments at which earlier ones were seen.
    seen: Clock,
}

impl Shadow {
    /// Compares a lasting access with all earlier ones, and remembers it.
    pub fn begin(&mut self, record: &Arc<Record>, extent: Extent) {
        let new = &record.access;
        let (mut superseded, mut twin) = (SmallVec::<[_; 4]>::new(), None);
        for (key, old_extent, old) in self.records.near(extent) {
            let is_ordered = old.precedes(new);
            if !is_ordered && self.conflict.is_none() {
                self.conflict = compare(
                    (&old.access, old_extent),
                    (new, extent),
                    old.completed.get().is_some(),
                );
            }
            // Whatever would conflict with the old one then conflicts with the new one.
            let stands_in = match (new.kind, new.effect) == (old.access.kind, old.access.effect) {
                true => is_ordered || new.stamp.at.thread == old.access.stamp.at.thread,
                false => is_ordered && new.kind == Kind::Operation && new.effect == Effect::PUT,
            };
            if stands_in && twin.is_none() && extent == old_extent {
                twin = Some(key);
            } else if stands_in && extent.covers(old_extent) {
                superseded.push(key);
            }
        }
        if self.conflict.is_none() {
            let mut unordered =
                self.touches.near(extent).filter(|it| !new.stamp.knows(it.2.stamp.at));
            self.conflict =
                unordered.find_map(|(_, at, old)| compare((old, at), (new, extent), true));
        }
        superseded.into_iter().for_each(|key| self.records.remove(key));
        let forget = |old: Arc<Record>| self.forgotten.extend(old.access.stamp.moments());
        match twin {
            Some(key) => self.records.renew(key, Arc::clone(record)),
            None => self.records.insert(extent, None, Arc::clone(record), forget),
        }
    }

    /// Compares an access that is over with the lasting ones, and remembers it if `is_kept`.
    pub fn touch(&mut self, new: &Access, extent: Extent, is_kept: bool) {
        if self.conflict.is_none() {
            let mut unordered = self.records.near(extent).filter(|it| !it.2.precedes(new));
            self.conflict = unordered.find_map(|(_, at, old)| {
                compare((&old.access, at), (new, extent), old.completed.get().is_some())
            });
        }
        if is_kept {
            // A loop's next round takes the place of its last.
            let tag =
                new.site as u64 ^ new.stamp.at.thread << 48 ^ u64::from(new.effect.writes) << 63;
            self.touches.insert(extent, Some(tag), new.clone(), drop);
        }
    }

    /// For memory that will hold another object.
    pub fn forget(&mut self, range: Range<usize>) {
        self.records.remove_from(range.clone());
        self.touches.remove_from(range);
    }

    /// The operations that write these bytes.
    pub fn writes_to(&self, extent: Extent) -> impl Iterator<Item = (Extent, &Arc<Record>)> {
        let is_write = |it: &Access| it.effect.writes && it.kind != Kind::Buffer;
        let near = self.records.near(extent).map(|(_, at, record)| (at, record));
        near.filter(move |(at, record)| is_write(&record.access) && at.meet(extent).is_some())
    }

    /// Notes that a write has landed once one is seen that its origin begins after the moment `from`.
    pub fn announce(&mut self, write: Weak<Record>, from: Moment) {
        let writes = &mut self.announced.entry(from.rank()).or_default().writes;
        prune(writes, |it| it.1.strong_count() != 0);
        writes.push((from, write));
    }

    /// Notes that the `wanted` writes to these bytes were seen at the moment `by`. Adds what that tells
    /// to `learned`.
    pub fn observe(
        &mut self,
        extent: Extent,
        by: Moment,
        wanted: impl Fn(&Access, Extent) -> bool,
        learned: &mut Clock,
    ) {
        let writes = self.writes_to(extent).filter(|(at, it)| wanted(&it.access, *at));
        for write in Vec::from_iter(writes.map(|(_, it)| Arc::clone(it))) {
            // Its own moments it knows, and they would hide one that has come back.
            let is_news = |it: &Moment| it.thread != by.thread;
            learned.extend(Some(write.observed.set(by)).filter(is_news));
            if is_news(&write.access.stamp.at) {
                learned.extend(write.access.stamp.moments());
            }
            self.observe_announced(&write.access, by);
            let announced = self.announced.get(&write.access.stamp.at.rank());
            learned.extend(announced.iter().flat_map(|it| it.seen.moments()).filter(is_news));
        }
        learned.extend(self.forgotten.moments());
    }

    /// Notes that what was announced before `flag` was seen at the moment `by`.
    pub fn observe_announced(&mut self, flag: &Access, by: Moment) {
        let Some(Announced { writes, seen }) = self.announced.get_mut(&flag.stamp.at.rank()) else {
            return;
        };
        writes.retain(|(from, write)| {
            let Some(write) = write.upgrade() else { return false };
            let is_seen = flag.stamp.knows(*from) && flag.is_in_context_of(&write.access);
            seen.extend(is_seen.then(|| write.observed.set(by)));
            !is_seen
        });
    }
}

/// Whether an access may be one side of a flag.
pub(super) fn suits_flag(access: &Access, extent: Extent) -> bool {
    access.kind != Kind::Buffer && (access.effect.element.is_some() || extent.size() <= WIDEST_FLAG)
}

/// Makes room in a full list by dropping what is not `alive`.
pub(super) fn prune<T>(list: &mut Vec<T>, alive: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(alive);
        // Room for as many again keeps this rare.
        list.reserve(list.len());
    }
}

/// The conflict between two accesses that have no order, if there is one.
fn compare(old: (&Access, Extent), new: (&Access, Extent), was_complete: bool) -> Option<Conflict> {
    let [one, other] = (old.0.kind.lasts() || new.0.kind.lasts()).then(|| old.1.meet(new.1))??;
    let is_flag = |flag: &Access, (other, at)| flag.kind == Kind::Flag && suits_flag(other, at);
    let is_harmless = old.0.effect.tolerates(new.0.effect, one.start.abs_diff(other.start))
        || old.0.is_same_call(new.0)
        || is_flag(old.0, new)
        || is_flag(new.0, old);
    (!is_harmless).then(|| Conflict {
        accesses: [old, new].map(|(access, extent)| (access.clone(), extent)),
        was_complete,
        bytes: one.start.max(other.start)..one.end.min(other.end),
    })
}

//! Queues that pair messages with receives, the oldest first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Key;

/// A search that passes this many entries puts them all in the index.
const LONGEST_SCAN: usize = 32;

/// A queue that has drained keeps room for this many entries.
const KEPT: usize = 1024;

/// Receives that wait for a message.
pub(super) type Posted<T> = Queue<T, true>;
/// Messages that wait for a receive.
pub(super) type Unexpected<T> = Queue<T, false>;

/// Entries in the order of their arrival. If `WILD`, their keys are patterns and they are searched
/// by a message's key; otherwise the reverse.
///
/// Matches mostly come near the front, where a scan is quickest. Entries that make a scan long move
/// to an index, once each, so a search takes amortised logarithmic time in any order.
pub(super) struct Queue<T, const WILD: bool> {
    recent: VecDeque<(u64, Key, T)>,
    /// Entries that are all older than those in `recent`.
    older: BTreeMap<u64, (Key, T)>,
    /// The serial numbers in `older`, by each pattern that is theirs or takes them.
    index: BTreeSet<(Key, u64)>,
    next_serial: u64,
}

impl<T, const WILD: bool> Default for Queue<T, WILD> {
    fn default() -> Self {
        let (older, index) = Default::default();
        Self { recent: VecDeque::new(), older, index, next_serial: 0 }
    }
}

enum Place {
    Recent(usize),
    Older(u64),
}

impl<T, const WILD: bool> Queue<T, WILD> {
    pub const ENTRY_SIZE: usize = size_of::<(u64, Key, T)>();

    /// The serial number that the next entry will get.
    #[inline]
    pub fn next_serial(&self) -> u64 {
        self.next_serial
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    #[inline]
    pub fn push(&mut self, key: Key, value: T) {
        self.recent.push_back((self.next_serial, key, value));
        self.next_serial += 1;
    }

    /// The oldest entry that matches `key`.
    pub fn peek(&mut self, key: Key) -> Option<(Key, &T)> {
        Some(match self.find(key)? {
            Place::Recent(at) => (self.recent[at].1, &self.recent[at].2),
            Place::Older(serial) => (self.older[&serial].0, &self.older[&serial].1),
        })
    }

    /// Removes the oldest entry that matches `key`.
    #[inline]
    pub fn take(&mut self, key: Key) -> Option<(Key, T)> {
        if self.recent.capacity() > KEPT.max(8 * self.recent.len()) {
            self.recent.shrink_to(KEPT.max(2 * self.recent.len()));
        }
        match self.find(key)? {
            Place::Recent(0) => self.recent.pop_front().map(|(_, key, value)| (key, value)),
            Place::Recent(at) => self.recent.remove(at).map(|(_, key, value)| (key, value)),
            Place::Older(serial) => self.remove_older(serial),
        }
    }

    /// Removes the entry with this serial number.
    pub fn withdraw(&mut self, serial: u64) -> Option<T> {
        match self.recent.binary_search_by_key(&serial, |entry| entry.0) {
            Ok(at) => self.recent.remove(at).map(|entry| entry.2),
            Err(_) => self.remove_older(serial).map(|entry| entry.1),
        }
    }

    /// Removes the entry that has exactly this key and is `wanted`.
    pub fn withdraw_if(&mut self, key: Key, wanted: impl Fn(&T) -> bool) -> Option<T> {
        self.index_all();
        let serial = self.filed_under(key).find(|serial| wanted(&self.older[serial].1))?;
        self.withdraw(serial)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.older.values().map(|entry| &entry.1).chain(self.recent.iter().map(|entry| &entry.2))
    }

    /// Removes the entries for which `judge` has a verdict.
    pub fn withdraw_all<V>(&mut self, judge: impl Fn(&T) -> Option<V>) -> Vec<(T, V)> {
        self.index_all();
        let judged =
            Vec::from_iter(self.older.iter().filter_map(|(&at, it)| Some((at, judge(&it.1)?))));
        judged
            .into_iter()
            .filter_map(|(serial, verdict)| Some((self.withdraw(serial)?, verdict)))
            .collect()
    }

    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.index.clear();
        let older = std::mem::take(&mut self.older).into_values().map(|entry| entry.1);
        older.chain(self.recent.drain(..).map(|entry| entry.2))
    }

    #[inline]
    fn find(&mut self, key: Key) -> Option<Place> {
        if !self.older.is_empty()
            && let Some(place) = self.look_up(key)
        {
            return Some(place);
        }
        for (at, &(_, entry, _)) in self.recent.iter().enumerate() {
            if if WILD { entry.accepts(key) } else { key.accepts(entry) } {
                return Some(Place::Recent(at));
            }
            if at == LONGEST_SCAN {
                self.index_all();
                return self.look_up(key);
            }
        }
        None
    }

    #[inline(never)]
    fn look_up(&self, key: Key) -> Option<Place> {
        let patterns = key.patterns().into_iter().take(if WILD { 4 } else { 1 });
        patterns.filter_map(|pattern| self.filed_under(pattern).next()).min().map(Place::Older)
    }

    fn filed_under(&self, pattern: Key) -> impl Iterator<Item = u64> {
        self.index.range((pattern, 0)..=(pattern, u64::MAX)).map(|entry| entry.1)
    }

    fn index_entries(key: Key, serial: u64) -> impl Iterator<Item = (Key, u64)> {
        key.patterns().into_iter().take(if WILD { 1 } else { 4 }).map(move |it| (it, serial))
    }

    #[cold]
    fn index_all(&mut self) {
        for (serial, key, value) in self.recent.drain(..) {
            self.index.extend(Self::index_entries(key, serial));
            self.older.insert(serial, (key, value));
        }
    }

    #[inline(never)]
    fn remove_older(&mut self, serial: u64) -> Option<(Key, T)> {
        let (key, value) = self.older.remove(&serial)?;
        for entry in Self::index_entries(key, serial) {
            self.index.remove(&entry);
        }
        Some((key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Context, Traffic};

    /// Compares a queue with a plain list while it grows well past the length of a scan, and drains.
    fn matches_like_a_list<const WILD: bool>(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut queue = Queue::<u64, WILD>::default();
        let mut list: Vec<(Key, u64)> = Vec::new();
        let mut was_indexed = false;
        for turn in 0..3000 {
            let context = Context::new(random.u64(..2), Traffic::Messages);
            let message = Key::new(context, random.usize(..6), random.i32(0..12));
            let pattern = message.patterns()[random.usize(..12).saturating_sub(8)];
            let (entry, query) = if WILD { (pattern, message) } else { (message, pattern) };
            match random.u32(..10) + turn / 1000 * 2 {
                0..6 => {
                    list.push((entry, queue.next_serial()));
                    queue.push(entry, queue.next_serial());
                }
                6 if !list.is_empty() => {
                    let (_, serial) = list.remove(random.usize(..list.len()));
                    assert_eq!(queue.withdraw(serial), Some(serial));
                }
                _ => {
                    let fits =
                        |key: Key| if WILD { key.accepts(query) } else { query.accepts(key) };
                    let expected = list.iter().position(|it| fits(it.0)).map(|at| list.remove(at));
                    assert_eq!(queue.peek(query).map(|(key, &serial)| (key, serial)), expected);
                    assert_eq!(queue.take(query), expected);
                }
            }
            was_indexed |= !queue.index.is_empty();
        }
        assert!(was_indexed);
        assert!(queue.drain().eq(list.iter().map(|entry| entry.1)));
    }

    #[test]
    fn the_oldest_match_wins_with_and_without_the_index() {
        for seed in 0..5 {
            matches_like_a_list::<true>(seed);
            matches_like_a_list::<false>(seed);
        }
    }
}

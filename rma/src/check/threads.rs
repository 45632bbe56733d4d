//! The clocks of a rank's threads, and of the objects that order them.

use std::cell::Cell;
use std::collections::VecDeque;

use farside_core::Rank;

use super::clock::{Clock, Moment, Stamp};

/// Objects share this many clocks. A collision orders more, never less.
const OBJECTS: usize = 4093;
/// A new thread carries on the clock of one that has ended once there are this many of those.
const MOST_ENDED: usize = 16;

thread_local!(static NUMBER: Cell<Option<usize>> = const { Cell::new(None) });

pub(super) struct Threads {
    rank: Rank,
    /// Whether what orders them is in sight. If not, they count as one.
    are_apart: bool,

    stamps: Vec<Stamp>,
    ended: VecDeque<usize>,
    objects: Vec<Clock>,
}

impl Threads {
    pub fn new(rank: Rank, are_apart: bool) -> Self {
        let objects = vec![Clock::default(); if are_apart { OBJECTS } else { 0 }];
        Self { rank, are_apart, stamps: Vec::new(), ended: VecDeque::new(), objects }
    }

    pub fn are_apart(&self) -> bool {
        self.are_apart
    }

    /// That of the calling thread.
    pub fn current(&mut self) -> &mut Stamp {
        let number =
            if self.are_apart { NUMBER.get().unwrap_or_else(|| self.number_caller()) } else { 0 };
        if number == self.stamps.len() {
            self.stamps.push(Stamp { at: Moment::first(self.rank, number), ..Stamp::default() });
        }
        &mut self.stamps[number]
    }

    fn number_caller(&mut self) -> usize {
        let reused = (self.ended.len() >= MOST_ENDED).then(|| self.ended.pop_front()).flatten();
        let number = reused.unwrap_or(self.stamps.len() % Moment::MOST_THREADS);
        NUMBER.set(Some(number));
        number
    }

    pub fn note_end(&mut self) {
        self.ended.extend(NUMBER.get());
    }

    /// Makes them count as one from now on.
    pub fn merge(&mut self) {
        let all = Vec::from_iter(self.stamps.iter().flat_map(Stamp::moments));
        self.are_apart = false;
        self.current().acquire(all);
    }

    pub fn release(&mut self, object: usize) {
        let released = self.current().release();
        self.objects[object % OBJECTS].extend(released.moments());
    }

    pub fn acquire(&mut self, object: usize) {
        let clock = std::mem::take(&mut self.objects[object % OBJECTS]);
        self.current().acquire(clock.moments());
        self.objects[object % OBJECTS] = clock;
    }
}

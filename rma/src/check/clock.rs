//! Vector clocks over the threads of all ranks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use farside_core::Rank;

use super::codec::record;

record! {
    /// A stretch of one thread's time, between two of its releases.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Moment {
        /// The rank, the thread's number there, and a last bit for [`Self::echo`].
        pub thread: u64,
        pub tick: u64,
    }
}

impl Moment {
    pub const MOST_THREADS: usize = 1 << 15;

    pub fn first(rank: Rank, thread: usize) -> Self {
        Self { thread: ((rank * Self::MOST_THREADS + thread) as u64) << 1, tick: 1 }
    }

    pub fn rank(self) -> Rank {
        (self.thread >> 1) as usize / Self::MOST_THREADS
    }

    /// Stands for word of this moment having come back to its rank through a flag. The target of a put
    /// can tell its origin in that way that the source is free again.
    pub fn echo(self) -> Self {
        Self { thread: self.thread | 1, ..self }
    }
}

/// A moment that is set once. Relaxed: it is used only under the ledger's lock.
#[derive(Default)]
pub(super) struct Mark {
    thread: AtomicU64,
    tick: AtomicU64,
}

impl Mark {
    pub fn get(&self) -> Option<Moment> {
        Some(Moment { thread: self.thread.load(Relaxed), tick: self.tick.load(Relaxed) })
            .filter(|it| it.tick != 0)
    }

    /// Returns the moment that it has from now on, which is the first that it was given.
    pub fn set(&self, at: Moment) -> Moment {
        self.get().unwrap_or_else(|| {
            self.thread.store(at.thread, Relaxed);
            self.tick.store(at.tick, Relaxed);
            at
        })
    }
}

record! {
    /// For each thread, its last moment that is known to have come before.
    #[derive(Clone, Debug, Default)]
    pub(super) struct Clock {
        /// In the order of the threads.
        moments: Vec<Moment>,
    }
}

impl Clock {
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        self.moments.iter().copied()
    }

    pub fn knows(&self, moment: Moment) -> bool {
        self.has_at(self.place_of(moment, 0), moment)
    }

    pub fn extend(&mut self, moments: impl IntoIterator<Item = Moment>) {
        let mut next = 0;
        for moment in moments {
            let place = self.place_of(moment, next);
            next = self.learn_at(place, moment) + 1;
        }
    }

    /// Joins mostly go through two clocks in step, so the `guess` spares them a search for each thread.
    #[inline]
    fn place_of(&self, moment: Moment, guess: usize) -> Result<usize, usize> {
        match self.moments.get(guess) {
            Some(it) if it.thread == moment.thread => Ok(guess),
            _ => self.moments.binary_search_by_key(&moment.thread, |it| it.thread),
        }
    }

    fn has_at(&self, place: Result<usize, usize>, moment: Moment) -> bool {
        place.is_ok_and(|at| self.moments[at].tick >= moment.tick)
    }

    fn learn_at(&mut self, place: Result<usize, usize>, moment: Moment) -> usize {
        match place {
            Ok(at) => self.moments[at].tick = self.moments[at].tick.max(moment.tick),
            Err(at) => self.moments.insert(at, moment),
        }
        place.unwrap_or_else(|at| at)
    }
}

/// A thread's clock at one moment. Its own time is apart, so that the rest is seldom copied or sent.
#[derive(Clone, Default)]
pub(super) struct Stamp {
    pub at: Moment,
    pub past: Arc<Clock>,
}

impl Stamp {
    pub fn moments(&self) -> impl Iterator<Item = Moment> {
        self.past.moments().chain([self.at])
    }

    pub fn knows(&self, moment: Moment) -> bool {
        if moment.thread == self.at.thread {
            moment.tick <= self.at.tick
        } else {
            self.past.knows(moment)
        }
    }

    pub fn acquire(&mut self, moments: impl IntoIterator<Item = Moment>) {
        let mut next = 0;
        for moment in moments.into_iter().filter(|it| it.thread != self.at.thread) {
            let place = self.past.place_of(moment, next);
            if !self.past.has_at(place, moment) {
                Arc::make_mut(&mut self.past).learn_at(place, moment);
            }
            next = place.unwrap_or_else(|at| at) + 1;
        }
    }

    /// Returns what another thread may acquire, which covers nothing that this one does from now on.
    pub fn release(&mut self) -> Self {
        Self { at: self.advance(), past: Arc::clone(&self.past) }
    }

    /// Ends the current moment, and returns it.
    pub fn advance(&mut self) -> Moment {
        let next = Moment { tick: self.at.tick + 1, ..self.at };
        std::mem::replace(&mut self.at, next)
    }
}

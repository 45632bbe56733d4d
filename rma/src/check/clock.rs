//! Vector clocks.

use farside_core::Rank;

use super::codec::record;

/// A moment on one rank. The first is 1.
pub(super) type Tick = u64;

record! {
    /// For each rank of the job, the last of its ticks that is known to have come before.
    #[derive(Clone, Debug, Default)]
    pub(super) struct Clock {
        ticks: Vec<Tick>,
    }
}

impl Clock {
    /// Advances the time of `rank`, which must be the clock's owner.
    pub fn tick(&mut self, rank: Rank) -> Tick {
        self.cover(rank + 1);
        self.ticks[rank] += 1;
        self.ticks[rank]
    }

    pub fn has_reached(&self, rank: Rank, tick: Tick) -> bool {
        self.ticks.get(rank).is_some_and(|&known| known >= tick)
    }

    /// Learns all that `other` knows.
    pub fn join(&mut self, other: &Self) {
        self.cover(other.ticks.len());
        self.ticks.iter_mut().zip(&other.ticks).for_each(|(own, &tick)| *own = tick.max(*own));
    }

    /// A number that starts as 0, and grows whenever the clock changes.
    pub fn weight(&self) -> u64 {
        self.ticks.iter().sum()
    }

    fn cover(&mut self, ranks: usize) {
        self.ticks.resize(self.ticks.len().max(ranks), 0);
    }
}

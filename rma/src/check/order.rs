//! How clocks travel with epochs and with messages.
//!
//! A clock is left at some rank before the real signal goes, and picked up after it has come. A
//! rank that is merely early therefore learns nothing from it.

use std::collections::{BTreeMap, VecDeque};

use farside_core::{Rank, Result};

use super::clock::Clock;
use super::codec::record;
use super::query::Query;
use super::{Books, Checker, WindowCheck};
use crate::directory::WindowId;

/// How many clocks a rank keeps for one sender's messages.
const MOST_LETTERS: usize = 16;

/// A place for clocks, which each rank has in each window.
#[derive(Clone, Copy)]
pub(crate) enum Channel {
    SharedUnlock,
    ExclusiveUnlock,
    Post,
    Complete,
    /// A rank can be only one barrier ahead of another, so two channels serve in turn.
    EvenBarrier,
    OddBarrier,
    /// For flags in a shared window, which are loaded and stored between syncs.
    Sync,
}

pub(super) type Channels = BTreeMap<u8, Clock>;

impl WindowCheck {
    /// Orders all that has come before with whoever later acquires that rank's channel.
    pub fn release(&self, rank: Rank, channel: Channel) -> Result<()> {
        let (window, clock) = (self.id, self.checker.clock());
        self.checker.ask(rank, Deposit { window, channel: channel as u8, clock })
    }

    pub fn acquire(&self, rank: Rank, channel: Channel) -> Result<()> {
        let clock = self.checker.ask(rank, Collect { window: self.id, channel: channel as u8 })?;
        self.checker.books.clock.lock().join(&clock);
        Ok(())
    }

    /// [`Self::acquire`] of this rank's own channel.
    pub fn acquire_own(&self, channel: Channel) -> Result<()> {
        self.acquire(self.checker.books.rank, channel)
    }
}

record! {
    pub(super) struct Deposit {
        window: WindowId,
        channel: u8,
        clock: Clock,
    }
}

impl Query for Deposit {
    type Answer = ();

    fn answer(self, books: &Books, _: Rank) {
        if let Some((_, channels)) = books.windows.lock().get_mut(&self.window) {
            channels.entry(self.channel).or_default().join(&self.clock);
        }
    }
}

record! {
    pub(super) struct Collect {
        window: WindowId,
        channel: u8,
    }
}

impl Query for Collect {
    type Answer = Clock;

    fn answer(self, books: &Books, _: Rank) -> Clock {
        let windows = books.windows.lock();
        let clock = windows.get(&self.window).and_then(|(_, channels)| channels.get(&self.channel));
        clock.cloned().unwrap_or_default()
    }
}

/// One sender's clocks, each with the first of its messages that it holds for.
pub(super) type Letters = VecDeque<(u64, Clock)>;

/// Ranks are the job's. A lost connection is left for the message itself to report.
impl Checker {
    /// Comes before a message leaves. The numbers of the messages to one rank must ascend.
    pub fn sending(&self, to: Rank, number: u64) {
        let clock = self.clock();
        let weight = clock.weight();
        if self.sent.lock().insert(to, weight).unwrap_or(0) != weight {
            let _ = self.ask(to, Precede { number, clock });
        }
    }

    /// Follows a message's match with a receive or a probe.
    pub fn matched(&self, from: Rank, number: u64) {
        let letters = self.books.letters.lock();
        let letter = letters.get(&from).and_then(|it| it.iter().rfind(|it| it.0 <= number));
        if let Some((_, clock)) = letter {
            self.books.clock.lock().join(clock);
        }
    }

    /// Comes before a sender is told of a match that it waits for.
    pub fn acknowledging(&self, to: Rank) {
        let clock = self.clock();
        if clock.weight() != 0 {
            let _ = self.ask(to, Tell { clock });
        }
    }
}

record! {
    /// The sender's clock, for its messages from this one on.
    pub(super) struct Precede {
        number: u64,
        clock: Clock,
    }
}

impl Query for Precede {
    type Answer = ();

    fn answer(self, books: &Books, sender: Rank) {
        let mut letters = books.letters.lock();
        let letters = letters.entry(sender).or_default();
        letters.push_back((self.number, self.clock));
        if letters.len() > MOST_LETTERS {
            // The oldest messages get a later clock than their own, which orders more, never less.
            letters[1].0 = letters[0].0;
            letters.pop_front();
        }
    }
}

record! {
    /// A clock for the rank to take on at once.
    pub(super) struct Tell {
        clock: Clock,
    }
}

impl Query for Tell {
    type Answer = ();

    fn answer(self, books: &Books, _: Rank) {
        books.clock.lock().join(&self.clock);
    }
}

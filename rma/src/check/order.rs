//! How clocks travel with epochs and with messages.
//!
//! A clock is left at some rank before the real signal goes, and picked up after it has come. A
//! rank that is merely early therefore learns nothing from it.

use std::collections::{BTreeMap, VecDeque};

use farside_core::{Rank, Result};

use super::clock::Clock;
use super::codec::record;
use super::query::Query;
use super::{Checker, CheckerState, WindowCheck};
use crate::name::WindowId;

/// How many clocks a rank keeps for one sender's messages.
const MOST_CLOCKS: usize = 16;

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
        self.checker.ask(rank, ReleaseClock { window, channel: channel as u8, clock })
    }

    pub fn acquire(&self, rank: Rank, channel: Channel) -> Result<()> {
        let clock =
            self.checker.ask(rank, AcquireClock { window: self.id, channel: channel as u8 })?;
        self.checker.state.clock.lock().join(&clock);
        Ok(())
    }

    /// [`Self::acquire`] of this rank's own channel.
    pub fn acquire_own(&self, channel: Channel) -> Result<()> {
        self.acquire(self.checker.state.rank, channel)
    }
}

record! {
    pub(super) struct ReleaseClock {
        window: WindowId,
        channel: u8,
        clock: Clock,
    }
}

impl Query for ReleaseClock {
    type Answer = ();

    fn answer(self, state: &CheckerState, _: Rank) {
        if let Some((_, channels)) = state.windows.lock().get_mut(&self.window) {
            channels.entry(self.channel).or_default().join(&self.clock);
        }
    }
}

record! {
    pub(super) struct AcquireClock {
        window: WindowId,
        channel: u8,
    }
}

impl Query for AcquireClock {
    type Answer = Clock;

    fn answer(self, state: &CheckerState, _: Rank) -> Clock {
        let windows = state.windows.lock();
        let clock = windows.get(&self.window).and_then(|(_, channels)| channels.get(&self.channel));
        clock.cloned().unwrap_or_default()
    }
}

/// One sender's clocks, each with the first of its messages that it holds for.
pub(super) type SenderClocks = VecDeque<(u64, Clock)>;

/// Ranks are the job's. A lost connection is left for the message itself to report.
impl Checker {
    /// Comes before a message leaves. The numbers of the messages to one rank must ascend.
    pub fn sending(&self, to: Rank, number: u64) {
        let clock = self.clock();
        let weight = clock.weight();
        if self.sent.lock().insert(to, weight).unwrap_or(0) != weight {
            let _ = self.ask(to, AttachClock { number, clock });
        }
    }

    /// Follows a message's match with a receive or a probe.
    pub fn matched(&self, from: Rank, number: u64) {
        let sender_clocks = self.state.sender_clocks.lock();
        let entry = sender_clocks.get(&from).and_then(|it| it.iter().rfind(|it| it.0 <= number));
        if let Some((_, clock)) = entry {
            self.state.clock.lock().join(clock);
        }
    }

    /// Comes before a sender is told of a match that it waits for.
    pub fn acknowledging(&self, to: Rank) {
        let clock = self.clock();
        if clock.weight() != 0 {
            let _ = self.ask(to, JoinClock { clock });
        }
    }
}

record! {
    /// The sender's clock, for its messages from this one on.
    pub(super) struct AttachClock {
        number: u64,
        clock: Clock,
    }
}

impl Query for AttachClock {
    type Answer = ();

    fn answer(self, state: &CheckerState, sender: Rank) {
        let mut sender_clocks = state.sender_clocks.lock();
        let sender_clocks = sender_clocks.entry(sender).or_default();
        sender_clocks.push_back((self.number, self.clock));
        if sender_clocks.len() > MOST_CLOCKS {
            // The oldest messages get a later clock than their own, which orders more, never less.
            sender_clocks[1].0 = sender_clocks[0].0;
            sender_clocks.pop_front();
        }
    }
}

record! {
    /// A clock for the rank to take on at once.
    pub(super) struct JoinClock {
        clock: Clock,
    }
}

impl Query for JoinClock {
    type Answer = ();

    fn answer(self, state: &CheckerState, _: Rank) {
        state.clock.lock().join(&self.clock);
    }
}

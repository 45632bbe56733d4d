//! How clocks travel with epochs.
//!
//! A clock is left at some rank before the real signal goes, and picked up after it has come. A
//! rank that is merely early therefore learns nothing from it.

use farside_core::{Group, Rank, Result};

use super::access::Style;
use super::clock::Clock;
use super::codec::record;
use super::ledger::{Channel, Event, Ledger};
use super::query::Query;
use super::{CheckerState, WindowCheck};
use crate::loss::ignoring_loss;
use crate::name::WindowId;

impl WindowCheck {
    /// Orders all that the calling thread has done with whoever later acquires that rank's channel.
    pub fn release(&self, rank: Rank, channel: Channel) -> Result<()> {
        let mut clock = Clock::default();
        clock.extend(self.checker.settled().threads.current().release().moments());
        self.checker.tell(rank, ReleaseClock { window: self.facts.id, channel, clock })
    }

    pub fn acquire(&self, rank: Rank, channel: Channel) -> Result<()> {
        if matches!(channel, Channel::ExclusiveUnlock) {
            self.set_style(Style::Lock);
        }
        let clock = self.checker.ask(rank, AcquireClock { window: self.facts.id, channel });
        ignoring_loss(
            clock.map(|clock| self.checker.settled().threads.current().acquire(clock.moments())),
        )
    }

    /// Follows a start.
    pub fn note_start(&self) {
        self.set_style(Style::Start);
    }

    /// Comes before a post to these ranks.
    pub fn note_post(&self, origins: &Group) -> Result<()> {
        self.release(self.checker.state.rank, Channel::Exposure)?;
        origins.iter().try_for_each(|origin| self.release(origin, Channel::Post))
    }

    /// [`Self::acquire`] of this rank's own channel.
    pub fn acquire_own(&self, channel: Channel) -> Result<()> {
        self.acquire(self.checker.state.rank, channel)
    }
}

record! {
    pub(super) struct ReleaseClock {
        window: WindowId,
        channel: Channel,
        clock: Clock,
    }
}

impl Event for ReleaseClock {
    fn apply(self, ledger: &mut Ledger, _: Rank) {
        if let Some(window) = ledger.windows.get_mut(&self.window) {
            window.channels.entry(self.channel).or_default().extend(self.clock.moments());
        }
    }
}

record! {
    pub(super) struct AcquireClock {
        window: WindowId,
        channel: Channel,
    }
}

impl Query for AcquireClock {
    type Answer = Clock;

    fn answer(self, state: &CheckerState, _: Rank) -> Clock {
        let ledger = state.ledger();
        let clock = ledger.windows.get(&self.window).and_then(|it| it.channels.get(&self.channel));
        clock.cloned().unwrap_or_default()
    }
}

//! Finding out that a peer has gone, from a library that says so only when the peer is next used.
//!
//! A rank that waits for a reply has nothing in flight that could fail. So it knocks on a connection
//! that has fallen quiet: it sends a message that the peer drops. The knocks grow ever rarer, so
//! that they cost an idle job nothing and fill no queue of a peer that a debugger has stopped.

use std::time::{Duration, Instant};

/// How often quiet connections are looked at.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// The first knock follows this many ticks of quiet, and each later one twice as many.
const FIRST_KNOCK: u32 = 8;
/// A connection is given up after this many refusals in a row, if they span this long.
const REFUSALS: (u32, Duration) = (8, Duration::from_secs(3));

/// How the library has lately answered operations for one peer.
#[derive(Default)]
pub(super) struct Standing {
    was_accepted: bool,
    /// Since when, and how often, it has refused.
    refusals: Option<(Instant, u32)>,
    quiet_ticks: u32,
}

impl Standing {
    #[inline]
    pub(super) fn note_acceptance(&mut self, is_knock: bool) {
        let quiet_ticks = if is_knock { self.quiet_ticks } else { 0 };
        *self = Self { was_accepted: true, refusals: None, quiet_ticks };
    }

    /// Counts a refusal by a library whose queues have room. `ofi_rxm` reports a dead peer in no
    /// other way: it tries to connect again, for ever.
    pub(super) fn is_hopeless(&mut self) -> bool {
        if !self.was_accepted {
            return false;
        }
        let (since, times) = self.refusals.get_or_insert_with(|| (Instant::now(), 0));
        *times = times.saturating_add(1);
        *times > REFUSALS.0 && since.elapsed() > REFUSALS.1
    }

    /// Counts a [`TICK`], and says whether to knock.
    pub(super) fn tick(&mut self) -> bool {
        self.quiet_ticks = self.quiet_ticks.saturating_add(1);
        let is_due = self.quiet_ticks.is_power_of_two() || self.refusals.is_some();
        self.was_accepted && self.quiet_ticks >= FIRST_KNOCK && is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knocks_thin_out_until_one_is_refused() {
        let mut standing = Standing::default();
        assert!(!(0..100).any(|_| standing.tick()));
        standing.note_acceptance(false);
        assert_eq!(Vec::from_iter((1..100).filter(|_| standing.tick())), [8, 16, 32, 64]);
        assert!(!standing.is_hopeless() && standing.tick() && standing.tick());
        standing.note_acceptance(true);
        assert!(!standing.tick());
    }
}

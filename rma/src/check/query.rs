//! A question to another rank's checker.

use farside_core::Rank;

use super::CheckerState;
use super::codec::Codec;

pub(super) trait Query: Codec {
    type Answer: Codec;

    /// Runs on the rank that was asked, and never waits.
    fn answer(self, state: &CheckerState, asker: Rank) -> Self::Answer;
}

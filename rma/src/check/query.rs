//! What one rank's checker asks of another's.

use farside_core::Rank;

use super::CheckerState;
use super::codec::Codec;

/// A question, whose asker waits for the answer.
pub(super) trait Query: Codec {
    type Answer: Codec;

    /// Runs on the rank that was asked, and never waits.
    fn answer(self, state: &CheckerState, asker: Rank) -> Self::Answer;
}

//! What a communicator's long waits say about themselves.

use farside_core::words::Ranks;
use farside_core::{Group, Rank};
use farside_rma::wait::{Cause, Question, Stall};

use super::{CollectiveId, Comm};
use crate::engine::COLLECTIVE;
use crate::message::{Traffic, Transfer};
use crate::{Pattern, Source};

impl Comm {
    /// Says what all of its collectives from now on are for, to a user who never sees it. The first
    /// purpose stays.
    pub fn set_purpose(&self, purpose: String) {
        _ = self.0.purpose.set(purpose);
    }

    pub(crate) fn stalled_collective(
        &self,
        CollectiveId { name, traffic, tag }: CollectiveId,
    ) -> Stall {
        let described = || format!("{name} on {}", self.title());
        let stall = Stall::new(self.0.purpose.get().cloned().unwrap_or_else(described));
        if traffic == Traffic::Persistent {
            // Ranks start persistent collectives in any order, so no count tells who has.
            return stall;
        }
        let question = Question { topic: COLLECTIVE, subject: self.id(), detail: tag as u64 };
        stall.asking(self.members(), question, ["has not reached it", "have not reached it"])
    }

    pub(crate) fn stalled_transfer(&self, transfer: &Transfer) -> Stall {
        let pattern = transfer.pattern();
        let Some(peer) = transfer.receiver() else { return self.stalled_receive(pattern) };
        let (tag, title) = (tag_of(pattern), self.title());
        Stall::new(format!("rank {peer} to receive its message with {tag} on {title}"))
            .by(Cause::Rank(peer))
    }

    pub(super) fn stalled_receive(&self, pattern: Pattern) -> Stall {
        let sender = if let Source::Rank(rank) = pattern.source {
            Some(self.peers().job_rank(rank))
        } else {
            None
        };
        let source = sender.map_or("any rank".into(), |rank| format!("rank {rank}"));
        let stall = Stall::new(format!(
            "a message from {source} with {} on {}",
            tag_of(pattern),
            self.title()
        ));
        stall.by(sender.map_or(Cause::Unknown, Cause::Rank))
    }

    fn members(&self) -> impl Iterator<Item = Rank> {
        self.group().iter().chain(self.remote_group().into_iter().flat_map(Group::iter))
    }

    pub(super) fn title(&self) -> String {
        match self.id() {
            0 => "the world communicator".into(),
            _ => format!("a communicator of {}", Ranks::from_iter(self.members())),
        }
    }
}

fn tag_of(pattern: Pattern) -> String {
    pattern.tag.map_or("any tag".into(), |tag| format!("tag {tag}"))
}

//! What a communicator's long waits say about themselves, and how the agent answers those of others.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use farside_core::words::Ranks;
use farside_core::{Group, Rank};
use farside_rma::raw::{Question, Stall, Witness};
use parking_lot::Mutex;

use super::Comm;
use crate::message::{Lane, Transfer};
use crate::{Pattern, Source, Tag, engine};

/// The subject is a communicator's id, and the detail a collective's tag.
const COLLECTIVE: [u8; 8] = *b"collect ";

/// How far this rank has come on one communicator. Relaxed: the agent reads it only for a message.
pub(super) struct Attendance {
    pub(super) id: AtomicU64,
    /// How many collectives have begun.
    pub(super) collectives: AtomicU32,
}

/// The attendance of each of this rank's communicators.
#[derive(Default)]
pub(crate) struct Roster(Mutex<Vec<Weak<Attendance>>>);

impl Roster {
    pub(super) fn enrol(&self, id: u64) -> Arc<Attendance> {
        let attendance = Arc::new(Attendance { id: id.into(), collectives: 0.into() });
        let mut list = self.0.lock();
        if list.len() == list.capacity() {
            list.retain(|entry| entry.strong_count() != 0);
            // Room for as many again keeps the sweeps rare.
            let len = list.len();
            list.reserve(len);
        }
        list.push(Arc::downgrade(&attendance));
        attendance
    }
}

impl Witness for Roster {
    fn holds_up(&self, Question { topic, subject, detail }: Question) -> bool {
        let is_subject = |it: &Arc<Attendance>| it.id.load(Ordering::Relaxed) == subject;
        let found = self.0.lock().iter().filter_map(Weak::upgrade).find(is_subject);
        // Tags are the count's low 31 bits, and wrap.
        let is_ahead = |begun: u32| ((detail as u32).wrapping_sub(begun) << 1) as i32 >= 0;
        let begun = found.map(|it| it.collectives.load(Ordering::Relaxed));
        // A communicator that we lack has been freed, unless it is one that finishing makes.
        topic == COLLECTIVE && begun.map_or(engine::is_for_finishing(subject), is_ahead)
    }
}

/// One collective on a communicator.
#[derive(Clone, Copy)]
pub(crate) struct Occasion {
    pub name: &'static str,
    pub lane: Lane,
    pub tag: Tag,
}

impl Comm {
    /// Says what all of its collectives from now on are for, to a user who never sees it. The first
    /// purpose stays.
    pub fn dedicate_to(&self, purpose: String) {
        _ = self.0.purpose.set(purpose);
    }

    pub(crate) fn stalled_collective(&self, Occasion { name, lane, tag }: Occasion) -> Stall {
        let described = || format!("{name} on {}", self.title());
        let stall = Stall::new(self.0.purpose.get().cloned().unwrap_or_else(described));
        if lane != Lane::Collective {
            // Ranks start those in any order, so no count tells who has.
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
    }

    pub(super) fn stalled_receive(&self, pattern: Pattern) -> Stall {
        let source = match pattern.source {
            Source::Rank(rank) => format!("rank {}", self.peers().job_rank(rank)),
            Source::Any | Source::Null => "any rank".into(),
        };
        Stall::new(format!("a message from {source} with {} on {}", tag_of(pattern), self.title()))
    }

    fn members(&self) -> impl Iterator<Item = Rank> {
        self.group().iter().chain(self.remote_group().into_iter().flat_map(Group::iter))
    }

    fn title(&self) -> String {
        match self.id() {
            0 => "the world communicator".into(),
            _ => format!("a communicator of {}", Ranks::from_iter(self.members())),
        }
    }
}

fn tag_of(pattern: Pattern) -> String {
    pattern.tag.map_or("any tag".into(), |tag| format!("tag {tag}"))
}

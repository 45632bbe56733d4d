//! What a window's long waits say about themselves, and how its agent answers those of others.

use std::sync::atomic::Ordering;

use farside_core::words::Ranks;
use farside_core::{Group, Rank};
use farside_fabrics::endpoint::{Question, Stall, Witness};
use parking_lot::Mutex;

use super::{Access, Target, Window};
use crate::handlers::Handlers;

/// The detail is the barrier's generation.
const BARRIER: [u8; 8] = *b"barrier ";
/// For both of these, it is the target's index in the window.
const LOCK: [u8; 8] = *b"lock    ";
const COMPLETE: [u8; 8] = *b"complete";

/// The addresses of a window's targets, so that the agent can see which ones this rank has open.
#[derive(Default)]
pub(crate) struct Met(Mutex<Vec<usize>>);

impl Met {
    /// # Safety
    /// The target stays in place for as long as the window is served.
    pub(super) unsafe fn add(&self, target: &Target) {
        self.0.lock().push(std::ptr::from_ref(target).expose_provenance());
    }

    /// # Safety
    /// The window is being served.
    unsafe fn access_to(&self, rank: Rank) -> Access {
        // SAFETY: `add` demands that the targets are in place now.
        let at = |&address: &usize| unsafe { &*std::ptr::with_exposed_provenance(address) };
        let found = self.0.lock().iter().map(at).find(|target: &&Target| target.rank == rank);
        found.map_or(Access::Closed, Target::access)
    }
}

impl Witness for Handlers {
    fn holds_up(&self, Question { topic, subject, detail }: Question) -> bool {
        let windows = self.windows.read();
        let Some(window) = windows.get(&subject) else { return false };
        // SAFETY: the window is served while we hold the lock.
        let access = || unsafe { window.met.access_to(detail as Rank) };
        match topic {
            // Relaxed: a stale count only misleads a message.
            BARRIER => window.barriers.load(Ordering::Relaxed) < detail,
            LOCK => access() >= Access::Shared,
            COMPLETE => window.has_post(detail as Rank) || access() == Access::Active,
            _ => false,
        }
    }
}

impl Window {
    pub(super) fn stalled_barrier(&self, call: &str, generation: u64) -> Stall {
        let verb = ["has not reached it", "have not reached it"];
        let question = self.question(BARRIER, generation);
        Stall::new(format!("{call} of {self}")).asking(self.group.iter(), question, verb)
    }

    pub(crate) fn stalled_lock(&self, target: &Target) -> Stall {
        let what = format!("the lock of rank {} in {self}", target.peer());
        let question = self.question(LOCK, target.rank as u64);
        Stall::new(what).asking(self.group.iter(), question, ["holds it", "hold it"])
    }

    pub(crate) fn stalled_exposure(&self, origins: &Group) -> Stall {
        let verb = ["has not called complete", "have not called complete"];
        let question = self.question(COMPLETE, self.rank as u64);
        Stall::new(format!("the end of its exposure epoch in {self}")).asking(
            origins.iter(),
            question,
            verb,
        )
    }

    pub(crate) fn stalled_flush<'a>(&self, targets: impl Iterator<Item = &'a Target>) -> Stall {
        Stall::new(format!("a flush of {} in {self}", Ranks::from_iter(targets.map(Target::peer))))
    }

    fn question(&self, topic: [u8; 8], detail: u64) -> Question {
        Question { topic, subject: self.served.card.window, detail }
    }
}

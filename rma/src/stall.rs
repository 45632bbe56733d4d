//! What a window's long waits say about themselves, and how its agent answers those of others.

use std::sync::atomic::Ordering;

use farside_core::{Group, Rank};
use farside_fabrics::endpoint::{Question, Stall};

use crate::name::WindowName;
use crate::served::Served;
use crate::target::{Access, Target};

/// The detail is the barrier's generation.
const BARRIER: [u8; 8] = *b"barrier ";
/// For both of these, it is the target's index in the window.
const LOCK: [u8; 8] = *b"lock    ";
const COMPLETE: [u8; 8] = *b"complete";

pub(crate) fn barrier(window: &WindowName, group: &Group, call: &str, generation: u64) -> Stall {
    let question = Question { topic: BARRIER, subject: window.id, detail: generation };
    let verb = ["has not reached it", "have not reached it"];
    Stall::new(format!("{call} of {window}")).asking(group.iter(), question, verb)
}

pub(crate) fn lock(window: &WindowName, group: &Group, target: &Target) -> Stall {
    let question = Question { topic: LOCK, subject: window.id, detail: target.rank as u64 };
    let what = format!("the lock of rank {} in {window}", target.peer());
    Stall::new(what).asking(group.iter(), question, ["holds it", "hold it"])
}

/// `rank` is the caller's index in the window.
pub(crate) fn exposure(window: &WindowName, origins: &Group, rank: Rank) -> Stall {
    let question = Question { topic: COMPLETE, subject: window.id, detail: rank as u64 };
    let verb = ["has not called complete", "have not called complete"];
    let what = format!("the end of its exposure epoch in {window}");
    Stall::new(what).asking(origins.iter(), question, verb)
}

/// Whether this rank holds up another's wait.
///
/// # Safety
/// The window is being served.
pub(crate) unsafe fn holds_up(window: &Served, Question { topic, detail, .. }: Question) -> bool {
    // SAFETY: passed on from the caller.
    let access = || unsafe { window.targets.access_to(detail as Rank) };
    match topic {
        // Relaxed: a stale count only misleads a message.
        BARRIER => window.barriers.load(Ordering::Relaxed) < detail,
        LOCK => access() >= Access::Shared,
        COMPLETE => window.posts.has_unused(detail as Rank) || access() == Access::Active,
        _ => false,
    }
}

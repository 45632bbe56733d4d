//! All that a rank's checker knows of order and of memory, under one lock.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use farside_core::Rank;
use farside_core::datatype::Run;
use parking_lot::MutexGuard;

use super::access::{Access, Effect, Kind, Record, WindowFacts};
use super::clock::{Clock, Moment};
use super::codec::{Codec, choice};
use super::extent::Extent;
use super::finding::Finding;
use super::shadow::Shadow;
use super::signature::Signature;
use super::site::SiteId;
use super::threads::Threads;
use crate::name::WindowId;

pub(super) struct Ledger {
    pub rank: Rank,
    pub threads: Threads,
    pub shadow: Shadow,
    pub windows: BTreeMap<WindowId, WindowState>,
    /// What has been given to messages here, and learned from them.
    pub messages: Clock,
    /// What each sender has said of its messages that are not received, by their numbers.
    pub senders: BTreeMap<Rank, BTreeMap<u64, Attachment>>,
    pub finding: Option<Finding>,
}

choice! {
    /// A place for clocks, which each rank has in each window.
    #[derive(PartialOrd, Ord)]
    pub(crate) enum Channel {
        SharedUnlock,
        ExclusiveUnlock,
        /// At the origins of a post.
        Post,
        /// At the rank that posts, for the operations that reach it, from whichever thread.
        Exposure,
        Complete,
        /// A rank can be only one barrier ahead of another, so two channels serve in turn.
        EvenBarrier,
        OddBarrier,
        /// For flags in a shared window, which are loaded and stored between syncs.
        Sync,
    }
}

pub(super) struct WindowState {
    pub facts: Arc<WindowFacts>,
    pub channels: BTreeMap<Channel, Clock>,
    pub origins: BTreeMap<Rank, OriginState>,
}

#[derive(Default)]
pub(super) struct OriginState {
    /// The clock that it has last sent.
    pub past: Arc<Clock>,
    /// Its operations that are not complete: those that fetch nothing, and the others.
    pub pending: [Vec<Weak<Record>>; 2],
}

pub(super) struct Attachment {
    pub clock: Clock,
    /// What a message of the program's holds, and where it was sent.
    pub contents: Option<(Signature, SiteId)>,
}

impl Ledger {
    /// Unless the program `is_instrumented`, its loads, stores and threads are out of sight.
    pub fn new(rank: Rank, is_instrumented: bool) -> Self {
        let (shadow, windows, messages, senders, finding) = Default::default();
        Self {
            rank,
            threads: Threads::new(rank, is_instrumented),
            shadow,
            windows,
            messages,
            senders,
            finding,
        }
    }

    pub fn sees_program(&self) -> bool {
        self.threads.are_apart()
    }

    /// An access that the calling thread makes now, and that does not last.
    pub fn access(&mut self, kind: Kind, writes: bool, site: SiteId) -> Access {
        let stamp = self.threads.current().clone();
        Access { kind, effect: Effect::plain(writes), site, stamp, operation: None }
    }

    /// Notes that the calling thread frees these bytes.
    pub fn free(&mut self, start: usize, len: usize, site: SiteId) {
        let access = self.access(Kind::Free, true, site);
        Extent::new(Run::block(0, len), start).inspect(|&it| self.shadow.touch(&access, it, false));
        self.shadow.forget(start..start + len);
    }

    /// Has the calling thread see the `wanted` writes to these bytes.
    pub fn observe(&mut self, extent: Extent, wanted: impl Fn(&Access, Extent) -> bool) {
        let (by, mut learned) = (self.threads.current().at, Clock::default());
        self.shadow.observe(extent, by, wanted, &mut learned);
        self.learn_from_flag(&learned);
    }

    /// It ends the moment of the observation, which later observers of the same flag learn of.
    pub fn learn_from_flag(&mut self, learned: &Clock) {
        let (rank, thread) = (self.rank, self.threads.current());
        thread.advance();
        let echoes = learned.moments().filter(|it| it.rank() == rank).map(Moment::echo);
        thread.acquire(learned.moments().chain(echoes));
    }

    /// Lets what the calling thread has done lead to the rank's later messages.
    pub fn give_to_messages(&mut self) {
        self.messages.extend(self.threads.current().release().moments());
    }

    pub fn take_from_messages(&mut self) {
        self.threads.current().acquire(self.messages.moments());
    }

    pub fn take_finding(&mut self) -> Option<Finding> {
        let conflict = self.shadow.conflict.take().map(|it| Finding::of_conflict(it, self.rank));
        conflict.or(self.finding.take())
    }
}

/// News that needs no answer. It takes effect before anything that its sender causes afterwards.
pub(super) trait Event: Codec {
    fn apply(self, ledger: &mut Ledger, sender: Rank);
}

thread_local!(static IS_HELD: Cell<bool> = const { Cell::new(false) });

/// The locked ledger. Nothing waits while it is held.
pub(super) struct Held<'a>(MutexGuard<'a, Ledger>);

impl<'a> Held<'a> {
    pub fn new(guard: MutexGuard<'a, Ledger>) -> Self {
        IS_HELD.set(true);
        Self(guard)
    }

    /// Whether the calling thread holds it. Code that it calls may come back through a hook.
    pub fn is_by_caller() -> bool {
        IS_HELD.get()
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        IS_HELD.set(false);
    }
}

impl Deref for Held<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.0
    }
}

impl DerefMut for Held<'_> {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.0
    }
}

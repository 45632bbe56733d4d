//! The origin's side: announcing operations and their completion, and reporting conflicts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use farside_core::datatype::{Cursor, Run};
use farside_core::{Group, Lock, Rank, Result};
use parking_lot::Mutex;

use super::buffer::{OriginBuffers, Snapshot};
use super::shadow::{Access, Complete, Conflict, Effect, Identity, Observe};
use super::site::SiteId;
use super::{Checker, CollectiveCall, InCollective, Series};
use crate::atomics::update::are_alike;
use crate::name::WindowId;

/// Of an operation with more blocks, only the first are checked.
const MOST_BLOCKS: usize = 1 << 14;
/// While a window has this many operations whose buffers are watched, no more are.
const MOST_WATCHED: usize = 1 << 14;

/// One rank's checking of one window. Ranks are the job's.
pub(crate) struct WindowCheck {
    pub(super) checker: Arc<Checker>,
    pub(super) id: WindowId,
    /// What reports call the window.
    pub label: Mutex<String>,
    created_at: SiteId,
    /// Whether places in it are addresses.
    is_dynamic: bool,
    /// Held across queries, so that no thread's flush returns while another is still reporting the
    /// completion of the same operations.
    open: Lock<Open>,
}

/// The operations that are not complete.
#[derive(Default)]
struct Open {
    next_serial: u64,
    /// Their targets, each with the serial of the last operation that fetches from it.
    targets: BTreeMap<Rank, Option<u64>>,
    /// By target and serial.
    watched: BTreeMap<(Rank, u64), (Identity, Vec<Snapshot>)>,
}

/// An operation that is about to start.
pub(crate) struct Operation<'a> {
    pub target: Rank,
    pub effect: Effect,
    /// Its bytes, as offsets in the target's memory or as addresses.
    pub runs: Vec<Run>,
    pub buffers: OriginBuffers<'a>,
    /// Whether it is locally complete when its call returns.
    pub blocks: bool,
}

impl Operation<'_> {
    /// The runs of the first `len` bytes of a cursor whose offsets count from `origin`.
    pub fn runs(mut cursor: Cursor, origin: isize, mut len: usize) -> Vec<Run> {
        let (mut runs, mut room) = (Vec::new(), MOST_BLOCKS);
        while len != 0
            && room != 0
            && let Some(run) = cursor.next_run(len)
        {
            let count = run.count.min(room);
            runs.push(Run { offset: run.offset.wrapping_add(origin), count, ..run });
            (len, room) = (len - run.bytes(), room - count);
        }
        runs
    }
}

/// Which operations on a target have completed, and how far.
#[derive(Clone)]
pub(crate) struct Completion {
    serials: Range<u64>,
    remotely: bool,
}

impl Completion {
    pub const LOCAL: Self = Self { serials: 0..u64::MAX, remotely: false };
    pub const REMOTE: Self = Self { serials: 0..u64::MAX, remotely: true };
}

impl WindowCheck {
    pub fn new(checker: &Arc<Checker>, id: WindowId, is_dynamic: bool) -> Self {
        checker.state.windows.lock().insert(id, Default::default());
        Self {
            checker: Arc::clone(checker),
            id,
            label: Mutex::default(),
            created_at: checker.state.sites.here(),
            is_dynamic,
            open: Lock::default(),
        }
    }

    /// Checks an operation, and has `start` start it.
    ///
    /// # Safety
    /// If `start` succeeds, the buffers are readable until the operation completes locally.
    pub unsafe fn perform(
        &self,
        Operation { target, effect, runs, buffers, blocks }: Operation,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Self { checker, id: window, .. } = self;
        let observed = (effect.fetches && effect.element.is_some()).then(|| runs.clone());
        let identity @ Identity { serial, .. } = self.announce(target, effect, runs)?;
        let just_this = |remotely| Completion { serials: serial..serial + 1, remotely };
        if let Err(refusal) = start() {
            return self.complete(target, just_this(true)).and(Err(refusal));
        }
        if effect.fetches {
            // The result must be here before we note what it says, or what its buffer holds.
            checker.endpoint.flush(target)?;
        }
        if let Some(runs) = observed {
            let clock = checker.ask(target, Observe { window: *window, runs, by: Some(serial) })?;
            checker.state.clock.lock().join(&clock);
        }
        if blocks {
            return self.complete(target, just_this(false));
        }
        let mut open = self.open.lock();
        if buffers.iter().any(Option::is_some) && open.watched.len() < MOST_WATCHED {
            // SAFETY: the caller vouches for the buffers until `complete` drops the snapshots.
            let snapshots = buffers.into_iter().flatten().map(|it| unsafe { Snapshot::take(it) });
            open.watched.insert((target, serial), (identity, snapshots.collect()));
            // Another thread may have flushed meanwhile.
            open.targets.entry(target).or_default();
        }
        Ok(())
    }

    fn announce(&self, target: Rank, effect: Effect, runs: Vec<Run>) -> Result<Identity> {
        let state = &self.checker.state;
        let site = state.sites.here();
        let mut open = self.open.lock();
        let identity = Identity { origin: state.rank, serial: open.next_serial, effect, site };
        open.next_serial += 1;
        let last_fetch = open.targets.entry(target).or_default();
        *last_fetch = effect.fetches.then_some(identity.serial).or(*last_fetch);
        let access = Access { window: self.id, identity, clock: self.checker.clock(), runs };
        match self.checker.ask(target, access)? {
            None => Ok(identity),
            Some(conflict) => self.report_conflict(target, identity, conflict),
        }
    }

    /// Checks a write whose landing `target` can tell by a signal.
    pub fn announce_signalled(&self, target: Rank, effect: Effect, bytes: Run) -> Result<()> {
        self.announce(target, effect, vec![bytes])?;
        self.reveal(target, vec![bytes])
    }

    /// Notes that `target` can tell, or soon will, that the writes to these bytes have landed.
    pub fn reveal(&self, target: Rank, runs: Vec<Run>) -> Result<()> {
        self.checker.ask(target, Observe { window: self.id, runs, by: None }).map(drop)
    }

    /// The local completion of all operations so far, for a request to [`Self::complete`] later.
    pub fn so_far(&self) -> Completion {
        Completion { serials: 0..self.open.lock().next_serial, remotely: false }
    }

    /// Comes before anything that could tell another rank of the completion.
    pub fn complete(&self, target: Rank, completion: Completion) -> Result<()> {
        self.complete_in(&mut self.open.lock(), target, completion)
    }

    /// [`Self::complete`] for every target.
    pub fn complete_all(&self, completion: Completion) -> Result<()> {
        let mut open = self.open.lock();
        let targets = Vec::from_iter(open.targets.keys().copied());
        targets.into_iter().try_for_each(|it| self.complete_in(&mut open, it, completion.clone()))
    }

    fn complete_in(&self, open: &mut Open, target: Rank, completion: Completion) -> Result<()> {
        let Completion { serials, remotely } = completion;
        let keys = (target, serials.start)..(target, serials.end);
        for (_, (identity, snapshots)) in open.watched.extract_if(keys, |_, _| true) {
            if let Some(changed) = snapshots.iter().find(|it| !it.is_intact()) {
                self.report_change(target, identity, changed);
            }
        }
        let Some(last_fetch) = open.targets.get_mut(&target) else { return Ok(()) };
        if !remotely && last_fetch.is_none_or(|last| last < serials.start) {
            return Ok(());
        }
        if serials.start == 0 {
            last_fetch.take_if(|last| *last < serials.end);
            if remotely && serials.end >= open.next_serial {
                open.targets.remove(&target);
            }
        }
        let state = &self.checker.state;
        let tick = state.clock.lock().tick(state.rank);
        self.checker.ask(target, Complete { window: self.id, serials, remotely, tick })
    }

    /// Compares a collective call on the window with those of its other ranks.
    pub fn enter(&self, what: &str, number: u64, group: &Group) -> Result<InCollective<'_>> {
        self.checker.enter(CollectiveCall {
            series: Series::window(self.id),
            number,
            groups: [Some(group), None],
            what: what.into(),
            root: None,
            blocks: true,
        })
    }

    fn describe(&self, Identity { origin, effect, site, .. }: Identity) -> String {
        let what = match effect {
            Effect { element: None, writes: true, .. } => "a put".into(),
            Effect { element: None, .. } => "a get".into(),
            Effect { element: Some(it), writes: true, .. } => format!("an atomic update of {it:?}"),
            Effect { element: Some(it), .. } => format!("an atomic read of {it:?}"),
        };
        format!("rank {origin}: {what}{}", self.checker.describe(origin, site))
    }

    fn name(&self) -> String {
        self.label.lock().clone()
    }

    fn creation_site(&self) -> String {
        let Self { checker, created_at, .. } = self;
        format!("the window was created{}", checker.describe(checker.state.rank, *created_at))
    }

    fn report_conflict(&self, target: Rank, later: Identity, conflict: Conflict) -> ! {
        let Conflict { earlier, was_complete, bytes } = conflict;
        let (first, last) = (bytes.start, bytes.end - 1);
        let bytes = match self.is_dynamic {
            true => format!("{first:#x} to {last:#x}"),
            false => format!("{first} to {last}"),
        };
        let kind = match (earlier.effect.element, later.effect.element) {
            (Some(one), Some(other)) if are_alike(one, other) => {
                "conflict (a mismatch of elements' boundaries)"
            }
            (Some(_), Some(_)) => "conflict (a mismatch of types)",
            _ => "conflict",
        };
        let cause = match was_complete {
            true => "The first had completed, but nothing put the second after it.",
            false => {
                "The first had not been completed by a flush, a quiet or the end of its epoch."
            }
        };
        self.checker.report(format_args!(
            "{kind} in {}, bytes {bytes} of rank {target}\n  {}\n  {}\n  {}\n  {cause}",
            self.name(),
            self.describe(earlier),
            self.describe(later),
            self.creation_site(),
        ))
    }

    fn report_change(&self, target: Rank, identity: Identity, buffer: &Snapshot) -> ! {
        let (checker, rank) = (&self.checker, identity.origin);
        checker.report(format_args!(
            "conflict in {}: the origin buffer of {} bytes at {:#x} changed before its operation \
             on rank {target} completed\n  {}\n  rank {rank}: its completion{}\n  {}",
            self.name(),
            buffer.len(),
            buffer.base(),
            self.describe(identity),
            checker.describe(rank, checker.state.sites.here()),
            self.creation_site(),
        ))
    }
}

impl Drop for WindowCheck {
    fn drop(&mut self) {
        self.checker.state.windows.lock().remove(&self.id);
    }
}

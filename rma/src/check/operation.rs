//! The origin's side: announcing operations and their completion, and watching their buffers.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Weak};

use farside_core::datatype::Run;
use farside_core::{Group, Lock, Rank, Result};
use farside_fabrics::contract::ALWAYS_COPIED;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::access::{Access, Effect, Kind, OperationId, Record, Style, WindowFacts};
use super::buffer::{OriginBuffers, Snapshot};
use super::clock::Clock;
use super::extent::Extent;
use super::finding::Finding;
use super::ledger::{Ledger, WindowState};
use super::program::{self, Watched};
use super::target::{Announce, Complete, Completion, Observe, Stage, Start};
use super::{Checker, CollectiveCall, InCollective, Series};
use crate::buffer::Buffer;
use crate::name::WindowId;

/// While a window has this many buffers in use for one target, no more are watched.
const MOST_LOANS: usize = 1 << 14;

thread_local! {
    /// The OpenSHMEM context of this thread's next operation.
    static CONTEXT: Cell<u64> = const { Cell::new(0) };
}

/// One rank's checking of one window. Ranks are the job's.
pub(crate) struct WindowCheck {
    pub(super) checker: Arc<Checker>,
    pub(super) facts: Arc<WindowFacts>,
    /// Empty if the window is dynamic.
    memory: Range<usize>,
    /// Held while events are sent, so that no thread's flush returns while another is still telling of
    /// the completion of the same operations.
    open: Lock<Open>,
}

struct Open {
    next_serial: u64,
    style: Style,
    targets: BTreeMap<Rank, TargetState>,
    /// When each of several threads last completed anything. An operation counts as complete from the first
    /// such call, so a later one must follow those.
    completions: Clock,
}

#[derive(Default)]
struct TargetState {
    /// The clock that it was last sent.
    past: Option<Arc<Clock>>,
    /// The contexts that have operations on it which are not complete.
    contexts: Vec<u64>,
    /// Whether one of those may fetch.
    has_fetch: bool,
    loans: Vec<Loan>,
}

/// A buffer that an operation has the use of until it completes locally.
struct Loan {
    record: Arc<Record>,
    snapshot: Option<Snapshot>,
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

impl WindowCheck {
    /// `memory` is the address and the size of this rank's, unless the window is dynamic.
    pub fn new(
        checker: &Arc<Checker>,
        id: WindowId,
        memory: Option<(usize, usize)>,
        is_from_c: bool,
    ) -> Self {
        let (created_at, base) = (checker.state.sites.here(), memory.map(|it| it.0));
        let facts = Arc::new(WindowFacts { id, label: Mutex::default(), created_at, base });
        let (channels, origins, targets, completions) = Default::default();
        checker
            .settled()
            .windows
            .insert(id, WindowState { facts: Arc::clone(&facts), channels, origins });
        let style = if is_from_c { Style::Lock } else { Style::Rust };
        let open = Lock::new(Open { next_serial: 0, style, targets, completions });
        let memory = memory.map_or(0..0, |(start, len)| start..start + len);
        program::watch(memory.clone(), Watched::Window);
        Self { checker: Arc::clone(checker), facts, memory, open }
    }

    /// Says what reports call the window.
    pub fn set_label(&self, label: String) {
        *self.facts.label.lock() = label;
    }

    /// Notes that other ranks can reach these bytes.
    pub fn expose(&self, start: usize, len: usize) {
        program::watch(start..start + len, Watched::Window);
    }

    /// Notes that the window is a symmetric heap.
    pub fn set_symmetric(&self) {
        self.open.lock().style = Style::Heap;
    }

    /// Notes the kind of epoch that has begun.
    pub(super) fn set_style(&self, new: Style) {
        let style = &mut self.open.lock().style;
        if !matches!(style, Style::Heap | Style::Rust) {
            *style = new;
        }
    }

    /// Has the calling thread's operations belong to this OpenSHMEM context from now on.
    pub fn set_context(&self, context: u64) {
        CONTEXT.set(context);
    }

    /// Checks an operation, and has `start` start it.
    ///
    /// # Safety
    /// If `start` succeeds, the buffers are readable until it returns.
    #[inline]
    pub unsafe fn perform(
        &self,
        Operation { target, effect, runs, buffers, blocks }: Operation,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let observed = (effect.fetches && effect.element.is_some()).then(|| runs.clone());
        let (serial, records) = self.announce(target, effect, runs, buffers)?;
        let just_this = |stage| Completion { serials: serial..serial + 1, context: None, stage };
        let lends = buffers.iter().flatten().any(|it| it.len() > ALWAYS_COPIED);
        // A result must be here before we note what it says or holds, and a source that is freed too
        // early must have been read.
        let flush =
            || if effect.fetches || lends { self.checker.endpoint.flush(target) } else { Ok(()) };
        let started = start().and_then(|()| flush());
        let mut open = self.open.lock();
        let loans = &mut open.targets.entry(target).or_default().loans;
        for (record, buffer) in records.into_iter().zip(buffers.into_iter().flatten()) {
            // SAFETY: passed on from the caller.
            let snapshot = (started.is_ok() && !blocks).then(|| unsafe { Snapshot::take(buffer) });
            loans.push(Loan { record, snapshot });
        }
        drop(open);
        if started.is_err() {
            return self.complete(target, just_this(Stage::Remote)).and(started);
        }
        observed.map_or(Ok(()), |runs| self.observe(target, runs, Some(serial)))?;
        if blocks { self.complete(target, just_this(Stage::Local)) } else { Ok(()) }
    }

    /// Returns the operation's serial, and a record for each of its buffers unless there are too many.
    fn announce(
        &self,
        target: Rank,
        effect: Effect,
        runs: Vec<Run>,
        buffers: OriginBuffers,
    ) -> Result<(u64, SmallVec<[Arc<Record>; 2]>)> {
        let (site, context, mut records) =
            (self.checker.state.sites.here(), CONTEXT.get(), SmallVec::new());
        let Open { next_serial, style, targets, .. } = &mut *self.open.lock();
        let (serial, style, state) = (*next_serial, *style, targets.entry(target).or_default());
        *next_serial += 1;
        state.has_fetch |= effect.fetches;
        if !state.contexts.contains(&context) {
            state.contexts.push(context);
        }
        let mut ledger = self.checker.settled();
        let Ledger { threads, shadow, .. } = &mut *ledger;
        let stamp = threads.current();
        for (buffer, writes) in buffers.into_iter().zip([false, true]) {
            let Some(buffer) = buffer.filter(|_| state.loans.len() < MOST_LOANS) else { continue };
            let operation =
                Some(OperationId { window: Arc::clone(&self.facts), serial, context, style });
            let (kind, effect) = (Kind::Buffer, Effect::plain(writes));
            let record =
                Record::new(Access { kind, effect, site, stamp: stamp.clone(), operation });
            if !writes {
                record.observed.set(stamp.at.echo());
            }
            for extent in Extent::of(buffer, buffer.len()) {
                program::watch(extent.hull(), Watched::Buffer);
                shadow.begin(&record, extent);
            }
            records.push(record);
        }
        let is_known = state.past.as_ref().is_some_and(|it| Arc::ptr_eq(it, &stamp.past));
        let past = (!is_known).then(|| Clock::clone(state.past.insert(Arc::clone(&stamp.past))));
        let at = stamp.advance();
        drop(ledger);
        let start =
            Start { window: self.facts.id, serial, context, style, effect, site, at, past, runs };
        self.checker.tell(target, start).map(|()| (serial, records))
    }

    /// Watches a source that the library has copied, and the program must still leave alone.
    ///
    /// # Safety
    /// It is readable.
    pub unsafe fn borrow(&self, target: Rank, source: Buffer) -> Result<()> {
        let (effect, runs, buffers) = (Effect::PUT, Vec::new(), [Some(source), None]);
        // SAFETY: passed on from the caller.
        unsafe {
            self.perform(Operation { target, effect, runs, buffers, blocks: false }, || Ok(()))
        }
    }

    /// Checks the update of a signal word.
    pub fn signal(&self, target: Rank, bytes: Run) -> Result<()> {
        self.announce(target, Effect::SIGNAL, vec![bytes], OriginBuffers::default())?;
        self.precede_signal(target, vec![bytes])
    }

    /// Notes that the writes to these bytes have landed once `target` sees the next signal.
    pub fn precede_signal(&self, target: Rank, runs: Vec<Run>) -> Result<()> {
        self.checker.tell(target, Announce { window: self.facts.id, runs })
    }

    /// Notes that the calling thread has seen what was written to these bytes of its own rank.
    pub fn note_seen(&self, bytes: Run) -> Result<()> {
        self.observe(self.checker.state.rank, vec![bytes], None)
    }

    fn observe(&self, target: Rank, runs: Vec<Run>, by: Option<u64>) -> Result<()> {
        let at = self.checker.settled().threads.current().at;
        let learned = self.checker.ask(target, Observe { window: self.facts.id, runs, at, by })?;
        self.checker.state.ledger().learn_from_flag(&learned);
        Ok(())
    }

    /// The local completion of all operations so far, for a request to [`Self::complete`] later.
    pub fn so_far(&self) -> Completion {
        Completion { serials: 0..self.open.lock().next_serial, ..Completion::LOCAL }
    }

    /// Comes before anything that could tell another rank of the completion.
    pub fn complete(&self, target: Rank, completion: Completion) -> Result<()> {
        self.complete_among(target..=target, completion)
    }

    /// [`Self::complete`] for every target.
    pub fn complete_all(&self, completion: Completion) -> Result<()> {
        self.complete_among(0..=Rank::MAX, completion)
    }

    fn complete_among(&self, ranks: RangeInclusive<Rank>, completion: Completion) -> Result<()> {
        let Open { targets, completions, .. } = &mut *self.open.lock();
        if program::has_threads() {
            let mut ledger = self.checker.settled();
            ledger.threads.current().acquire(completions.moments());
            completions.extend([ledger.threads.current().at]);
        }
        let mut busy = targets
            .range_mut(ranks)
            .filter(|(_, it)| !it.contexts.is_empty() || !it.loans.is_empty());
        busy.try_for_each(|(&target, state)| self.complete_at(target, state, completion.clone()))
    }

    fn complete_at(
        &self,
        target: Rank,
        state: &mut TargetState,
        completion: Completion,
    ) -> Result<()> {
        let (checker, stage) = (&self.checker, completion.stage);
        let mut ledger = checker.settled();
        let (now, mut changed) = (&*ledger.threads.current(), None);
        let is_over = |it: &mut Loan| {
            stage != Stage::Fenced
                && it.record.access.operation.iter().any(|id| completion.includes(id))
        };
        for Loan { record, snapshot } in state.loans.extract_if(.., is_over) {
            let was_free = record.observed.get().is_some_and(|echo| now.knows(echo));
            record.completed.set(now.at);
            changed = changed.or_else(|| {
                snapshot.filter(|it| !was_free && !it.is_intact()).map(|it| (record, it))
            });
        }
        let at = now.at;
        drop(ledger);
        if let Some((record, buffer)) = changed {
            checker.report(Finding::of_change(&record.access, &buffer, target, checker.here()));
        }
        let is_news =
            if stage == Stage::Local { state.has_fetch } else { !state.contexts.is_empty() };
        if completion.serials.end == u64::MAX && stage != Stage::Fenced {
            state.has_fetch &= completion.context.is_some();
            if stage == Stage::Remote {
                state.contexts.retain(|&it| completion.context.is_some_and(|only| only != it));
            }
        }
        let event = Complete { window: self.facts.id, completion, at };
        if is_news { checker.tell(target, event) } else { Ok(()) }
    }

    /// Compares a collective call on the window with those of its other ranks.
    pub fn enter(&self, what: &str, number: u64, group: &Group) -> Result<InCollective<'_>> {
        self.set_style(Style::Fence);
        let (series, groups) = (Series::window(self.facts.id), [Some(group), None]);
        self.checker.enter(CollectiveCall {
            series,
            number,
            groups,
            what: what.into(),
            root: None,
            share: None,
            blocks: true,
        })
    }
}

impl Drop for WindowCheck {
    fn drop(&mut self) {
        program::hand_over();
        let mut ledger = self.checker.state.ledger();
        let state = ledger.windows.remove(&self.facts.id);
        // Any thread may get the memory next.
        ledger.shadow.forget(self.memory.clone());
        // After a failure some operations are never completed, and their memory will hold other things.
        let theirs = state
            .iter()
            .flat_map(|it| it.origins.values())
            .flat_map(|it| it.pending.iter().flatten());
        let ours = self
            .open
            .get_mut()
            .targets
            .values()
            .flat_map(|it| &it.loans)
            .map(|it| it.record.clone());
        let now = ledger.threads.current().at;
        theirs
            .filter_map(Weak::upgrade)
            .chain(ours)
            .for_each(|record| _ = record.completed.set(now));
    }
}

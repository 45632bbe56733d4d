//! The target's side: what origins say of their operations.

use std::ops::Range;
use std::sync::Arc;

use farside_core::Rank;
use farside_core::datatype::Run;

use super::CheckerState;
use super::access::{Access, Effect, Kind, OperationId, Record, Style};
use super::clock::{Clock, Moment, Stamp};
use super::codec::{choice, record};
use super::extent::Extent;
use super::ledger::{Channel, Event, Ledger};

use super::query::Query;
use super::shadow::prune;
use super::site::SiteId;
use crate::name::WindowId;

impl Ledger {
    /// The addresses of a window's bytes.
    fn extents<'a>(
        &self,
        window: WindowId,
        runs: &'a [Run],
    ) -> impl Iterator<Item = Extent> + use<'a> {
        let base = self.windows.get(&window).map(|it| it.facts.base.unwrap_or(0));
        runs.iter().filter_map(move |&run| Extent::new(run, base?))
    }
}

record! {
    /// An operation is about to start.
    pub(super) struct Start {
        pub window: WindowId,
        pub serial: u64,
        pub context: u64,
        pub style: Style,
        pub effect: Effect,
        pub site: SiteId,
        pub at: Moment,
        /// The rest of its clock, unless that is as in the sender's last.
        pub past: Option<Clock>,
        pub runs: Vec<Run>,
    }
}

impl Event for Start {
    fn apply(self, ledger: &mut Ledger, origin: Rank) {
        let Self { window, serial, context, style, effect, site, at, past, runs } = self;
        let Some(state) = ledger.windows.get_mut(&window) else { return };
        let sender = state.origins.entry(origin).or_default();
        past.into_iter().for_each(|past| sender.past = past.into());
        let operation =
            Some(OperationId { window: Arc::clone(&state.facts), serial, context, style });
        let mut stamp = Stamp { at, past: Arc::clone(&sender.past) };
        if style == Style::Start
            && let Some(posted) = state.channels.get(&Channel::Exposure)
        {
            stamp.acquire(posted.moments());
            sender.past = Arc::clone(&stamp.past);
        }
        let record = Record::new(Access { kind: Kind::Operation, effect, site, stamp, operation });
        let pending = &mut sender.pending[usize::from(effect.fetches)];
        prune(pending, |it| it.strong_count() != 0);
        pending.push(Arc::downgrade(&record));
        ledger.extents(window, &runs).for_each(|extent| ledger.shadow.begin(&record, extent));
        if effect.writes && !ledger.sees_program() {
            // It may be a flag, which the program sees with a load.
            let thread = ledger.threads.current();
            thread.acquire(record.access.stamp.moments());
            ledger.shadow.observe_announced(&record.access, thread.at);
        }
    }
}

choice! {
    /// How far operations have come.
    pub(super) enum Stage {
        /// Their buffers are free, and so those that fetch are over.
        Local,
        Remote,
        /// Later writes to the same rank land after those that fetch nothing.
        Fenced,
    }
}

record! {
    /// Some of an origin's operations on a window have reached a stage.
    #[derive(Clone)]
    pub(crate) struct Completion {
        pub(super) serials: Range<u64>,
        /// Whose, if not those of all contexts.
        pub(super) context: Option<u64>,
        pub(super) stage: Stage,
    }
}

impl Completion {
    pub const LOCAL: Self = Self { serials: 0..u64::MAX, context: None, stage: Stage::Local };
    pub const REMOTE: Self = Self { stage: Stage::Remote, ..Self::LOCAL };
    pub const FENCED: Self = Self { stage: Stage::Fenced, ..Self::LOCAL };

    pub fn in_context(self, context: u64) -> Self {
        Self { context: Some(context), ..self }
    }

    pub(super) fn includes(&self, id: &OperationId) -> bool {
        self.serials.contains(&id.serial) && self.context.is_none_or(|it| it == id.context)
    }
}

record! {
    pub(super) struct Complete {
        pub window: WindowId,
        pub completion: Completion,
        pub at: Moment,
    }
}

impl Event for Complete {
    fn apply(self, Ledger { windows, shadow, .. }: &mut Ledger, origin: Rank) {
        let Self { window, completion, at } = self;
        let Some(sender) = windows.get_mut(&window).and_then(|it| it.origins.get_mut(&origin))
        else {
            return;
        };
        let is_included =
            |it: &Arc<Record>| it.access.operation.iter().any(|id| completion.includes(id));
        if completion.stage == Stage::Fenced {
            let writes =
                sender.pending[0].iter().rev().filter_map(|it| it.upgrade()).filter(is_included);
            for write in writes.take_while(|it| it.fenced.get().is_none()) {
                shadow.announce(Arc::downgrade(&write), write.fenced.set(at));
            }
            return;
        }
        for pending in &mut sender.pending[usize::from(completion.stage == Stage::Local)..] {
            pending.retain(|record| {
                let Some(record) = record.upgrade() else { return false };
                is_included(&record).then(|| record.completed.set(at)).is_none()
            });
        }
    }
}

record! {
    /// The sender's writes to these bytes have landed once its next signal is seen.
    pub(super) struct Announce {
        pub window: WindowId,
        pub runs: Vec<Run>,
    }
}

impl Event for Announce {
    fn apply(self, ledger: &mut Ledger, origin: Rank) {
        let all =
            ledger.extents(self.window, &self.runs).flat_map(|it| ledger.shadow.writes_to(it));
        let theirs = all.map(|(_, it)| it).filter(|it| it.access.stamp.at.rank() == origin);
        for write in Vec::from_iter(theirs.cloned()) {
            match ledger.sees_program() {
                true => ledger.shadow.announce(Arc::downgrade(&write), write.access.stamp.at),
                false => _ = write.observed.set(ledger.threads.current().at),
            }
        }
    }
}

record! {
    /// The sender has seen what was written to these bytes. The answer is what that tells it.
    pub(super) struct Observe {
        pub window: WindowId,
        pub runs: Vec<Run>,
        pub at: Moment,
        /// The sender's operation that did the looking, if one did.
        pub by: Option<u64>,
    }
}

impl Query for Observe {
    type Answer = Clock;

    fn answer(self, state: &CheckerState, asker: Rank) -> Clock {
        let (Self { window, runs, at, by }, mut ledger) = (self, state.ledger());
        let is_other = |write: &Access, _| {
            let id = write.operation.as_ref().filter(|id| id.window.id == window);
            write.stamp.at.rank() != asker || id.is_none_or(|id| Some(id.serial) != by)
        };
        let mut learned = Clock::default();
        ledger
            .extents(window, &runs)
            .for_each(|it| ledger.shadow.observe(it, at, is_other, &mut learned));
        if !ledger.sees_program() && asker != ledger.rank {
            // The program may have stored a flag there.
            learned.extend(ledger.threads.current().release().moments());
        }
        learned
    }
}

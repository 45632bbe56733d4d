//! `FARSIDE_STATS` and `FARSIDE_TRACE`: what one rank has done, and how long it took.
//!
//! Each rank keeps counters and a timeline, both of bounded size. At the end of the job the layer
//! above brings them to rank 0.

mod path;
mod table;
mod timeline;
mod total;

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use farside_core::arch::thread_token;
use farside_core::{Rank, Result, error, host};
use farside_fabrics::Job;
use parking_lot::Mutex;

use crate::name::{WindowId, WindowName};
pub(crate) use path::{Path, Taken};
use table::Counters;
pub use table::Table;
use timeline::Slice;
pub use timeline::{Timeline, TraceWriter};
pub use total::Activity;

/// Windows, or kinds of wait, beyond this many share one name.
const MOST_NAMES: usize = 4096;
/// Stands for those windows. No real one has this id.
const OTHER_WINDOWS: WindowId = 0;

/// One rank's records.
pub struct Recorder {
    /// Times count from here.
    origin: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    labels: BTreeMap<WindowId, Label>,
    calls: BTreeMap<CallKey, Counters>,
    /// All waits for other ranks, in a window's calls or not.
    waits: Counters,
    timeline: Option<Timeline>,
    /// On rank 0, where the trace will go.
    file: Option<File>,
}

/// What a window is called.
struct Label {
    /// As in messages, with the user's name escaped.
    printed: String,
    /// The user's name as it is, if there is one.
    exact: String,
}

impl Label {
    fn new(printed: String, name: String) -> Self {
        Self { exact: if name.is_empty() { printed.clone() } else { name }, printed }
    }

    fn of(window: &WindowName) -> Self {
        let printed = window.to_string();
        Self::new(printed, window.given.lock().clone())
    }
}

/// One kind of call on one window.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CallKey {
    window: WindowId,
    call: &'static str,
    /// `None` for a synchronisation.
    path: Option<Path>,
}

/// What a rank has to report at the end.
pub struct Records {
    /// Its share of the job's statistics.
    pub table: Table,
    /// If there is a trace.
    pub timeline: Option<Timeline>,
    /// If there is a trace, and this is rank 0.
    pub file: Option<File>,
}

impl Recorder {
    /// `None` unless the settings ask for records.
    pub(crate) fn new(job: &Job) -> Result<Option<Self>> {
        let (stats, trace) = (job.settings.stats, job.settings.trace.as_deref());
        // Now, so that a bad path costs no run. What the file holds stays until there is a trace.
        let open = |path| {
            let file = File::options().write(true).create(true).truncate(false).open(path);
            file.map_err(|cause| {
                error!(Arg, "FARSIDE_TRACE is `{path}`, which cannot be written: {cause}")
            })
        };
        let file = trace.filter(|_| job.rank == 0).map(open).transpose()?;
        let state =
            State { timeline: trace.map(|_| Timeline::default()), file, ..State::default() };
        Ok((stats || trace.is_some()).then(|| Self { origin: host::now(), state: state.into() }))
    }

    /// The time on the clock of this rank's records.
    pub fn now(&self) -> Duration {
        host::now() - self.origin
    }

    /// Hands over all that has been recorded. `network` names the fabric between nodes.
    pub fn close(&self, network: &str) -> Records {
        let State { labels, calls, waits, mut timeline, file } =
            std::mem::take(&mut *self.state.lock());
        let mut table = Table::default();
        for (CallKey { window, call, path }, counters) in calls {
            table.add(
                &labels[&window].printed,
                call,
                path.map(|it| it.describe(network)).unwrap_or_default(),
                counters,
            );
        }
        table.add_waits(waits);
        if let Some(timeline) = &mut timeline {
            (timeline.labels, timeline.network) = (labels, network.into());
        }
        Records { table, timeline, file }
    }

    /// Starts to time a call on `window`.
    pub(crate) fn time<'a>(
        &'a self,
        window: &'a WindowName,
        call: &'static str,
        target: Option<Rank>,
    ) -> Timer<'a> {
        Timer { recorder: self, window, call, target, began: self.now() }
    }

    /// Follows a change of the window's name.
    pub(crate) fn relabel(&self, window: &WindowName) {
        let mut state = self.state.lock();
        state.labels.entry(window.id).and_modify(|it| *it = Label::of(window));
    }

    /// Records a wait for another rank that has just ended.
    pub(crate) fn note_wait(&self, what: String, since: Duration) {
        let began = since - self.origin;
        let time = self.now() - began;
        let mut state = self.state.lock();
        state.waits += Counters { calls: 1, bytes: 0, time };
        if let Some(timeline) = &mut state.timeline {
            timeline.add_wait(Slice { began, time, thread: thread_token() }, what);
        }
    }

    fn note(&self, timer: &Timer, path: Option<Path>, bytes: usize) {
        let Timer { window, call, target, began, .. } = *timer;
        let time = self.now() - began;
        let mut state = self.state.lock();
        let key = CallKey { window: state.id_for(window), call, path };
        *state.calls.entry(key).or_default() += Counters { calls: 1, bytes: bytes as u64, time };
        if let Some(timeline) = &mut state.timeline {
            let slice = Slice { began, time, thread: thread_token() };
            timeline.add_call(slice, key, target, bytes);
        }
    }
}

impl State {
    /// The id under which the window's calls are counted.
    fn id_for(&mut self, window: &WindowName) -> WindowId {
        let id = window.id;
        if self.labels.len() >= MOST_NAMES && !self.labels.contains_key(&id) {
            self.labels
                .entry(OTHER_WINDOWS)
                .or_insert_with(|| Label::new("other windows".into(), String::new()));
            return OTHER_WINDOWS;
        }
        self.labels.entry(id).or_insert_with(|| Label::of(window));
        id
    }
}

/// A call on a window that is under way. Dropping it records it as a synchronisation.
pub(crate) struct Timer<'a> {
    recorder: &'a Recorder,
    window: &'a WindowName,
    call: &'static str,
    /// In the job's numbering.
    target: Option<Rank>,
    began: Duration,
}

impl Timer<'_> {
    /// Records it as an operation instead, unless it was refused.
    #[cold]
    pub(crate) fn finish_operation(self, was_accepted: bool, path: Option<Path>, bytes: usize) {
        let timer = std::mem::ManuallyDrop::new(self);
        if was_accepted {
            timer.recorder.note(&timer, path, bytes);
        }
    }
}

impl Drop for Timer<'_> {
    #[cold]
    fn drop(&mut self) {
        self.recorder.note(self, None, 0);
    }
}

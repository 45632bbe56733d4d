//! `FARSIDE_STATS` and `FARSIDE_TRACE`: what one rank has done, and how long it took.
//!
//! Each rank keeps tallies and a timeline, both of bounded size. At the end of the job the layer
//! above brings them to rank 0.

mod path;
mod table;
mod timeline;

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use farside_core::arch::thread_token;
use farside_core::{Rank, Result, error, host};
use farside_fabrics::Job;
use parking_lot::Mutex;

use crate::check::Effect;
use crate::directory::WindowId;
use crate::{Action, Place, Window};
use path::Path;
pub use table::Table;
use table::Tally;
use timeline::Slice;
pub use timeline::{Timeline, TraceWriter};

/// Windows, or kinds of wait, beyond this many share one name.
const MOST_NAMES: usize = 4096;
/// Stands for those windows. No real one has this id.
const OTHER_WINDOWS: WindowId = 0;

/// One rank's records.
pub struct Recorder {
    /// Times count from here.
    origin: Duration,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    labels: BTreeMap<WindowId, Label>,
    tallies: BTreeMap<Deed, Tally>,
    /// All waits for other ranks, in a window's calls or not.
    waits: Tally,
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

    fn of(window: &Window) -> Self {
        Self::new(window.to_string(), window.name())
    }
}

/// One kind of call on one window.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Deed {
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
        let books =
            Books { timeline: trace.map(|_| Timeline::default()), file, ..Books::default() };
        Ok((stats || trace.is_some()).then(|| Self { origin: host::now(), books: books.into() }))
    }

    /// The time on the clock of this rank's records.
    pub fn now(&self) -> Duration {
        host::now() - self.origin
    }

    /// Hands over all that has been recorded. `network` names the fabric between nodes.
    pub fn close(&self, network: &str) -> Records {
        let Books { labels, tallies, waits, mut timeline, file } =
            std::mem::take(&mut *self.books.lock());
        let mut table = Table::default();
        for (Deed { window, call, path }, tally) in tallies {
            table.add(
                &labels[&window].printed,
                call,
                path.map(|it| it.spell(network)).unwrap_or_default(),
                tally,
            );
        }
        table.add_waits(waits);
        if let Some(timeline) = &mut timeline {
            (timeline.labels, timeline.network) = (labels, network.into());
        }
        Records { table, timeline, file }
    }

    /// Follows a change of the window's name.
    pub(crate) fn relabel(&self, window: &Window) {
        let mut books = self.books.lock();
        books.labels.entry(window.served.card.window).and_modify(|it| *it = Label::of(window));
    }

    /// Records a wait for another rank that has just ended.
    pub(crate) fn note_wait(&self, what: String, since: Duration) {
        let began = since - self.origin;
        let time = self.now() - began;
        let mut books = self.books.lock();
        books.waits += Tally { calls: 1, bytes: 0, time };
        if let Some(timeline) = &mut books.timeline {
            timeline.add_wait(Slice { began, time, thread: thread_token() }, what);
        }
    }

    fn note(&self, timer: &Timer, path: Option<Path>, bytes: usize) {
        let Timer { window, call, target, began, .. } = *timer;
        let time = self.now() - began;
        let mut books = self.books.lock();
        let deed = Deed { window: books.admit(window), call, path };
        *books.tallies.entry(deed).or_default() += Tally { calls: 1, bytes: bytes as u64, time };
        if let Some(timeline) = &mut books.timeline {
            let slice = Slice { began, time, thread: thread_token() };
            timeline.add_call(slice, deed, target, bytes);
        }
    }
}

impl Books {
    /// The id under which the window's calls are booked.
    fn admit(&mut self, window: &Window) -> WindowId {
        let id = window.served.card.window;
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

/// A call on a window that is under way.
struct Timer<'a> {
    recorder: &'a Recorder,
    window: &'a Window,
    call: &'static str,
    /// In the job's numbering.
    target: Option<Rank>,
    began: Duration,
}

/// A synchronisation that is under way. Dropping it records it.
pub(crate) struct Timed<'a>(Timer<'a>);

impl Drop for Timed<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.recorder.note(&self.0, None, 0);
    }
}

/// An operation, as far as its route depends on it.
#[derive(Clone, Copy)]
pub(crate) struct Traffic<'a> {
    pub call: &'static str,
    pub place: Place<'a>,
    pub bytes: usize,
    /// `None` unless it is atomic.
    pub action: Option<Action>,
}

impl<'a> Traffic<'a> {
    /// Names the call after what it does.
    pub fn new(effect: Effect, action: Option<Action>, place: Place<'a>, bytes: usize) -> Self {
        let call = match (action, effect.writes, effect.fetches) {
            (None, true, _) => "put",
            (None, false, _) => "get",
            (Some(Action::CompareSwap), ..) => "compare and swap",
            (Some(_), _, true) => "fetching atomic",
            (Some(_), _, false) => "accumulate",
        };
        Self { call, place, bytes, action }
    }
}

impl Window {
    /// Records a synchronisation, from now until the result is dropped.
    #[inline(always)]
    pub(crate) fn time(&self, call: &'static str, target: Option<Rank>) -> Option<Timed<'_>> {
        if self.observed { self.timer(call, target).map(Timed) } else { None }
    }

    /// Has `perform` carry out an operation, and records it if it succeeds.
    pub(crate) fn record(
        &self,
        traffic: Traffic,
        perform: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(timer) = self.timer(traffic.call, Some(traffic.place.rank)) else {
            return perform();
        };
        perform()?;
        timer.recorder.note(&timer, self.path_of(traffic), traffic.bytes);
        Ok(())
    }

    #[cold]
    fn timer(&self, call: &'static str, target: Option<Rank>) -> Option<Timer<'_>> {
        let (recorder, group) = (self.runtime.recorder()?, self.group());
        let target = target.filter(|&rank| rank < group.size()).map(|rank| group.job_rank(rank));
        Some(Timer { recorder, window: self, call, target, began: recorder.now() })
    }
}

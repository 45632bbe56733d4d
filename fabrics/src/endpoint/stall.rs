//! Telling the user what a long wait is for.
//!
//! A wait looks at the clock only once it sleeps or has turned thousands of times, and describes
//! itself only when the stall time is half over. Nothing here ends a wait.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use farside_core::words::{self, Ranks};
use farside_core::{Rank, host};

use super::Endpoint;
use super::roll_call::{Question, RollCall};

/// What a wait is for.
pub struct Stall {
    what: String,
    roll_call: Option<RollCall>,
}

impl Stall {
    /// `what` completes "rank 1 has waited 60 s for". It names ranks as the job numbers them.
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), roll_call: None }
    }

    /// Has the agents of `ranks` asked whether they hold the wait up. Those that do are named as
    /// the subject of `verb`, which is given in the singular and the plural.
    pub fn asking(
        self,
        ranks: impl IntoIterator<Item = Rank>,
        question: Question,
        verb: [&'static str; 2],
    ) -> Self {
        let mut hasher = DefaultHasher::new();
        (&self.what, question).hash(&mut hasher);
        let ranks = ranks.into_iter().collect();
        Self {
            roll_call: Some(RollCall { ranks, question, notice: hasher.finish(), verb }),
            ..self
        }
    }
}

/// Is told what a wait was for and when it began, as it ends.
type Timekeeper = Box<dyn Fn(String, Duration) + Send + Sync>;

#[derive(Default)]
pub(super) struct Stalls {
    /// How many of this rank's waits have stalled. Relaxed: it only spaces out messages.
    count: AtomicU32,
    timekeeper: OnceLock<Timekeeper>,
}

impl Stalls {
    /// After this many, each doubles the stall time: a program with long phases is not at fault.
    const AT_THE_SET_TIME: u32 = 4;

    fn stretch(&self, time: Duration) -> Duration {
        let doublings =
            (self.count.load(Ordering::Relaxed) + 1).saturating_sub(Self::AT_THE_SET_TIME);
        time.saturating_mul(1 << doublings.min(30))
    }
}

/// The clock of one wait that has become long.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    since: Duration,
    /// How long the wait will have lasted when it is next reported.
    due: Duration,
    is_described: bool,
    is_reported: bool,
    /// What it has put up for other ranks' roll calls to find.
    pub(super) notice: Option<u64>,
}

/// What a timed wait is for, and when it began.
pub(super) struct Timing(String, Duration);

impl Endpoint {
    /// Tells `timekeeper` of each wait for another rank that is not over at once: what it was for,
    /// and when it began.
    pub fn time_waits(&self, timekeeper: impl Fn(String, Duration) + Send + Sync + 'static) {
        assert!(self.stalls.timekeeper.set(Box::new(timekeeper)).is_ok(), "waits are timed once");
    }

    #[cold]
    pub(super) fn start_timing(&self, describe: &dyn Fn() -> Stall) -> Option<Box<Timing>> {
        let began = self.stalls.timekeeper.get().map(|_| host::now())?;
        Some(Box::new(Timing(describe().what, began)))
    }

    #[cold]
    pub(super) fn stop_timing(&self, Timing(what, began): Timing) {
        self.stalls.timekeeper.get().inspect(|tell| tell(what, began));
    }

    /// Looks at the clock, and reports the wait if it is time to.
    #[cold]
    pub(super) fn keep_watch(&self, watch: &mut Option<Watch>, describe: &dyn Fn() -> Stall) {
        let Some(time) = self.job.settings.stall_warning.0 else { return };
        let now = host::now();
        let watch = watch.get_or_insert_with(|| Watch {
            since: now,
            due: self.stalls.stretch(time),
            is_described: false,
            is_reported: false,
            notice: None,
        });
        let waited = now - watch.since;
        // Early, so that ranks which began to wait together find each other.
        if waited >= watch.due / 2 && !std::mem::replace(&mut watch.is_described, true) {
            watch.notice = describe().roll_call.map(|call| self.inquiries.put_up(call.notice));
        }
        if waited >= watch.due {
            watch.due = waited.saturating_mul(4);
            if !std::mem::replace(&mut watch.is_reported, true) {
                self.stalls.count.fetch_add(1, Ordering::Relaxed);
            }
            self.report(describe(), waited);
        }
    }

    fn report(&self, Stall { what, roll_call }: Stall, waited: Duration) {
        let findings = roll_call.map_or(Some(Vec::new()), |call| self.call_roll(call));
        let Some(findings) = findings else { return };
        let (rank, waited) = (self.job.rank, words::time(waited));
        let colon = if findings.is_empty() { "" } else { ": " };
        crate::say(&format!(
            "rank {rank} has waited {waited} for {what}{colon}{}",
            findings.join("; ")
        ));
    }

    /// Describes a wait for operations whose targets the caller does not know.
    pub(super) fn awaited_operations(&self) -> Stall {
        let owing = self.correspondents.iter().filter(|(_, it)| it.awaits_reply());
        match Ranks::from_iter(owing.map(|(peer, _)| peer)) {
            nobody if nobody.is_empty() => Stall::new("the fabric to complete an operation"),
            ranks => Stall::new(format!("a reply from {ranks}")),
        }
    }
}

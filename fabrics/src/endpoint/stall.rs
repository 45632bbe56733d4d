//! Telling the user what a long wait is for.
//!
//! A wait looks at the clock only once it sleeps or has turned thousands of times, and describes
//! itself only when the stall time is half over. Nothing here ends a wait.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use farside_core::{Rank, host, words};

use super::Endpoint;
use super::stall_query::{Question, StallQueries, StallQuery};

/// What a wait is for.
pub struct Stall {
    what: String,
    query: Option<StallQuery>,
    cause: Cause,
}

/// Who can end a wait.
pub enum Cause {
    /// Any rank may.
    Unknown,
    /// This one.
    Rank(Rank),
    /// Those of these ranks that say yes to the question.
    Among(Vec<Rank>, Question),
    /// A process that is not of this job.
    OtherJob,
}

impl Stall {
    /// `what` completes "rank 1 has waited 60 s for". It names ranks as the job numbers them.
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), query: None, cause: Cause::Unknown }
    }

    /// Says who can end it, where no rank needs asking.
    pub fn by(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// What it is for, and who can end it.
    pub fn into_parts(self) -> (String, Cause) {
        (self.what, self.query.map_or(self.cause, |it| Cause::Among(it.ranks, it.question)))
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
        Self { query: Some(StallQuery { ranks, question, wait_id: hasher.finish(), verb }), ..self }
    }
}

/// Is told what a wait was for and when it began, as it ends.
type Observer = Box<dyn Fn(String, Duration) + Send + Sync>;

#[derive(Default)]
pub(super) struct Stalls {
    /// How many of this rank's waits have stalled. Relaxed: it only spaces out messages.
    count: AtomicU32,
    observer: OnceLock<Observer>,
    pub(super) queries: StallQueries,
}

/// The clock of one wait that has become long.
#[derive(Clone, Copy)]
pub(super) struct StallTimer {
    since: Duration,
    /// How long the wait will have lasted when it is next reported.
    due: Duration,
    is_described: bool,
    is_reported: bool,
    /// Its id, once the queries of other ranks can find it.
    pub(super) wait_id: Option<u64>,
}

/// What a timed wait is for, and when it began.
pub(super) struct Timing(String, Duration);

impl Stalls {
    /// After this many, each doubles the stall time: a program with long phases is not at fault.
    const AT_THE_SET_TIME: u32 = 4;

    pub(super) fn observe(&self, observer: Observer) {
        assert!(self.observer.set(observer).is_ok(), "waits have one observer");
    }

    #[cold]
    pub(super) fn start_timing(&self, describe: &dyn Fn() -> Stall) -> Option<Box<Timing>> {
        let began = self.observer.get().map(|_| host::now())?;
        Some(Box::new(Timing(describe().what, began)))
    }

    #[cold]
    pub(super) fn stop_timing(&self, Timing(what, began): Timing) {
        self.observer.get().inspect(|tell| tell(what, began));
    }

    /// Looks at the clock, and reports the wait if it is time to.
    #[cold]
    pub(super) fn check(
        &self,
        endpoint: &Endpoint,
        timer: &mut Option<StallTimer>,
        describe: &dyn Fn() -> Stall,
    ) {
        let Some(time) = endpoint.job().settings.stall_warning.0 else { return };
        let now = host::now();
        let timer = timer.get_or_insert_with(|| StallTimer {
            since: now,
            due: self.stretch(time),
            is_described: false,
            is_reported: false,
            wait_id: None,
        });
        let waited = now - timer.since;
        // Early, so that ranks which began to wait together find each other.
        if waited >= timer.due / 2 && !std::mem::replace(&mut timer.is_described, true) {
            timer.wait_id = describe().query.map(|query| self.queries.add_stalled(query.wait_id));
        }
        if waited >= timer.due {
            timer.due = waited.saturating_mul(4);
            if !std::mem::replace(&mut timer.is_reported, true) {
                self.count.fetch_add(1, Ordering::Relaxed);
            }
            self.report(endpoint, describe(), waited);
        }
    }

    fn stretch(&self, time: Duration) -> Duration {
        let doublings =
            (self.count.load(Ordering::Relaxed) + 1).saturating_sub(Self::AT_THE_SET_TIME);
        time.saturating_mul(1 << doublings.min(30))
    }

    fn report(&self, endpoint: &Endpoint, Stall { what, query, .. }: Stall, waited: Duration) {
        let findings = query.map_or(Some(Vec::new()), |query| self.queries.run(endpoint, query));
        let Some(findings) = findings else { return };
        let (rank, waited) = (endpoint.job().rank, words::time(waited));
        let colon = if findings.is_empty() { "" } else { ": " };
        crate::say(&format!(
            "rank {rank} has waited {waited} for {what}{colon}{}",
            findings.join("; ")
        ));
    }
}

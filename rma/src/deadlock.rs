//! Finding out that no rank of the job will ever go on.
//!
//! A rank is *blocked* if each of its threads has been in one wait of the library for some seconds,
//! with no message under way, or sleeps until another thread wakes it. If all ranks are blocked at
//! once, none can end another's wait. Only a wait that has cause for doubt asks.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use farside_core::{Rank, host};
use farside_fabrics::endpoint::{Endpoint, LongWaits, Question, StallHandler};

/// The subject is the rank that asks, and the detail a time in milliseconds.
const BLOCKED: [u8; 8] = *b"blocked ";
/// Longer than any wait that ends by the clock.
pub(crate) const LEAST_TIME: Duration = Duration::from_secs(3);
/// The time between two rounds of questions.
const INTERVAL: Duration = Duration::from_millis(250);
/// Threads are sampled, so one round could catch a busy one between two tasks.
const ROUNDS: usize = 3;

/// Some of this process's threads, by their ids.
#[derive(Clone, Default)]
pub struct Threads(BTreeSet<String>);

impl Threads {
    /// Those that run now.
    pub fn all() -> Self {
        Self(host::thread_ids().collect())
    }

    /// The calling one.
    pub fn caller() -> Self {
        Self([rustix::thread::gettid().as_raw_nonzero().to_string()].into())
    }

    /// Those that are not among the `others`.
    pub fn without(self, others: &Self) -> Self {
        Self(&self.0 - &others.0)
    }

    /// How many may go on by themselves: all but those in a futex wait with no time limit.
    fn count_active(&self) -> usize {
        let is_parked = |id: &&String| {
            let call = fs::read_to_string(format!("/proc/self/task/{id}/syscall"));
            let words = Vec::from_iter(call.iter().flat_map(|call| call.split(' ')));
            matches!(words[..], [number, _, _, _, "0x0", ..] if number.parse() == Ok(libc::SYS_futex))
        };
        self.0.len() - self.0.iter().filter(is_parked).count()
    }
}

/// Tells other ranks whether this one is blocked.
pub struct Deadlocks {
    rank: Rank,
    waits: Arc<LongWaits>,
    library_threads: Threads,
    /// How many [`Watch`]es this rank has. Relaxed: it only spares questions.
    watches: AtomicUsize,
}

impl Deadlocks {
    /// `is_busy` says whether a message is under way.
    pub fn new(
        endpoint: &Endpoint,
        library_threads: Threads,
        is_busy: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (rank, waits) = (endpoint.job().rank, Arc::clone(endpoint.long_waits()));
        waits.watch(is_busy);
        let deadlocks = Arc::new(Self { rank, waits, library_threads, watches: 0.into() });
        endpoint.add_stall_handler(deadlocks.clone());
        deadlocks
    }
}

impl StallHandler for Deadlocks {
    fn holds_up(&self, Question { topic, subject, detail }: Question) -> bool {
        // Of several ranks that watch, only the lowest gets as far as asking everyone.
        let takes_over = subject as Rank > self.rank && self.watches.load(Ordering::Relaxed) != 0;
        if topic != BLOCKED || takes_over {
            return false;
        }
        self.waits.unchanged_for(Duration::from_millis(detail)).is_some_and(|waits| {
            let threads = Threads::all().without(&self.library_threads);
            !threads.0.is_empty() && threads.count_active() <= waits
        })
    }
}

/// One wait's lookout for a deadlock.
pub struct Watch {
    deadlocks: Arc<Deadlocks>,
    next_round: Duration,
    /// How many rounds in a row have found every rank blocked, and when the first began.
    findings: Option<(usize, Duration)>,
}

impl Watch {
    /// Other ranks leave the asking to the lowest that has one.
    pub fn new(deadlocks: &Arc<Deadlocks>) -> Self {
        deadlocks.watches.fetch_add(1, Ordering::Relaxed);
        Self { deadlocks: Arc::clone(deadlocks), next_round: Duration::ZERO, findings: None }
    }
    /// Whether every rank is known to be blocked. Call it now and then from within the wait.
    pub fn is_deadlocked(&mut self, endpoint: &Endpoint) -> bool {
        let now = host::now();
        if now < self.next_round {
            return false;
        }
        let (job, (rounds, first)) = (endpoint.job(), self.findings.unwrap_or((0, now)));
        // Reaching back before the first round shows that all were blocked at the same time.
        let detail = (LEAST_TIME + (now - first)).as_millis() as u64;
        let question = Question { topic: BLOCKED, subject: job.rank as u64, detail };
        let ranks = (0..=job.rank).rev().chain(job.rank + 1..job.size);
        self.findings = endpoint.all_hold_up(ranks, question).then_some((rounds + 1, first));
        self.next_round = host::now() + INTERVAL;
        self.findings.is_some_and(|(rounds, _)| rounds >= ROUNDS)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.deadlocks.watches.fetch_sub(1, Ordering::Relaxed);
    }
}

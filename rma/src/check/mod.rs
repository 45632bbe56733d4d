//! `FARSIDE_CHECK`: finds races on memory, mismatched messages and collectives, and deadlocks.
//!
//! Each thread has a vector [`clock`], which travels with whatever orders it with another. Before an
//! [`operation`] starts, its origin describes it to the [`target`]. A rank's [`shadow`] compares those
//! with each other, with its own operations' buffers and [`messages`], and with the loads and stores of
//! an instrumented [`program`].
//!
//! What a rank tells another is on record there before any rank can learn that it happened. Wherever it
//! cannot tell, the checker assumes order.

mod access;
mod buffer;
mod calls;
mod clock;
mod codec;
mod collective;
mod deadlock;
mod extent;
mod finding;
mod frames;
mod ledger;
mod log;
mod mapped;
mod messages;
mod operation;
mod order;
pub mod program;
mod protocol;
mod python;
mod query;
mod shadow;
mod signature;
mod site;
mod stack;
mod target;
mod threads;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use farside_core::progress::Hook;
use farside_core::{Lock, Rank, Result, host};
use farside_fabrics::endpoint::Endpoint;
use parking_lot::Mutex;

pub(crate) use access::Effect;
pub(crate) use buffer::OriginBuffers;
use codec::record;
use collective::Collectives;
pub use collective::{CollectiveCall, InCollective, Series};
pub(crate) use extent::runs;
use finding::{Finding, Line};
pub(crate) use ledger::Channel;
use ledger::{Held, Ledger};
pub(crate) use log::Log;
pub use messages::{InMessaging, Receipt};
pub(crate) use operation::{Operation, WindowCheck};
use protocol::PartialQuery;
use query::Query;
use site::Sites;
pub(crate) use target::Completion;

use crate::deadlock::{Deadlocks, Watch};

/// How often a rank that waits looks into its log. Each look costs the senders a cache miss.
const LOOK_EVERY: Duration = Duration::from_micros(50);
/// How long a rank holds its finding back, so that the rank that found one first can end the job.
const REPORT_DELAY: Duration = Duration::from_secs(60);
/// The same if rank 0 cannot be asked. It has most likely reported, and the job is ending.
const TEARDOWN: Duration = Duration::from_secs(5);

/// One rank's checker.
pub struct Checker {
    endpoint: Arc<Endpoint>,
    pub(crate) state: Arc<CheckerState>,
    /// Held for a whole query, which may take several requests.
    asking: Lock<()>,
    /// Where each rank's [`Log`] is in its bootstrap segment.
    log_offset: usize,
    last_look: Mutex<Duration>,
    deadlocks: OnceLock<Arc<Deadlocks>>,
    watch: Lock<Option<Watch>>,
}

/// What answers to queries read and write. None of its locks is held across a query.
pub(crate) struct CheckerState {
    rank: Rank,
    /// The address of this rank's [`Log`].
    log: usize,
    ledger: Mutex<Ledger>,
    collectives: Mutex<Collectives>,
    wait: Mutex<Option<deadlock::Wait>>,
    sites: Sites,
    partial_queries: Mutex<BTreeMap<Rank, PartialQuery>>,
    /// On rank 0, whether any rank has begun a report.
    reported: AtomicBool,
}

impl CheckerState {
    fn log(&self) -> &Log {
        // SAFETY: the segment starts as zeros, and its endpoint outlives every use of the state.
        unsafe { &*std::ptr::with_exposed_provenance(self.log) }
    }

    /// With every event that has been left for it.
    fn ledger(&self) -> Held<'_> {
        let mut ledger = Held::new(self.ledger.lock());
        if self.log().len() != 0 {
            // SAFETY: the log is ours, and the ledger's lock keeps our other threads away.
            let events = unsafe { self.log().take() };
            // Their senders run this build.
            _ = protocol::apply_all(&mut ledger, &events);
        }
        ledger
    }
}

impl Checker {
    /// Every rank's bootstrap segment has room for a [`Log`] at `log_offset`, which is aligned.
    pub(crate) fn new(endpoint: &Arc<Endpoint>, log_offset: usize) -> Arc<Self> {
        let (rank, log) =
            (endpoint.job().rank, endpoint.bootstrap().expose_provenance() + log_offset);
        let ledger = Mutex::new(Ledger::new(rank, program::is_attached()));
        let (collectives, wait, sites, partial_queries, reported) = Default::default();
        let state = Arc::new(CheckerState {
            rank,
            log,
            ledger,
            collectives,
            wait,
            sites,
            partial_queries,
            reported,
        });
        if program::is_attached() {
            // The hooks run until the process ends.
            std::mem::forget(Arc::clone(endpoint));
            program::connect(&state);
        }
        let (endpoint, (asking, last_look, deadlocks, watch)) =
            (Arc::clone(endpoint), Default::default());
        let checker =
            Arc::new(Self { endpoint, state, asking, log_offset, last_look, deadlocks, watch });
        checker.endpoint.hooks().register(Arc::downgrade(&checker) as Weak<dyn Hook>);
        checker
    }

    /// That of a neighbour.
    fn log_of(&self, rank: Rank) -> Result<Option<&Log>> {
        let segment = self.endpoint.bootstrap_of(rank)?.mapped();
        // SAFETY: as for our own, and the mapping lasts as long as the endpoint.
        Ok(segment.map(|start| unsafe { &*start.add(self.log_offset).cast() }))
    }

    /// The ledger, with all that the calling thread has done. If that holds a finding, the job ends.
    fn settled(&self) -> Held<'_> {
        program::hand_over();
        let mut ledger = self.state.ledger();
        let Some(finding) = ledger.take_finding() else { return ledger };
        drop(ledger);
        self.report(finding)
    }

    /// Comes before the library takes back memory that the program has allocated from it.
    #[cold]
    pub fn will_free(&self, start: usize, len: usize) {
        let site = self.here();
        self.settled().free(start, len, site);
    }

    /// Prints a finding and ends the job.
    #[cold]
    fn report(&self, Finding { headline, lines, advice }: Finding) -> ! {
        let line = |Line { text, rank, site }| format!("\n  {text}{}", self.describe(rank, site));
        let mut text = headline + &String::from_iter(lines.into_iter().map(line));
        if !advice.is_empty() {
            text += &format!("\n  {advice}");
        }
        // Most mistakes show on several ranks at once, and one report is enough.
        let delay = match self.ask(0, ClaimReport {}) {
            Ok(true) => Duration::ZERO,
            Ok(false) => REPORT_DELAY,
            Err(_) => TEARDOWN,
        };
        let end = host::now() + delay;
        while let Some(left) = end.checked_sub(host::now()).filter(|left| !left.is_zero()) {
            host::sleep_while(&0.into(), 0, left);
        }
        crate::ending::flush_streams();
        farside_fabrics::say(&text);
        self.endpoint.job().launcher.abort(1)
    }
}

impl Hook for Checker {
    fn poll(&self) -> bool {
        let (now, mut last_look) = (host::now(), self.last_look.lock());
        if now >= *last_look + LOOK_EVERY {
            *last_look = now;
            drop(last_look);
            drop(self.settled());
            self.look_for_disorder();
            self.look_for_deadlock();
        }
        false
    }
}

record! {
    /// Asks whether the sender's is the job's first report.
    struct ClaimReport {}
}

impl Query for ClaimReport {
    type Answer = bool;

    fn answer(self, state: &CheckerState, _: Rank) -> bool {
        // Relaxed: the flag guards no other memory.
        !state.reported.swap(true, Ordering::Relaxed)
    }
}

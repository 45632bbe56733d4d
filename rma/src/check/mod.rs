//! `FARSIDE_CHECK`: finds conflicting operations and mismatched collectives.
//!
//! Each rank has a vector [`clock`], which ticks when it completes operations and travels with
//! whatever orders two ranks. Before an [`operation`] starts, its origin describes it to the
//! target, whose [`shadow`] holds the earlier ones. Two conflict if they overlap, one writes, and
//! the later one's clock has not reached the earlier one's completion.
//!
//! Every [`query`] waits for its answer. So what a rank has reported is on record before any other
//! rank can learn that it happened. Wherever it cannot tell, the checker assumes order.

mod buffer;
mod clock;
mod codec;
mod collective;
mod frames;
mod operation;
mod order;
mod protocol;
mod python;
mod query;
mod shadow;
mod site;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use farside_core::progress::Hook;
use farside_core::{Lock, Rank, host};
use farside_fabrics::endpoint::Endpoint;
use parking_lot::Mutex;

pub(crate) use buffer::OriginBuffers;
use clock::Clock;
use codec::record;
use collective::Collectives;
pub use collective::{CollectiveCall, InCollective, Series};
pub(crate) use operation::{Completion, Operation, WindowCheck};
pub(crate) use order::Channel;
use order::{Channels, SenderClocks};
use protocol::PartialQuery;
use query::Query;
pub(crate) use shadow::Effect;
use shadow::Shadow;
use site::Sites;

use crate::name::WindowId;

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
    /// The [`Clock::weight`] that each peer was last sent with a message.
    sent: Mutex<BTreeMap<Rank, u64>>,
}

/// What answers to queries read and write. None of its locks is held across a query.
#[derive(Default)]
pub(crate) struct CheckerState {
    rank: Rank,
    clock: Mutex<Clock>,
    windows: Mutex<BTreeMap<WindowId, (Shadow, Channels)>>,
    sender_clocks: Mutex<BTreeMap<Rank, SenderClocks>>,
    collectives: Mutex<Collectives>,
    sites: Sites,
    partial_queries: Mutex<BTreeMap<Rank, PartialQuery>>,
    /// On rank 0, whether any rank has begun a report.
    reported: AtomicBool,
}

impl Checker {
    pub(crate) fn new(endpoint: &Arc<Endpoint>) -> Arc<Self> {
        let checker = Arc::new(Self {
            endpoint: Arc::clone(endpoint),
            state: Arc::new(CheckerState { rank: endpoint.job().rank, ..CheckerState::default() }),
            asking: Lock::default(),
            sent: Mutex::default(),
        });
        endpoint.hooks().register(Arc::downgrade(&checker) as Weak<dyn Hook>);
        checker
    }

    fn clock(&self) -> Clock {
        self.state.clock.lock().clone()
    }

    /// Prints a finding and ends the job.
    #[cold]
    fn report(&self, finding: Arguments) -> ! {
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
        farside_fabrics::say(&finding.to_string());
        self.endpoint.job().launcher.abort(1)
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

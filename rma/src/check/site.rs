//! Where in the program a call or an access was made.
//!
//! A call only looks its stack up. Symbols and lines are read when a report needs them, by the rank that
//! made the call.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::sync::Arc;

use farside_core::Rank;
use parking_lot::Mutex;

use super::codec::record;
use super::frames::{describe, describe_instruction};
use super::query::Query;
use super::stack::Stacks;
use super::{Checker, CheckerState, python};

/// Calls from further places are reported without one.
const MOST_SITES: usize = 1 << 13;

/// The number of a call's place on its rank. Any greater than [`MOST_SITES`] is the address that a hook
/// returns to.
pub(super) type SiteId = usize;

#[derive(Default)]
pub(super) struct Sites(Mutex<Table>);

#[derive(Default)]
struct Table {
    stacks: Stacks,
    ids: BTreeMap<(usize, Option<String>), SiteId>,
    sites: Vec<Arc<Site>>,
}

struct Site {
    stack: Backtrace,
    /// The file and line of the Python code that made the call.
    script: Option<String>,
}

impl Sites {
    /// The place that the program has called the library from.
    #[inline(never)]
    pub fn here(&self) -> SiteId {
        let script = python::current_line();
        let Table { stacks, ids, sites } = &mut *self.0.lock();
        let key =
            (stacks.identify(std::hint::black_box(&raw const script).expose_provenance()), script);
        let id = ids.get(&key).copied().unwrap_or(sites.len());
        if id == sites.len() && id < MOST_SITES {
            sites.push(Arc::new(Site { stack: Backtrace::force_capture(), script: key.1.clone() }));
            ids.insert(key, id);
        }
        id
    }
}

impl Checker {
    /// What is known of a call of `rank`, as in " by MPI_Put at halo.c:12 in main".
    pub(super) fn describe(&self, rank: Rank, site: SiteId) -> String {
        self.ask(rank, Describe { site }).unwrap_or_default()
    }
}

record! {
    pub(super) struct Describe {
        site: SiteId,
    }
}

impl Query for Describe {
    type Answer = String;

    fn answer(self, state: &CheckerState, _: Rank) -> String {
        if self.site > MOST_SITES {
            return describe_instruction(self.site - 1);
        }
        let site = state.sites.0.lock().sites.get(self.site).cloned();
        site.map_or(String::new(), |it| describe(&format!("{:#}", it.stack), it.script.as_deref()))
    }
}

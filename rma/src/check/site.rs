//! Where in the program a call was made.
//!
//! A call only walks its stack and looks the result up. Symbols and lines are read when a report
//! needs them, by the rank that made the call.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use farside_core::Rank;
use parking_lot::Mutex;

use super::codec::record;
use super::frames::describe;
use super::query::Query;
use super::{Checker, CheckerState, python};

/// Calls from further places are reported without one.
const MOST_SITES: usize = 1 << 13;
/// Enough frames to pass through the library, even without optimisation, and reach its caller.
const DEPTH: usize = 32;

/// The number of a place on its rank.
pub(super) type SiteId = usize;

#[derive(Default)]
pub(super) struct Sites(Mutex<Table>);

#[derive(Default)]
struct Table {
    ids: BTreeMap<(Vec<usize>, Option<String>), SiteId>,
    sites: Vec<Arc<Site>>,
}

struct Site {
    stack: Backtrace,
    /// The file and line of the Python code that made the call.
    script: Option<String>,
}

impl Sites {
    /// The place that the program has called the library from.
    pub fn here(&self) -> SiteId {
        let key = (return_addresses(), python::current_line());
        let Table { ids, sites } = &mut *self.0.lock();
        let id = ids.get(&key).copied().unwrap_or(sites.len());
        if id == sites.len() && id < MOST_SITES {
            sites.push(Arc::new(Site { stack: Backtrace::force_capture(), script: key.1.clone() }));
            ids.insert(key, id);
        }
        id
    }
}

/// Tells stacks apart, which the standard library's backtraces cannot do without reading symbols.
fn return_addresses() -> Vec<usize> {
    type Visit = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    // The standard library links the unwinder.
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }

    /// Any result but 0 ends the walk.
    unsafe extern "C" fn visit(frame: *mut c_void, addresses: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the vector from below.
        let (address, addresses) =
            unsafe { (_Unwind_GetIP(frame), &mut *addresses.cast::<Vec<usize>>()) };
        addresses.push(address);
        (addresses.len() == DEPTH).into()
    }

    let mut addresses = Vec::with_capacity(DEPTH);
    // SAFETY: `visit` gets the argument that it expects, and does not unwind.
    unsafe { _Unwind_Backtrace(visit, (&raw mut addresses).cast()) };
    addresses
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
        let site = state.sites.0.lock().sites.get(self.site).cloned();
        site.map_or(String::new(), |it| describe(&format!("{:#}", it.stack), it.script.as_deref()))
    }
}

//! Where in the program a call was made.
//!
//! A call only walks its stack and looks the result up. Symbols and lines are read when a report
//! needs them, by the rank that made the call.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::Arc;

use farside_core::Rank;
use parking_lot::Mutex;

use super::codec::record;
use super::query::Query;
use super::{Books, Checker, python};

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

    fn answer(self, books: &Books, _: Rank) -> String {
        let site = books.sites.0.lock().sites.get(self.site).cloned();
        site.map_or(String::new(), |it| describe(&format!("{:#}", it.stack), it.script.as_deref()))
    }
}

fn describe(stack: &str, script: Option<&str>) -> String {
    let frames = parse(stack);
    // Frames inside a C entry point may have any name, or none, so the search starts outside it.
    let entry = frames.iter().rposition(|it| it.entry_point().is_some()).unwrap_or(0);
    let caller = (entry..frames.len()).find(|&at| !frames[at].is_ours()).unwrap_or(frames.len());
    let mut text = String::new();
    if let Some(name) = frames[..caller].iter().rev().find_map(Frame::entry_point) {
        text += &format!(" by {name}");
    }
    let caller = frames.get(caller).filter(|_| script.is_none());
    if let Some(line) = script.or(caller.and_then(|it| it.line)) {
        text += &format!(" at {line}");
    }
    if let Some(Frame { symbol, .. }) = caller.filter(|it| it.symbol != "<unknown>") {
        text += &format!(" in {symbol}");
    }
    text
}

struct Frame<'a> {
    symbol: &'a str,
    /// The path and the line number.
    line: Option<&'a str>,
}

/// Reads a backtrace as the standard library prints it in full.
fn parse(stack: &str) -> Vec<Frame<'_>> {
    let mut frames = Vec::<Frame>::new();
    for text in stack.lines().map(str::trim) {
        if let (Some(place), Some(frame)) = (text.strip_prefix("at "), frames.last_mut()) {
            let is_numbered = |it: &&str| it.ends_with(|it: char| it.is_ascii_digit());
            let without_column = place.rsplit_once(':').map(|it| it.0).filter(is_numbered);
            frame.line = without_column.or(Some(place));
        } else if let Some((_, symbol)) = text.split_once(" - ") {
            let is_hash = |it: &(&str, &str)| u64::from_str_radix(it.1, 16).is_ok();
            let symbol = symbol.rsplit_once("::h").filter(is_hash).map_or(symbol, |it| it.0);
            frames.push(Frame { symbol, line: None });
        }
    }
    frames
}

impl Frame<'_> {
    /// The name of the C function that this is, or implements.
    fn entry_point(&self) -> Option<String> {
        let name = self.symbol.rsplit("::").next()?;
        let after = |prefix| name.strip_prefix(prefix);
        let mpi = after("shim_").or(after("PMPI_")).or(after("MPI_")).map(|it| format!("MPI_{it}"));
        mpi.or_else(|| after("MPIX_").map(|it| format!("MPIX_{it}")))
            .or_else(|| after("farside_sh").map(|it| format!("sh{it}")))
    }

    /// Whether it is code of this library or of Rust's own.
    fn is_ours(&self) -> bool {
        const CRATES: [&str; 8] = [
            "farside",
            "farside_core",
            "farside_rma",
            "farside_collectives",
            "mpi_abi",
            "std",
            "core",
            "alloc",
        ];
        let root = self.symbol.trim_start_matches('<').split(['[', ':']).next().unwrap_or("");
        CRATES.contains(&root) || self.entry_point().is_some() || self.line.is_some_and(is_our_file)
    }
}

/// Inlined functions may have only their short names, so their files must tell.
fn is_our_file(path: &str) -> bool {
    const FOLDERS: [&str; 5] = ["src", "core/src", "rma/src", "collectives/src", "cabi/src"];
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("/"));
    let is_ours = Path::new(path).strip_prefix(crates).is_ok_and(|path| {
        // Published crates lie side by side, each in a folder with its name.
        FOLDERS.iter().any(|it| path.starts_with(it))
            || path.to_string_lossy().starts_with("farside-")
    });
    is_ours || path.starts_with("/rustc/") || path.contains("/lib/rustlib/src/")
}

//! What an instrumented program tells the checker: its loads and stores, and what orders its threads.
//!
//! Its hooks gather each thread's accesses, and hand them over before that thread's clock changes. They
//! may run inside any other library, so nothing here reports or talks to another rank.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use farside_core::datatype::Run;
use farside_fabrics::say;

use super::CheckerState;
use super::access::{Kind, Record};
use super::extent::Extent;
use super::ledger::{Held, Ledger};
use super::shadow::suits_flag;

const PAGE_BITS: u32 = 12;

/// What the hooks give the checker.
pub struct Hooks {
    /// Passes the calling thread's accesses to [`touched`].
    pub hand_over: extern "C" fn(),
    /// The `Watched` bits of each page, by its number modulo the length. Relaxed: a thread that is
    /// ordered after their setting sees them, and any other only misses a race.
    pub pages: &'static [AtomicU8],
}

/// Why accesses to a page matter.
#[derive(Clone, Copy)]
pub(super) enum Watched {
    Window = 1,
    Buffer = 2,
}

/// Accesses by one instruction.
#[repr(C)]
pub struct Touch {
    /// By their addresses.
    run: Run,
    /// Where the call of the hook returns to.
    instruction: usize,
    writes: bool,
    /// Whether they are volatile or atomic.
    is_flag: bool,
    /// Whether they may be in a window.
    is_exposed: bool,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();
static STATE: OnceLock<Arc<CheckerState>> = OnceLock::new();
/// Relaxed: it is set before the first thread is made.
static HAS_THREADS: AtomicBool = AtomicBool::new(false);

/// Comes before the library starts.
pub fn attach(hooks: Hooks) {
    HOOKS.get_or_init(|| hooks);
}

pub(super) fn is_attached() -> bool {
    HOOKS.get().is_some()
}

/// Whether an instrumented program has made a thread, which may not have run yet.
pub(super) fn has_threads() -> bool {
    HAS_THREADS.load(Ordering::Relaxed)
}

/// Has an instrumented program report to `state`.
pub(super) fn connect(state: &Arc<CheckerState>) {
    STATE.get_or_init(|| Arc::clone(state));
}

pub(super) fn hand_over() {
    HOOKS.get().inspect(|hooks| (hooks.hand_over)());
}

fn pages(range: Range<usize>) -> impl Iterator<Item = &'static AtomicU8> {
    let all = HOOKS.get().map_or(&[][..], |hooks| hooks.pages);
    let numbers = (range.start >> PAGE_BITS..range.end.div_ceil(1 << PAGE_BITS)).take(all.len());
    numbers.map(move |number| &all[number % all.len()])
}

pub(super) fn watch(range: Range<usize>, why: Watched) {
    let unmarked = pages(range).filter(|page| page.load(Ordering::Relaxed) & why as u8 == 0);
    unmarked.for_each(|page| _ = page.fetch_or(why as u8, Ordering::Relaxed));
}

/// Whether some of these bytes may be in a window.
pub(super) fn is_exposed(range: Range<usize>) -> bool {
    !is_attached()
        || pages(range).any(|page| page.load(Ordering::Relaxed) & Watched::Window as u8 != 0)
}

fn with_ledger(work: impl FnOnce(&mut Ledger)) {
    let ledger = STATE.get().filter(|_| !Held::is_by_caller()).map(|state| state.ledger());
    if let Some(mut ledger) = ledger.filter(|it| it.sees_program()) {
        work(&mut ledger);
    }
}

/// Takes the calling thread's accesses since its clock last changed.
pub fn touched(touches: &[Touch]) {
    with_ledger(|ledger| {
        let all = || touches.iter().filter_map(|it| Some((it, Extent::new(it.run, 0)?)));
        // A hook runs before its load, so only now is it sure that what the load saw has been told.
        for (_, extent) in all().filter(|(it, _)| it.is_flag && !it.writes) {
            ledger.threads.acquire(extent.start);
            ledger.observe(extent, suits_flag);
        }
        for (&Touch { instruction, writes, is_flag, is_exposed, .. }, extent) in all() {
            let access =
                ledger.access(if is_flag { Kind::Flag } else { Kind::Plain }, writes, instruction);
            if is_flag && writes && is_exposed {
                let record = Record::new(access);
                record.completed.set(record.access.stamp.at);
                ledger.shadow.begin(&record, extent);
            } else {
                ledger.shadow.touch(&access, extent, is_exposed || has_threads());
            }
            if is_flag && writes {
                ledger.threads.release(extent.start);
            }
        }
    });
}

/// The calling thread is about to free `len` bytes at `start`, in a call that returns to `instruction`.
pub fn freeing(start: usize, len: usize, instruction: usize) {
    with_ledger(|ledger| ledger.free(start, len, instruction));
}

/// These bytes hold nothing that they held before.
pub fn reusing(start: usize, len: usize) {
    with_ledger(|ledger| ledger.shadow.forget(start..start + len));
}

/// Orders what the calling thread has done before whoever later acquires the object at this address.
/// The first call is for the making of the first thread.
pub fn release(object: usize) {
    if !has_threads() {
        HAS_THREADS.store(true, Ordering::Relaxed);
    }
    with_ledger(|ledger| ledger.threads.release(object));
}

/// See [`release`].
pub fn acquire(object: usize) {
    with_ledger(|ledger| ledger.threads.acquire(object));
}

/// The calling thread is ending.
pub fn thread_ends() {
    with_ledger(|ledger| ledger.threads.note_end());
}

/// The program has threads whose order the hooks cannot see. It counts as not instrumented from now on.
pub fn lose_sight() {
    with_ledger(|ledger| {
        ledger.threads.merge();
        say(&format!(
            "rank {}: loads and stores go unchecked, since code that was built without --check runs its threads",
            ledger.rank
        ));
    });
}

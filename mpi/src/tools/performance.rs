//! Performance variables: running totals of this rank's files, and of the statistics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use farside_core::Settings;
use farside_rma::Activity;
use parking_lot::Mutex;

use super::{
    FIRST_HANDLE, Maybe, check_initialized, item_at, known, tell, tell_count, tell_index, tell_text,
};
use crate::args::null;
use crate::datatype::MPI_Datatype;
use crate::datatype::predefined::{MPI_DOUBLE, MPI_UNSIGNED_LONG_LONG};
use crate::file::storage::{READS, WRITES};
use crate::prelude::*;
use crate::runtime;

pub(super) struct Variable {
    name: &'static str,
    /// A counter counts calls, an aggregate bytes, and a timer nanoseconds.
    class: i32,
    source: Source,
    description: &'static str,
}

enum Source {
    Files(&'static AtomicU64),
    Statistics(Activity),
}

macro_rules! variables {
    ($($name:ident $class:ident $source:expr, $description:literal;)+) => {
        static VARIABLES: &[Variable] = &[$(
            Variable { name: stringify!($name), class: $class, source: $source, description: $description },
        )+];
    };
}

const COUNTER: i32 = MPI_T_PVAR_CLASS_COUNTER;
const BYTES: i32 = MPI_T_PVAR_CLASS_AGGREGATE;
const TIMER: i32 = MPI_T_PVAR_CLASS_TIMER;

const PUTS: Source = Source::Statistics(Activity::Operations(&["put"]));
const GETS: Source = Source::Statistics(Activity::Operations(&["get"]));
const ATOMICS: Source = Source::Statistics(Activity::Operations(&[
    "accumulate",
    "fetching atomic",
    "compare and swap",
]));
const SYNCS: Source = Source::Statistics(Activity::Synchronisations);
const WAITS: Source = Source::Statistics(Activity::Waits);

/// How many of the variables, which come first, are of files.
pub(super) const OF_FILES: usize = 4;

variables! {
    file_read_calls COUNTER Source::Files(&READS.system_calls), "System calls that read a file.";
    file_read_bytes BYTES Source::Files(&READS.bytes), "Bytes read from files, for any rank.";
    file_write_calls COUNTER Source::Files(&WRITES.system_calls), "System calls that wrote a file.";
    file_write_bytes BYTES Source::Files(&WRITES.bytes), "Bytes written to files, for any rank.";
    put_calls COUNTER PUTS, "Puts.";
    put_bytes BYTES PUTS, "Bytes put.";
    put_time TIMER PUTS, "Seconds in puts.";
    get_calls COUNTER GETS, "Gets.";
    get_bytes BYTES GETS, "Bytes got.";
    get_time TIMER GETS, "Seconds in gets.";
    atomic_calls COUNTER ATOMICS, "Accumulates, fetching atomics and compare-and-swaps.";
    atomic_bytes BYTES ATOMICS, "Bytes updated atomically.";
    atomic_time TIMER ATOMICS, "Seconds in atomics.";
    sync_calls COUNTER SYNCS, "Calls that opened, closed or flushed an epoch.";
    sync_time TIMER SYNCS, "Seconds in calls that opened, closed or flushed an epoch.";
    wait_calls COUNTER WAITS, "Waits for other ranks that were not over at once.";
    wait_time TIMER WAITS, "Seconds spent waiting for other ranks.";
}

/// Those of the statistics appear when these are turned on, and then stay, as the standard demands.
pub(super) fn available() -> &'static [Variable] {
    /// Relaxed throughout: it guards no other data.
    static HAS_STATISTICS: AtomicBool = AtomicBool::new(false);
    let is_on = |settings: &Settings| settings.stats || settings.trace.is_some();
    let is_on = match runtime::get() {
        Ok(process) => is_on(process.settings()),
        Err(_) => Settings::from_env().is_ok_and(|settings| is_on(&settings)),
    };
    if HAS_STATISTICS.fetch_or(is_on, Ordering::Relaxed) || is_on {
        VARIABLES
    } else {
        &VARIABLES[..OF_FILES]
    }
}

impl Variable {
    fn total(&self) -> u64 {
        let activity = match self.source {
            // Relaxed: it is a statistic.
            Source::Files(total) => return total.load(Ordering::Relaxed),
            Source::Statistics(activity) => activity,
        };
        let recorder = runtime::get().ok().and_then(|process| process.engine.runtime().recorder());
        let (calls, bytes, time) = recorder.map(|it| it.total(activity)).unwrap_or_default();
        match self.class {
            COUNTER => calls,
            BYTES => bytes,
            _ => time.as_nanos() as u64,
        }
    }
}

/// What a handle names. It counts only while it is started, and apart from all others.
struct Meter {
    variable: &'static Variable,
    counted: u64,
    /// The variable's total when it was last looked at, unless the meter is stopped.
    seen: Option<u64>,
}

impl Meter {
    fn catch_up(&mut self) {
        if let Some(seen) = &mut self.seen {
            let total = self.variable.total();
            self.counted += total.saturating_sub(std::mem::replace(seen, total));
        }
    }

    fn read(&self, to: *mut u8) {
        let seconds = (self.variable.class == TIMER).then(|| self.counted as f64 / 1e9);
        // SAFETY: the program passes room for one value, and either kind has 8 bytes.
        unsafe { to.cast::<u64>().write_unaligned(seconds.map_or(self.counted, f64::to_bits)) }
    }
}

/// Each session's meters, by their handles.
static SESSIONS: Mutex<BTreeMap<usize, BTreeMap<usize, Meter>>> = Mutex::new(BTreeMap::new());

fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(FIRST_HANDLE);
    // Relaxed: the number only has to be unique.
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(super) fn free_sessions() {
    SESSIONS.lock().clear();
}

fn with_session(
    session: usize,
    act: impl FnOnce(&mut BTreeMap<usize, Meter>) -> Result<()>,
) -> Result<()> {
    act(known(SESSIONS.lock().get_mut(&session), MPI_T_ERR_INVALID_SESSION)?)
}

/// For a call that moves one value through `buffer`.
fn with_meter(
    session: usize,
    handle: usize,
    buffer: *const u8,
    act: impl FnOnce(&mut Meter),
) -> Result<()> {
    with_session(session, |meters| {
        let meter = known(meters.get_mut(&handle), MPI_T_ERR_INVALID_HANDLE)?;
        if buffer.is_null() {
            return Err(null("buf"));
        }
        meter.catch_up();
        act(meter);
        Ok(())
    })
}

/// For a call that also takes `MPI_T_PVAR_ALL_HANDLES`.
fn with_meters(session: usize, handle: usize, act: fn(&mut Meter)) -> Result<()> {
    with_session(session, |meters| {
        let handles = match handle {
            MPI_T_PVAR_ALL_HANDLES => 0..=usize::MAX,
            _ => known(meters.get(&handle).map(|_| handle..=handle), MPI_T_ERR_INVALID_HANDLE)?,
        };
        for (_, meter) in meters.range_mut(handles) {
            meter.catch_up();
            act(meter);
        }
        Ok(())
    })
}

pub fn MPI_T_pvar_get_num(count: Out<i32>) -> Result<()> {
    tell_count(available().len(), count)
}

pub fn MPI_T_pvar_get_index(name: &CStr, class: i32, index: Out<i32>) -> Result<()> {
    tell_index(available(), |it| it.name.as_bytes() == name.to_bytes() && it.class == class, index)
}

pub fn MPI_T_pvar_get_info(
    index: i32,
    name: Option<Text>,
    name_len: Maybe<i32>,
    verbosity: Maybe<i32>,
    class: Maybe<i32>,
    datatype: Maybe<MPI_Datatype>,
    enumeration: Maybe<usize>,
    description: Option<Text>,
    description_len: Maybe<i32>,
    bind: Maybe<i32>,
    is_read_only: Maybe<i32>,
    is_continuous: Maybe<i32>,
    is_atomic: Maybe<i32>,
) -> Result<()> {
    let variable = item_at(available(), index)?;
    tell(verbosity, MPI_T_VERBOSITY_USER_BASIC);
    tell(class, variable.class);
    tell(datatype, if variable.class == TIMER { MPI_DOUBLE } else { MPI_UNSIGNED_LONG_LONG });
    tell(enumeration, 0);
    tell(bind, MPI_T_BIND_NO_OBJECT);
    tell(is_read_only, 0);
    tell(is_continuous, 0);
    tell(is_atomic, 1);
    tell_text(name, name_len, variable.name)?;
    tell_text(description, description_len, variable.description)
}

pub fn MPI_T_pvar_session_create(session: Out<usize>) -> Result<()> {
    check_initialized()?;
    session.set(new_handle());
    SESSIONS.lock().insert(session.get(), BTreeMap::new());
    Ok(())
}

pub fn MPI_T_pvar_session_free(session: Out<usize>) -> Result<()> {
    known(SESSIONS.lock().remove(&session.get()), MPI_T_ERR_INVALID_SESSION).map(|_| session.set(0))
}

pub fn MPI_T_pvar_handle_alloc(
    session: usize,
    index: i32,
    _: *mut u8,
    handle: Out<usize>,
    count: Out<i32>,
) -> Result<()> {
    with_session(session, |meters| {
        let (variable, new) = (item_at(available(), index)?, new_handle());
        meters.insert(new, Meter { variable, counted: 0, seen: None });
        handle.set(new);
        count.set(1);
        Ok(())
    })
}

pub fn MPI_T_pvar_handle_free(session: usize, handle: Out<usize>) -> Result<()> {
    with_session(session, |meters| {
        known(meters.remove(&handle.get()), MPI_T_ERR_INVALID_HANDLE).map(|_| handle.set(0))
    })
}

pub fn MPI_T_pvar_start(session: usize, handle: usize) -> Result<()> {
    with_meters(session, handle, |meter| {
        _ = meter.seen.get_or_insert_with(|| meter.variable.total())
    })
}

pub fn MPI_T_pvar_stop(session: usize, handle: usize) -> Result<()> {
    with_meters(session, handle, |meter| meter.seen = None)
}

pub fn MPI_T_pvar_reset(session: usize, handle: usize) -> Result<()> {
    with_meters(session, handle, |meter| meter.counted = 0)
}

pub fn MPI_T_pvar_read(session: usize, handle: usize, to: *mut u8) -> Result<()> {
    with_meter(session, handle, to, |meter| meter.read(to))
}

pub fn MPI_T_pvar_readreset(session: usize, handle: usize, to: *mut u8) -> Result<()> {
    with_meter(session, handle, to, |meter| {
        meter.read(to);
        meter.counted = 0;
    })
}

pub fn MPI_T_pvar_write(session: usize, handle: usize, from: *const u8) -> Result<()> {
    with_meter(session, handle, from, |meter| {
        // SAFETY: the program passes one value, and either kind has 8 bytes.
        let bits = unsafe { from.cast::<u64>().read_unaligned() };
        meter.counted =
            if meter.variable.class == TIMER { (f64::from_bits(bits) * 1e9) as u64 } else { bits };
    })
}

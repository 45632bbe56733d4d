//! The one runtime of the process, shared by MPI's world model, its sessions and OpenSHMEM.
//!
//! The first user starts it and the last one ends it, unless an interface that may start again keeps it
//! until the process exits. A later user resumes it, for this process alone.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use farside_collectives::{BOOTSTRAP_LEN, Comm, Engine};
use farside_core::{Result, Settings, ensure, error, settings};

use farside_rma::one_sided::Endpoint;
use farside_rma::wait::Threads;
use farside_rma::{Checker, InMessaging, Runtime, Start, say};
use parking_lot::Mutex;

pub struct Process {
    pub engine: Arc<Engine>,
    pub world: Comm,
    pub alone: Comm,
    /// Which of the job's programs this is, if the launcher says.
    pub application: Option<c_int>,
    /// The environment that its settings came from.
    variables: Vec<(String, String)>,
    /// A child of `fork` has another id, and is no rank.
    id: u32,
}

struct Usage {
    users: usize,
    is_kept: bool,
    /// Whether a user may have finalized while other ranks still need this one.
    may_leave_alone: bool,
    has_ended: bool,
}

/// How an interface is finalized.
#[derive(PartialEq)]
pub enum Finalizing {
    Together,
    Alone,
}

static PROCESS: OnceLock<Process> = OnceLock::new();
/// 0, or what calls must heed. Relaxed throughout: it is set only while no other thread is in a call.
static MODE: AtomicU8 = AtomicU8::new(0);
const CHECKED: u8 = 1;
const FORKED: u8 = 2;
static EXIT_STATUS: OnceLock<u8> = OnceLock::new();
static USAGE: Mutex<Usage> =
    Mutex::new(Usage { users: 0, is_kept: false, may_leave_alone: false, has_ended: false });

impl Process {
    fn start(start: Start) -> Result<Self> {
        ensure!(on_exit(record_exit_status, std::ptr::null_mut()) == 0, NoMem, "on_exit failed");
        on_fork(record_fork)?;
        let own_threads = Threads::all();
        let runtime = Runtime::start_as(start, BOOTSTRAP_LEN)?;
        let application = runtime.endpoint().job().launcher.application().map(|it| it as c_int);
        let engine = Engine::new(runtime)?;
        engine.keep_forever();
        if engine.runtime().checker().is_some() {
            engine.find_deadlocks(Threads::all().without(&own_threads));
            MODE.store(CHECKED, Ordering::Relaxed);
        }
        let (world, alone) = (engine.world(), engine.comm_self());
        let variables = settings::environment().collect();
        Ok(Self { engine, world, alone, application, variables, id: std::process::id() })
    }

    fn end(&self) -> Result<()> {
        self.engine.finish()?;
        self.engine.runtime().finish()
    }

    #[inline]
    pub fn endpoint(&self) -> &Endpoint {
        self.engine.runtime().endpoint()
    }

    pub fn settings(&self) -> &Settings {
        &self.endpoint().job().settings
    }
}

/// The runtime, if it was ever started.
#[inline]
pub fn get() -> Result<&'static Process> {
    PROCESS.get().ok_or_else(|| error!(Other, "the library has not been initialized"))
}

/// The text that a setting was given, or will be given when the runtime starts.
pub fn variable(name: &str) -> Option<String> {
    let all =
        PROCESS.get().map_or_else(|| settings::environment().collect(), |it| it.variables.clone());
    all.into_iter().find(|(key, _)| key == name).map(|(_, text)| text)
}

/// Whether this process is a rank's child of `fork`. It shares memory and connections with its
/// parent, so it must neither use nor drop anything that holds those.
#[inline(always)]
pub fn is_forked() -> bool {
    MODE.load(Ordering::Relaxed) == FORKED
}

/// Fails in a child of `fork`.
#[inline(always)]
pub fn check_is_rank() -> Result<()> {
    ensure!(!is_forked(), Other, "this process is a child of fork, and cannot communicate");
    Ok(())
}

/// The checker, if it is on.
#[inline(always)]
pub fn checker() -> Option<&'static Checker> {
    (MODE.load(Ordering::Relaxed) == CHECKED).then(|| PROCESS.get()?.engine.runtime().checker())?
}

/// [`check_is_rank`] for a call that may send, receive or complete messages, and keeps the result.
#[inline(always)]
pub fn enter_messaging() -> Result<Option<InMessaging<'static>>> {
    #[cold]
    fn heed_mode() -> Result<Option<InMessaging<'static>>> {
        check_is_rank()?;
        Ok(checker().map(Checker::enter_messaging))
    }
    if MODE.load(Ordering::Relaxed) == 0 { Ok(None) } else { heed_mode() }
}

/// Has `handler` run in each child of `fork`, before that returns.
pub fn on_fork(handler: extern "C" fn()) -> Result<()> {
    // SAFETY: it only stores the handler, and the library is never unloaded.
    let status = unsafe { libc::pthread_atfork(None, None, Some(handler)) };
    ensure!(status == 0, NoMem, "pthread_atfork failed");
    Ok(())
}

extern "C" fn record_fork() {
    MODE.store(FORKED, Ordering::Relaxed);
}

/// Adds a user. The first starts the runtime in this way.
pub fn acquire(start: Start) -> Result<&'static Process> {
    check_is_rank()?;
    let mut usage = USAGE.lock();
    let process = match PROCESS.get() {
        Some(process) => process,
        None => Process::start(start).map(|process| PROCESS.get_or_init(|| process))?,
    };
    if usage.has_ended {
        process.engine.runtime().endpoint().resume()?;
        usage.has_ended = false;
    }
    usage.users += 1;
    Ok(process)
}

/// Removes a user. For the last, it is collective over the job, unless the runtime is kept.
pub fn release() -> Result<()> {
    let mut usage = USAGE.lock();
    usage.users -= 1;
    if usage.users > 0 || usage.is_kept {
        return Ok(());
    }
    usage.has_ended = true;
    get()?.end()
}

/// Puts off the end of the runtime until the process exits. Only a user may call it.
pub fn keep_until_exit(finalizing: Finalizing) {
    let mut usage = USAGE.lock();
    usage.may_leave_alone |= finalizing == Finalizing::Alone;
    usage.is_kept = true;
}

/// The status that this rank is exiting with, once `exit` has been called. A child of `fork` has none.
pub fn exit_status() -> Option<u8> {
    PROCESS.get().filter(|it| it.id == std::process::id())?;
    EXIT_STATUS.get().copied()
}

/// Ends a runtime that was kept. With users left, or a bad status that the others may not expect,
/// the job has failed. The launcher sees that only if this process does not wait for them.
pub fn end_at_exit(status: u8) {
    // An exit from inside a call finds the lock taken.
    let Some(mut usage) = USAGE.try_lock() else { return };
    if status != 0 && usage.may_leave_alone {
        return;
    }
    // The destructor of a library that is unloaded after this one may release the last user.
    usage.is_kept = false;
    if usage.users == 0 && !std::mem::replace(&mut usage.has_ended, true) {
        // SAFETY: a null stream asks for all to be flushed. We may be killed while we wait.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        get().and_then(Process::end).unwrap_or_else(|error| abort(1, &error.to_string()));
    }
}

extern "C" fn record_exit_status(status: c_int, _: *mut c_void) {
    EXIT_STATUS.get_or_init(|| status as u8);
}

// SAFETY: this is glibc's declaration, and it only stores its arguments.
unsafe extern "C" {
    /// As `atexit`, but the handler is given the exit status.
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Says why, and ends the whole job with this exit status, or 1 if that would read as success. A
/// child of `fork` ends only itself.
pub fn abort(status: c_int, reason: &str) -> ! {
    let Some(process) = PROCESS.get().filter(|_| !is_forked()) else { abort_alone(status, reason) };
    process.engine.runtime().abort(announce_abort(status, reason))
}

/// [`abort`] for this process only.
pub fn abort_alone(status: c_int, reason: &str) -> ! {
    let status = announce_abort(status, reason);
    // SAFETY: it only ends the process. Exit handlers might call the library again.
    unsafe { libc::_exit(status) }
}

/// Returns the status to end with.
fn announce_abort(status: c_int, reason: &str) -> c_int {
    // SAFETY: a null stream asks for all of them to be flushed.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    match PROCESS.get().filter(|_| !is_forked()) {
        Some(process) => say(&format!("rank {}: {reason}", process.world.rank())),
        None => say(reason),
    }
    if status as u8 == 0 { 1 } else { status }
}

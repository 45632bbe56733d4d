//! The one runtime of the process, shared by MPI's world model, its sessions and OpenSHMEM.
//!
//! The first user starts it and the last one ends it. A launcher lets a process join its job only
//! once, so an interface that may start again keeps the runtime until the process exits.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use farside_collectives::{Comm, Engine, HOME_LEN};
use farside_core::{Result, Settings, ensure, error};
use farside_rma::Runtime;
use farside_rma::raw::{Endpoint, say};
use parking_lot::Mutex;

pub struct Process {
    pub engine: Arc<Engine>,
    pub world: Comm,
    pub alone: Comm,
    /// Which of the job's programs this is, if the launcher says.
    pub application: Option<c_int>,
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
static USAGE: Mutex<Usage> =
    Mutex::new(Usage { users: 0, is_kept: false, may_leave_alone: false, has_ended: false });

impl Process {
    fn start() -> Result<Self> {
        let runtime = Runtime::start(HOME_LEN)?;
        let application = runtime.endpoint().job().launcher.application().map(|it| it as c_int);
        let engine = Engine::new(runtime)?;
        let (world, alone) = (engine.world(), engine.alone());
        Ok(Self { engine, world, alone, application, id: std::process::id() })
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

/// Adds a user. For the first, it is collective over the job.
pub fn acquire() -> Result<&'static Process> {
    let mut usage = USAGE.lock();
    ensure!(!usage.has_ended, Other, "this process was finalized, and has left its job");
    let process = match PROCESS.get() {
        Some(process) => process,
        None => Process::start().map(|process| PROCESS.get_or_init(|| process))?,
    };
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
    /// With users left, or a bad status that the others may not expect, the job has failed. The
    /// launcher sees that only if this process does not wait for them.
    extern "C" fn end_if_unused(status: c_int, _: *mut c_void) {
        let Some(process) = PROCESS.get().filter(|it| it.id == std::process::id()) else { return };
        // An exit from inside a call finds the lock taken.
        let Some(mut usage) = USAGE.try_lock() else { return };
        if status as u8 != 0 && usage.may_leave_alone {
            return;
        }
        // A later exit handler may be the one that releases the last user.
        usage.is_kept = false;
        if usage.users == 0 && !std::mem::replace(&mut usage.has_ended, true) {
            // SAFETY: a null stream asks for all to be flushed. We may be killed while we wait.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            process.end().unwrap_or_else(|error| abort(1, &error.to_string()));
        }
    }
    let mut usage = USAGE.lock();
    usage.may_leave_alone |= finalizing == Finalizing::Alone;
    usage.is_kept = usage.is_kept || on_exit(end_if_unused, std::ptr::null_mut()) == 0;
}

// SAFETY: this is glibc's declaration, and it only stores its arguments.
unsafe extern "C" {
    /// As `atexit`, but the handler is given the exit status.
    pub safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void)
    -> c_int;
}

/// Says why, and ends the whole job with this exit status, or 1 if that would read as success.
pub fn abort(status: c_int, reason: &str) -> ! {
    // SAFETY: a null stream asks for all of them to be flushed.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let status = if status as u8 == 0 { 1 } else { status };
    let Some(process) = PROCESS.get() else {
        say(reason);
        // SAFETY: it only ends the process. Exit handlers might call the library again.
        unsafe { libc::_exit(status) }
    };
    say(&format!("rank {}: {reason}", process.world.rank()));
    process.engine.runtime().abort(status)
}

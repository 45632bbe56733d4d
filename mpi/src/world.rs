//! Starting, ending and aborting the world model, and ending a session.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_rma::{Start, say};
use rustix::thread::{Pid, gettid};

use crate::comm::{Comm, MPI_COMM_SELF, MPI_COMM_WORLD, MPI_Comm};
use crate::file::File;
use crate::info::MPI_INFO_ENV;
use crate::prelude::*;
use crate::process::spawn;
use crate::runtime;
use crate::session::{MPI_SESSION_NULL, MPI_Session};
use crate::window::Win;
use crate::{attribute, handle};

struct Initialized {
    thread_level: i32,
    main_thread: Pid,
}

static INITIALIZED: OnceLock<Initialized> = OnceLock::new();
/// Relaxed throughout: it guards no other data.
static FINALIZED: AtomicBool = AtomicBool::new(false);

fn initialized() -> Result<&'static Initialized> {
    ensure!(!FINALIZED.load(Ordering::Relaxed), MPI_ERR_OTHER, "MPI_Finalize was already called");
    INITIALIZED.get().ok_or_else(|| error!(MPI_ERR_OTHER, "MPI_Init has not been called"))
}

/// Returns the thread level. Every level runs the same thread-safe code.
fn initialize(required: i32) -> Result<i32> {
    let thread_level = required.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE);
    ensure!(INITIALIZED.get().is_none(), MPI_ERR_OTHER, "MPI_Init was already called");
    let process = runtime::acquire(Start::Together)?;
    spawn::join_parent(process)?;
    MPI_COMM_WORLD.install(Arc::new(Comm::new(process.world.clone(), "MPI_COMM_WORLD")));
    MPI_COMM_SELF.install(Arc::new(Comm::new(process.alone.clone(), "MPI_COMM_SELF")));
    let environment = MPI_INFO_ENV.get()?;
    environment.set("maxprocs", process.world.size().to_string());
    environment.set("thread_level", shown(thread_level));
    INITIALIZED.get_or_init(|| Initialized { thread_level, main_thread: gettid() });
    Ok(thread_level)
}

type Arguments = Option<Out<usize>>;

pub fn MPI_Init(_: Option<Out<i32>>, _: Arguments) -> Result<()> {
    initialize(MPI_THREAD_SINGLE).map(drop)
}

pub fn MPI_Init_thread(
    _: Option<Out<i32>>,
    _: Arguments,
    required: i32,
    provided: Out<i32>,
) -> Result<()> {
    provided.set(initialize(required)?);
    Ok(())
}

pub fn MPI_Finalize() -> Result<()> {
    initialized()?;
    if runtime::is_forked() {
        FINALIZED.store(true, Ordering::Relaxed);
        return Ok(());
    }
    attribute::delete_all(MPI_COMM_SELF)?;
    attribute::delete_all(MPI_COMM_WORLD)?;
    runtime::get()?.engine.finish_world()?;
    MPI_COMM_SELF.remove()?;
    MPI_COMM_WORLD.remove()?;
    invalidate(spawn::parent());
    FINALIZED.store(true, Ordering::Relaxed);
    report_leaks()?;
    world_models(|comm: &Comm| comm.session).for_each(invalidate);
    world_models(|file: &File| file.session).for_each(invalidate);
    world_models(|win: &Win| win.session).for_each(invalidate);
    Ok(runtime::release()?)
}

pub fn MPI_Session_finalize(session: Out<MPI_Session>) -> Result<()> {
    if runtime::is_forked() {
        return session.abandon();
    }
    session.get().share()?.core.finish()?;
    session.free()?;
    report_leaks()?;
    Ok(runtime::release()?)
}

/// The handles that belong to no session.
fn world_models<T: Object>(session: fn(&T) -> MPI_Session) -> impl Iterator<Item = Handle<T>> {
    Handle::all().filter(move |handle| handle.get().is_ok_and(|it| session(it) == MPI_SESSION_NULL))
}

/// Makes a handle stale, so that a late call fails and does not wait for ranks that have gone. The
/// object stays, since the program may still use a window's memory.
fn invalidate<T: Object>(handle: Handle<T>) {
    std::mem::forget(handle.remove().ok());
}

/// Lists the handles that are alive, if the setting asks and the last user of MPI has just gone.
fn report_leaks() -> Result<()> {
    let process = runtime::get()?;
    let is_last = || initialized().is_err() && MPI_Session::all().next().is_none();
    if process.settings().report_leaks
        && is_last()
        && let Some(handles) = handle::census()
    {
        say(&format!("rank {} did not free {handles}", process.world.rank()));
    }
    Ok(())
}

pub fn MPI_Initialized(flag: Out<i32>) -> Result<()> {
    flag.set(INITIALIZED.get().is_some().into());
    Ok(())
}

pub fn MPI_Finalized(flag: Out<i32>) -> Result<()> {
    flag.set(FINALIZED.load(Ordering::Relaxed).into());
    Ok(())
}

pub fn MPI_Query_thread(provided: Out<i32>) -> Result<()> {
    provided.set(INITIALIZED.get().map_or(MPI_THREAD_MULTIPLE, |it| it.thread_level));
    Ok(())
}

pub fn MPI_Is_thread_main(flag: Out<i32>) -> Result<()> {
    flag.set((initialized()?.main_thread == gettid()).into());
    Ok(())
}

/// Ends the whole job, whatever the communicator, but for a rank that others survive and that names
/// only itself.
pub fn MPI_Abort(comm: MPI_Comm, code: i32) -> Result<()> {
    let reason = format!("MPI_Abort was called with the code {code}");
    let is_alone = comm.get().is_ok_and(|it| !it.is_inter() && it.core.size() == 1);
    if is_alone && runtime::get()?.settings().survive {
        runtime::abort_alone(code, &reason);
    }
    runtime::abort(code, &reason)
}

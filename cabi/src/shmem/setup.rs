//! Starting and ending the library, and asking about it.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use farside_collectives::Comm;
use farside_core::Group;

use farside_rma::Heap;
use parking_lot::Mutex;

use super::environment::{Environment, NAME};
use super::library::{ActiveSets, LIBRARY, Library, library};

use super::prelude::*;
use super::{constants, handle, memory};
use farside_mpi::runtime;

/// How many initializations have yet to be finalized, and the highest thread level of them.
static USAGE: Mutex<(usize, c_int)> = Mutex::new((0, constants::THREAD_SINGLE));

pub fn thread_level() -> c_int {
    USAGE.lock().1
}

impl Library {
    fn start() -> Result<Self> {
        static ON_FORK: OnceLock<Result<()>> = OnceLock::new();
        ON_FORK.get_or_init(|| runtime::on_fork(forget_library)).clone()?;
        let environment = Environment::read()?;
        let process = runtime::acquire(farside_rma::Start::Together)?;
        // The library may be initialized again after it has been finalized.
        runtime::keep_until_exit(runtime::Finalizing::Together);
        let (job, session) = (process.endpoint().job(), process.engine.session());
        let world = session.comm_from_group(&Group::world(job.size), "farside: OpenSHMEM")?;
        // SAFETY: the executable stays loaded, and the standard opens its variables to all PEs.
        let heap = unsafe { Heap::with_statics(&world, memory::global_variables()) }?;
        environment.apply(job.rank, &heap)?;

        let shared = world.split_by_node(true, 0)?.expect("every rank takes part");
        Handle::WORLD.install(Team::new(world.clone(), 0));
        Handle::SHARED.install(Team::new(shared, 0));
        Handle::DEFAULT.install(Context::new(Handle::WORLD, world.group().clone()));
        let active_sets = ActiveSets::default();
        let size = job.size;
        Ok(Self { size, heap, world, active_sets, environment })
    }
}

/// Makes each call of a child of `fork` fail, at no cost to the calls of a PE.
extern "C" fn forget_library() {
    // Relaxed: the child has one thread.
    LIBRARY.store(null_mut(), Ordering::Relaxed);
}

/// Returns the thread level. Every level runs the same thread-safe code.
fn initialize(call: Call, requested: c_int) -> c_int {
    let (users, level) = &mut *USAGE.lock();
    if *users == 0 {
        LIBRARY.store(Box::into_raw(Box::new(call.check(Library::start()))), Ordering::Release);
        *level = constants::THREAD_SINGLE;
    }
    *users += 1;
    *level = requested.clamp(*level, constants::THREAD_MULTIPLE);
    *level
}

/// Older programs never finalize. One that fails must not wait here for PEs that may never come.
pub fn finalize_at_exit(status: u8) {
    if status == 0 && library().is_some() {
        USAGE.lock().0 = 1;
        finalize(Call { name: &"exit", context: Handle::DEFAULT });
    }
}

pub fn init(call: Call) {
    initialize(call, constants::THREAD_SERIALIZED);
}

pub unsafe fn init_thread(call: Call, requested: c_int, provided: *mut c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { call.set(provided, "provided", initialize(call, requested)) };
    0
}

pub fn start_pes(call: Call, _: c_int) {
    if library().is_none() {
        init(call);
    }
}

/// With nothing to finalize it does nothing, and nor does it in a child of `fork`.
pub fn finalize(call: Call) {
    if runtime::is_forked() {
        return;
    }
    let (users, _) = &mut *USAGE.lock();
    let Some(library) = library() else { return };
    call.check(library.barrier());
    *users -= 1;
    if *users == 0 {
        call.check(library.heap.free());
        handle::remove_all();
        // SAFETY: it is the box that `initialize` made, and no other call is using it.
        drop(unsafe { Box::from_raw(LIBRARY.swap(null_mut(), Ordering::Acquire)) });
        call.check(runtime::release());
    }
}

pub fn global_exit(call: Call, status: c_int) {
    call.library().world.engine().runtime().exit(status)
}

pub unsafe fn query_initialized(call: Call, initialized: *mut c_int) {
    // SAFETY: the caller's promise.
    unsafe { call.set(initialized, "initialized", library().is_some().into()) }
}

pub unsafe fn query_thread(call: Call, provided: *mut c_int) {
    // SAFETY: the caller's promise.
    unsafe { call.set(provided, "provided", thread_level()) }
}

/// A child of `fork` may still ask which PE its parent is.
fn world(call: Call) -> &'static Comm {
    if runtime::is_forked() { &call.check(runtime::get()).world } else { &call.library().world }
}

pub fn my_pe(call: Call) -> c_int {
    world(call).rank() as c_int
}

pub fn n_pes(call: Call) -> c_int {
    world(call).size() as c_int
}

pub fn pe_accessible(call: Call, pe: c_int) -> c_int {
    ((pe as usize) < call.library().size).into()
}

pub unsafe fn info_get_version(call: Call, major: *mut c_int, minor: *mut c_int) {
    // SAFETY: the caller's promise.
    unsafe {
        call.set(major, "major", constants::MAJOR_VERSION);
        call.set(minor, "minor", constants::MINOR_VERSION);
    }
}

pub unsafe fn info_get_name(call: Call, name: *mut c_char) {
    call.require(name, 1, "name");
    // SAFETY: the caller has room for `SHMEM_MAX_NAME_LEN` bytes, which is far more.
    unsafe {
        name.copy_from_nonoverlapping(NAME.as_ptr().cast(), NAME.len());
        name.add(NAME.len()).write(0);
    }
}

/// The standard gives it no effect: it is there for a profiler to replace.
pub fn pcontrol(_: Call, _: c_int) {}

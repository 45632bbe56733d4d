//! Starting and ending the library, and asking about it.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering};

use farside_collectives::Comm;
use farside_core::Group;
use farside_rma::raw::Endpoint;
use farside_rma::{Heap, Hints};
use parking_lot::Mutex;

use super::active_set::ActiveSets;
use super::environment::{Environment, NAME};
use super::handle::Table;
use super::prelude::*;
use super::{constants, memory};
use crate::runtime;

/// All that exists between the first initialization and the last finalization.
pub struct Library {
    pub size: usize,
    pub heap: Heap,
    /// The communicator of the world team. MPI's collectives never meet ours.
    pub world: Comm,
    pub teams: Table<Team>,
    pub contexts: Table<Context>,
    pub active_sets: ActiveSets,
    pub environment: Environment,
    process_id: u32,
}

/// Release and Acquire: whoever finds the library sees all of it.
static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(null_mut());
/// How many initializations have yet to be finalized, and the highest thread level of them.
static USAGE: Mutex<(usize, c_int)> = Mutex::new((0, constants::THREAD_SINGLE));

#[inline(always)]
pub fn library() -> Option<&'static Library> {
    // SAFETY: it is null or a box, which only the last finalization frees. The standard allows no
    // call at the same time as that.
    unsafe { LIBRARY.load(Ordering::Acquire).as_ref() }
}

pub fn thread_level() -> c_int {
    USAGE.lock().1
}

impl Library {
    fn start() -> Result<Self> {
        let environment = Environment::read()?;
        let process = runtime::acquire()?;
        // The library may be initialized again after it has been finalized.
        runtime::keep_until_exit(runtime::Finalizing::Together);
        let (job, session) = (process.endpoint().job(), process.engine.session());
        let world = session.comm_from_group(&Group::world(job.size), "farside: OpenSHMEM")?;
        // Only a fence or a quiet orders atomics.
        let hints = Hints { unordered_accumulates: true, ..Hints::default() };
        // SAFETY: the executable stays loaded, and the standard opens its variables to all PEs.
        let heap = unsafe { Heap::with_statics(&world, hints, memory::global_variables()) }?;
        environment.apply(job.rank, &heap)?;

        let (teams, contexts) = (Table::new(), Table::new());
        let shared = world.split_by_node(true, 0)?.expect("every rank takes part");
        let [everyone, _] = [world.clone(), shared].map(|comm| teams.insert(Team::new(comm, 0)));
        contexts.insert(Context { team: everyone, members: world.group().clone() });
        let (active_sets, process_id) = (ActiveSets::default(), std::process::id());
        let size = job.size;
        Ok(Self { size, heap, world, teams, contexts, active_sets, environment, process_id })
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.world.engine().runtime().endpoint()
    }

    pub fn barrier(&self) -> Result<()> {
        self.heap.quiet().and_then(|()| self.world.barrier())
    }
}

/// Returns the thread level. Every level runs the same thread-safe code.
fn initialize(call: Call, requested: c_int) -> c_int {
    static AT_EXIT: Once = Once::new();

    let (users, level) = &mut *USAGE.lock();
    if *users == 0 {
        LIBRARY.store(Box::into_raw(Box::new(call.check(Library::start()))), Ordering::Release);
        AT_EXIT.call_once(|| _ = runtime::on_exit(finalize_at_exit, null_mut()));
        *level = constants::THREAD_SINGLE;
    }
    *users += 1;
    *level = requested.clamp(*level, constants::THREAD_MULTIPLE);
    *level
}

/// Older programs never finalize. One that fails must not wait here for PEs that may never come.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    if status as u8 == 0 && library().is_some_and(|it| it.process_id == std::process::id()) {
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

/// With nothing to finalize it does nothing, since exit handlers of the program may run after ours.
pub fn finalize(call: Call) {
    let (users, _) = &mut *USAGE.lock();
    let Some(library) = library() else { return };
    call.check(library.barrier());
    *users -= 1;
    if *users == 0 {
        call.check(library.heap.free());
        // SAFETY: it is the box that `initialize` made, and no other call is using it.
        drop(unsafe { Box::from_raw(LIBRARY.swap(null_mut(), Ordering::Acquire)) });
        call.check(runtime::release());
    }
}

pub fn global_exit(call: Call, status: c_int) {
    let runtime = call.library().world.engine().runtime();
    // SAFETY: a null stream asks for all of them to be flushed.
    unsafe { libc::fflush(null_mut()) };
    runtime.exit(status)
}

pub unsafe fn query_initialized(call: Call, initialized: *mut c_int) {
    // SAFETY: the caller's promise.
    unsafe { call.set(initialized, "initialized", library().is_some().into()) }
}

pub unsafe fn query_thread(call: Call, provided: *mut c_int) {
    // SAFETY: the caller's promise.
    unsafe { call.set(provided, "provided", thread_level()) }
}

pub fn my_pe(call: Call) -> c_int {
    call.library().world.rank() as c_int
}

pub fn n_pes(call: Call) -> c_int {
    call.library().size as c_int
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

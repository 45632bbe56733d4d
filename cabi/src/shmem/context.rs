//! Contexts, sessions, fence and quiet.
//!
//! A context numbers the PEs, and knows which of them its quiet must flush. All share the heap's
//! routes and its one atomic domain.

use std::ffi::c_void;

use farside_rma::Heap;

use farside_mpi::runtime;

use super::constants::{CTX_NOSTORE, CTX_PRIVATE, CTX_SERIALIZED};
use super::prelude::*;

impl Call {
    /// For the calls that accept `SHMEM_CTX_INVALID`.
    fn optional_context(self, handle: Handle<Context>) -> Option<&'static Context> {
        self.library();
        (handle != Handle::INVALID).then(|| self.valid(handle.find(), "context"))
    }

    /// The heap, unless the context is `SHMEM_CTX_INVALID`, which has nothing to complete.
    #[inline(always)]
    fn heap_to_complete(self) -> Option<&'static Heap> {
        let has_work =
            self.context == Handle::DEFAULT || self.optional_context(self.context).is_some();
        has_work.then(|| &self.library().heap)
    }
}

pub unsafe fn create(call: Call, options: c_long, new: *mut Handle<Context>) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { create_in(call, Handle::WORLD, options, new) }
}

pub unsafe fn create_in(
    call: Call,
    team: Handle<Team>,
    options: c_long,
    new: *mut Handle<Context>,
) -> c_int {
    let are_known = options & !c_long::from(CTX_SERIALIZED | CTX_PRIVATE | CTX_NOSTORE) == 0;
    let context = call.optional_team(team).filter(|_| are_known).map(|owner| {
        let members = owner.comm.group().clone();
        let context = call.check(Handle::new(Context::new(team, members)));
        owner.contexts.lock().push(context);
        context
    });
    // SAFETY: the caller's promise.
    unsafe { call.set(new, "ctx", context.unwrap_or(Handle::INVALID)) };
    context.is_none().into()
}

pub unsafe fn destroy(call: Call, handle: Handle<Context>) {
    if runtime::is_forked() {
        return;
    }
    if handle == Handle::DEFAULT {
        call.fail("the default context cannot be destroyed");
    }
    let Some(team) = call.optional_context(handle).map(|context| context.team) else { return };
    quiet(Call { context: handle, ..call });
    call.team(team).contexts.lock().retain(|&other| other != handle);
    handle.remove();
}

pub unsafe fn get_team(call: Call, handle: Handle<Context>, team: *mut Handle<Team>) -> c_int {
    let found = call.optional_context(handle).map(|context| context.team);
    // SAFETY: the caller's promise.
    unsafe { call.set(team, "team", found.unwrap_or(Handle::INVALID)) };
    found.is_none().into()
}

/// A session is a hint that operations may be held back. None is, so only the handle matters.
pub fn session_start(call: Call, handle: Handle<Context>, _: c_long, _: *const c_void, _: c_long) {
    call.optional_context(handle);
}

pub fn session_stop(call: Call, handle: Handle<Context>) {
    call.optional_context(handle);
}

#[inline]
pub fn fence(call: Call) {
    if let Some(heap) = call.heap_to_complete() {
        call.check(heap.fence(call.context_number()));
    }
}

#[inline]
pub fn quiet(call: Call) {
    if let Some(heap) = call.heap_to_complete() {
        call.check(heap.quiet_context(call.context_number(), || call.unflushed()));
    }
}

pub unsafe fn pe_quiet(call: Call, pes: *const c_int, count: usize) {
    let Some(heap) = call.heap_to_complete() else { return };
    call.require(pes, count, "target_pes");
    // SAFETY: the caller's promise.
    let ranks = (0..count).map(|index| call.target(unsafe { pes.add(index).read() }).1);
    call.check(heap.flush(ranks));
}

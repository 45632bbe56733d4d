//! One call from the program. OpenSHMEM has no error handlers, so a bad one ends the job.

use std::ffi::c_int;
use std::fmt::Display;

use farside_core::{Rank, Result};
use farside_mpi::handle::Object;
use farside_rma::{Heap, Unflushed};

use super::handle::{Context, Handle};
use super::library::{Library, library};
use farside_mpi::runtime;

/// It fits two registers.
#[derive(Clone, Copy)]
pub struct Call {
    pub name: &'static &'static str,
    pub context: Handle<Context>,
}

impl Call {
    /// Ends the job with a message that names the call.
    #[cold]
    pub fn fail(self, cause: impl Display) -> ! {
        runtime::abort(1, &format!("{}: {cause}", self.name))
    }

    #[inline(always)]
    pub fn check<T>(self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.fail(error))
    }

    #[inline(always)]
    pub fn library(self) -> &'static Library {
        library().unwrap_or_else(|| self.refuse_uninitialized())
    }

    #[cold]
    fn refuse_uninitialized(self) -> ! {
        self.check(runtime::check_is_rank());
        self.fail("OpenSHMEM is not initialized")
    }

    /// The heap, and the rank in the job of a PE of the context's team.
    #[inline(always)]
    pub fn target(self, pe: c_int) -> (&'static Heap, Rank) {
        let library = self.library();
        let is_plain = self.context == Handle::DEFAULT && (pe as usize) < library.size;
        (&library.heap, if is_plain { pe as Rank } else { self.translate(pe) })
    }

    /// Has `start` begin an operation on a PE. Unless it `is_complete` by then, the context's next
    /// quiet completes it.
    #[inline(always)]
    pub fn access(
        self,
        pe: c_int,
        is_complete: bool,
        start: impl FnOnce(&Heap, Rank) -> Result<()>,
    ) {
        let (heap, rank) = self.target(pe);
        self.check(heap.in_context(self.context_number(), || start(heap, rank)));
        if !is_complete {
            heap.add_to_context(|| self.unflushed(), rank);
        }
    }

    #[inline(always)]
    pub fn context_number(self) -> u64 {
        self.context.number()
    }

    #[inline(never)]
    pub fn unflushed(self) -> &'static Unflushed {
        &self.valid(self.context.find(), "context").unflushed
    }

    /// [`Self::target`] as code that calls nothing, for the heap's own such paths. They need no
    /// check of the PE, since they know only ranks that exist.
    #[inline(always)]
    pub fn fast_target(self, pe: c_int) -> Option<(&'static Heap, Rank)> {
        let library = library()?;
        let is_on_world =
            self.context == Handle::DEFAULT || self.context.find()?.team == Handle::WORLD;
        is_on_world.then_some((&library.heap, pe as Rank))
    }

    #[inline(never)]
    fn translate(self, pe: c_int) -> Rank {
        let members = &self.valid(self.context.find(), "context").members;
        members.job_rank(self.index(pe, members.size()))
    }

    /// A PE of a team of `size`.
    #[inline]
    pub fn index(self, pe: c_int, size: usize) -> usize {
        if pe as usize >= size {
            self.fail(format_args!("PE {pe} is out of range: there are {size} PEs"));
        }
        pe as usize
    }

    /// The object of a handle, in an initialized library.
    #[inline]
    pub fn find<T: Object>(self, handle: Handle<T>) -> Option<&'static T> {
        self.library();
        handle.find()
    }

    /// What a handle was looked up to be.
    #[inline]
    pub fn valid<T>(self, found: Option<T>, kind: &str) -> T {
        found.unwrap_or_else(|| self.fail(format_args!("the {kind} is invalid or was destroyed")))
    }

    /// Refuses a null pointer to `count` items, unless there are none.
    #[inline(always)]
    pub fn require<T>(self, pointer: *const T, count: usize, name: &'static str) {
        if pointer.is_null() && count != 0 {
            self.refuse_null(name);
        }
    }

    #[cold]
    fn refuse_null(self, name: &str) -> ! {
        self.fail(format_args!("`{name}` is a null pointer"))
    }

    /// Stores a result.
    pub unsafe fn set<T>(self, output: *mut T, name: &'static str, value: T) {
        self.require(output, 1, name);
        // SAFETY: it is the caller's variable, and not null.
        unsafe { output.write(value) }
    }
}

//! What `libfarside-check.so`, the hooks of an instrumented program, calls. `check/hooks.h` declares it.

use std::slice;
use std::sync::atomic::AtomicU8;

use farside_mpi::runtime::is_forked;
use farside_rma::program::{self, Hooks, Touch};

/// # Safety
/// There are `len` bytes at `pages`, for ever.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_check_attach(
    hand_over: extern "C" fn(),
    pages: *const AtomicU8,
    len: usize,
) {
    // SAFETY: the caller's promise.
    program::attach(Hooks { hand_over, pages: unsafe { slice::from_raw_parts(pages, len) } });
}

/// # Safety
/// There are `count` touches at `first`.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_check_touched(first: *const Touch, count: usize) {
    if !is_forked() {
        // SAFETY: the caller's promise.
        program::touched(unsafe { slice::from_raw_parts(first, count) });
    }
}

/// Exports functions that a child of `fork` skips, since its log is its parent's.
macro_rules! export {
    ($($name:ident = $function:ident($($argument:ident),*);)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) {
            if !is_forked() {
                program::$function($($argument),*);
            }
        }
    )+};
}

export! {
    farside_check_freeing = freeing(start, len, instruction);
    farside_check_reusing = reusing(start, len);
farside_check_release = release(object);
    farside_check_acquire = acquire(object);
    farside_check_thread_ends = thread_ends();
    farside_check_lose_sight = lose_sight();
}

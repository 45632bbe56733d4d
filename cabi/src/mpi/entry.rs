//! The exported functions: generated shims that convert arguments and dispatch errors.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::args::c_str;
use super::errors::handler::{Scope, raise};
use super::prelude::*;
use super::tools;

/// Runs an implementation. Its error, or its panic, goes to the error handler of `scope`.
#[inline(always)]
pub(super) fn guard(
    name: &str,
    scope: impl FnOnce() -> Scope,
    call: impl FnOnce() -> Result<()>,
) -> c_int {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => raise(name, scope(), error),
        Err(panic) => raise(name, scope(), Error::from_panic(panic)),
    }
}

fn unsupported(name: &str, scope: Scope) -> c_int {
    raise(name, scope, error!(MPI_ERR_UNSUPPORTED_OPERATION, "Farside does not implement it"))
}

// SAFETY, for every shim: the arguments are what the standard requires of a C caller.
#[allow(unused_unsafe, unused_variables, clippy::all, clippy::undocumented_unsafe_blocks)]
mod shims {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/mpi_entry.rs"));
}

//! Runs a call for a binding, and takes its error to the right handler.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::comm::{MPI_COMM_SELF, MPI_COMM_WORLD, MPI_Comm};
use crate::errhandler::{self, HasHandler, MPI_Errhandler};
use crate::error::Recipient;
use crate::error_codes;
use crate::file::{self, MPI_File};
use crate::prelude::*;
use crate::session::MPI_Session;
use crate::window::MPI_Win;

/// Whose handler hears of a call's errors.
pub enum Scope {
    Comm(MPI_Comm),
    Win(MPI_Win),
    Session(MPI_Session),
    /// The null handle stands for the default handler of files.
    File(MPI_File),
    /// The handler that was given for an object of this kind that is yet to be made.
    Given(MPI_Errhandler, Kind),
    Process,
    /// The tool interface has no handlers.
    Tool,
}

/// Runs the function `name`. Its error, or its panic, goes to the error handler of `scope`. The code
/// for the program is returned in the numbering of `abi`.
#[inline(always)]
pub fn guard(
    name: &str,
    abi: &Abi,
    scope: impl FnOnce() -> Scope,
    call: impl FnOnce() -> Result<()>,
) -> i32 {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => MPI_SUCCESS,
        Ok(Err(error)) => raise(name, abi, scope(), error),
        Err(panic) => raise(name, abi, scope(), Error::from_panic(panic)),
    }
}

/// For the extensions of other MPIs.
pub fn unsupported() -> Result<()> {
    Err(error!(MPI_ERR_UNSUPPORTED_OPERATION, "Farside does not implement it"))
}

fn recipient_of<T: Object + HasHandler>(handle: Handle<T>) -> Option<Recipient> {
    Some(handle.get().ok()?.handler().recipient(handle.raw()))
}

/// For errors that concern no object. MPI 4 moved them from the world to `MPI_COMM_SELF`, so for
/// older programs the world's handler stands in until the other is set.
fn recipient_of_process() -> Recipient {
    let own = recipient_of(MPI_COMM_SELF).filter(|recipient| recipient.action.is_some());
    own.or_else(|| recipient_of(MPI_COMM_WORLD)).unwrap_or_default()
}

#[cold]
#[inline(never)]
fn raise(name: &str, abi: &Abi, scope: Scope, error: Error) -> i32 {
    let (code, message, recipient) = error.into_parts();
    let default = match scope {
        Scope::Comm(handle) => recipient_of(handle),
        Scope::Win(handle) => recipient_of(handle),
        Scope::Session(handle) => recipient_of(handle),
        Scope::File(handle) => Some(file::recipient(handle)),
        Scope::Given(handler, kind) => handler.get().ok().map(|it| it.recipient(kind.null())),
        Scope::Process => None,
        Scope::Tool if code == MPI_ERR_ARG => return (abi.encode)(MPI_T_ERR_INVALID),
        Scope::Tool => return (abi.encode)(code),
    };
    error_codes::remember(code, format!("{name}: {message}"));
    let recipient = recipient.or(default).unwrap_or_else(recipient_of_process);
    (abi.encode)(errhandler::notify(recipient, code, abi))
}

//! The tool interface, with no variables, categories or events.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::prelude::*;

/// How often it was initialized and not finalized. Relaxed throughout: it guards no other data.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// The answer to a call that names a variable, category or event.
pub fn refuse(code: c_int) -> c_int {
    if USERS.load(Ordering::Relaxed) == 0 { MPI_T_ERR_NOT_INITIALIZED } else { code }
}

fn not_initialized() -> Error {
    error!(MPI_T_ERR_NOT_INITIALIZED, "the tool interface is not initialized")
}

pub fn MPI_T_init_thread(required: c_int, provided: Out<c_int>) -> Result<()> {
    USERS.fetch_add(1, Ordering::Relaxed);
    provided.set(required.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE));
    Ok(())
}

pub fn MPI_T_finalize() -> Result<()> {
    let left = USERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
    left.map(drop).map_err(|_| not_initialized())
}

pub fn none(count: Out<c_int>) -> Result<()> {
    if USERS.load(Ordering::Relaxed) == 0 {
        return Err(not_initialized());
    }
    count.set(0);
    Ok(())
}

pub use {none as MPI_T_category_changed, none as MPI_T_category_get_num};
pub use {none as MPI_T_cvar_get_num, none as MPI_T_pvar_get_num};
pub use {none as MPI_T_event_get_num, none as MPI_T_source_get_num};

/// Only a profiling library gives the level a meaning. On both architectures a variadic call passes
/// its first argument as a fixed one does.
pub fn MPI_Pcontrol(_level: c_int) -> Result<()> {
    Ok(())
}

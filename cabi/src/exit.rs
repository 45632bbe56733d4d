//! What the library does when the process exits.
//!
//! It is the shared object's destructor, not an exit handler. So it runs after the program's exit
//! handlers and static destructors, whenever those were registered, and after the destructors of
//! the libraries that link to this one. The network's libraries were loaded later, and end later.

use farside_mpi::runtime;

use crate::shmem;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = leave_the_job;

extern "C" fn leave_the_job() {
    if let Some(status) = runtime::exit_status() {
        shmem::finalize_at_exit(status);
        runtime::end_at_exit(status);
    }
}

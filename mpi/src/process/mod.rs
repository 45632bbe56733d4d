//! Joining other jobs: by spawning them, through ports, or over the program's own socket.

pub mod names;
pub mod port;
pub mod spawn;

use std::os::fd::{AsFd, BorrowedFd};

use farside_collectives as collectives;
use farside_core::{ErrorClass, Rank};

use crate::comm::{Comm, MPI_COMM_SELF, MPI_Comm};
use crate::prelude::*;
use crate::runtime;

/// Joins `comm` to the group at the other end of the socket that `root` gets from `reach`. If it gets
/// none, the other ranks fail with the class `failure`.
fn join<S: AsFd>(
    comm: &Comm,
    root: Rank,
    failure: ErrorClass,
    reach: impl FnOnce(&collectives::Comm) -> Result<S>,
) -> Result<Comm> {
    let (core, size) = (comm.intra()?, comm.core.size());
    ensure!(root < size, MPI_ERR_ROOT, "the root {root} is not in a group of {size}");
    let socket = (core.rank() == root).then(|| reach(core));
    let borrowed = socket.as_ref().map(|socket| match socket {
        Ok(socket) => Ok(socket.as_fd()),
        Err(why) => Err(farside_core::Error::new(failure, why.message())),
    });
    let joined = core.join_over(root, borrowed);
    socket.transpose()?;
    Ok(comm.child(joined?))
}

pub fn MPI_Comm_join(descriptor: i32, new: Out<MPI_Comm>) -> Result<()> {
    ensure!(descriptor >= 0, MPI_ERR_ARG, "{descriptor} is no file descriptor");
    let alone = Arc::new(Comm::new(runtime::get()?.alone.clone(), ""));
    // SAFETY: the program keeps its socket open during the call.
    let socket = |_: &_| Ok(unsafe { BorrowedFd::borrow_raw(descriptor) });
    new.set(Handle::new(join(
        &MPI_COMM_SELF.share().unwrap_or(alone),
        0,
        ErrorClass::Port,
        socket,
    )?)?);
    Ok(())
}

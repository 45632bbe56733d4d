//! User-level failure mitigation (ULFM): what the survivors of a death do with their communicators.

use farside_core::error;

use crate::comm::{Comm, MPI_COMM_NULL, MPI_Comm};
use crate::group::MPI_Group;
use crate::prelude::*;
use crate::request::{MPI_Request, Request};
use crate::runtime;

/// An output of a nonblocking call, which is written by whichever thread completes that.
struct Later<T: 'static>(Out<T>);

// SAFETY: the program keeps the variable alive, and leaves it alone, until the request is complete.
unsafe impl<T> Send for Later<T> {}

impl<T> Later<T> {
    fn set(self, value: T) {
        self.0.set(value);
    }
}

/// The communicator, once news that has arrived has been taken in. Programs poll for that.
fn up_to_date<'call>(comm: MPI_Comm) -> Result<&'call Comm> {
    let comm = comm.get()?;
    runtime::get()?.endpoint().progress_or_yield();
    Ok(comm)
}

pub fn MPIX_Comm_revoke(comm: MPI_Comm) -> Result<()> {
    comm.get().map(|comm| comm.core.revoke())
}

pub fn MPIX_Comm_is_revoked(comm: MPI_Comm, flag: Out<i32>) -> Result<()> {
    flag.set(up_to_date(comm)?.core.is_revoked().into());
    Ok(())
}

pub fn MPIX_Comm_get_failed(comm: MPI_Comm, failed: Out<MPI_Group>) -> Result<()> {
    let comm = up_to_date(comm)?;
    failed.set(comm.export(&comm.core.failed())?);
    Ok(())
}

pub fn MPIX_Comm_ack_failed(comm: MPI_Comm, count: i32, acknowledged: Out<i32>) -> Result<()> {
    ensure!(count >= 0, MPI_ERR_ARG, "the number of failures, {count}, is negative");
    acknowledged.set(comm.get()?.core.acknowledge(count as usize) as i32);
    Ok(())
}

pub fn MPIX_Comm_failure_ack(comm: MPI_Comm) -> Result<()> {
    up_to_date(comm)?.core.acknowledge(usize::MAX);
    Ok(())
}

pub fn MPIX_Comm_failure_get_acked(comm: MPI_Comm, failed: Out<MPI_Group>) -> Result<()> {
    let comm = comm.get()?;
    failed.set(comm.export(&comm.core.acknowledged())?);
    Ok(())
}

pub fn MPIX_Comm_agree(comm: MPI_Comm, flag: Out<i32>) -> Result<()> {
    let (agreed, outcome) = comm.share()?.core.agree(flag.get() as u32);
    flag.set(agreed as i32);
    Ok(outcome?)
}

pub fn MPIX_Comm_iagree(comm: MPI_Comm, flag: Out<i32>, request: Out<MPI_Request>) -> Result<()> {
    let (comm, agreed) = (comm.hold()?, Later(flag));
    let started = comm.core.start_agree(flag.get() as u32, |flag| agreed.set(flag as i32));
    Request::deliver(comm.into(), started, request)
}

pub fn MPIX_Comm_shrink(comm: MPI_Comm, new: Out<MPI_Comm>) -> Result<()> {
    let comm = comm.share()?;
    new.set(Handle::new(comm.child(comm.core.shrink()?))?);
    Ok(())
}

pub fn MPIX_Comm_ishrink(
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (parent, shrunk) = (comm.share()?, Later(new));
    new.set(MPI_COMM_NULL);
    let started = comm.get()?.core.start_shrink(move |core| {
        let handle = Handle::new(parent.child(core));
        handle.map(|it| shrunk.set(it)).map_err(|why| error!(NoMem, "{}", why.message()))
    });
    Request::deliver(comm.hold()?.into(), started, request)
}

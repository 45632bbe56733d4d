//! Partitioned sends and receives.

use farside_collectives::Partitions;

use super::address;
use crate::comm::MPI_Comm;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::buffer;
use crate::info::MPI_Info;
use crate::prelude::*;
use crate::request::{MPI_Request, Request};
use crate::runtime;

fn partition_count(partitions: i32) -> Result<usize> {
    usize::try_from(partitions)
        .map_err(|_| error!(MPI_ERR_ARG, "there cannot be {partitions} partitions"))
}

pub fn MPI_Psend_init(
    base: *const u8,
    partitions: i32,
    count: i64,
    datatype: MPI_Datatype,
    to: i32,
    tag: i32,
    comm: MPI_Comm,
    info: MPI_Info,
    request: Out<MPI_Request>,
) -> Result<()> {
    let (core, first) = (&comm.get()?.core, info.contents().and(buffer(base, count, datatype))?);
    let prepared =
        core.prepare_partitioned_send(first, partition_count(partitions)?, address(to, tag)?)?;
    Request::deliver(comm.hold()?.into(), prepared, request)
}

pub fn MPI_Precv_init(
    base: *mut u8,
    partitions: i32,
    count: i64,
    datatype: MPI_Datatype,
    from: i32,
    tag: i32,
    comm: MPI_Comm,
    info: MPI_Info,
    request: Out<MPI_Request>,
) -> Result<()> {
    ensure!(from != MPI_ANY_SOURCE, MPI_ERR_RANK, "a partitioned receive must name its source");
    ensure!(tag != MPI_ANY_TAG, MPI_ERR_TAG, "a partitioned receive must name its tag");
    let (core, first) = (&comm.get()?.core, info.contents().and(buffer(base, count, datatype))?);
    let (partitions, from) = (partition_count(partitions)?, address(from, tag)?);
    // SAFETY: the program keeps the buffer valid until it frees the request.
    let prepared = unsafe { core.prepare_partitioned_receive(first, partitions, from) }?;
    Request::deliver(comm.hold()?.into(), prepared, request)
}

/// A negative index becomes one that is too large.
fn mark_ready(request: MPI_Request, partitions: impl Iterator<Item = i32> + Clone) -> Result<()> {
    request.get()?.with_partitions(|all, is_active| {
        ensure!(is_active, MPI_ERR_REQUEST, "the request has not been started");
        Ok(all.mark_ready(partitions.map(|index| index as usize))?)
    })
}

pub fn MPI_Pready(partition: i32, request: MPI_Request) -> Result<()> {
    mark_ready(request, std::iter::once(partition))
}

pub fn MPI_Pready_range(low: i32, high: i32, request: MPI_Request) -> Result<()> {
    mark_ready(request, low..=high)
}

pub fn MPI_Pready_list(len: i32, partitions: Array<i32>, request: MPI_Request) -> Result<()> {
    mark_ready(request, partitions.read(length(len)?)?.iter().copied())
}

pub fn MPI_Parrived(request: MPI_Request, partition: i32, flag: Out<i32>) -> Result<()> {
    let look = |all: &Partitions, _| {
        let endpoint = runtime::get()?.endpoint();
        if all.has_arrived(partition as usize)? {
            return Ok(true);
        }
        endpoint.progress_or_yield();
        Ok(endpoint.check_health().and(all.has_arrived(partition as usize))?)
    };
    flag.set((request == Handle::NULL || request.get()?.with_partitions(look)?).into());
    Ok(())
}

//! Statuses: filling them in, and their accessors.

use farside_collectives::{Source, Status};

use super::Outcome;
use crate::mpi::prelude::*;

#[inline]
pub fn convert(Status { source, tag, bytes, cancelled, error }: Status) -> Outcome {
    let mut status = MPI_Status::EMPTY.with_bytes(bytes);
    status.source = match source {
        Source::Rank(rank) => rank as c_int,
        Source::Any => MPI_ANY_SOURCE,
        Source::Null => MPI_PROC_NULL,
    };
    status.tag = tag.unwrap_or(MPI_ANY_TAG);
    status.cancelled = cancelled.into();
    (status, error.map_or(Ok(()), |error| Err(error.into())))
}

/// Ends a call that has one status. Such a call returns its error and leaves the field alone.
pub fn report((mut status, result): Outcome, out: Option<Out<MPI_Status>>) -> Result<()> {
    if let Some(out) = out {
        status.error = out.get().error;
        out.set(status);
    }
    result
}

fn edit(status: Out<MPI_Status>, change: impl FnOnce(&mut MPI_Status)) -> Result<()> {
    let mut value = status.get();
    change(&mut value);
    status.set(value);
    Ok(())
}

pub fn MPI_Status_set_source(status: Out<MPI_Status>, source: c_int) -> Result<()> {
    edit(status, |status| status.source = source)
}

pub fn MPI_Status_set_tag(status: Out<MPI_Status>, tag: c_int) -> Result<()> {
    edit(status, |status| status.tag = tag)
}

pub fn MPI_Status_set_error(status: Out<MPI_Status>, error: c_int) -> Result<()> {
    edit(status, |status| status.error = error)
}

pub fn MPI_Status_set_cancelled(status: Out<MPI_Status>, flag: c_int) -> Result<()> {
    edit(status, |status| status.cancelled = (flag != 0).into())
}

pub fn MPI_Status_get_source(status: &MPI_Status, source: Out<c_int>) -> Result<()> {
    source.set(status.source);
    Ok(())
}

pub fn MPI_Status_get_tag(status: &MPI_Status, tag: Out<c_int>) -> Result<()> {
    tag.set(status.tag);
    Ok(())
}

pub fn MPI_Status_get_error(status: &MPI_Status, error: Out<c_int>) -> Result<()> {
    error.set(status.error);
    Ok(())
}

pub fn MPI_Test_cancelled(status: &MPI_Status, flag: Out<c_int>) -> Result<()> {
    flag.set((status.cancelled != 0).into());
    Ok(())
}

//! The collectives that compute.

use farside_collectives::{Buffer, Collective, Operator, Reduction};
use farside_core::reduce::Op;

use super::{Form, Role};
use crate::comm::MPI_Comm;
use crate::datatype::MPI_Datatype;
use crate::datatype::buffer::{buffer, items};
use crate::op::MPI_Op;
use crate::prelude::*;

/// Which of its two buffers a rank uses.
#[derive(Clone, Copy)]
struct Uses {
    send: bool,
    receive: bool,
}

const BOTH: Uses = Uses { send: true, receive: true };

#[inline(always)]
fn describe<'call>(
    send: *const u8,
    receive: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    operator: &'call Operator,
    uses: Uses,
) -> Result<Reduction<'call>> {
    let is_in_place = send == MPI_IN_PLACE && uses.receive;
    if uses.send && !is_in_place {
        buffer(send, count, datatype)?;
    }
    let is_aliased = uses.send && uses.receive && send == receive && !send.is_null() && count > 0;
    ensure!(!is_aliased, MPI_ERR_BUFFER, "the two buffers are the same; use MPI_IN_PLACE");
    let receive = if uses.receive {
        buffer(receive, count, datatype)
    } else {
        items(receive, count, datatype)
    }?;
    Ok(Reduction { send: (!is_in_place).then_some(send), receive, operator })
}

pub fn MPI_Reduce(
    send: *const u8,
    receive: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
    root: i32,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let Role { root, is_root, is_leaf } = Role::new(comm, root)?;
    if !is_root && !is_leaf {
        // A bystander of an intercommunicator need not pass a valid type or operation.
        let operator = &Operator::Predefined(Op::BitOr);
        let data = Reduction { send: Some(send), receive: Buffer::EMPTY, operator };
        return form.perform(comm, &Collective::Reduce { data, root });
    }
    let (operator, uses) = (op.operator(datatype)?, Uses { send: is_leaf, receive: is_root });
    let data = describe(send, receive, count, datatype, &operator, uses)?;
    form.perform(comm, &Collective::Reduce { data, root })
}

pub fn MPI_Allreduce(
    send: *const u8,
    receive: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let operator = op.operator(datatype)?;
    let data = describe(send, receive, count, datatype, &operator, BOTH)?;
    form.perform(comm, &Collective::Allreduce(data))
}

pub fn MPI_Reduce_scatter_block(
    send: *const u8,
    receive: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let operator = op.operator(datatype)?;
    let data = describe(send, receive, count, datatype, &operator, BOTH)?;
    form.perform(comm, &Collective::ReduceScatter { data, counts: None })
}

pub fn MPI_Reduce_scatter(
    send: *const u8,
    receive: *mut u8,
    counts: Array<i64>,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let (core, operator) = (&comm.get()?.core, op.operator(datatype)?);
    let counts = counts.read(core.size())?.into_iter().map(length).collect::<Result<Vec<_>>>()?;
    // A rank that gets nothing still contributes.
    let any = i64::from(counts.iter().any(|&count| count > 0));
    buffer(if send == MPI_IN_PLACE { receive } else { send }, any, datatype)?;
    let data = describe(send, receive, counts[core.rank()] as i64, datatype, &operator, BOTH)?;
    form.perform(comm, &Collective::ReduceScatter { data, counts: Some(&counts) })
}

pub fn MPI_Scan(
    send: *const u8,
    receive: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    comm.get()?.intra()?;
    let operator = op.operator(datatype)?;
    let data = describe(send, receive, count, datatype, &operator, BOTH)?;
    form.perform(comm, &Collective::Scan(data))
}

pub fn MPI_Exscan(
    send: *const u8,
    receive: *mut u8,
    count: i64,
    datatype: MPI_Datatype,
    op: MPI_Op,
    comm: MPI_Comm,
    form: Form,
) -> Result<()> {
    let uses =
        Uses { send: true, receive: comm.get()?.intra()?.rank() > 0 || send == MPI_IN_PLACE };
    let operator = op.operator(datatype)?;
    let data = describe(send, receive, count, datatype, &operator, uses)?;
    form.perform(comm, &Collective::Exscan(data))
}

//! Collectives. Each is described once, and [`Form`] runs, starts or prepares the description.

pub mod movement;
pub mod neighbour;
pub mod reduction;
mod side;

use farside_collectives::{Buffer, Collective, Root};

use crate::comm::MPI_Comm;
use crate::info::MPI_Info;
use crate::prelude::*;
use crate::request::{MPI_Request, Request};
use side::{Parts, Side};

/// Which of a collective's three functions was called, with the arguments that it adds.
pub enum Form {
    Blocking,
    Nonblocking(Out<MPI_Request>),
    Persistent(MPI_Info, Out<MPI_Request>),
}

impl Form {
    #[inline(always)]
    fn perform(self, handle: MPI_Comm, what: &Collective) -> Result<()> {
        match self {
            // SAFETY: the program's buffers are valid during the call.
            Self::Blocking => Ok(unsafe { handle.in_use()?.core.run_owned(what) }?),
            Self::Nonblocking(request) => {
                let comm = handle.hold()?;
                // SAFETY: the program keeps the buffers valid until the request completes.
                let started = unsafe { comm.core.start(what) }?;
                Request::deliver(comm.into(), started, request)
            }
            Self::Persistent(info, request) => {
                let comm = handle.hold()?;
                info.contents()?;
                let prepared = comm.core.prepare(what)?;
                Request::deliver(comm.into(), prepared, request)
            }
        }
    }
}

/// This rank's part in a rooted collective, which decides the arguments that matter.
struct Role {
    root: Root,
    is_root: bool,
    /// Whether it has a share of the data. The root of an intracommunicator has one too.
    is_leaf: bool,
}

impl Role {
    fn new(comm: MPI_Comm, root: i32) -> Result<Self> {
        let comm = comm.get()?;
        let (root, is_root, is_leaf) = match (usize::try_from(root), comm.is_inter()) {
            (Ok(rank), is_inter) if rank < comm.core.peer_count() => {
                (Root::Rank(rank), !is_inter && rank == comm.core.rank(), true)
            }
            (_, true) if root == MPI_ROOT => (Root::Caller, true, false),
            (_, true) if root == MPI_PROC_NULL => (Root::Null, false, false),
            _ => {
                let size = comm.core.peer_count();
                return Err(error!(
                    MPI_ERR_ROOT,
                    "the root {} is not in a group of {size}",
                    shown(root)
                ));
            }
        };
        Ok(Self { root, is_root, is_leaf })
    }

    /// This rank's share, or `None` if the root leaves its own in place.
    fn own_part<'call>(&self, side: Side) -> Result<Option<Buffer<'call>>> {
        match self.is_leaf {
            false => Ok(Some(Buffer::EMPTY)),
            true if self.is_root && side.is_in_place() => Ok(None),
            true => side.part(0).map(Some),
        }
    }

    /// Every rank's share, which only the root has.
    fn all_parts<'call>(&self, side: Side, comm: MPI_Comm) -> Result<Parts<'call>> {
        match side {
            _ if self.is_root => side.parts(comm.get()?.core.peer_count()),
            // The variant picks the algorithm, so it must be the root's.
            Side::Even(..) => Ok(Parts::Even(Buffer::EMPTY)),
            _ => Ok(Parts::Each(Default::default())),
        }
    }
}

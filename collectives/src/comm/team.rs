//! Windows are created over communicators.

use std::sync::Arc;

use farside_core::reduce::Op;
use farside_core::{Group, Rank, Result, ensure};
use farside_rma::{Runtime, Team};

use crate::{Buffer, Collective, Comm, Operator, Reduction};

impl Team for Comm {
    fn runtime(&self) -> &Arc<Runtime> {
        self.engine().runtime()
    }

    fn group(&self) -> &Group {
        self.group()
    }

    fn rank(&self) -> Rank {
        self.rank()
    }

    fn combine(&self, words: &mut [u64]) -> Result<()> {
        ensure!(self.remote_group().is_none(), Comm, "a window needs an intracommunicator");
        let (receive, operator) = (Buffer::words(words), &Operator::Predefined(Op::BitOr));
        let allreduce = Collective::Allreduce(Reduction { send: None, receive, operator });
        // SAFETY: the words are ours for the whole call.
        unsafe { self.run_as("the creation of a window or of symmetric memory", &allreduce) }
    }
}

//! A window's own barrier, so that it needs no communicator once it exists.
//!
//! It is a dissemination barrier: in round k each rank signals the one 2^k after it. A round's two
//! flags are used in turn. A rank can be only one barrier ahead of another, so a signal never
//! overtakes one that is meant for the same flag.

use std::sync::atomic::Ordering;

use farside_core::{Rank, Result};
use farside_fabrics::endpoint::{Awaiting, Signal, SignalOp};

use crate::check::Channel;
use crate::control::Control;
use crate::members::Members;
use crate::stall;

/// How far this rank has come in a barrier. The default is one that has not begun.
#[derive(Clone, Copy, Debug, Default)]
pub struct FenceProgress {
    /// The barrier's number among the window's, or 0 before it has begun.
    generation: u64,
    /// How many rounds' signals have been sent, and how many have arrived.
    sent: u32,
    received: u32,
}

impl FenceProgress {
    pub(super) fn has_begun(self) -> bool {
        self.generation != 0
    }

    /// Goes on with the barrier, which is a part of `call`, and says whether it ended. Each turn of
    /// a wait gives `interrupt` the job rank that is awaited, and it answers whether to return.
    pub(crate) fn advance(
        &mut self,
        members: &Members,
        call: &str,
        mut interrupt: impl FnMut(Rank) -> bool,
    ) -> Result<bool> {
        let Members { served, group, rank, name, .. } = members;
        let (endpoint, size, mut _inside) = (members.endpoint(), group.size(), None);
        if !self.has_begun() {
            // Relaxed: collective calls on one window never run at once.
            let earlier = served.barriers.load(Ordering::Relaxed);
            self.generation = earlier + 1;
            served.barriers.store(self.generation, Ordering::Relaxed);
            _inside =
                members.check.as_ref().map(|it| it.enter(call, earlier, group)).transpose()?;
        }
        members.check_whole()?;
        let generation = self.generation;
        let channel = [Channel::EvenBarrier, Channel::OddBarrier][generation as usize % 2];
        for round in self.received..size.next_power_of_two().ilog2() {
            let offset = Control::barrier_flag(round, generation);
            if self.sent == round {
                let at = &members.target((rank + (1 << round)) % size)?.control;
                members.checked(|check| check.release(at.peer(), channel))?;
                let signal =
                    Signal { at, offset, op: SignalOp::Set, value: generation, ring: true };
                // SAFETY: that rank cannot leave even its last barrier without this signal.
                unsafe { signal.send(endpoint) }?;
                self.sent += 1;
            }
            let flag = served.control.word(offset);
            // Acquire: pairs with the signal, so we see what its sender did before the barrier.
            let is_raised = || flag.load(Ordering::Acquire) == generation;
            let sender = || group.job_rank((rank + size - (1 << round)) % size);
            let describe = || stall::barrier(name, group, call, generation);
            let (waiter, is_over) =
                (endpoint.waiter(Awaiting::Doorbell), || is_raised() || interrupt(sender()));
            waiter.until_checked(is_over, || members.check_whole(), describe)?;
            if !is_raised() {
                return Ok(false);
            }
            members.checked(|check| check.acquire_own(channel))?;
            self.received += 1;
        }
        Ok(true)
    }
}

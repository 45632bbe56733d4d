//! A window's own barrier, so that it needs no communicator once it exists.

use std::sync::atomic::Ordering;

use farside_core::Result;
use farside_fabrics::endpoint::{Signal, SignalOp};

use super::Window;
use crate::check::Channel;
use crate::control::Control;

impl Window {
    /// A dissemination barrier: in round k each rank signals the one 2^k after it. Collective.
    ///
    /// A round's two flags are used in turn. A rank can be only one barrier ahead of another, so
    /// a signal never overtakes one that is meant for the same flag.
    pub fn barrier(&self) -> Result<()> {
        self.barrier_in("a barrier")
    }

    /// [`Self::barrier`] as a part of `call`.
    pub(crate) fn barrier_in(&self, call: &str) -> Result<()> {
        // Relaxed: collective calls on one window never run at once.
        let generation = self.served.barriers.load(Ordering::Relaxed) + 1;
        self.served.barriers.store(generation, Ordering::Relaxed);
        let (endpoint, size) = (self.endpoint(), self.group.size());
        let _inside = self
            .check
            .as_ref()
            .map(|it| it.enter(call, generation - 1, &self.group))
            .transpose()?;
        let channel = [Channel::EvenBarrier, Channel::OddBarrier][generation as usize % 2];
        for round in 0..size.next_power_of_two().ilog2() {
            let at = &self.target((self.rank + (1 << round)) % size)?.control;
            self.checked(|check| check.release(at.peer(), channel))?;
            let offset = Control::barrier_flag(round, generation);
            let signal = Signal { at, offset, op: SignalOp::Set, value: generation, ring: true };
            // SAFETY: that rank cannot leave even its last barrier without this signal.
            unsafe { endpoint.signal_awaited(signal) }?;
            let flag = self.served.word(offset);
            // Acquire: pairs with the signal, so we see what its sender did before the barrier.
            let is_raised = || flag.load(Ordering::Acquire) == generation;
            endpoint.wait(is_raised, || self.stalled_barrier(call, generation))?;
            self.checked(|check| check.acquire_own(channel))?;
        }
        Ok(())
    }
}

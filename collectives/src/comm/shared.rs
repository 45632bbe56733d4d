//! Giving a busy communicator on one node its shared buffers, and running collectives through them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Zeroable, cast_slice_mut};
use farside_core::reduce::Op;
use farside_core::{Rank, Result};
use farside_rma::one_sided::{Audience, Descriptor};
use farside_rma::wait::Awaiting;

use super::{Awaited, CollectiveId, Comm, Watchdog};
use crate::collective::{Execution, Rest, Rounds, SharedBuffers, map_all};
use crate::message::Traffic;
use crate::{Blocks, Buffer, Collective, Operator, Reduction};

/// Setting up costs about as much as the buffers save in this many collectives.
const WARM_UP: u32 = 32;
/// Each rank reads every other's slot, so among more ranks trees of messages win.
const MOST_RANKS: usize = 16;

#[derive(Default)]
pub(super) struct Setup {
    /// The blocking collectives so far. Relaxed: those of one communicator come in an order.
    calls: AtomicU32,
    buffers: OnceLock<Option<SharedBuffers>>,
}

impl Comm {
    /// Does as much of a blocking collective as shared buffers can.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline]
    pub(super) unsafe fn run_shared(
        &self,
        run: &Execution,
        id: CollectiveId,
        collective: &Collective,
    ) -> Result<Rest> {
        let buffers = match self.0.shared.buffers.get() {
            Some(buffers) => buffers.as_ref(),
            None => self.count_call(id)?,
        };
        let Some(buffers) = buffers else { return Ok(Rest::Messages) };
        let all = self.all_in(run, collective);
        let wait = &|rank, has_come: &dyn Fn() -> bool| self.await_neighbour(id, rank, has_come);
        // SAFETY: passed on from the caller.
        unsafe { Rounds { all, buffers, wait }.perform(collective) }
    }

    fn await_neighbour(
        &self,
        id: CollectiveId,
        rank: Rank,
        has_come: &dyn Fn() -> bool,
    ) -> Result<()> {
        let (mut watchdog, awaited) =
            (Watchdog::default(), Awaited::Neighbour(id, self.group().job_rank(rank)));
        let watched = || {
            let has_come = has_come();
            if !has_come && watchdog.is_due() {
                self.check_departures(awaited);
            }
            has_come
        };
        let waiter = self.engine().endpoint().waiter(Awaiting::Doorbell);
        waiter.until_checked(watched, || self.check_whole(), || self.stalled(awaited))
    }

    #[inline(never)]
    fn count_call(&self, id: CollectiveId) -> Result<Option<&SharedBuffers>> {
        let Setup { calls, buffers } = &self.0.shared;
        calls.store(calls.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        if calls.load(Ordering::Relaxed) < WARM_UP {
            return Ok(None);
        }
        let job = self.engine().endpoint().job();
        let suits = self.remote_group().is_none()
            && (2..=MOST_RANKS).contains(&self.size())
            && self.group().iter().all(|rank| job.is_neighbour(rank));
        let made = if suits {
            self.set_up(CollectiveId { traffic: Traffic::Buffers, ..id })?
        } else {
            None
        };
        Ok(buffers.get_or_init(|| made).as_ref())
    }

    /// Collective. Either all ranks get buffers, or none does.
    #[cold]
    fn set_up(&self, id: CollectiveId) -> Result<Option<SharedBuffers>> {
        let (engine, endpoint) = (self.engine(), self.engine().endpoint());
        // The checker learns the order between ranks from their messages.
        let is_allowed =
            engine.runtime().checker().is_none() && endpoint.job().settings.algorithms.is_none();
        let own = is_allowed.then(|| engine.shared_blocks.allocate(endpoint)).flatten();
        let exposure = own.as_ref().and_then(|it| {
            // SAFETY: the exposure drops first, and only the descriptor is used.
            unsafe { endpoint.expose(it.memory().start(), it.memory().size(), Audience::Node) }.ok()
        });
        let mut descriptors = vec![Descriptor::zeroed(); self.size()];
        descriptors[self.rank()] =
            exposure.as_ref().map_or(Descriptor::zeroed(), |it| *it.descriptor());
        let first =
            Buffer::bytes(cast_slice_mut(&mut descriptors).as_mut_ptr(), size_of::<Descriptor>());
        // SAFETY: there is a descriptor for each rank.
        unsafe {
            self.run_by_messages(
                &self.execution(id),
                id,
                &Collective::Allgather { send: None, receive: Blocks::Even(first) },
            )
        }?;

        let blocks = map_all(endpoint, self.group(), &descriptors);
        let mut has_all = [u64::from(blocks.is_some())];
        let data = Reduction {
            send: None,
            receive: Buffer::words(&mut has_all),
            operator: &Operator::Predefined(Op::BitAnd),
        };
        // SAFETY: the word is ours.
        let agreed =
            unsafe { self.run_by_messages(&self.execution(id), id, &Collective::Allreduce(data)) };
        if let Err(why) = agreed {
            // Other ranks may have got their buffers, and go on to read this block.
            std::mem::forget(own);
            return Err(why);
        }
        drop(exposure);
        // SAFETY: every rank has mapped all blocks, and comes here too.
        Ok(own
            .zip(blocks)
            .filter(|_| has_all == [1])
            .map(|(own, blocks)| unsafe { SharedBuffers::new(own, blocks) }))
    }
}

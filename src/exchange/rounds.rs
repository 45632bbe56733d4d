//! Finding out how an exchange stands on all ranks together.
//!
//! In each *round*, a sum that goes on behind the exchange, every rank adds in its [`Tally`]. No
//! rank enters one before all have entered the last. So if no rank was busy in two rounds, and the
//! first counts as many buffers handled as the second counts filled, then at some moment between
//! them nothing was under way, and nothing can begin again.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside_collectives::{Buffer, Collective, Comm, Operator, Reduction, Request};
use farside_core::reduce::Op;
use farside_core::{Result, error, host};

use crate::universe::Universe;

/// The time after which a rank enters the next round, whether or not it needs the result itself.
const INTERVAL: Duration = Duration::from_millis(1);

/// One rank's state, or the sum of all ranks'.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tally {
    pub(super) filled: u64,
    pub(super) handled: u64,
    /// 1 if it may fill a buffer before it handles another.
    pub(super) busy: u64,
    /// 1 if its handler pushes faster than its buffers leave.
    pub(super) congested: u64,
    /// 1 if it has given up, and then its rank.
    pub(super) failed: u64,
    pub(super) failed_rank: u64,
}

/// What a round has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Flowing,
    Congested,
    Finished,
}

struct Round {
    request: Request,
    /// The words of a tally. They are leaked unless the request has ended.
    sum: ManuallyDrop<Vec<u64>>,
}

impl Round {
    fn enter(comm: &Comm, own: Tally) -> Result<Self> {
        let mut sum = ManuallyDrop::new(bytemuck::cast_slice(&[own]).to_vec());
        let (receive, operator) = (Buffer::words(&mut sum), &Operator::Predefined(Op::Sum));
        let reduction = Collective::Allreduce(Reduction { send: None, receive, operator });
        // SAFETY: only `wait` touches or frees the vector, once the request has ended.
        Ok(Self { request: unsafe { comm.start(&reduction) }?, sum })
    }

    fn wait(self) -> Result<Tally> {
        self.request.wait().checked()?;
        Ok(bytemuck::cast_slice(&ManuallyDrop::into_inner(self.sum))[0])
    }
}

/// One rank's part in the rounds of one exchange. If it is dropped before they have ended, the
/// thread's next call tells the other ranks that this one has failed. The drop itself does not
/// wait, so that `?` ends the job with its own error.
pub(super) struct Rounds {
    comm: Comm,
    universe: Arc<Universe>,
    current: Option<Round>,
    last_entered: Duration,
    /// The last round's count of handled buffers, unless a rank was busy.
    handled: Option<u64>,
    have_ended: bool,
}

impl Rounds {
    /// Nothing else uses `comm`.
    pub(super) fn new(comm: Comm, universe: &Arc<Universe>) -> Self {
        let (universe, last_entered) = (Arc::clone(universe), host::now());
        Self { comm, universe, current: None, last_entered, handled: None, have_ended: false }
    }

    /// Whether other ranks may be waiting for this one to enter the next round.
    pub(super) fn is_next_due(&self) -> bool {
        self.current.is_none() && host::now() >= self.last_entered + INTERVAL
    }

    pub(super) fn has_finding(&self) -> bool {
        self.current.as_ref().is_some_and(|round| round.request.is_complete())
    }

    /// Enters the next round, unless this rank is in one.
    pub(super) fn enter(&mut self, own: Tally) -> Result<()> {
        if self.current.is_none() {
            (self.current, self.last_entered) = (Some(Round::enter(&self.comm, own)?), host::now());
        }
        Ok(())
    }

    /// What the current round has shown, once it has ended.
    pub(super) fn take_finding(&mut self) -> Result<Option<Finding>> {
        let Some(round) = self.current.take_if(|it| it.request.is_complete()) else {
            return Ok(None);
        };
        self.have_ended = true;
        let sum = round.wait()?;
        match sum.failed {
            0 => {}
            1 => return Err(error!(Other, "the exchange has failed on rank {}", sum.failed_rank)),
            ranks => return Err(error!(Other, "the exchange has failed on {ranks} ranks")),
        }
        self.have_ended = sum.busy == 0 && self.handled == Some(sum.filled);
        self.handled = (sum.busy == 0).then_some(sum.handled);
        Ok(Some(match (self.have_ended, sum.congested) {
            (true, _) => Finding::Finished,
            (false, 0) => Finding::Flowing,
            (false, _) => Finding::Congested,
        }))
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        if self.have_ended {
            return;
        }
        let (comm, current) = (self.comm.clone(), self.current.take());
        let failure = Tally { failed: 1, failed_rank: comm.rank() as u64, ..Tally::default() };
        self.universe.defer(move |_| match current.map(Round::wait).transpose()? {
            // That was the last round for every rank.
            Some(sum) if sum.failed != 0 => Ok(()),
            _ => Round::enter(&comm, failure)?.wait().map(drop),
        });
    }
}

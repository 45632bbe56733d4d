//! Collectives. Each is one schedule, which its blocking, nonblocking and persistent forms share.

mod allreduce;
mod alltoall;
mod choice;
mod describe;
mod gather;
mod inter;
mod kept;
mod nodes;
mod reduce;
mod shape;
mod spread;
mod step;

use std::ops::Range;
use std::sync::Arc;

use farside_core::{Rank, Result};
use smallvec::SmallVec;

pub use choice::ALGORITHMS;
pub(crate) use choice::Forced;
use choice::Stages;
pub use describe::{Blocks, Collective, Edge, Reduction, Root};
pub(crate) use inter::Sides;
use kept::Kept;
pub(crate) use nodes::Nodes;
use reduce::Fold;
pub(crate) use step::{Circle, Run};

use crate::comm::Occasion;
use crate::message::{Lane, Manner};
use crate::{Buffer, Comm, Persistent, Request, Tag};

impl Comm {
    /// Returns when every rank has entered.
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&Collective::Barrier) }
    }

    /// Performs a collective. All ranks must begin theirs in the same order.
    ///
    /// # Safety
    /// The buffers that matter on this rank are valid, and nothing else writes them, or reads those
    /// that receive, until the collective is complete.
    pub unsafe fn run(&self, collective: &Collective) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.run_as(collective.name(), collective) }
    }

    /// [`Self::run`] for a caller whose other threads may free the datatypes once it has begun.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline]
    pub unsafe fn run_keeping(&self, collective: &Collective) -> Result<()> {
        let kept = Kept::is_needed_for(collective).then(|| Box::new(Kept::new(collective)));
        // SAFETY: passed on from the caller.
        unsafe { self.run(kept.as_deref().map_or(collective, Kept::get)) }
    }

    /// [`Self::run`] as a part of what the user knows by this name.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub(crate) unsafe fn run_as(&self, name: &'static str, collective: &Collective) -> Result<()> {
        collective.check(self)?;
        let (lane, engine) = (Lane::Collective, self.engine());
        let tag = self.next_tag(lane);
        let _inside = self.check_blocking(Occasion { name, lane, tag }, Some(collective))?;
        // SAFETY: the caller vouches for the buffers, and `block_on` polls to the end.
        let run = unsafe { Run::new(engine, self.context(lane), tag, Manner::Waiting) };
        let describe = || self.stalled_collective(Occasion { name, lane, tag });
        engine.block_on(std::pin::pin!(self.perform(&run, collective)), describe);
        run.result()
    }

    /// Begins a collective.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn start(&self, collective: &Collective) -> Result<Request> {
        collective.check(self)?;
        let (kept, lane) = (Arc::new(Kept::new(collective)), Lane::Collective);
        let tag = self.next_tag(lane);
        self.check_detached(Occasion { name: collective.name(), lane, tag }, Some(collective))?;
        // SAFETY: the caller vouches for the buffers.
        Ok(unsafe { self.launch(kept, lane, tag) })
    }

    /// Describes a collective that can be started many times. All ranks must prepare theirs in the
    /// same order, but may start them in any.
    pub fn prepare(&self, collective: &Collective) -> Result<Persistent> {
        collective.check(self)?;
        let (kept, tag) = (Arc::new(Kept::new(collective)), self.next_tag(Lane::Persistent));
        let occasion = Occasion { name: collective.name(), lane: Lane::Persistent, tag };
        self.check_detached(occasion, Some(collective))?;
        // SAFETY: whoever starts it vouches for the buffers.
        let start =
            move |comm: &Comm| Ok(unsafe { comm.launch(kept.clone(), Lane::Persistent, tag) });
        Ok(Persistent::new(self, start))
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn launch(&self, kept: Arc<Kept>, lane: Lane, tag: Tag) -> Request {
        let (comm, name) = (self.clone(), kept.get().name());
        let schedule = async move {
            // SAFETY: the caller vouches for the buffers, and a task is polled to its end.
            let run = unsafe { Run::new(comm.engine(), comm.context(lane), tag, Manner::Detached) };
            comm.perform(&run, kept.get()).await;
            run.result().into()
        };
        // SAFETY: what the schedule captures is `Send`, and what it makes stays inside it.
        unsafe { self.spawn(Occasion { name, lane, tag }, schedule) }
    }

    /// The groups of an intercommunicator in `run`.
    pub(crate) fn sides<'a>(&'a self, run: &'a Run) -> Option<Sides<'a>> {
        let remote = run.among(self.remote_group()?, self.rank());
        Some(Sides { local: run.among(self.group(), self.rank()), remote })
    }

    async fn perform(&self, run: &Run<'_>, collective: &Collective<'_>) {
        use Collective::*;
        if let Some(sides) = self.sides(run) {
            return sides.perform(collective).await;
        }
        let all = run.among(self.group(), self.rank());
        let staged = || {
            let nodes = self.nodes().filter(|_| all.forced().stages != Some(Stages::Flat))?;
            Some(nodes.stages(run, self.engine().endpoint()))
        };
        // Stages take the operands out of rank order.
        let staged_for = |data: Reduction| staged().filter(|_| data.operator.is_commutative());
        let rank_of = |root| match root {
            Root::Rank(rank) => rank,
            _ => unreachable!("refused by the check"),
        };
        let job_rank_of = |root| self.group().job_rank(rank_of(root));
        match *collective {
            Barrier => match staged() {
                Some(stages) => stages.barrier().await,
                None => all.barrier().await,
            },
            Broadcast { buffer, root } => match staged() {
                Some(stages) => stages.broadcast(buffer, job_rank_of(root)).await,
                None => all.broadcast(buffer, rank_of(root)).await,
            },
            Gather { send, receive, root } => all.gather(send, receive, rank_of(root)).await,
            Scatter { send, receive, root } => all.scatter(send, receive, rank_of(root)).await,
            Allgather { send, receive } => all.allgather(send, receive).await,
            Alltoall { send, receive } => all.alltoall(send, receive).await,
            Reduce { data, root } => match staged_for(data) {
                Some(stages) => stages.reduce(fold_of(data), job_rank_of(root)).await,
                None => all.reduce(fold_of(data), rank_of(root)).await,
            },
            Allreduce(data) => match staged_for(data) {
                Some(stages) => stages.allreduce(fold_of(data)).await,
                None => all.allreduce(fold_of(data)).await,
            },
            ReduceScatter { data, counts } => {
                let shares = Shares::new(data.receive.count, counts);
                all.reduce_scatter(shares.fold(data, all), |rank| shares.of(rank)).await;
            }
            Scan(data) => all.scan(fold_of(data), true).await,
            Exscan(data) => all.scan(fold_of(data), false).await,
            Exchange { sends, receives } => all.exchange_all(ends(sends), ends(receives)).await,
        }
    }
}

fn ends<'a>(edges: &[Edge<'a>]) -> impl Iterator<Item = (Rank, Buffer<'a>)> {
    edges.iter().filter_map(|edge| Some((edge.rank?, edge.buffer)))
}

#[inline]
fn fold_of(data: Reduction) -> Fold {
    Fold { input: data.input(), output: data.receive, operator: data.operator }
}

/// Which items of a reduce-scatter go to each rank.
enum Shares {
    Even(usize),
    /// Where each share starts, and then where the last ends.
    Listed(SmallVec<[usize; 9]>),
}

impl Shares {
    fn new(each: usize, counts: Option<&[usize]>) -> Self {
        let Some(counts) = counts else { return Self::Even(each) };
        let ends = counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        Self::Listed(std::iter::once(0).chain(ends).collect())
    }

    fn of(&self, rank: Rank) -> Range<usize> {
        match self {
            Self::Even(each) => rank * each..(rank + 1) * each,
            Self::Listed(starts) => starts[rank]..starts[rank + 1],
        }
    }

    /// An input of all shares, and an output of the caller's.
    fn fold<'a>(&self, data: Reduction<'a>, circle: Circle) -> Fold<'a> {
        Fold {
            input: Buffer { count: self.of(circle.size() - 1).end, ..data.input() },
            output: Buffer { count: self.of(circle.rank).len(), ..data.receive },
            operator: data.operator,
        }
    }
}

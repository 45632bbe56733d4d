//! The blocking, nonblocking and persistent forms of collectives.

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use farside_core::Result;

use super::{Awaited, CollectiveId, Comm, Persistent, Request};
use crate::collective::{CallMode, Execution, Intergroup, OwnedCollective, Rest, Subgroup};
use crate::message::Traffic;
use crate::task::{Task, poll};
use crate::{Collective, Tag};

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
    pub unsafe fn run_owned(&self, collective: &Collective) -> Result<()> {
        let owned = OwnedCollective::is_needed_for(collective)
            .then(|| Box::new(OwnedCollective::new(collective)));
        // SAFETY: passed on from the caller.
        unsafe { self.run(owned.as_deref().map_or(collective, OwnedCollective::get)) }
    }

    /// [`Self::run`] as a part of what the user knows by this name.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub(crate) unsafe fn run_as(&self, name: &'static str, collective: &Collective) -> Result<()> {
        self.check_arguments(collective)?;
        let id = CollectiveId {
            name,
            traffic: Traffic::Collective,
            tag: self.next_tag(Traffic::Collective),
        };
        self.check_whole()?;
        let _inside = self.check_blocking(id, Some(collective))?;
        // SAFETY: passed on from the caller.
        unsafe {
            let run = self.execution(id);
            match self.run_shared(&run, id, collective)? {
                Rest::Nothing => run.result(),
                Rest::Messages => self.run_by_messages(&run, id, collective),
            }
        }
    }

    /// That of a blocking collective.
    ///
    /// # Safety
    /// As for [`Execution::new`].
    #[inline(always)]
    pub(super) unsafe fn execution(
        &self,
        CollectiveId { traffic, tag, .. }: CollectiveId,
    ) -> Execution<'_> {
        // SAFETY: passed on from the caller.
        unsafe { Execution::new(self.engine(), self.context(traffic), tag, CallMode::Blocking) }
    }

    /// Polls a collective's schedule to its end.
    #[inline(never)]
    pub(super) fn run_by_messages(
        &self,
        run: &Execution,
        id: CollectiveId,
        collective: &Collective,
    ) -> Result<()> {
        let mut schedule = std::pin::pin!(self.perform(run, collective));
        self.wait(|| poll(schedule.as_mut()).is_ready(), Awaited::Collective(id));
        run.result()
    }

    /// Makes a reduction fail if its ranks' elements, or the tokens of their own operators, differ.
    /// MPI goes without, since programs that mix signed and unsigned integers run on other libraries.
    /// Every rank calls it before the first collective.
    pub fn compare_types(&self) {
        // Relaxed: it is never cleared, and is first set before other threads have the communicator.
        self.0.compares_types.store(true, Ordering::Relaxed);
    }

    /// Begins a collective.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn start(&self, collective: &Collective) -> Result<Request> {
        self.check_arguments(collective)?;
        let (owned, traffic) = (OwnedCollective::new(collective), Traffic::Collective);
        let tag = self.next_nonblocking_tag();
        self.check_nonblocking(
            CollectiveId { name: collective.name(), traffic, tag },
            Some(collective),
        )?;
        // SAFETY: the caller vouches for the buffers.
        Ok(unsafe { self.launch(owned, traffic, tag) })
    }

    /// Describes a collective that can be started many times. All ranks must prepare theirs in the
    /// same order, but may start them in any.
    pub fn prepare(&self, collective: &Collective) -> Result<Persistent> {
        self.check_arguments(collective)?;
        let (owned, tag) =
            (Arc::new(OwnedCollective::new(collective)), self.next_tag(Traffic::Persistent));
        let id = CollectiveId { name: collective.name(), traffic: Traffic::Persistent, tag };
        self.check_nonblocking(id, Some(collective))?;
        // SAFETY: whoever starts it vouches for the buffers.
        let start =
            move |comm: &Comm| Ok(unsafe { comm.launch(owned.clone(), Traffic::Persistent, tag) });
        Ok(Persistent::new(self, start))
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn launch(
        &self,
        owned: impl Borrow<OwnedCollective> + Send + 'static,
        traffic: Traffic,
        tag: Tag,
    ) -> Request {
        let (comm, name, calls_program) =
            (self.clone(), owned.borrow().get().name(), owned.borrow().calls_program);
        let schedule = async move {
            if let Err(why) = comm.check_whole() {
                return Err(why).into();
            }
            // SAFETY: the caller vouches for the buffers, and a task is polled to its end.
            let run = unsafe {
                Execution::new(comm.engine(), comm.context(traffic), tag, CallMode::Nonblocking)
            };
            comm.perform(&run, owned.borrow().get()).await;
            run.result().into()
        };
        // SAFETY: what the schedule captures is `Send`, and what it makes stays inside it.
        let mut task = unsafe { Task::new(schedule) };
        task.calls_program = calls_program;
        self.follow(CollectiveId { name, traffic, tag }, task)
    }

    /// The groups of an intercommunicator in `run`.
    pub(crate) fn intergroup<'a>(&'a self, run: &'a Execution) -> Option<Intergroup<'a>> {
        let remote = run.among(self.remote_group()?, self.rank());
        Some(Intergroup { local: run.among(self.group(), self.rank()), remote })
    }

    #[inline]
    fn check_arguments(&self, collective: &Collective) -> Result<()> {
        collective.check(self.rank(), self.size(), self.remote_group().map(|it| it.size()))
    }

    /// The ranks of an intracommunicator, who compare what they pass to the collective.
    #[inline(always)]
    pub(super) fn all_in<'a>(
        &'a self,
        run: &'a Execution,
        collective: &Collective,
    ) -> Subgroup<'a> {
        let mut all = run.among(self.group(), self.rank()).agreeing_on(collective.signature());
        // Relaxed: it is set before any collective.
        if self.0.compares_types.load(Ordering::Relaxed) {
            all = all.agreeing_on(collective.operand_type());
        }
        all
    }

    async fn perform(&self, run: &Execution<'_>, collective: &Collective<'_>) {
        match self.intergroup(run) {
            Some(intergroup) => intergroup.perform(collective).await,
            None => {
                let all = self.all_in(run, collective);
                all.perform(collective, || self.nodes()).await;
            }
        }
    }
}

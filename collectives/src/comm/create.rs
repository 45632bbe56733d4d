//! Making communicators from communicators.
//!
//! A new communicator's first rank makes up its id and tells the others. Between two groups, the
//! lesser of the two first ranks' ids is taken.

use farside_core::{Group, Rank, Result, ensure, error};
use farside_rma::wait::Stall;

use super::{Awaited, CollectiveId, Comm, check_tag};
use crate::collective::{CallMode, Execution, Subgroup};
use crate::engine::{Reserved, id};
use crate::message::{Context, Traffic};
use crate::task::poll;
use crate::{Blocks, Buffer, Engine, Request, Tag};

const CREATION: &str = "the creation of a communicator";

fn creation(tag: Tag) -> CollectiveId {
    CollectiveId { name: CREATION, traffic: Traffic::Collective, tag }
}

/// Runs a schedule whose buffers are its own locals. With a `parent`, it is a collective of that
/// communicator, with that kind of traffic.
pub(super) fn run_schedule<T>(
    engine: &Engine,
    parent: Option<(&Comm, Traffic)>,
    context: Context,
    tag: Tag,
    schedule: impl AsyncFnOnce(&Execution) -> T,
) -> Result<T> {
    // SAFETY: the schedule keeps its locals until their steps end, and is polled to its own end.
    let run = unsafe { Execution::new(engine, context, tag, CallMode::Blocking) };
    let mut value = None;
    {
        let mut schedule = std::pin::pin!(async { value = Some(schedule(&run).await) });
        let has_ended = || poll(schedule.as_mut()).is_ready();
        match parent {
            Some((parent, traffic)) => parent
                .wait(has_ended, Awaited::Collective(CollectiveId { traffic, ..creation(tag) })),
            None => engine
                .wait(has_ended, || Stall::new(format!("the other members to begin {CREATION}"))),
        }
    }
    run.result().map(|()| value.expect("the schedule ended"))
}

/// The id that the subgroup's first rank makes up.
pub(super) async fn first_ranks_id(engine: &Engine, subgroup: Subgroup<'_>) -> u64 {
    let mut id = [engine.fresh_id()];
    subgroup.broadcast(Buffer::words(&mut id), 0).await;
    id[0]
}

/// One rank's arguments to a split, and the id that it proposes.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct SplitArgs {
    colour: u64,
    key: i64,
    id: u64,
}

impl Comm {
    /// The same groups, with traffic of their own. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        self.duplicate_in(Traffic::Creation)
    }

    /// A [`Self::duplicate`] that matches only its like, so that no rank's application gets a part
    /// in the result. Collective.
    pub fn duplicate_privately(&self) -> Result<Self> {
        self.duplicate_in(Traffic::PrivateCreation)
    }

    fn duplicate_in(&self, traffic: Traffic) -> Result<Self> {
        let id = self.collectively(traffic, async |run| self.common_id(run).await)?;
        Ok(self.derive(id, self.group().clone(), self.remote_group().cloned()))
    }

    /// Begins a [`Self::duplicate`], whose result may be used once the request is complete.
    pub fn start_duplicate(&self) -> Result<(Self, Request)> {
        let copy = self.derive(
            id(0, Reserved::Unsettled as u64),
            self.group().clone(),
            self.remote_group().cloned(),
        );
        let (parent, child, tag) = (self.clone(), copy.clone(), self.next_nonblocking_tag());
        self.check_nonblocking(creation(tag), None)?;
        let schedule = async move {
            let context = parent.context(Traffic::Creation);
            // SAFETY: the buffers are the schedule's own, and a task is polled to its end.
            let run =
                unsafe { Execution::new(parent.engine(), context, tag, CallMode::Nonblocking) };
            let id = parent.common_id(&run).await;
            run.result().and(parent.check_revoked()).map(|()| child.set_id(id)).into()
        };
        // SAFETY: what the schedule captures is `Send`, and what it makes stays inside it.
        Ok((copy, unsafe {
            self.spawn(CollectiveId { traffic: Traffic::Creation, ..creation(tag) }, schedule)
        }))
    }

    /// One communicator for each colour, ordered by key and then by rank. There is none for a rank
    /// without a colour, nor for a colour that only one of two groups has. Collective.
    pub fn split(&self, colour: Option<u32>, key: i32) -> Result<Option<Self>> {
        const NONE: u64 = u64::MAX;
        let colour = colour.map_or(NONE, u64::from);
        let own = SplitArgs { colour, key: key.into(), id: self.engine().fresh_id() };
        let (mut ours, mut theirs) = (vec![own; self.size()], Vec::new());
        let bytes = |args: &mut [SplitArgs]| Buffer::words(bytemuck::cast_slice_mut(args));
        self.collectively(Traffic::Creation, async |run| {
            let all = bytes(&mut ours);
            let blocks = Blocks::Even(Buffer { count: all.count / self.size(), ..all });
            run.among(self.group(), self.rank()).allgather(None, blocks).await;
            if let Some(intergroup) = self.intergroup(run) {
                theirs.resize(self.peer_count(), own);
                intergroup.swap(all, bytes(&mut theirs)).await;
            }
        })?;
        let choose = |args: &[SplitArgs], from: &Group| {
            let mut ranks: Vec<Rank> = (0..args.len()).collect();
            ranks.retain(|&rank| args[rank].colour == colour && colour != NONE);
            ranks.sort_by_key(|&rank| args[rank].key);
            let id = args[*ranks.first()?].id;
            Some((id, Group::from_ranks(ranks.iter().map(|&rank| from.job_rank(rank)).collect())))
        };
        Ok(choose(&ours, self.group()).and_then(|(id, group)| match self.remote_group() {
            None => Some(self.derive(id, group, None)),
            Some(remote) => choose(&theirs, remote)
                .map(|(their_id, remote)| self.derive(id.min(their_id), group, Some(remote))),
        }))
    }

    /// A [`Self::split`] into the ranks that can share memory.
    pub fn split_by_node(&self, take_part: bool, key: i32) -> Result<Option<Self>> {
        let job = self.engine().endpoint().job();
        // Jobs number their nodes apart, so a node goes by its first member, in both groups' order.
        let first = self.members_in_order().iter().position(|rank| job.is_neighbour(rank));
        self.split(first.filter(|_| take_part).map(|it| it as u32), key)
    }

    /// A communicator for the members of `group`. Ranks may name different groups, if these are
    /// disjoint. Collective.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.check_subgroup(group)?;
        if self.remote_group().is_some() {
            let index = group.index_of(self.engine().messaging.rank());
            return self.split(index.map(|_| 0), index.unwrap_or(0) as i32);
        }
        let tag = self.next_tag(Traffic::Collective);
        let _inside = self.check_blocking(creation(tag), None)?;
        self.create_among(group, Traffic::Creation, tag)
    }

    /// A communicator for the members of `group`, and collective over them alone. Calls that
    /// overlap in time need different tags.
    pub fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        ensure!(self.remote_group().is_none(), Comm, "this needs an intracommunicator");
        check_tag(tag).and(self.check_subgroup(group))?;
        self.create_among(group, Traffic::CreateGroup, tag)
    }

    /// Both groups of an intercommunicator as one, with the `high` one last. Collective.
    pub fn merge(&self, high: bool) -> Result<Self> {
        let local = self.group();
        let remote = self.remote_group();
        let remote =
            remote.ok_or_else(|| error!(Comm, "only an intercommunicator can be merged"))?;
        let (ours, theirs) = self.collectively(Traffic::Creation, async |run| {
            let intergroup = self.intergroup(run).expect("there is a remote group");
            let (mut ours, mut theirs) = ([high.into(), self.engine().fresh_id()], [0; 2]);
            intergroup.local.broadcast(Buffer::words(&mut ours), 0).await;
            intergroup.swap(Buffer::words(&mut ours), Buffer::words(&mut theirs)).await;
            (ours, theirs)
        })?;
        // Within one job ids begin with ranks, so a tie puts the group with the lower first rank first.
        let group = if ours < theirs { local.union(remote) } else { remote.union(local) };
        Ok(self.derive(ours.min(theirs)[1], group, None))
    }

    fn create_among(&self, group: &Group, traffic: Traffic, tag: Tag) -> Result<Option<Self>> {
        self.check_revoked()?;
        let engine = self.engine();
        let Some(rank) = group.index_of(engine.messaging.rank()) else { return Ok(None) };
        let schedule = async |run: &Execution| first_ranks_id(engine, run.among(group, rank)).await;
        let id = run_schedule(engine, None, self.context(traffic), tag, schedule)?;
        Ok(Some(self.derive(id, group.clone(), None)))
    }

    async fn common_id(&self, run: &Execution<'_>) -> u64 {
        let ours = first_ranks_id(self.engine(), run.among(self.group(), self.rank())).await;
        let mut ids = [ours; 2];
        if let Some(intergroup) = self.intergroup(run) {
            let words = Buffer::words(&mut ids);
            intergroup.swap(words.part(0..1), words.part(1..2)).await;
        }
        ids[0].min(ids[1])
    }

    /// Runs a schedule in `traffic`, as this communicator's next collective.
    pub(super) fn collectively<T>(
        &self,
        traffic: Traffic,
        schedule: impl AsyncFnOnce(&Execution) -> T,
    ) -> Result<T> {
        let tag = self.next_tag(Traffic::Collective);
        self.check_whole()?;
        let _inside = self.check_blocking(creation(tag), None)?;
        run_schedule(self.engine(), Some((self, traffic)), self.context(traffic), tag, schedule)
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        ensure!(group.is_subset(self.group()), Group, "the group reaches outside the communicator");
        Ok(())
    }

    pub(super) fn derive(&self, id: u64, group: Group, remote: Option<Group>) -> Self {
        Self::new(self.engine(), self.0.session.as_ref(), id, group, remote)
    }
}

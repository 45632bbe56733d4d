//! Communicators.

mod check;
mod collective;
mod create;
mod departure;
mod failure;
mod join;
mod lifecycle;
mod messages;
mod partitioned;
mod report;
mod request;
mod session;
mod shared;
mod stall;
mod team;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use farside_core::{Group, Rank, Result, ensure};

use departure::Awaited;
pub use departure::Watchdog;
pub use messages::{Message, Mode};
pub use partitioned::Partitions;
use request::{FreedRequests, Work};
pub use request::{Persistent, Request};
pub use session::Session;

use crate::collective::Nodes;
use crate::engine::CommState;
use crate::engine::NONBLOCKING;
use crate::message::{Context, Traffic};
use crate::task::Task;
use crate::{Engine, SendBuffer, Status, Tag};

/// A group of ranks, or two, whose messages match no others'. Clones are the same communicator,
/// and operations under way keep it alive.
#[derive(Clone)]
pub struct Comm(Arc<Inner>);

struct Inner {
    /// It is set once, before the communicator may be used.
    id: AtomicU64,
    rank: Rank,
    group: Group,
    remote_group: Option<Group>,
    state: Arc<CommState>,
    /// How many persistent collectives have been prepared.
    persistents: AtomicU32,
    purpose: OnceLock<String>,
    compares_types: AtomicBool,
    nodes: OnceLock<Option<Box<Nodes>>>,
    shared: shared::Setup,
    buffer: SendBuffer,
    freed: FreedRequests,
    /// How many agreements have begun, and how many failures the application has acknowledged. Relaxed:
    /// it orders those calls.
    agreements: AtomicU32,
    acknowledged: AtomicUsize,
    session: Option<Session>,
    engine: Arc<Engine>,
}

/// One collective on a communicator.
#[derive(Clone, Copy)]
pub(crate) struct CollectiveId {
    name: &'static str,
    traffic: Traffic,
    tag: Tag,
}

impl Comm {
    /// The caller is a member of `group`.
    pub(crate) fn new(
        engine: &Arc<Engine>,
        session: Option<&Session>,
        id: u64,
        group: Group,
        remote_group: Option<Group>,
    ) -> Self {
        let state = engine
            .registry
            .add(id, [group.clone(), remote_group.clone().unwrap_or(Group::empty())]);
        engine.catch_up(&state);
        Self(Arc::new(Inner {
            id: AtomicU64::new(id),
            rank: group.index_of(engine.messaging.rank()).expect("the caller is a member"),
            group,
            remote_group,
            state,
            persistents: AtomicU32::new(0),
            purpose: OnceLock::new(),
            compares_types: AtomicBool::new(false),
            nodes: OnceLock::new(),
            shared: shared::Setup::default(),
            buffer: SendBuffer::new(Arc::downgrade(engine)),
            freed: FreedRequests::default(),
            agreements: AtomicU32::new(0),
            acknowledged: AtomicUsize::new(0),
            session: session.cloned(),
            engine: engine.clone(),
        }))
    }

    /// The engine that it belongs to.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// The caller's place in [`Self::group`].
    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.rank
    }

    /// The size of [`Self::group`].
    #[inline]
    pub fn size(&self) -> usize {
        self.0.group.size()
    }

    /// The group that the caller is in.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// The other group, if this is an intercommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.0.remote_group.as_ref()
    }

    /// How many ranks can be named as a message's other end.
    #[inline]
    pub fn peer_count(&self) -> usize {
        self.peers().size()
    }

    /// Whether the two are clones.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Where its buffered sends go, if something is attached there.
    pub fn buffer(&self) -> &SendBuffer {
        &self.0.buffer
    }

    /// Completes its freed requests and buffered sends on all ranks. Its persistent requests can
    /// no longer be started. Collective.
    pub fn disconnect(&self) -> Result<()> {
        // Relaxed, here and where it is read: the flag guards no other memory.
        self.0.state.is_connected.store(false, Ordering::Relaxed);
        self.0.freed.complete(self.engine())?;
        self.barrier()
    }

    pub(crate) fn is_connected(&self) -> bool {
        let is_open =
            self.0.session.as_ref().map_or(self.engine().is_world_open(), Session::is_open);
        is_open && self.0.state.is_connected.load(Ordering::Relaxed)
    }

    /// Keeps track of work that no request waits for.
    fn track_freed(&self, work: Work) {
        let work = Arc::new(work);
        if let Some(session) = &self.0.session {
            session.freed().add(work.clone());
        }
        if let Work::Receive(lent) = &*work {
            self.engine().messaging.pool.keep_until_done(lent.clone());
        }
        self.0.freed.add(work);
    }

    #[inline]
    fn id(&self) -> u64 {
        // Relaxed: the completion of the request that set it orders the store before.
        self.0.id.load(Ordering::Relaxed)
    }

    fn set_id(&self, id: u64) {
        // Relaxed: see `id`.
        self.0.id.store(id, Ordering::Relaxed);
        self.0.state.id.store(id, Ordering::Relaxed);
        self.engine().catch_up(&self.0.state);
    }

    #[inline]
    pub(crate) fn context(&self, traffic: Traffic) -> Context {
        Context::new(self.id(), traffic)
    }

    /// The tag of the next collective in `traffic`.
    #[inline]
    pub(crate) fn next_tag(&self, traffic: Traffic) -> Tag {
        let is_persistent = traffic == Traffic::Persistent;
        count_one(if is_persistent { &self.0.persistents } else { &self.0.state.collectives[0] })
    }

    /// That of the next nonblocking one. The standard wants all in one order, but MPICH and Open MPI
    /// only each kind, and programs rely on that. Rust and the checker keep to the standard.
    #[inline]
    pub(crate) fn next_nonblocking_tag(&self) -> Tag {
        // Relaxed: it is set before any collective.
        match self.0.compares_types.load(Ordering::Relaxed)
            || self.engine().runtime().checker().is_some()
        {
            true => self.next_tag(Traffic::Collective),
            false => count_one(&self.0.state.collectives[1]) | NONBLOCKING,
        }
    }

    #[inline]
    fn peers(&self) -> &Group {
        self.remote_group().unwrap_or(self.group())
    }

    #[inline]
    pub(crate) fn check_peer(&self, rank: Rank) -> Result<()> {
        let count = self.peer_count();
        ensure!(rank < count, Rank, "rank {} is not in a group of {count}", rank as isize);
        Ok(())
    }

    #[inline]
    pub(crate) fn nodes(&self) -> Option<&Nodes> {
        let find = || Nodes::of(self.group(), self.engine().endpoint()).map(Box::new);
        self.0.nodes.get_or_init(find).as_deref()
    }

    /// Begins a nonblocking collective.
    ///
    /// # Safety
    /// As for [`Task::new`].
    pub(crate) unsafe fn spawn(
        &self,
        id: CollectiveId,
        schedule: impl Future<Output = Status> + 'static,
    ) -> Request {
        // SAFETY: passed on from the caller.
        self.follow(id, unsafe { Task::new(schedule) })
    }

    fn follow(&self, id: CollectiveId, task: Task) -> Request {
        let request = Request::new(self, Work::Task(task.outcome(), id));
        self.engine().launch(task);
        request
    }
}

#[inline]
fn check_tag(tag: Tag) -> Result<()> {
    ensure!(tag >= 0, Tag, "the tag {tag} is negative");
    Ok(())
}

#[inline]
fn count_one(count: &AtomicU32) -> Tag {
    // Relaxed, and no read-modify-write: collectives on one communicator begin in an order.
    let earlier = count.load(Ordering::Relaxed);
    count.store(earlier.wrapping_add(1), Ordering::Relaxed);
    earlier as Tag & (NONBLOCKING - 1)
}

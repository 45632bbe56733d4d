//! What a rank learns about its job before any fabric starts.

pub(crate) mod roster;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside_core::settings::{FabricChoice, Reach};
use farside_core::{Error, ErrorClass, Group, Rank, Result, Settings, ensure, error};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::launch::{self, Launcher, Placement};
use roster::Roster;

/// A random value that only the job's ranks know.
pub type Secret = [u8; 16];

/// Whether a rank that starts can count on all others to start too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// It can.
    Together,
    /// It cannot. If this is the job's first rank to start, and the job's launcher and fabrics allow,
    /// the job is *loose*: its ranks start and leave without waiting for each other.
    Alone,
}

/// What the first rank draws for all.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Identity {
    secret: Secret,
    id: u64,
}

/// One rank's view of its job.
#[derive(Clone)]
pub struct Job {
    /// The launcher.
    pub launcher: Arc<dyn Launcher>,
    /// This rank's settings.
    pub settings: Settings,
    /// This rank.
    pub rank: Rank,
    /// The number of ranks.
    pub size: usize,
    /// What a peer shows to prove that it belongs to the job.
    pub secret: Secret,
    /// How many ranks run on this machine, whatever their pretend nodes.
    pub ranks_on_machine: usize,
    /// How many cores those ranks have between them.
    pub cores: usize,
    /// Tells it from other jobs.
    pub(crate) id: u64,
    pub(crate) roster: Arc<Roster>,
    /// Relaxed: it changes only while the rank's threads are stopped.
    is_loose: Arc<AtomicBool>,
    nodes: Placement,
    neighbours: Group,
    leaders: Group,
}

impl Job {
    /// Meets the other ranks, and refuses them unless they run the same `build`. Collective.
    pub fn join(launcher: Arc<dyn Launcher>, settings: Settings, build: &str) -> Result<Self> {
        Self::join_as(Start::Together, launcher, settings, build)
    }

    /// [`Self::join`] for a rank that may be the only one to start.
    pub fn join_as(
        start: Start,
        launcher: Arc<dyn Launcher>,
        settings: Settings,
        build: &str,
    ) -> Result<Self> {
        let (rank, size) = (launcher.rank(), launcher.size());
        let terms = format!(
            "Farside {build} with FARSIDE_FABRIC={}, FARSIDE_ATOMICS={}, FARSIDE_CHECK={}, \
             FARSIDE_STATS={}, FARSIDE_SURVIVE={}, FARSIDE_REACH={}, FARSIDE_TRACE {} and \
             FARSIDE_RANKS_PER_NODE={}",
            settings.fabric.word(),
            settings.atomics.word(),
            u8::from(settings.check),
            u8::from(settings.stats),
            u8::from(settings.survive),
            settings.reach.word(),
            if settings.trace.is_some() { "set" } else { "unset" },
            settings.ranks_per_node.map_or(String::new(), |count| count.to_string()),
        );

        let machines = launcher.machines()?;
        let nodes = settings.ranks_per_node.map_or(machines.clone(), |run| machines.cut(run.get()));
        let may_be_loose = start == Start::Alone
            && size > 1
            && !needs_network(&settings, nodes.places())
            && !settings.survive
            && !settings.is_observed();
        let (Identity { secret, id }, is_loose) = agree(&*launcher, &terms, may_be_loose)?;
        Ok(Self {
            id,
            roster: Arc::default(),
            is_loose: Arc::new(is_loose.into()),
            ranks_on_machine: machines.beside(rank).size(),
            cores: launch::cores(),
            neighbours: nodes.beside(rank),
            leaders: nodes.firsts(),
            launcher,
            settings,
            rank,
            size,
            secret,
            nodes,
        })
    }

    /// Whether ranks start and leave without waiting for each other.
    pub fn is_loose(&self) -> bool {
        self.is_loose.load(Ordering::Relaxed)
    }

    pub(crate) fn loosen(&self) {
        self.is_loose.store(true, Ordering::Relaxed);
    }

    /// Publishes a value for [`Self::fetch`].
    pub(crate) fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        self.roster.own_values.lock().insert(key.into(), value.into());
        self.launcher.put(key, value)
    }

    /// Waits for the job's other ranks, unless it is loose.
    pub(crate) fn fence(&self) -> Result<()> {
        if self.is_loose() { Ok(()) } else { self.launcher.fence() }
    }

    /// What `peer` has published. In a loose job, that may mean waiting for it to start.
    pub(crate) fn fetch(&self, peer: Rank, key: &str) -> Result<Vec<u8>> {
        if let Some(foreigner) = self.foreigner(peer) {
            let value = foreigner.values.get(key).cloned();
            return value.ok_or_else(|| error!(Other, "rank {peer} has no `{key}`"));
        }
        loop {
            let may_yet_start = self.is_loose() && self.launcher.is_running(peer);
            match self.launcher.get(peer, key) {
                Err(_) if may_yet_start => std::thread::sleep(Duration::from_millis(2)),
                Err(_) if self.is_loose() => {
                    return Err(self.lost(peer, format_args!("rank {peer} has ended")));
                }
                fetched => return fetched,
            }
        }
    }

    /// The class of the errors that the loss of a peer causes.
    pub fn loss_class(&self) -> ErrorClass {
        if self.settings.survive { ErrorClass::ProcFailed } else { ErrorClass::ProcAborted }
    }

    /// The error for the loss of `peer`.
    #[cold]
    pub fn lost(&self, peer: Rank, message: impl Display) -> Error {
        Error::lost(self.loss_class(), peer, message)
    }

    /// The error for the death of `peer`.
    #[cold]
    pub fn death_of(&self, peer: Rank) -> Error {
        self.lost(peer, format_args!("rank {peer} has died"))
    }

    /// The node of `rank`. Nodes are numbered from 0 in the order of their first ranks. Those of
    /// other jobs follow, even if they are the same machines.
    #[inline]
    pub fn node_of(&self, rank: Rank) -> usize {
        if self.is_foreign(rank) { self.foreign_node(rank) } else { self.nodes.of(rank) }
    }

    /// Whether `rank` shares memory with this one. A rank is its own neighbour.
    #[inline]
    pub fn is_neighbour(&self, rank: Rank) -> bool {
        self.neighbours.contains(rank) || self.foreigner(rank).is_some_and(|it| it.is_neighbour)
    }

    /// Whether all members of `group` share memory with this rank.
    pub fn are_neighbours(&self, group: &Group) -> bool {
        self.node_count() == 1 && self.foreigners().is_empty()
            || group.iter().all(|rank| self.is_neighbour(rank))
    }

    /// The job's own ranks on this node, in ascending order.
    pub fn neighbours(&self) -> &Group {
        &self.neighbours
    }

    /// The first rank of each node.
    pub fn leaders(&self) -> &Group {
        &self.leaders
    }

    /// The number of nodes, pretend ones included.
    pub fn node_count(&self) -> usize {
        self.nodes.places()
    }

    /// Whether this machine has more ranks than cores.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.ranks_on_machine + self.roster.guests.load(Ordering::Relaxed) > self.cores
    }

    /// Whether all whom the job may talk to run on this machine, so that nothing need listen beyond
    /// loopback.
    pub fn is_on_one_machine(&self) -> bool {
        self.ranks_on_machine == self.size && self.settings.reach != Reach::Network
    }

    /// Whether it starts a fabric besides shared memory.
    pub(crate) fn needs_network(&self) -> bool {
        needs_network(&self.settings, self.node_count())
    }
}

fn needs_network(settings: &Settings, nodes: usize) -> bool {
    let is_named = !matches!(settings.fabric, FabricChoice::Auto | FabricChoice::Shm);
    is_named || nodes > 1 || settings.reach != Reach::Job
}

/// One rank publishes the job's identity and its own terms, and the others compare. Also says whether
/// the job is loose.
fn agree(launcher: &dyn Launcher, terms: &str, may_be_loose: bool) -> Result<(Identity, bool)> {
    const KEY: &str = "job";
    let (rank, mut identity) = (launcher.rank(), Identity::zeroed());
    getrandom(bytemuck::bytes_of_mut(&mut identity), GetRandomFlags::empty())
        .map_err(|cause| error!(Other, "cannot draw the job's secret: {cause}"))?;
    let own = [bytemuck::bytes_of(&identity), terms.as_bytes()].concat();
    let first = launcher.propose(if may_be_loose { &own } else { &[] })?;
    let (published, is_loose) = match first.filter(|first| !first.is_empty()) {
        Some(first) => (first, true),
        None if rank == 0 => {
            (launcher.put(KEY, &own).and_then(|()| launcher.fence()).map(|()| own)?, false)
        }
        None => (launcher.fence().and_then(|()| launcher.get(0, KEY))?, false),
    };
    let other = if is_loose { "the first to start" } else { "rank 0" };
    let (identity, theirs) = (published.split_at_checked(size_of::<Identity>()))
        .ok_or_else(|| error!(Other, "{other} does not run this build of Farside"))?;
    ensure!(
        theirs == terms.as_bytes(),
        Other,
        "all ranks need the same build and settings, but rank {rank} runs {terms}, and {other} \
         runs {}",
        String::from_utf8_lossy(theirs)
    );
    Ok((bytemuck::pod_read_unaligned(identity), is_loose))
}

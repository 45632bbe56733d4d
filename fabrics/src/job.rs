//! What a rank learns about its job before any fabric starts.

use std::sync::Arc;

use farside_core::{Group, Rank, Result, Settings, ensure, error};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::launch::{self, Launcher, Placement};

/// A random value that only the job's ranks know.
pub type Secret = [u8; 16];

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
    nodes: Placement,
    neighbours: Group,
    leaders: Group,
}

impl Job {
    /// Meets the other ranks, and refuses them unless they run the same `build`. Collective.
    pub fn join(launcher: Arc<dyn Launcher>, settings: Settings, build: &str) -> Result<Self> {
        let (rank, size) = (launcher.rank(), launcher.size());
        let terms = format!(
            "Farside {build} with FARSIDE_FABRIC={}, FARSIDE_ATOMICS={}, FARSIDE_CHECK={}, \
             FARSIDE_STATS={}, FARSIDE_TRACE {} and FARSIDE_RANKS_PER_NODE={}",
            settings.fabric.word(),
            settings.atomics.word(),
            u8::from(settings.check),
            u8::from(settings.stats),
            if settings.trace.is_some() { "set" } else { "unset" },
            settings.ranks_per_node.map_or(String::new(), |count| count.to_string()),
        );
        let secret = agree(&*launcher, &terms)?;

        let machines = launcher.machines()?;
        let nodes = settings.ranks_per_node.map_or(machines.clone(), |run| machines.cut(run.get()));
        Ok(Self {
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

    /// The node of `rank`. Nodes are numbered from 0 in the order of their first ranks.
    #[inline]
    pub fn node_of(&self, rank: Rank) -> usize {
        self.nodes.of(rank)
    }

    /// Whether `rank` shares memory with this one. A rank is its own neighbour.
    #[inline]
    pub fn is_neighbour(&self, rank: Rank) -> bool {
        self.neighbours.contains(rank)
    }

    /// The ranks of this node, in ascending order.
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
        self.ranks_on_machine > self.cores
    }

    /// Whether the whole job runs on this machine, so that nothing need listen beyond loopback.
    pub fn is_on_one_machine(&self) -> bool {
        self.ranks_on_machine == self.size
    }
}

/// Rank 0 publishes the secret and its terms; the others compare.
fn agree(launcher: &dyn Launcher, terms: &str) -> Result<Secret> {
    const KEY: &str = "job";
    let rank = launcher.rank();
    if rank == 0 {
        let mut secret = Secret::default();
        getrandom(&mut secret, GetRandomFlags::empty())
            .map_err(|cause| error!(Other, "cannot draw the job's secret: {cause}"))?;
        launcher.put(KEY, &[&secret, terms.as_bytes()].concat())?;
        launcher.fence()?;
        return Ok(secret);
    }
    launcher.fence()?;
    let published = launcher.get(0, KEY)?;
    let (secret, theirs) = (published.split_first_chunk())
        .ok_or_else(|| error!(Other, "rank 0 does not run this build of Farside"))?;
    ensure!(
        theirs == terms.as_bytes(),
        Other,
        "all ranks need the same build and settings, but rank {rank} runs {terms}, and rank 0 runs \
         {}",
        String::from_utf8_lossy(theirs)
    );
    Ok(*secret)
}

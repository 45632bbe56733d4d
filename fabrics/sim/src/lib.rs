//! Many ranks in one process, on a network as hostile as the contract allows, from a seed.
//!
//! Ranks and their threads are coroutines of the calling thread, and time is virtual. They give way
//! only in [`farside_core::host`] and in calls to the simulated fabric, so a test that "computes"
//! while it waits for a peer loops on `host::spin`. Neighbours on a node use real shared memory.
//!
//! ```
//! use farside_sim::{Device, Simulation};
//!
//! let simulation = Simulation { ranks_per_node: 2, ..Simulation::new(Device::VERBS, 4, 7) };
//! assert_eq!(simulation.run(|job, _network| job.node_of(job.rank)), [0, 0, 1, 1]);
//! ```

mod device;
mod fabric;
mod launcher;
mod scheduler;
#[cfg(test)]
mod tests;
mod transfer;
mod wire;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use farside_core::{Rank, Settings};

pub use device::Device;
use fabric::SimFabric;
use farside_fabrics::Job;
use farside_fabrics::net::Network;
use launcher::{SimLauncher, Store};
pub use wire::Counts;

/// A job to simulate. Equal simulations of one body take exactly the same course.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// The network between nodes.
    pub device: Device,
    /// The size of the job.
    pub ranks: usize,
    /// How many consecutive ranks share a node.
    pub ranks_per_node: usize,
    /// Decides every delay, refusal and turn.
    pub seed: u64,
    /// Every rank's settings.
    pub settings: Settings,
    /// The virtual time after which the job counts as hung. A round trip takes a few microseconds.
    pub time_limit: Duration,
}

impl Simulation {
    /// A job with one rank to a node and default settings.
    pub fn new(device: Device, ranks: usize, seed: u64) -> Self {
        let (settings, time_limit) = (Settings::default(), Duration::from_secs(10));
        Self { device, ranks, ranks_per_node: 1, seed, settings, time_limit }
    }

    /// Runs `body` as every rank, and returns what each returned. As in a real job, there is a
    /// network only if there are several nodes.
    ///
    /// # Panics
    /// With the seed, if a rank panics, breaks the fabric contract or hangs. With `RUST_BACKTRACE`
    /// set, the report of a hang shows where the threads wait.
    #[track_caller]
    pub fn run<T>(&self, body: impl Fn(Job, Option<Network>) -> T) -> Vec<T> {
        let store = Arc::new(Store::new(self.ranks, self.ranks_per_node));
        let results = RefCell::new(Vec::from_iter((0..self.ranks).map(|_| None)));
        let main = |rank| {
            let launcher = Arc::new(SimLauncher { rank, store: store.clone() });
            let mut job = Job::join(launcher, self.settings.clone(), "sim").expect("ranks agree");
            // Ranks with cores to spare wait differently, and the real machine must not matter.
            job.cores = if self.seed % 4 == 1 { self.ranks } else { 0 };
            let network = (job.node_count() > 1).then(|| Network {
                fabric: Arc::new(SimFabric::new(rank, self.device)),
                capabilities: self.device.capabilities,
                protocol: self.device.name.into(),
                must_connect_early: false,
            });
            let result = body(job, network);
            results.borrow_mut()[rank] = Some(result);
        };
        let outcome = wire::install(self.device, self.ranks, self.settings.survive, || {
            scheduler::run(self.seed, self.time_limit, self.ranks, &main)
        });
        if let Err(failure) = outcome {
            panic!("{self}: {failure}");
        }
        results.take().into_iter().flatten().collect()
    }
}

impl fmt::Display for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, ranks, ranks_per_node, seed, .. } = self;
        write!(f, "sim ({}), {ranks} ranks, {ranks_per_node} to a node, seed {seed}", device.name)
    }
}

/// What `rank` of the running simulation has asked of the network so far.
pub fn counts(rank: Rank) -> Counts {
    wire::with(|wire| wire.ports[rank].counts)
}

/// How many values `rank` of the running simulation has fetched from the launcher.
pub fn lookups(rank: Rank) -> u64 {
    wire::with(|wire| wire.ports[rank].lookups)
}

/// How many bytes `rank` of the running simulation has registered with the network.
pub fn registered_bytes(rank: Rank) -> usize {
    wire::with(|wire| wire.ports[rank].registered_bytes)
}

/// The rank whose code is running, unless it is the simulator's own. An allocator may ask.
pub fn running_rank() -> Option<Rank> {
    scheduler::running_rank().filter(|_| wire::is_at_rest())
}

/// Breaks the connection between two ranks of the running simulation for good, once `origin` has
/// posted this many more operations and requests to `peer`. Operations that are under way then
/// fail, and touch no more memory at either end.
pub fn cut_after(origin: Rank, peer: Rank, operations: u64) {
    wire::with(|wire| wire.cut_after(origin, peer, operations));
}

/// Stops every thread of the calling rank for good, wherever it is after `delay`. Its connections break
/// a little later. All that it holds is leaked, and it returns nothing from [`Simulation::run`].
pub fn die_after(delay: Duration) {
    let rank = scheduler::running_rank().expect("only a rank can die");
    wire::at(scheduler::now() + delay.as_nanos() as u64, move |wire| {
        scheduler::kill(rank);
        wire::at(wire::one_trip_from_now(), move |wire| wire.close_port(rank));
        wire.ports[rank].is_dead = true;
    });
}

/// Whether `rank` of the running simulation has died.
pub fn is_dead(rank: Rank) -> bool {
    wire::with(|wire| wire.ports[rank].is_dead)
}

/// Sets how many bytes `rank` of the running simulation may have registered, as a limit on locked
/// memory does. What is registered already stays so.
pub fn limit_registered_bytes(rank: Rank, limit: usize) {
    wire::with(|wire| wire.ports[rank].registration_limit = limit);
}

/// Keeps `rank` of the running simulation from registering the memory at `start`, as Linux does for
/// a mapped file.
pub fn refuse_to_pin(rank: Rank, start: *const u8) {
    wire::with(|wire| wire.ports[rank].unpinnable = start.addr());
}

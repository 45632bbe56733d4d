//! One rank's way to every other: shared memory to its neighbours, the network to the rest, and
//! the target's agent for whatever the fabric cannot do.
//!
//! Unlike a [`Fabric`], an endpoint takes transfers of any size, waits while queues are full and
//! delivers requests in order. Its calls wait for the fabric and for other ranks' agents, never
//! for their applications, so they may be made from a progress hook.

mod agent;
mod background;
mod failure;
mod frame;
mod health;
mod in_flight;
mod introduction;
mod linger;
mod long_waits;
mod memory;
mod outbox;
mod peers;
mod poller;
mod remap_stages;
mod remapping;
mod requests;
mod server;
mod shared_copy;
mod stall;
mod stall_query;
mod sync_request;
mod transfer;
mod transport;
mod wait;
mod watch;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use farside_core::progress::Registry;
use farside_core::{PeerTable, Rank, Result, ensure, error};
use parking_lot::Mutex;

use crate::Job;
pub use crate::contract::Domain;
use crate::contract::{Capabilities, Fabric};
use crate::net::Network;
use crate::shm::{Block, Monitor, Shm};
use crate::signals::SignalsBlocked;
use agent::Agents;
use background::Background;
pub use frame::take;
pub use in_flight::{FlushMark, Operation};
pub use long_waits::LongWaits;
pub use memory::{Audience, Descriptor, Exposed, Exposure, Remote};
pub use peers::Answer;
use peers::Peers;
use poller::Poller;
use server::Server;
pub use server::Service;
use shared_copy::SharedCopies;
use stall::Stalls;
pub use stall::{Cause, Stall};
pub use stall_query::{Question, StallHandler};
use sync_request::SyncRequests;
pub use transfer::{Signal, SignalOp, Transfers};
use transport::Transport;
pub use wait::{Awaiting, Waiter};
use watch::Watch;

/// The key under which a rank publishes the descriptor of its bootstrap segment.
const BOOTSTRAP_KEY: &str = "bootstrap";

/// One rank's access to the job's memory and agents.
pub struct Endpoint {
    far_domain: Domain,
    /// What another job's network must have in common with ours. Empty if there is none.
    network_terms: String,
    must_connect_early: bool,
    hooks: Registry,
    server: Server,
    node_poller: Poller,
    network_poller: Poller,
    agents: Agents,
    background: Background,
    monitor: Mutex<Option<Monitor>>,
    watch: Watch,
    stalls: Stalls,
    long_waits: Arc<LongWaits>,
    sync_requests: SyncRequests,
    shared_copies: SharedCopies,
    peer_bootstraps: PeerTable<Remote>,
    bootstrap_exposure: OnceLock<Exposure>,
    // The fabrics drop after their keys and registrations, and before the memory under those.
    peers: Peers,
    shm: Arc<Shm>,
    bootstrap: Block,
}

impl Endpoint {
    /// Starts shared memory and the agents, and gives every rank a bootstrap segment: `bootstrap_len`
    /// zeroed bytes that all the others can reach from now on. Collective.
    pub fn start(job: Job, network: Option<Network>, bootstrap_len: usize) -> Result<Arc<Self>> {
        ensure!(
            network.is_some() || job.node_count() == 1,
            Other,
            "the job spans {} nodes, and has no fabric between them",
            job.node_count()
        );
        let shm = Arc::new(Shm::open(&job)?);
        let bootstrap = shm.reserve(bootstrap_len)?;
        bootstrap.commit(0..bootstrap_len)?;
        let far_domain = network.as_ref().map_or(Ok(Domain::Cpu), |it| it.domain(&job.settings))?;
        let describe = |it: &Network| {
            let Network { protocol, capabilities, must_connect_early: is_early, .. } = it;
            format!(
                "{protocol}, {far_domain:?} atomics, {capabilities:?} and early connections {is_early}"
            )
        };
        let network_terms = network.as_ref().map(describe).unwrap_or_default();
        let must_connect_early = network.as_ref().is_some_and(|it| it.must_connect_early);
        let node = Transport::new(shm.clone(), shm.capabilities(), false);
        let network = network.map(|it| Transport::new(it.fabric, it.capabilities, true));
        let endpoint = Arc::new(Self {
            far_domain,
            hooks: Registry::default(),
            server: Server::default(),
            node_poller: Poller::default(),
            network_poller: Poller::default(),
            agents: Agents::default(),
            background: Background::default(),
            monitor: Mutex::default(),
            watch: Watch::default(),
            network_terms,
            must_connect_early,
            stalls: Stalls::default(),
            long_waits: Arc::default(),
            sync_requests: SyncRequests::default(),
            shared_copies: SharedCopies::default(),
            peer_bootstraps: PeerTable::default(),
            bootstrap_exposure: OnceLock::new(),
            peers: Peers::new(job, node, network),
            shm,
            bootstrap,
        });
        endpoint.background.endpoint.get_or_init(|| Arc::downgrade(&endpoint));
        // SAFETY: the block outlives the exposure, and is only ever used through raw pointers.
        let exposure =
            unsafe { endpoint.expose(endpoint.bootstrap(), bootstrap_len, Audience::Job) }?;
        endpoint.job().publish(BOOTSTRAP_KEY, bytemuck::bytes_of(exposure.descriptor()))?;
        endpoint.bootstrap_exposure.get_or_init(|| exposure);
        endpoint.job().fence()?;
        endpoint.connect_neighbours()?;
        endpoint.agents.start(&endpoint).inspect_err(|_| endpoint.stop_agents())?;
        Ok(endpoint)
    }

    fn connect_neighbours(self: &Arc<Self>) -> Result<()> {
        if !self.shm.connect(|| self.start_monitor())? || self.job().settings.survive {
            return Ok(());
        }
        let endpoint = Arc::downgrade(self);
        let on_death = move |death| _ = endpoint.upgrade().map(|it| it.fail_waits(death));
        self.monitor.lock().as_ref().expect("connecting has started it").watch(on_death)
    }

    fn start_monitor(&self) -> Result<()> {
        let (_signals, mut monitor) = (SignalsBlocked::new(), self.monitor.lock());
        if monitor.is_none() {
            *monitor = Some(Monitor::start(&self.shm)?);
        }
        Ok(())
    }

    /// Begins to look for the deaths that the job survives. Every rank's service is set by now, and no
    /// rank needs another for its start any more. Collective.
    pub fn watch_job(self: &Arc<Self>) -> Result<()> {
        let job = self.job();
        job.launcher.outlive_deaths();
        job.fence()?;
        if self.must_connect_early {
            // Downwards and then upwards, so that no two ranks connect to each other at once.
            self.connect(0..job.rank).and_then(|()| job.fence())?;
            self.connect(job.rank + 1..job.size).and_then(|()| job.fence())?;
        }
        if self.is_real() { self.watch.start(self) } else { Ok(()) }
    }

    /// Whether the network needs its first connections made in order, by [`Self::connect`].
    pub fn must_connect_early(&self) -> bool {
        self.must_connect_early
    }

    /// Makes the connections to these peers now.
    pub fn connect(&self, peers: impl Iterator<Item = Rank>) -> Result<()> {
        for peer in peers.filter(|&peer| !self.job().is_neighbour(peer) && !self.has_ended(peer)) {
            // SAFETY: the segment is exposed for as long as the peer runs.
            unsafe { self.at(self.bootstrap_of(peer)?).read(0, &mut [0]) }?;
            self.flush(peer)?;
        }
        Ok(())
    }

    /// A simulated rank can be neither probed nor monitored. The simulator says which have died.
    fn is_real(&self) -> bool {
        self.monitor.lock().is_some() || crate::net::address_of(self.job(), self.job().rank).is_ok()
    }

    /// Leaves the job, serving the others until they have too. Collective.
    ///
    /// Pass a barrier first: while this rank is in the launcher's fence it cannot look up a peer
    /// that turns to it for the first time.
    pub fn finish(self: &Arc<Self>) -> Result<()> {
        let describe = || Stall::new("room in the queues to its peers");
        let drained = self.waiter(Awaiting::Fabric).until(|| self.peers.is_drained(), describe);
        let job = self.job();
        let met = drained.map(|()| self.say_goodbye());
        if job.settings.survive && met.is_ok() {
            self.serve_until_exit();
            return job.launcher.finalize();
        }
        let met = met.and_then(|()| job.fence());
        self.stop_agents();
        self.shm.finish();
        met?;
        self.monitor.lock().take().into_iter().for_each(Monitor::leave);
        job.launcher.finalize()
    }

    /// Undoes [`Self::finish`] on this rank alone. The job is loose from now on.
    pub fn resume(self: &Arc<Self>) -> Result<()> {
        self.job().launcher.resume()?;
        self.job().loosen();
        self.background.allow();
        if self.is_lingering() { self.watch.start(self) } else { self.agents.start(self) }
    }

    /// Stops the agents without leaving the job. They keep the endpoint alive until then.
    pub fn stop_agents(&self) {
        self.watch.stop();
        self.stop_background();
        self.agents.stop(&self.peers);
    }

    /// The job, and this rank's place in it.
    #[inline]
    pub fn job(&self) -> &Job {
        &self.peers.job
    }

    /// Whether this machine has more ranks than cores.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.job().is_oversubscribed()
    }

    /// The hooks that [`Self::progress`] and the waits drive.
    pub fn hooks(&self) -> &Registry {
        &self.hooks
    }

    /// Installs the one service, before any peer sends it a request.
    pub fn set_service(&self, service: Arc<dyn Service>) {
        assert!(self.server.service.set(service).is_ok(), "an endpoint has one service");
    }

    /// Has [`Service::resume`] called, also while the application computes, until it is done.
    pub fn park(&self) {
        self.server.park();
        self.shm.wake();
    }

    /// Has `handler` answer the queries of stalled ranks from now on.
    pub fn add_stall_handler(&self, handler: Arc<dyn StallHandler>) {
        self.stalls.queries.add_handler(handler);
    }

    /// Whether the stall handlers of all `ranks` say yes. It asks them in turn, ever more at a time,
    /// and stops at the first that says no or is silent.
    pub fn all_hold_up(&self, ranks: impl Iterator<Item = Rank>, question: Question) -> bool {
        self.stalls.queries.all_hold_up(self, ranks, question)
    }

    /// This rank's long waits for other ranks' applications.
    pub fn long_waits(&self) -> &Arc<LongWaits> {
        &self.long_waits
    }

    /// Tells `observer` of each wait for another rank that is not over at once: what it was for,
    /// and when it began.
    pub fn time_waits(&self, observer: impl Fn(String, Duration) + Send + Sync + 'static) {
        self.stalls.observe(Box::new(observer));
    }

    /// What the fabric between nodes can do, if the job has one.
    pub fn network(&self) -> Option<&Capabilities> {
        self.peers.network.as_ref().map(|it| &it.capabilities)
    }

    /// The name of the fabric between nodes, if the job has one.
    pub fn network_name(&self) -> Option<&str> {
        self.peers.network.as_ref().map(|it| it.fabric.name())
    }

    /// Who executes atomics on words that ranks of several nodes update.
    pub fn far_domain(&self) -> Domain {
        self.far_domain
    }

    /// Who executes atomics on words that only this rank and `peer` update.
    pub fn domain_with(&self, peer: Rank) -> Domain {
        if self.job().is_neighbour(peer) { Domain::Cpu } else { self.far_domain }
    }

    /// This rank's bootstrap segment.
    #[inline]
    pub fn bootstrap(&self) -> *mut u8 {
        self.bootstrap.start()
    }

    /// The bootstrap segment of `peer`, in [`Self::domain_with`] that peer. So a word there is
    /// updated atomically either by neighbours or by far ranks, never by both.
    #[inline]
    pub fn bootstrap_of(&self, peer: Rank) -> Result<&Remote> {
        self.peer_bootstraps.get_or_try_insert(peer, || {
            let (job, fabric) = (self.job(), self.peers.transport_to(peer).fabric.name());
            crate::log!(job, Debug, Connection, "first contact with rank {peer}, over {fabric}");
            let descriptor = match self.bootstrap_exposure.get() {
                Some(own) if peer == job.rank => *own.descriptor(),
                _ => bytemuck::try_pod_read_unaligned(&job.fetch(peer, BOOTSTRAP_KEY)?)
                    .map_err(|_| error!(Other, "rank {peer} published a malformed address"))?,
            };
            self.open(peer, &descriptor, self.domain_with(peer))
        })
    }

    /// This rank's bootstrap segment in `domain`.
    pub fn open_own_bootstrap(&self, domain: Domain) -> Result<Remote> {
        let exposure = self.bootstrap_exposure.get().expect("the start has exposed it");
        self.open(self.job().rank, exposure.descriptor(), domain)
    }

    /// Addresses that neighbours can map, with no memory behind them until [`Block::commit`].
    pub fn reserve(&self, len: usize) -> Result<Block> {
        self.shm.reserve(len)
    }

    /// Committed memory that neighbours can map, with any contents.
    pub fn allocate(&self, len: usize) -> Result<Block> {
        let block = self.reserve(len)?;
        block.commit(0..len)?;
        Ok(block)
    }

    /// [`Self::allocate`] for memory that a forked child goes on sharing, instead of getting a copy.
    pub fn allocate_shared_with_children(&self, len: usize) -> Result<Block> {
        let pages = len.max(1).checked_next_multiple_of(rustix::param::page_size());
        self.allocate(pages.unwrap_or(len)).inspect(Block::share_with_children)
    }

    /// [`Self::allocate`], filled with zeros.
    pub fn allocate_zeroed(&self, len: usize) -> Result<Block> {
        let block = self.allocate(len)?;
        // SAFETY: the block is new, and `len` bytes long.
        unsafe { block.start().write_bytes(0, len) };
        Ok(block)
    }

    /// Lets peers reach any memory. If it lies in a [`Block`], neighbours will map it.
    ///
    /// # Safety
    /// The memory stays valid, and open to reads and writes by peers, until the exposure has been
    /// dropped and no peer uses it any more.
    pub unsafe fn expose(
        &self,
        start: *mut u8,
        len: usize,
        audience: Audience,
    ) -> Result<Exposure> {
        let network = self.peers.network.as_ref().filter(|_| audience != Audience::Node);
        let network = network.map(|it| (&*it.fabric, audience));
        // SAFETY: passed on from the caller.
        unsafe { self.server.exposures.add(&self.shm, network, start, len) }
    }

    /// Runs `serve` on the memory that this rank exposes as `id`, which stays exposed meanwhile.
    #[inline]
    pub fn with_exposed<T>(&self, id: u64, serve: impl FnOnce(Exposed) -> Result<T>) -> Result<T> {
        self.server.exposures.with(id, serve)
    }

    /// Opens what `peer` has exposed.
    pub fn open(&self, peer: Rank, descriptor: &Descriptor, domain: Domain) -> Result<Remote> {
        let needs_network = domain == Domain::Nic || !self.job().is_neighbour(peer);
        let network = self.peers.network.as_ref().filter(|_| needs_network);
        let imported = network.zip(descriptor.network_key()).map(|(network, packed)| {
            let mut waiter = self.waiter(Awaiting::Fabric);
            loop {
                let imported =
                    self.check_peer(peer).and_then(|()| network.fabric.import(peer, packed));
                if let Some(key) = imported.map_err(|error| self.after_loss(error))? {
                    break Result::Ok((key, Arc::clone(&network.fabric)));
                }
                waiter.pause(|| Stall::new(format!("a connection to rank {peer}")))?;
            }
        });
        Remote::new(&self.shm, peer, descriptor, domain, imported.transpose()?)
    }

    /// Operations on opened memory. They take effect in any order, unless [`Transfers::ordered`].
    #[inline]
    pub fn at<'a>(&'a self, memory: &'a Remote) -> Transfers<'a> {
        Transfers::new(self, memory)
    }
}

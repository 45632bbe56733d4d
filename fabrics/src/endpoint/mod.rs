//! One rank's way to every other: shared memory to its neighbours, the network to the rest, and
//! the target's agent for whatever the fabric cannot do.
//!
//! Unlike a [`Fabric`], an endpoint takes transfers of any size, waits while queues are full and
//! delivers requests in order. Its calls wait for the fabric and for other ranks' agents, never
//! for their applications, so they may be made from a progress hook.

mod agent;
mod errand;
mod frame;
mod line;
mod memory;
mod port;
mod requests;
mod roll_call;
mod serve;
mod shared_copy;
mod signal;
mod stall;
mod transfer;
mod wait;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use farside_core::progress::{Patience, Registry};
use farside_core::{Error, Lock, PeerTable, Rank, Result, ensure, error};

use crate::Job;
use crate::contract::{Abilities, Fabric};
use crate::net::Network;
use crate::shm::{Block, Shm};
use agent::Agents;
use errand::Errands;
pub use frame::take;
use memory::Exposures;
pub use memory::{Audience, Descriptor, Domain, Exposed, Exposure, Remote};
use port::Port;
pub use requests::Answer;
use requests::Correspondent;
use roll_call::Inquiries;
pub use roll_call::{Question, Witness};
pub use serve::Service;
pub use signal::{Signal, SignalOp};
pub use stall::Stall;
use stall::Stalls;
pub use wait::{Awaiting, Waiter};

const HOME: &str = "home";

/// One rank's access to the job's memory and agents.
pub struct Endpoint {
    job: Job,
    patience: Patience,
    far_domain: Domain,
    hooks: Registry,
    service: OnceLock<Arc<dyn Service>>,
    /// Whether the service has parked work to resume.
    parked: AtomicBool,
    /// The first loss of a connection. It ends every wait from then on.
    failure: OnceLock<Error>,
    agents: Agents,
    stalls: Stalls,
    inquiries: Inquiries,
    correspondents: PeerTable<Correspondent>,
    errands: Errands,
    /// Counts the copies that this rank has shared out, and is held during one.
    shared_copies: Lock<u32>,
    homes: PeerTable<Remote>,
    exposures: Arc<Exposures>,
    home_exposure: OnceLock<Exposure>,
    // The fabrics drop after their keys and registrations, and before the memory under those.
    far: Option<Port>,
    near: Port,
    shm: Arc<Shm>,
    home: Block,
}

impl Endpoint {
    /// Starts shared memory and the agents, and gives every rank `home_len` zeroed bytes that all
    /// the others can reach from now on. Collective.
    pub fn start(job: Job, network: Option<Network>, home_len: usize) -> Result<Arc<Self>> {
        ensure!(
            network.is_some() || job.node_count() == 1,
            Other,
            "the job spans {} nodes, and has no fabric between them",
            job.node_count()
        );
        let shm = Arc::new(Shm::open(&job)?);
        let home = shm.reserve(home_len)?;
        home.commit(0..home_len)?;
        let endpoint = Arc::new(Self {
            patience: wait::patience(&job),
            far_domain: network.as_ref().map_or(Ok(Domain::Cpu), |it| it.domain(&job.settings))?,
            hooks: Registry::default(),
            service: OnceLock::new(),
            parked: AtomicBool::new(false),
            failure: OnceLock::new(),
            agents: Agents::default(),
            stalls: Stalls::default(),
            inquiries: Inquiries::default(),
            correspondents: PeerTable::default(),
            errands: Errands::default(),
            shared_copies: Lock::default(),
            homes: PeerTable::default(),
            exposures: Arc::default(),
            home_exposure: OnceLock::new(),
            far: network.map(|network| Port::new(network.fabric, network.abilities, true)),
            near: Port::new(shm.clone(), shm.abilities(), false),
            shm,
            home,
            job,
        });
        // SAFETY: the block outlives the exposure, and is only ever used through raw pointers.
        let exposure = unsafe { endpoint.expose(endpoint.home(), home_len, Audience::Job) }?;
        endpoint.job.launcher.put(HOME, bytemuck::bytes_of(exposure.descriptor()))?;
        endpoint.home_exposure.get_or_init(|| exposure);
        endpoint.job.launcher.fence()?;
        endpoint.start_agents().inspect_err(|_| endpoint.stop_agents())?;
        Ok(endpoint)
    }

    /// Leaves the job, serving the others until they have too. Collective.
    ///
    /// Pass a barrier first: while this rank is in the launcher's fence it cannot look up a peer
    /// that turns to it for the first time.
    pub fn finish(&self) -> Result<()> {
        let met = self.await_departures().and_then(|()| self.job.launcher.fence());
        self.stop_agents();
        met.and_then(|()| self.job.launcher.finalize())
    }

    /// The job, and this rank's place in it.
    #[inline]
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The hooks that [`Self::progress`] and the waits drive.
    pub fn hooks(&self) -> &Registry {
        &self.hooks
    }

    /// What the fabric between nodes can do, if the job has one.
    pub fn network(&self) -> Option<&Abilities> {
        self.far.as_ref().map(|port| &port.abilities)
    }

    /// The name of the fabric between nodes, if the job has one.
    pub fn network_name(&self) -> Option<&str> {
        self.far.as_ref().map(|port| port.fabric.name())
    }

    /// What the fabric that reaches `peer` can do.
    pub fn abilities_towards(&self, peer: Rank) -> &Abilities {
        &self.port_to(peer).abilities
    }

    /// Who executes atomics on words that ranks of several nodes update.
    pub fn far_domain(&self) -> Domain {
        self.far_domain
    }

    /// Who executes atomics on words that only this rank and `peer` update.
    pub fn domain_with(&self, peer: Rank) -> Domain {
        if self.job.is_neighbour(peer) { Domain::Cpu } else { self.far_domain }
    }

    /// This rank's home memory.
    #[inline]
    pub fn home(&self) -> *mut u8 {
        self.home.start()
    }

    /// The home memory of `peer`, in [`Self::domain_with`] that peer. So a word there is updated
    /// atomically either by neighbours or by far ranks, never by both.
    #[inline]
    pub fn home_of(&self, peer: Rank) -> Result<&Remote> {
        self.homes.get_or_try_insert(peer, || {
            let fabric = self.port_to(peer).fabric.name();
            crate::log!(
                self.job,
                Debug,
                Connection,
                "first contact with rank {peer}, over {fabric}"
            );
            let descriptor = match self.home_exposure.get() {
                Some(own) if peer == self.job.rank => *own.descriptor(),
                _ => bytemuck::try_pod_read_unaligned(&self.job.launcher.get(peer, HOME)?)
                    .map_err(|_| error!(Other, "rank {peer} published a malformed address"))?,
            };
            self.open(peer, &descriptor, self.domain_with(peer))
        })
    }

    #[inline]
    fn port_to(&self, peer: Rank) -> &Port {
        self.far.as_ref().filter(|_| !self.job.is_neighbour(peer)).unwrap_or(&self.near)
    }

    fn ports(&self) -> impl Iterator<Item = &Port> {
        std::iter::once(&self.near).chain(&self.far)
    }
}

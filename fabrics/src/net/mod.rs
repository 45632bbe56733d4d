//! The fabrics between nodes, the choice among them, and what they share.

#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`")]

pub mod choice;
mod interfaces;
#[cfg(test)]
mod layout;
mod liveness;
mod memlock;
mod ofi;
mod pages;
mod serial;
mod sleeper;
mod staging;
mod ucx;
mod verbs;

use std::sync::Arc;

use farside_core::settings::{AtomicsChoice, FabricChoice};
use farside_core::{Rank, Result, Settings, error};

use crate::Job;
use crate::contract::{AtomicSet, Capabilities, Domain, Fabric};
use crate::launch::Singleton;
pub(crate) use interfaces::port_address;
pub use liveness::Contact;
pub(crate) use liveness::{Probe, Verdict, start_connecting};
#[cfg(fuzzing)]
pub use verbs::admit_hello;

const ADDRESS_KEY: &str = "address";

/// Every backend, best first.
const BACKENDS: &[Backend] = &[
    Backend { fabric: FabricChoice::Verbs, open: verbs::open, list_devices: verbs::list_devices },
    Backend { fabric: FabricChoice::Ofi, open: ofi::open, list_devices: ofi::list_devices },
    Backend { fabric: FabricChoice::Ucx, open: ucx::open, list_devices: ucx::list_devices },
];

/// The fabric that a job uses between nodes.
pub struct Network {
    /// This rank's access to it.
    pub fabric: Arc<dyn Fabric>,
    /// What every rank's device can do.
    pub capabilities: Capabilities,
    /// As [`Opened::protocol`].
    pub protocol: String,
    /// As [`Opened::must_connect_early`].
    pub must_connect_early: bool,
}

impl Network {
    /// Who executes atomics on words that ranks of several nodes update.
    pub fn domain(&self, settings: &Settings) -> Result<Domain> {
        let able = self.capabilities.atomics.intersect(AtomicSet::BASIC) == AtomicSet::BASIC;
        match settings.atomics {
            AtomicsChoice::Auto if able && self.capabilities.hardware => Ok(Domain::Nic),
            AtomicsChoice::Auto | AtomicsChoice::Cpu => Ok(Domain::Cpu),
            AtomicsChoice::Nic if able => Ok(Domain::Nic),
            AtomicsChoice::Nic => Err(error!(
                Other,
                "FARSIDE_ATOMICS is nic, but {} has no 64-bit fetch-add and compare-and-swap",
                self.fabric.name()
            )),
        }
    }
}

/// A device, port or provider that a backend found on this machine.
#[derive(Clone, Debug)]
pub struct Device {
    /// What its library calls it.
    pub name: String,
    /// A few words on what it is, or else why it is unusable and how to mend that.
    pub state: Result<String>,
}

/// What one backend finds on this machine.
#[derive(Clone, Debug)]
pub struct DeviceList {
    /// The backend.
    pub fabric: FabricChoice,
    /// Its devices, or why it cannot look for any.
    pub devices: Result<Vec<Device>>,
}

/// Starts the fabric that the settings ask for, if the job needs one. Collective: every rank gets
/// the same fabric, or the same error.
pub fn open(job: &Job) -> Result<Option<Network>> {
    interfaces::publish(job)?;
    choice::open(job, BACKENDS)
}

/// Starts, in this process alone, the fabric that several nodes like this one would use.
pub fn open_alone(settings: &Settings) -> Result<Network> {
    let job = Job::join(Arc::new(Singleton::default()), settings.clone(), "")?;
    choice::start(&job, BACKENDS)
}

/// Loads every backend's library and lists its devices.
pub fn list_devices(settings: &Settings) -> Vec<DeviceList> {
    let look = |backend: &Backend| DeviceList {
        fabric: backend.fabric,
        devices: (backend.list_devices)(settings),
    };
    BACKENDS.iter().map(look).collect()
}

/// The ports of this machine's verbs devices. It loads no other library.
pub fn list_verbs_ports(settings: &Settings) -> Result<Vec<Device>> {
    verbs::list_devices(settings)
}

/// One library that can carry traffic between nodes.
pub struct Backend {
    /// The word that selects it.
    pub fabric: FabricChoice,
    /// Starts it on this rank alone, without calling the launcher.
    pub open: fn(&Job, Need) -> Result<Opened>,
    /// Looks for its devices.
    pub list_devices: fn(&Settings) -> Result<Vec<Device>>,
}

/// Which devices a backend may choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Only those with [`Capabilities::hardware`].
    Hardware,
    /// Its best, whatever that is.
    Any,
}

/// A backend that has started on this rank.
pub struct Opened {
    /// This rank's access to it.
    pub fabric: Arc<dyn Fabric>,
    /// What a peer gets from [`address_of`].
    pub address: Vec<u8>,
    /// How a peer probes this rank.
    pub contact: Contact,
    /// What must be equal on two ranks for them to talk, such as the provider or the link layer.
    pub protocol: String,
    /// Whether first connections are unsafe around a death: to the dying peer, or between survivors that
    /// all turn to each other at once.
    pub must_connect_early: bool,
}

/// Publishes what [`address_of`] fetches.
fn publish_address(job: &Job, Opened { address, contact, .. }: &Opened) -> Result<()> {
    job.publish(ADDRESS_KEY, &[format!("{contact}\n").as_bytes(), address].concat())
}

/// Fetches the address and the contact of `peer` from the launcher. Callers keep the answer.
pub fn address_of(job: &Job, peer: Rank) -> Result<(Vec<u8>, Contact)> {
    let published = job.fetch(peer, ADDRESS_KEY)?;
    let mut parts = published.splitn(2, |&byte| byte == b'\n');
    let contact = parts.next().and_then(|line| Contact::parse(&String::from_utf8_lossy(line)));
    (parts.next().map(Vec::from).zip(contact))
        .ok_or_else(|| error!(Other, "the launcher garbled the address of rank {peer}"))
}

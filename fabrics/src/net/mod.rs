//! The fabrics between nodes, the choice among them, and what they share.

#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`")]

mod choice;
#[cfg(test)]
mod layout;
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
use crate::contract::{Abilities, AtomicSet, Fabric};
use crate::endpoint::Domain;
use crate::launch::Singleton;
#[cfg(fuzzing)]
pub use verbs::admit_hello;

/// Every backend, best first.
const BACKENDS: &[Backend] = &[
    Backend { fabric: FabricChoice::Verbs, open: verbs::open, survey: verbs::survey },
    Backend { fabric: FabricChoice::Ofi, open: ofi::open, survey: ofi::survey },
    Backend { fabric: FabricChoice::Ucx, open: ucx::open, survey: ucx::survey },
];

/// The fabric that a job uses between nodes.
pub struct Network {
    /// This rank's access to it.
    pub fabric: Arc<dyn Fabric>,
    /// What every rank's device can do.
    pub abilities: Abilities,
}

impl Network {
    /// Who executes atomics on words that ranks of several nodes update.
    pub fn domain(&self, settings: &Settings) -> Result<Domain> {
        let able = self.abilities.atomics.meet(AtomicSet::BASIC) == AtomicSet::BASIC;
        match settings.atomics {
            AtomicsChoice::Auto if able && self.abilities.hardware => Ok(Domain::Nic),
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
pub struct Survey {
    /// The backend.
    pub fabric: FabricChoice,
    /// Its devices, or why it cannot look for any.
    pub devices: Result<Vec<Device>>,
}

/// Starts the fabric that the settings ask for, if the job needs one. Collective: every rank gets
/// the same fabric, or the same error.
pub fn open(job: &Job) -> Result<Option<Network>> {
    choice::open(job, BACKENDS)
}

/// Starts, in this process alone, the fabric that several nodes like this one would use.
pub fn rehearse(settings: &Settings) -> Result<Network> {
    let job = Job::join(Arc::new(Singleton::default()), settings.clone(), "")?;
    choice::start(&job, BACKENDS)
}

/// Loads every backend's library and lists its devices.
pub fn survey(settings: &Settings) -> Vec<Survey> {
    let look =
        |backend: &Backend| Survey { fabric: backend.fabric, devices: (backend.survey)(settings) };
    BACKENDS.iter().map(look).collect()
}

/// One library that can carry traffic between nodes.
struct Backend {
    fabric: FabricChoice,
    /// Starts it on this rank alone, without calling the launcher.
    open: fn(&Job, Need) -> Result<Opened>,
    survey: fn(&Settings) -> Result<Vec<Device>>,
}

/// Which devices a backend may choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    /// Only those with [`Abilities::hardware`].
    Hardware,
    /// Its best, whatever that is.
    Any,
}

/// A backend that has started on this rank.
struct Opened {
    fabric: Arc<dyn Fabric>,
    /// What a peer gets from [`address_of`].
    address: Vec<u8>,
    /// What must be equal on two ranks for them to talk, such as the provider or the link layer.
    dialect: String,
}

/// Fetches the [`Opened::address`] of `peer` from the launcher. Callers keep the answer.
fn address_of(job: &Job, peer: Rank) -> Result<Vec<u8>> {
    job.launcher.get(peer, choice::ADDRESS_KEY)
}

//! The fabrics between nodes, and the choice among them.

use std::sync::Arc;

use farside_core::settings::FabricChoice;
use farside_core::{Result, ensure};

use crate::Job;
use crate::contract::{Abilities, Fabric};

/// The fabric that a job uses between nodes.
pub struct Network {
    /// This rank's access to it.
    pub fabric: Arc<dyn Fabric>,
    /// What every rank's device can do.
    pub abilities: Abilities,
}

/// Starts the fabric that the settings ask for, if the job needs one. Collective.
pub fn open(job: &Job) -> Result<Option<Network>> {
    ensure!(
        job.node_count() == 1
            && matches!(job.settings.fabric, FabricChoice::Auto | FabricChoice::Shm),
        UnsupportedOperation,
        "this build has no fabric between nodes"
    );
    Ok(None)
}

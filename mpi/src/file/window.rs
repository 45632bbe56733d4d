//! Memory that some ranks of a file open to all. The file's own collective steps order what is done
//! there, so it has no epochs.

use std::sync::OnceLock;

use farside_collectives::Comm;
use farside_core::Rank;
use farside_rma::Block;
use farside_rma::one_sided::{Atomic, Audience, Descriptor, Domain, Endpoint, Exposure, Remote};

use super::team::Team;
use crate::prelude::*;

/// An owner may drop it once it knows that every rank is done with it.
pub struct Window {
    owners: Vec<Owner>,
    /// This rank's place among the owners, and its memory.
    own: Option<(usize, Exposure, Block)>,
    domain: Domain,
    endpoint: Arc<Endpoint>,
    comm: Comm,
}

struct Owner {
    /// In the job.
    rank: Rank,
    descriptor: Descriptor,
    opened: OnceLock<Remote>,
}

pub fn spans_nodes(comm: &Comm) -> bool {
    let job = comm.engine().runtime().endpoint().job();
    job.node_count() > 1 && !comm.group().iter().all(|rank| job.is_neighbour(rank))
}

impl Window {
    /// Gives each of `owners` memory of `len` bytes that begins with `words`.
    pub async fn create(
        team: Team<'_>,
        owners: &[Rank],
        len: usize,
        words: &[u64],
    ) -> Result<Self> {
        let (comm, endpoint) = (team.comm, team.comm.engine().runtime().endpoint().clone());
        let (audience, domain) = match spans_nodes(comm) {
            true => (Audience::Job, endpoint.far_domain()),
            false => (Audience::Node, Domain::Cpu),
        };
        let mut descriptors: Vec<Descriptor> = vec![bytemuck::Zeroable::zeroed(); owners.len()];
        let own = owners.iter().position(|&rank| rank == comm.rank()).map(|index| {
            let block = endpoint.allocate(len)?;
            // SAFETY: the block is new, aligned and long enough, and outlives the exposure.
            let exposure = unsafe {
                block.start().cast::<u64>().copy_from(words.as_ptr(), words.len());
                endpoint.expose(block.start(), len, audience)
            }?;
            descriptors[index] = *exposure.descriptor();
            Ok((index, exposure, block))
        });
        let own = team.agree(own.transpose()).await?;
        // Each word is zero on all ranks but one.
        team.maximize(bytemuck::cast_slice_mut(&mut descriptors)).await?;
        let owner = |(&rank, descriptor)| Owner {
            rank: comm.group().job_rank(rank),
            descriptor,
            opened: OnceLock::new(),
        };
        Ok(Self {
            owners: owners.iter().zip(descriptors).map(owner).collect(),
            own,
            domain,
            endpoint,
            comm: comm.clone(),
        })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Fails if one of the file's ranks has died.
    pub fn check_whole(&self) -> Result<()> {
        Ok(self.comm.check_whole()?)
    }

    /// This rank's place among the owners, and the start of its memory.
    pub fn own(&self) -> Option<(usize, *mut u8)> {
        self.own.as_ref().map(|(index, _, block)| (*index, block.start()))
    }

    /// The memory of the owner at `index`.
    pub fn of(&self, index: usize) -> Result<&Remote> {
        let Owner { rank, descriptor, opened } = &self.owners[index];
        if let Some(remote) = opened.get() {
            return Ok(remote);
        }
        let remote = self.endpoint.open(*rank, descriptor, self.domain)?;
        Ok(opened.get_or_init(|| remote))
    }

    /// Adds to a word of the owner at `index`, and returns what it held.
    pub fn fetch_add(&self, index: usize, word: usize, value: u64) -> Result<u64> {
        // SAFETY: the owner keeps its memory until every rank is done with it.
        Ok(unsafe { self.endpoint.at(self.of(index)?).fetch(word * 8, Atomic::add(value)) }?)
    }

    /// Changes a word that no other rank is updating, and returns what it held. A store might not
    /// be coherent with a NIC's atomics.
    pub fn replace(&self, index: usize, word: usize, value: u64) -> Result<u64> {
        self.fetch_add(index, word, value.wrapping_sub(self.fetch_add(index, word, 0)?))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.check_whole().is_err() {
            // No collective step can tell any more when the survivors are done with it.
            std::mem::forget(self.own.take());
        }
    }
}

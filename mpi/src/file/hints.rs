//! The hints that a file understands, and their defaults.

use std::collections::BTreeMap;

use farside_collectives::Comm;
use farside_core::Rank;
use farside_core::settings::Bytes;

use super::storage::Storage;
use super::window::spans_nodes;
use crate::hints::MEMORY_KINDS;
use crate::info::Info;

/// A few keep a node's storage busy, and each costs memory.
const AGGREGATORS_PER_NODE: usize = 4;

#[derive(Clone, Copy)]
pub struct Hints {
    /// The bytes of the file that an aggregator serves at a time.
    pub chunk_len: usize,
    pub aggregators: usize,
    pub aggregates: bool,
    /// Whether the ranks share one node and its page cache, where system calls are cheap.
    pub is_nearby: bool,
    ranks: usize,
}

/// Each rank's place among those of its node.
fn places_on_nodes(comm: &Comm) -> impl Iterator<Item = usize> {
    let (job, mut counts) = (comm.engine().runtime().endpoint().job(), BTreeMap::new());
    comm.group().iter().map(move |rank| {
        *counts.entry(job.node_of(rank)).and_modify(|count| *count += 1).or_insert(0)
    })
}

/// So many ranks, spread evenly over the nodes.
pub fn choose_aggregators(comm: &Comm, count: usize) -> Vec<Rank> {
    let mut ranks = Vec::from_iter(places_on_nodes(comm).zip(0..));
    ranks.sort_unstable();
    ranks[..count].iter().map(|&(_, rank)| rank).collect()
}

/// The permissions of a new file, before the umask.
pub fn permissions(info: &Info) -> u32 {
    let given = info.get("file_perm").and_then(|text| u32::from_str_radix(&text, 8).ok());
    given.filter(|&bits| bits <= 0o7777).unwrap_or(0o666)
}

impl Hints {
    pub fn new(comm: &Comm, storage: &Storage, info: &Info) -> Self {
        let is_nearby = storage.is_local && !spans_nodes(comm);
        // Nearby, a chunk should stay in the CPU's cache. Further off, it should hide latency.
        let least = if is_nearby { 1 << 20 } else { 4 << 20 };
        let mut hints = Self {
            chunk_len: storage.block_len.clamp(least, 16 << 20),
            aggregators: places_on_nodes(comm).filter(|&it| it < AGGREGATORS_PER_NODE).count(),
            aggregates: true,
            is_nearby,
            ranks: comm.size(),
        };
        hints.update(info);
        hints
    }

    /// Takes the well-formed values of known keys.
    pub fn update(&mut self, info: &Info) {
        let number = |key| Bytes::parse(&info.get(key)?).map(|it| it.0).filter(|&it| it > 0);
        if let Some(len) = number("cb_buffer_size") {
            self.chunk_len = len.clamp(4 << 10, 1 << 30).next_multiple_of(64);
        }
        self.aggregators = number("cb_nodes").unwrap_or(self.aggregators).min(self.ranks);
        self.aggregates = info.flag("collective_buffering").unwrap_or(self.aggregates);
    }

    pub fn report(&self, storage: &Storage) -> Info {
        let info = Info::from_iter([MEMORY_KINDS]);
        info.set("filename", storage.path().as_os_str().as_encoded_bytes());
        info.set("cb_buffer_size", self.chunk_len.to_string());
        info.set("cb_nodes", self.aggregators.to_string());
        info.set("collective_buffering", self.aggregates.to_string());
        info
    }
}

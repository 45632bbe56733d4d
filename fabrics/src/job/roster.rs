//! The processes that a rank knows of besides those of its job, which are *foreign*.
//!
//! Each rank numbers them after its job's own, in the order in which it meets them. So a number means
//! nothing to another rank. A sender names itself by its *alias*, the receiver's number for it, and a
//! third process by its [`ProcessName`].

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::{Pod, Zeroable};
use farside_core::{Group, PeerTable, Rank, Result, error};
use parking_lot::Mutex;

use super::{Job, Secret};

/// Names a process in any job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct ProcessName {
    /// The random id of its job.
    pub job: u64,
    /// Its rank there.
    pub rank: u64,
}

/// What a process has published, by key.
pub(crate) type Values = BTreeMap<String, Vec<u8>>;

/// A process of another job.
pub(crate) struct Foreigner {
    pub name: ProcessName,
    pub secret: Secret,
    pub is_neighbour: bool,
    /// Its node, as its own job numbers them.
    pub node: usize,
    pub values: Values,
}

struct Entry {
    process: Foreigner,
    node: usize,
    /// Relaxed: the introduction ends with a barrier.
    alias: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct Roster {
    entries: PeerTable<Entry>,
    /// How many there are. Release and Acquire: all that it counts can be looked up.
    len: AtomicUsize,
    numbers: Mutex<Numbers>,
    /// How many are neighbours and have not ended. Relaxed: it only tunes waits.
    pub guests: AtomicUsize,
    /// What this rank has published.
    pub own_values: Mutex<Values>,
}

#[derive(Default)]
struct Numbers {
    of_processes: BTreeMap<ProcessName, Rank>,
    of_nodes: BTreeMap<(u64, usize), usize>,
}

impl Job {
    /// How many processes this rank knows of. Their numbers are those below this.
    #[inline]
    pub fn known(&self) -> usize {
        self.size + self.roster.len.load(Ordering::Acquire)
    }

    /// The numbers of the processes of other jobs.
    pub fn foreigners(&self) -> std::ops::Range<Rank> {
        self.size..self.known()
    }

    /// Whether `rank` is a process of another job.
    #[inline]
    pub fn is_foreign(&self, rank: Rank) -> bool {
        rank >= self.size
    }

    /// Whether any member of `group` is.
    pub fn has_foreigners(&self, group: &Group) -> bool {
        !self.foreigners().is_empty() && group.iter().any(|rank| self.is_foreign(rank))
    }

    /// The number by which `peer` knows this rank.
    #[inline]
    pub fn alias_at(&self, peer: Rank) -> Rank {
        if self.is_foreign(peer) {
            self.entry(peer).alias.load(Ordering::Relaxed)
        } else {
            self.rank
        }
    }

    /// Notes the number by which `peer` knows this rank.
    pub fn set_alias(&self, peer: Rank, alias: Rank) {
        if self.is_foreign(peer) {
            self.entry(peer).alias.store(alias, Ordering::Relaxed);
        }
    }

    /// What any process calls `rank`.
    pub fn name_of(&self, rank: Rank) -> ProcessName {
        self.foreigner(rank).map_or(ProcessName { job: self.id, rank: rank as u64 }, |it| it.name)
    }

    /// The inverse of [`Self::name_of`], for a process that this rank knows of.
    pub fn rank_of(&self, name: ProcessName) -> Option<Rank> {
        if name.job == self.id {
            return Some(name.rank as Rank).filter(|&rank| rank < self.size);
        }
        self.roster.numbers.lock().of_processes.get(&name).copied()
    }

    /// A number that any process of any job is all but sure to have from no other call, given a `serial` that
    /// is new on this rank.
    pub fn random_id(&self, serial: u64) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.id, self.rank, serial))
    }

    /// What this rank must show `peer` to be heard.
    #[inline]
    pub(crate) fn secret_of(&self, peer: Rank) -> Secret {
        self.foreigner(peer).map_or(self.secret, |it| it.secret)
    }

    #[inline]
    pub(crate) fn foreigner(&self, rank: Rank) -> Option<&Foreigner> {
        self.is_foreign(rank).then(|| self.roster.entries.get(rank))?.map(|it| &it.process)
    }

    pub(crate) fn foreign_node(&self, rank: Rank) -> usize {
        self.entry(rank).node
    }

    /// Gives a process a number, unless it has one.
    pub(crate) fn enrol(&self, process: Foreigner) -> Result<Rank> {
        /// A message names its sender in so many bits.
        const MOST: usize = 1 << 24;
        let Numbers { of_processes, of_nodes } = &mut *self.roster.numbers.lock();
        if let Some(&rank) = of_processes.get(&process.name) {
            return Ok(rank);
        }
        let rank = Some(self.known()).filter(|&rank| rank < MOST);
        let rank = rank.ok_or_else(|| error!(Other, "a rank can meet at most {MOST} processes"))?;
        let next_node = self.node_count() + of_nodes.len();
        let node = *of_nodes.entry((process.name.job, process.node)).or_insert(next_node);
        of_processes.insert(process.name, rank);
        self.roster.guests.fetch_add(process.is_neighbour.into(), Ordering::Relaxed);
        self.roster.entries.get_or_insert(rank, || Entry { process, node, alias: 0.into() });
        self.roster.len.fetch_add(1, Ordering::Release);
        Ok(rank)
    }

    #[cold]
    fn entry(&self, rank: Rank) -> &Entry {
        self.roster.entries.get(rank).expect("only an enrolled process has such a number")
    }
}

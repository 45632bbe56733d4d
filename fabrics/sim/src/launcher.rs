//! The launcher of a simulated job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use farside_core::{Rank, Result, error, host};
use parking_lot::Mutex;

use crate::wire;
use farside_fabrics::launch::{Launcher, Placement};

/// What the ranks' launchers share. All run on one thread, so its atomics need no ordering.
pub struct Store {
    ranks: usize,
    ranks_per_node: usize,
    values: Mutex<BTreeMap<(Rank, String), Published>>,
    arrived: AtomicU32,
    fences: AtomicU32,
}

struct Published {
    value: Vec<u8>,
    fences_before: u32,
}

impl Store {
    pub fn new(ranks: usize, ranks_per_node: usize) -> Self {
        Self {
            ranks,
            ranks_per_node,
            values: Mutex::default(),
            arrived: AtomicU32::new(0),
            fences: AtomicU32::new(0),
        }
    }
}

pub struct SimLauncher {
    pub rank: Rank,
    pub store: Arc<Store>,
}

impl Launcher for SimLauncher {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.store.ranks
    }

    fn application(&self) -> Option<usize> {
        None
    }

    fn machines(&self) -> Result<Placement> {
        Ok(Placement::block_cyclic(self.store.ranks, self.store.ranks_per_node, usize::MAX))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let published =
            Published { value: value.into(), fences_before: self.store.fences.load(Relaxed) };
        let earlier = self.store.values.lock().insert((self.rank, key.into()), published);
        assert!(earlier.is_none(), "`{key}` was published twice, which real launchers may refuse");
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        let Store { arrived, fences, .. } = &*self.store;
        let before = fences.load(Relaxed);
        if arrived.fetch_add(1, Relaxed) as usize + 1 == self.size() {
            arrived.store(0, Relaxed);
            fences.store(before + 1, Relaxed);
            host::wake_all(fences);
        }
        while fences.load(Relaxed) == before {
            host::sleep_while(fences, before, Duration::MAX);
        }
        Ok(())
    }

    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        wire::with(|wire| wire.ports[self.rank].lookups += 1);
        (self.store.values.lock().get(&(rank, key.into())))
            .filter(|published| published.fences_before < self.store.fences.load(Relaxed))
            .map(|published| published.value.clone())
            .ok_or_else(|| error!(Other, "rank {rank} published no `{key}` before the last fence"))
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        panic!("the job was aborted with status {status}");
    }
}

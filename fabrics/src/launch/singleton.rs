//! The job of one rank that a program is when no launcher started it.

use std::collections::BTreeMap;

use farside_core::{Rank, Result, error};
use parking_lot::Mutex;

use super::{Launcher, Placement};

/// The launcher of a process that has none.
#[derive(Default)]
pub struct Singleton {
    store: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl Launcher for Singleton {
    fn rank(&self) -> Rank {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn application(&self) -> Option<usize> {
        None
    }

    fn machines(&self) -> Result<Placement> {
        Ok(Placement::block_cyclic(1, 1, 1))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.store.lock().insert(key.into(), value.into());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, rank: Rank, key: &str) -> Result<Vec<u8>> {
        let value = self.store.lock().get(key).filter(|_| rank == 0).cloned();
        value.ok_or_else(|| error!(Other, "rank {rank} has not published `{key}`"))
    }

    fn universe_size(&self) -> Option<usize> {
        Some(super::cores())
    }

    fn finalize(&self) -> Result<()> {
        super::pmi::adopter::set_finalized(true)
    }

    fn resume(&self) -> Result<()> {
        super::pmi::adopter::set_finalized(false)
    }

    fn abort(&self, status: i32) -> ! {
        super::exit_aborted(status)
    }
}

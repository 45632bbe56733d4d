//! How far each exposure of this rank has come towards being [remapped](crate::shm::remap).

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::shm::remap::{self, FileName};

/// The nanoseconds that an origin loses before it first asks the owner to remap.
pub(super) const FIRST_QUESTION: u64 = 100_000;
pub(super) const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Wanted,
    Remapped(FileName),
    Refused,
}

/// The exposures of this rank that have paid for remapping.
#[derive(Default)]
pub(super) struct Remapping {
    pub stages: Mutex<BTreeMap<u64, Stage>>,
    /// Whether any is wanted. Relaxed: the lock guards the stages.
    pub is_wanted: AtomicBool,
}

impl Remapping {
    /// Restores the memory of an exposure that has ended, if it was remapped.
    pub(super) fn end(&self, id: u64) {
        let stage = self.stages.lock().remove(&id);
        if let Some(Stage::Remapped(_)) = stage {
            remap::restore(id);
        }
    }
}

//! Which peers have ended, and whether the job has.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::{Error, Lock, PeerTable, Rank, Result};

#[derive(Default)]
pub(super) struct Health {
    pub(super) fatal: OnceLock<Error>,
    ends: PeerTable<End>,
    /// The peers that have ended, and those of them that have failed, each in the order of discovery.
    pub(super) lists: Lock<[Vec<Rank>; 2]>,
    /// Their lengths. Release and Acquire: whoever sees one grow finds the new peer.
    pub(super) ended: AtomicUsize,
    pub(super) failed: AtomicUsize,
    /// The peers that count as failed only because their connections have.
    pub(super) suspects: Lock<Vec<Rank>>,
}

pub(super) struct End {
    pub(super) error: Error,
    pub(super) is_failure: bool,
}

impl Health {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.fatal.get().cloned().map_or(Ok(()), Err)
    }

    #[inline]
    pub(super) fn check_peer(&self, peer: Rank) -> Result<()> {
        self.check()?;
        self.end_of(peer).map_or(Ok(()), |end| Err(end.error.clone()))
    }

    #[inline]
    pub(super) fn has_ended(&self, peer: Rank) -> bool {
        self.end_of(peer).is_some()
    }

    #[inline]
    pub(super) fn has_failed(&self, peer: Rank) -> bool {
        self.end_of(peer).is_some_and(|end| end.is_failure)
    }

    #[inline]
    fn end_of(&self, peer: Rank) -> Option<&End> {
        (self.ended.load(Ordering::Acquire) != 0).then(|| self.ends.get(peer))?
    }

    /// Says whether that is news.
    pub(super) fn record(&self, peer: Rank, end: End) -> bool {
        let [ended, failed] = &mut *self.lists.lock();
        if self.ends.get(peer).is_some() {
            return false;
        }
        ended.push(peer);
        failed.extend(end.is_failure.then_some(peer));
        self.ends.get_or_insert(peer, || end);
        self.ended.store(ended.len(), Ordering::Release);
        self.failed.store(failed.len(), Ordering::Release);
        true
    }
}

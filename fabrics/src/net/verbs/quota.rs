//! How many of a rank's connections to other ranks are open, and how many may be.
//!
//! A device has only so many queue pairs for all of a node's ranks, and each takes locked memory.
//! Connections beyond the quota are closed. That takes a moment, so there is some room above it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Which end begins a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    ThisRank,
    Peer,
}

/// Relaxed throughout: the counts guard no data.
pub(super) struct Quota {
    most: usize,
    open: AtomicUsize,
    /// Those of them that this rank has begun, and that are not established yet.
    calling: AtomicUsize,
    /// How many have ever been opened. It is the clock by which their last uses are compared.
    openings: AtomicU64,
}

impl Quota {
    /// For a rank that wants `wanted`, and is one of `ranks` on a device with `queue_pairs`. Half of
    /// those are left to connections that are closing, and to other users.
    pub(super) fn new(wanted: usize, queue_pairs: usize, ranks: usize) -> Self {
        let most = wanted.min(queue_pairs / ranks / 2).max(2);
        Self { most, open: 0.into(), calling: 0.into(), openings: 0.into() }
    }

    /// Counts one more and returns the count, unless its caller must try again later.
    ///
    /// This rank has the last place, so that peers cannot keep it from calling. Its calls cannot be
    /// closed, so they never fill the quota: ranks that all called would all refuse each other.
    pub(super) fn try_open(&self, caller: Caller) -> Option<usize> {
        let is_call = usize::from(caller == Caller::ThisRank);
        let add = |count: &AtomicUsize, step, limit| {
            count
                .fetch_update(Relaxed, Relaxed, |it| Some(it + step).filter(|&it| it <= limit))
                .ok()
        };
        add(&self.calling, is_call, self.most)?;
        let Some(before) = add(&self.open, 1, self.most + self.most / 4 + 1 + is_call) else {
            self.end_call(caller);
            return None;
        };
        self.openings.fetch_add(1, Relaxed);
        Some(before + 1)
    }

    /// Notes that a connection is established.
    pub(super) fn end_call(&self, caller: Caller) {
        self.calling.fetch_sub(usize::from(caller == Caller::ThisRank), Relaxed);
    }

    pub(super) fn count_closing(&self) {
        self.open.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.openings.load(Relaxed)
    }

    /// How many should be closed.
    #[inline]
    pub(super) fn excess(&self) -> usize {
        self.open.load(Relaxed).saturating_sub(self.most)
    }
}

#[test]
fn a_full_node_of_a_large_job_stays_within_its_device() {
    let (ranks, queue_pairs) = (128, 1 << 18);
    for (wanted, calls, all) in [(480, 480, 601), (usize::MAX, 1024, 1281)] {
        let quota = Quota::new(wanted, queue_pairs, ranks);
        let open = |caller| (0..4096).filter_map(|_| quota.try_open(caller)).last();
        assert_eq!([Caller::ThisRank, Caller::Peer].map(open), [Some(calls), Some(all)]);
        quota.end_call(Caller::ThisRank);
        assert_eq!(open(Caller::ThisRank), Some(all + 1));
        assert!((all + 1) * ranks < queue_pairs);
    }
}

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use farside_core::Result;
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, AtomicU64};

use crate::explore;
use crate::rwlock::{self, Grace, Word};

#[derive(Default)]
struct Target {
    word: AtomicU64,
    /// Loom fails any access to it that the lock does not order.
    data: UnsafeCell<u32>,
    first_reader_in: AtomicBool,
    second_reader_done: AtomicBool,
}

// SAFETY: loom runs one thread at a time, and reports what would be a race.
unsafe impl Sync for Target {}

/// A rank whose clock gains a whole grace period at each look.
struct Rank<'a>(&'a AtomicU64, Duration);

impl Word for Rank<'_> {
    fn fetch_add(&mut self, value: u64) -> Result<u64> {
        Ok(self.0.fetch_add(value, AcqRel))
    }

    fn compare_swap(&mut self, expected: u64, new: u64) -> Result<u64> {
        Ok(self.0.compare_exchange(expected, new, AcqRel, Acquire).unwrap_or_else(|found| found))
    }

    fn look_again(&mut self) -> Result<u64> {
        loom::thread::yield_now();
        Ok(self.0.load(Acquire))
    }

    fn add(&mut self, value: u64) -> Result<()> {
        self.fetch_add(value).map(drop)
    }

    fn now(&mut self) -> Duration {
        self.1 += Duration::from_millis(1);
        self.1
    }
}

impl Target {
    fn write(&self) {
        let rank = &mut Rank(&self.word, Duration::ZERO);
        rwlock::lock_exclusive(rank).unwrap();
        // SAFETY: loom checks the access.
        self.data.with_mut(|data| unsafe { *data += 1 });
        rwlock::unlock_exclusive(rank).unwrap();
    }

    fn read_while(&self, hold: impl FnOnce()) {
        let rank = &mut Rank(&self.word, Duration::ZERO);
        if !rwlock::try_lock_shared(rank).unwrap() {
            rwlock::lock_shared(rank, &mut Grace::default()).unwrap();
        }
        self.data.with(|_| hold());
        rwlock::unlock_shared(rank).unwrap();
    }

    fn is_free_after(&self, writes: u32) {
        assert_eq!(self.word.load(Relaxed), 0, "the lock is not free");
        // SAFETY: loom checks the access.
        assert_eq!(self.data.with(|data| unsafe { *data }), writes);
    }
}

fn wait_for(flag: &AtomicBool) {
    while !flag.load(Acquire) {
        loom::thread::yield_now();
    }
}

#[test]
fn writers_exclude_each_other() {
    let twice: fn(&Target) = |it| (0..2).for_each(|_| it.write());
    explore(Vec::leak(vec![twice; 2]), |it| it.is_free_after(4));
}

#[test]
fn a_writer_and_a_reader_exclude_each_other() {
    explore::<Target>(
        &[|it| (0..2).for_each(|_| it.write()), |it| (0..2).for_each(|_| it.read_while(|| ()))],
        |it| it.is_free_after(2),
    );
}

#[test]
fn a_reader_passes_a_writer_that_waits_for_a_reader_that_waits_for_it() {
    explore::<Target>(
        &[
            |it| {
                // One thread plays both readers: the first lets go only once the second is done.
                it.read_while(|| {
                    it.first_reader_in.store(true, Release);
                    it.read_while(|| it.second_reader_done.store(true, Release));
                });
            },
            |it| {
                wait_for(&it.first_reader_in);
                it.write();
                assert!(it.second_reader_done.load(Acquire));
            },
        ],
        |it| it.is_free_after(1),
    );
}

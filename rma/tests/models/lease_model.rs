use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU32;

use crate::explore;
use crate::lease_state::{Entry, LeaseState};

#[derive(Default)]
struct Holder {
    state: LeaseState,
    /// This rank's share of the count at the target.
    counted: AtomicU32,
    /// Atomics that have been posted and not flushed.
    in_flight: AtomicU32,
}

impl Holder {
    fn update(&self) {
        match self.state.enter() {
            Entry::Unavailable => return,
            Entry::Held => {}
            Entry::Vacant => {
                assert_eq!(self.counted.fetch_add(1, Relaxed), 0, "the lease was taken twice");
                self.state.granted();
            }
        }
        self.in_flight.fetch_add(1, Relaxed);
        assert_eq!(self.counted.load(Relaxed), 1, "an atomic was posted without a lease");
        if self.state.leave() {
            self.give_back();
        }
    }

    fn recall(&self) {
        if self.state.recall() {
            self.give_back();
        }
    }

    fn give_back(&self) {
        self.in_flight.swap(0, Relaxed);
        assert_eq!(self.counted.fetch_sub(1, Relaxed), 1, "the lease went back twice");
        assert_eq!(self.in_flight.load(Relaxed), 0, "an atomic outlived its lease");
        self.state.vacate();
    }

    fn holds_nothing_once_recalled(&self) {
        self.recall();
        assert!(self.state.is_vacant());
        assert_eq!((self.counted.load(Relaxed), self.in_flight.load(Relaxed)), (0, 0));
    }
}

#[test]
fn a_lease_goes_back_once_and_after_its_atomics() {
    explore::<Holder>(
        &[Holder::update, Holder::update, Holder::recall],
        Holder::holds_nothing_once_recalled,
    );
}

#[test]
fn the_agent_and_an_unlock_may_both_ask_for_it() {
    explore::<Holder>(
        &[
            |it| {
                it.update();
                it.recall();
                it.update();
            },
            Holder::recall,
        ],
        Holder::holds_nothing_once_recalled,
    );
}

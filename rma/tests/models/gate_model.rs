use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU32;

use crate::explore;
use crate::gate::{Gate, Slot, Stripe};

struct Target {
    stripes: [Stripe; 1],
    slots: [Slot; 2],
    element: AtomicU32,
}

impl Default for Target {
    /// With the gate open.
    fn default() -> Self {
        let (stripes, slots, element) = Default::default();
        let target = Self { stripes, slots, element };
        target.gate().word(0, 1, None, || ());
        target
    }
}

impl Target {
    fn gate(&self) -> Gate<'_> {
        Gate { stripes: &self.stripes, slots: &self.slots }
    }

    fn fetch_add(&self, slot: Option<usize>) {
        self.gate()
            .word(0, 1, slot.map(|slot| &self.slots[slot]), || self.element.fetch_add(1, Relaxed));
    }

    /// Adds 100 as SIMD does, by a load and a store. Halfway it leaves a value that no whole
    /// update does, as a torn write would.
    fn bulk_add(&self) {
        self.gate().locked(0, 1, true, || {
            let old = self.element.load(Relaxed);
            self.element.store(u32::MAX, Relaxed);
            self.element.store(old + 100, Relaxed);
        });
    }

    fn holds(&self, total: u32) {
        assert_eq!(self.element.load(Relaxed), total, "an update was lost");
    }
}

#[test]
fn a_bulk_update_loses_no_atomic() {
    explore::<Target>(&[|it| it.fetch_add(Some(0)), Target::bulk_add], |it| it.holds(101));
}

#[test]
fn the_gate_reopens_and_closes_again() {
    explore::<Target>(
        &[|it| (0..2).for_each(|_| it.fetch_add(Some(0))), |it| (0..2).for_each(|_| it.bulk_add())],
        |it| it.holds(202),
    );
}

#[test]
fn a_thread_without_a_slot_loses_nothing() {
    explore::<Target>(
        &[|it| it.fetch_add(Some(0)), |it| it.fetch_add(None), Target::bulk_add],
        |it| it.holds(102),
    );
}

#[test]
fn a_read_never_sees_half_a_bulk_update() {
    let read: fn(&Target) = |it| {
        let seen = it.gate().word(0, 1, Some(&it.slots[1]), || it.element.load(Relaxed));
        assert!(matches!(seen, 0 | 100), "the read saw {seen}");
    };
    explore::<Target>(Vec::leak(vec![read, Target::bulk_add]), |it| it.holds(100));
}

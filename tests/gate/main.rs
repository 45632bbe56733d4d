//! The gate: over RDMA, on simulated NICs whose atomics are not coherent with the CPU, and in shared
//! memory. `.ci/mutants` plants the faults that these tests must catch.

#[path = "../harness/mod.rs"]
mod harness;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use farside_collectives::{BOOTSTRAP_LEN, Engine};
use farside_core::datatype::{Datatype, Element, Scalar};
use farside_core::reduce::Op;
use farside_rma::{Buffer, Hints, Place, Runtime, Window};
use farside_rma::{Job, Network};
use farside_sim::{self as sim, Device, Simulation};

const SEEDS: u64 = 12;

/// A window of zeros, inside lock_all. Every operation goes to rank 0.
struct Counters(Window);

impl Counters {
    fn update<T: Scalar>(&self, first: usize, operands: &[T], op: Op) {
        let (datatype, count) = (Datatype::of(T::ELEMENT), operands.len());
        let origin = Buffer { base: operands.as_ptr().cast_mut().cast(), count, datatype };
        let place = Place { rank: 0, displacement: first as isize, count, datatype };
        // SAFETY: the operands are read during the call.
        unsafe { self.0.accumulate(origin, place, op) }.unwrap();
    }

    fn read(&self, index: usize) -> u64 {
        let mut value = 0u64;
        let (none, result) = (std::ptr::null(), (&raw mut value).cast());
        // SAFETY: the result outlives the flush.
        unsafe { self.0.fetch_and_op(none, result, Element::U64, 0, index as isize, Op::NoOp) }
            .unwrap();
        self.0.flush(0).unwrap();
        value
    }

    /// Completes every rank's operations.
    fn settle(&self) {
        self.0.flush(0).unwrap();
        self.0.barrier().unwrap();
    }

    fn reopen(&self) {
        self.0.unlock_all().unwrap();
        self.0.lock_all(false).unwrap();
    }
}

fn with_counters(
    job: Job,
    network: Option<Network>,
    words: usize,
    body: impl Fn(usize, &Counters),
) {
    let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
    let engine = Engine::new(runtime.clone()).unwrap();
    let window = Window::allocate(&engine.world(), 8 * words, 8, Hints::default()).unwrap();
    // SAFETY: no other rank reaches the memory before the barrier.
    unsafe { window.local().base.write_bytes(0, 8 * words) };
    window.barrier().unwrap();
    window.lock_all(false).unwrap();
    let counters = Counters(window);
    body(counters.0.rank(), &counters);
    counters.0.unlock_all().unwrap();
    counters.0.free().unwrap();
    drop(counters);
    engine.finish().unwrap();
    runtime.finish().unwrap();
}

fn simulate(simulation: Simulation, words: usize, body: impl Fn(usize, &Counters)) {
    simulation.run(|job, network| with_counters(job, network, words, &body));
}

fn on_every_nic(ranks: usize, words: usize, body: impl Fn(usize, &Counters)) {
    for (seed, device) in (0..SEEDS).zip([Device::VERBS, Device::UNORDERED].into_iter().cycle()) {
        let ranks_per_node = 1 + seed as usize / 2 % 2;
        simulate(
            Simulation { ranks_per_node, ..Simulation::new(device, ranks, seed) },
            words,
            &body,
        );
    }
}

#[test]
fn atomics_and_bulk_updates_of_one_word_lose_nothing() {
    const ROUNDS: u64 = 25;
    const WORDS: usize = 64;
    on_every_nic(5, WORDS, |rank, counters| {
        for round in 0..ROUNDS {
            if rank % 2 == 0 {
                (0..8).for_each(|word| counters.update(word, &[1u64], Op::Sum));
            } else {
                counters.update(0, &[1000u64; WORDS], Op::Sum);
            }
            if round % 7 == rank as u64 {
                counters.reopen();
            }
        }
        counters.settle();
        let totals = [0, 7, 8, WORDS - 1].map(|word| counters.read(word) / ROUNDS);
        assert_eq!(totals, [2003, 2003, 2000, 2000]);
        assert_eq!((0..8).map(|word| counters.read(word)).sum::<u64>(), 8 * 2003 * ROUNDS);
    });
}

#[test]
fn a_lease_outlasts_atomics_that_straggle_behind_its_holders_own_bulk_update() {
    const ROUNDS: u64 = 150;
    const WORDS: usize = 32;
    simulate(Simulation::new(Device::UNORDERED, 2, 1), WORDS, |rank, counters| {
        for _ in (0..ROUNDS).filter(|_| rank == 1) {
            counters.update(0, &[1u64; WORDS / 2], Op::Sum);
            counters.update(0, &[1u64; WORDS], Op::Sum);
        }
        counters.settle();
        assert!((0..WORDS / 2).all(|word| counters.read(word) == 2 * ROUNDS));
    });
}

/// The holder's bulk update is on other words, so the order of its own operations does not help.
#[test]
fn a_lease_given_up_for_its_holders_own_bulk_update_loses_no_atomic_to_another() {
    const ROUNDS: u64 = 100;
    const WORDS: usize = 32;
    for seed in 0..SEEDS {
        simulate(Simulation::new(Device::UNORDERED, 3, seed), 2 * WORDS, |rank, counters| {
            for _ in 0..ROUNDS {
                if rank == 1 {
                    counters.update(0, &[1u64; WORDS / 2], Op::Sum);
                    counters.update(WORDS, &[1u64; WORDS], Op::Sum);
                } else {
                    counters.update(0, &[1u64; WORDS], Op::Sum);
                }
            }
            counters.settle();
            assert!((0..WORDS / 2).all(|word| counters.read(word) == 3 * ROUNDS));
        });
    }
}

#[test]
fn a_lease_outlasts_atomics_that_straggle_behind_its_recall() {
    const ROUNDS: u64 = 400;
    const WORDS: usize = 32;
    simulate(Simulation::new(Device::UNORDERED, 2, 1), WORDS, |rank, counters| {
        for round in 0..ROUNDS {
            if rank == 1 {
                counters.read(0);
            }
            counters.settle();
            if rank == 1 {
                // The atomics leave at about the time when the recall arrives.
                harness::sleep(Duration::from_micros(2 + round % 8));
                counters.update(0, &[1u64; WORDS / 2], Op::Sum);
            } else {
                counters.update(0, &[1u64; WORDS], Op::Sum);
            }
            counters.0.barrier().unwrap();
        }
        counters.settle();
        assert!((0..WORDS / 2).all(|word| counters.read(word) == 2 * ROUNDS));
    });
}

#[test]
fn a_read_never_sees_half_a_bulk_update() {
    const ONES: u64 = u64::MAX / 255;
    const WORDS: usize = 24;
    on_every_nic(6, WORDS, |rank, counters| {
        if rank == 2 {
            (0..60).for_each(|_| counters.update(0, &[ONES; WORDS], Op::Sum));
        }
        let mut last = 0;
        for word in (0..WORDS).cycle() {
            last = counters.read(word);
            assert_eq!(last % ONES, 0, "word {word} was read as {last:#x}");
            if last == 60 * ONES {
                break;
            }
        }
        assert_eq!(last, 60 * ONES);
    });
}

/// Origins ask for the same stripes in both directions, and some hold leases on them.
#[test]
fn scattered_updates_over_many_stripes_neither_deadlock_nor_lose_anything() {
    const ROUNDS: u64 = 6;
    const STEP: usize = 1 << 14;
    const COUNT: usize = 20;
    on_every_nic(4, COUNT * STEP, |rank, counters| {
        let (first, step) =
            if rank == 1 { (0, STEP as isize) } else { ((COUNT - 1) * STEP, -(STEP as isize)) };
        let word = Datatype::of(Element::U64);
        let datatype = &Datatype::vector(COUNT, 1, step, word).unwrap();
        for _ in 0..ROUNDS {
            if rank == 3 {
                (0..COUNT).for_each(|at| counters.update(at * STEP, &[1u64], Op::Sum));
                continue;
            }
            let origin = Buffer {
                base: [1u64; COUNT].as_ptr().cast_mut().cast(),
                count: COUNT,
                datatype: word,
            };
            let place = Place { rank: 0, displacement: first as isize, count: 1, datatype };
            // SAFETY: the operands are a constant.
            unsafe { counters.0.accumulate(origin, place, Op::Sum) }.unwrap();
        }
        counters.settle();
        assert!((0..COUNT).all(|at| counters.read(at * STEP) == 4 * ROUNDS));
    });
}

#[test]
fn a_cas_loop_ends_on_a_nan() {
    on_every_nic(2, 1, |_, counters| {
        counters.update(0, &[f64::NAN], Op::Sum);
        counters.update(0, &[1.0f64], Op::Sum);
        counters.settle();
        assert!(f64::from_bits(counters.read(0)).is_nan());
    });
}

#[test]
fn an_idle_lease_is_recalled_while_its_holder_computes() {
    const WORDS: usize = 1 << 17;
    // The second job has more holders than a target knows by name.
    for ranks in [3, 70] {
        let summed = AtomicBool::new(false);
        simulate(Simulation::new(Device::VERBS, ranks, 1), WORDS, |rank, counters| {
            counters.update(0, &[1u64], Op::Sum);
            counters.settle();
            if rank == 1 {
                let before = sim::counts(1).atomics;
                counters.update(0, &vec![1u64; WORDS], Op::Sum);
                counters.0.flush(0).unwrap();
                let atomics = sim::counts(1).atomics - before;
                assert!(atomics < 1000, "a sum of {WORDS} words took {atomics} atomics");
                summed.store(true, Relaxed);
            }
            while !summed.load(Relaxed) {
                harness::sleep(Duration::from_micros(200));
            }
            assert_eq!(counters.read(0), ranks as u64 + 1);
        });
    }
}

#[test]
fn a_warm_atomic_is_one_operation_of_the_nic() {
    simulate(Simulation::new(Device::VERBS, 2, 1), 1, |rank, counters| {
        counters.update(0, &[1u64], Op::Sum);
        counters.settle();
        let before = sim::counts(rank);
        counters.update(0, &[1u64], Op::Sum);
        counters.0.flush(0).unwrap();
        let after = sim::counts(rank);
        assert_eq!(
            (after.atomics - before.atomics, after.round_trips - before.round_trips),
            (1, 1)
        );
        assert_eq!(
            (after.puts, after.gets, after.requests),
            (before.puts, before.gets, before.requests)
        );
    });
}

#[test]
fn closing_an_open_gate_between_processes_loses_no_atomic() {
    const WORDS: usize = 256;
    const BULK: u64 = 1 << 32;
    const CLOSINGS: u64 = 100;
    /// More than open the gate again.
    const CALM: u64 = 1500;
    harness::ranks(2).only_real().run(|job, network| {
        // Between nodes there is no such gate, and that many atomics would take long.
        let closings = if job.node_count() == 1 { CLOSINGS } else { 1 };
        with_counters(job, network, WORDS + 1, |rank, counters| {
            let mut added = 0;
            if rank == 0 {
                while counters.read(0) < closings * BULK {
                    (0..100).for_each(|_| counters.update(0, &[1u64], Op::Sum));
                    added += 100;
                }
            } else {
                for _ in 0..closings {
                    let before = counters.read(0);
                    harness::compute_until(|| counters.read(0) >= before + CALM);
                    counters.update(0, &[BULK; WORDS], Op::Sum);
                }
            }
            counters.update(WORDS, &[added], Op::Sum);
            counters.settle();
            assert_eq!(counters.read(0), closings * BULK + counters.read(WORDS));
        });
    });
}

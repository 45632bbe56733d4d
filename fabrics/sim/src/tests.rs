//! The simulator is only of use if it really is hostile, loud and repeatable.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use farside_core::{ErrorClass, Result, host};

use super::*;
use farside_fabrics::contract::{
    Atomic, AtomicOp, Completion, Fabric, Posted, Registration, RemoteAddress, Urgency,
};

/// Rank 0, with some of its own memory registered and reached through the network.
struct Bench {
    fabric: Arc<dyn Fabric>,
    words: &'static [AtomicU64; 32],
    registration: RefCell<Option<Registration>>,
    start: RemoteAddress,
}

impl Bench {
    fn run<T>(device: Device, seed: u64, body: impl Fn(&Self) -> T) -> T {
        let mut results = Simulation::new(device, 2, seed).run(|job, network| {
            let fabric = network.filter(|_| job.rank == 0)?.fabric;
            let words: &[AtomicU64; 32] = Box::leak(Box::default());
            // SAFETY: the words are never freed.
            let registration = unsafe { fabric.register(words.as_ptr() as _, 256) }.unwrap();
            let key = (0..).find_map(|_| fabric.import(0, &registration.key).unwrap()).unwrap();
            let start = RemoteAddress { peer: 0, key, address: words.as_ptr() as u64 };
            Some(body(&Self { fabric, words, registration: Some(registration).into(), start }))
        });
        results.swap_remove(0).unwrap()
    }

    fn at(&self, offset: u64) -> RemoteAddress {
        RemoteAddress { address: self.start.address + offset, ..self.start }
    }

    fn poll(&self) {
        let _ = self.fabric.poll(&mut |_| ());
        host::spin();
    }

    fn post(&self, attempt: impl Fn(&dyn Fabric) -> Result<Posted>) {
        while attempt(&*self.fabric).unwrap() != Posted::Accepted {
            self.poll();
        }
    }

    fn put(&self, offset: u64, bytes: &'static [u8]) {
        // SAFETY: the bytes live for ever.
        self.post(|fabric| unsafe { fabric.put(self.at(offset), &[bytes.into()], None) });
    }

    fn atomic(&self, offset: u64, atomic: Atomic) {
        // SAFETY: it has no buffer.
        self.post(|fabric| unsafe { fabric.atomic(self.at(offset), atomic, null_mut(), None) });
    }

    /// Flushes, and returns every state in which the first two words were seen meanwhile.
    fn flush(&self) -> Vec<[u64; 2]> {
        let (done, mut seen) = (Completion::new(), Vec::new());
        // SAFETY: `done` is awaited below.
        self.post(|fabric| unsafe { fabric.flush(0, &done) });
        while !done.is_done() {
            seen.push([0, 1].map(|index| self.words[index].load(Relaxed)));
            self.poll();
        }
        seen
    }
}

fn states(device: Device, body: impl Fn(&Bench)) -> BTreeSet<[u64; 2]> {
    let watch = |bench: &Bench| {
        body(bench);
        bench.flush()
    };
    (0..100).flat_map(|seed| Bench::run(device, seed, watch)).collect()
}

fn failure(simulate: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(simulate)).expect_err("it should fail").downcast().unwrap()
}

#[test]
fn puts_overtake_each_other_unless_the_device_orders_them() {
    let two_words = |bench: &Bench| [0, 8].into_iter().for_each(|at| bench.put(at, &[0xff; 8]));
    let in_order = BTreeSet::from([[0, 0], [!0, 0], [!0, !0]]);
    assert_eq!(states(Device::VERBS, two_words), in_order);
    assert_eq!(&states(Device::UNORDERED, two_words) - &in_order, [[0, !0]].into());
}

#[test]
fn a_put_of_more_than_a_word_tears_at_any_byte() {
    let seen = states(Device::VERBS, |bench| bench.put(0, &[0xff; 16]));
    assert!(seen.iter().any(|&[first, _]| first != 0 && first != !0));
    assert!(seen.iter().any(|&[first, second]| first == 0 && second != 0));
}

#[test]
fn atomics_lose_updates_of_the_cpu_but_not_of_each_other() {
    let total = |by_cpu| {
        Bench::run(Device::VERBS, 1, |bench| {
            for _ in 0..200 {
                bench.atomic(0, Atomic::add(1));
                bench.words[0].fetch_add(by_cpu, Relaxed);
                host::spin();
            }
            bench.flush();
            bench.words[0].load(Relaxed)
        })
    };
    assert_eq!(total(0), 200);
    assert!(total(1) < 400);
}

#[test]
fn software_moves_nothing_until_the_target_polls() {
    Bench::run(Device::SOFTWARE, 1, |bench| {
        bench.put(0, &[0xff; 8]);
        (0..500).for_each(|_| host::spin());
        assert_eq!(bench.words[0].load(Relaxed), 0);
        bench.flush();
        assert_eq!(bench.words[0].load(Relaxed), !0);
    });
}

#[test]
fn breaches_of_the_contract_fail_with_the_seed() {
    let fails = |why: &str, breach: &dyn Fn(&Bench)| {
        let report = failure(|| Bench::run(Device::VERBS, 9, breach));
        assert!(report.contains(why) && report.contains("seed 9"), "{report}");
    };
    fails("out of range", &|bench| bench.put(250, &[0; 7]));
    fails("misaligned", &|bench| bench.atomic(4, Atomic::add(1)));
    fails("does not offer", &|bench| bench.atomic(0, Atomic { op: AtomicOp::Or, ..Atomic::READ }));
    fails("is forgotten", &|bench| {
        bench.fabric.forget(0, bench.start.key);
        bench.put(0, &[0]);
    });
    fails("stale key", &|bench| {
        bench.registration.take();
        bench.put(0, &[0]);
    });
    fails("under an operation", &|bench| {
        (0..20).for_each(|_| bench.put(0, &[0]));
        bench.registration.take();
        bench.flush();
    });
    fails("reused the source", &|bench| {
        let mut source = [0; 200];
        for _ in 0..20 {
            // SAFETY: the source outlives the flush.
            bench.post(|fabric| unsafe { fabric.put(bench.start, &[source[..].into()], None) });
            source[100] += 1;
        }
        bench.flush();
    });
    fails("`deliver` called the fabric", &|bench| {
        bench.post(|fabric| fabric.send(0, &[b"request"], Urgency::Now));
        loop {
            bench.fabric.poll(&mut |_| drop(bench.fabric.send(0, &[], Urgency::Now))).unwrap();
        }
    });
}

#[test]
fn a_hang_or_a_panic_names_the_rank_and_the_seed() {
    let simulation = Simulation::new(Device::VERBS, 3, 5);
    let simulation = Simulation { time_limit: Duration::from_millis(10), ..simulation };
    let fails = |why: &str, stumble: fn()| {
        let report = failure(|| drop(simulation.run(|job, _| (job.rank == 2).then(stumble))));
        assert!(report.contains(why) && report.contains("seed 5"), "{report}");
    };
    fails("rank 2 (main) panicked: oops", || panic!("oops"));
    fails("rank 2 (aide) panicked: oops", || {
        host::spawn("aide", || panic!("oops")).unwrap().join()
    });
    fails("rank 2 (main) waits", || {
        loop {
            host::spin();
        }
    });
    fails("rank 2 (main) waits", || {
        loop {
            host::sleep_while(&AtomicU32::new(0), 0, Duration::MAX);
        }
    });
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let course = |seed| {
        Bench::run(Device::UNORDERED, seed, |bench| {
            (0..50).for_each(|_| bench.put(0, &[0xff; 100]));
            (bench.flush(), host::now())
        })
    };
    assert_eq!(course(1), course(1));
    assert_ne!(course(1), course(2));
}

#[test]
fn operations_that_overlap_are_one_round_trip() {
    Bench::run(Device::VERBS, 1, |bench| {
        for round_trips in 1..=3 {
            (0..10).for_each(|_| bench.put(0, &[0; 4]));
            bench.flush();
            bench.flush();
            let (puts, bytes) = (10 * round_trips, 40 * round_trips);
            let fixed = Counts { connections: 1, registrations: 1, keys: 1, ..Counts::default() };
            assert_eq!(counts(0), Counts { puts, bytes, round_trips, ..fixed });
        }
    });
}

#[test]
fn injected_faults_become_errors() {
    Bench::run(Device::VERBS, 1, |bench| {
        limit_registered_bytes(0, 256);
        // SAFETY: the words are never freed.
        let refusal = unsafe { bench.fabric.register(bench.words.as_ptr() as _, 1) }.err();
        assert_eq!(refusal.unwrap().class(), ErrorClass::NoMem);

        cut_after(0, 0, 2);
        bench.put(0, &[1]);
        let (done, mut byte) = (Completion::new(), 0);
        let to = &raw mut byte;
        // SAFETY: `done` is awaited below.
        bench.post(|fabric| unsafe { fabric.get(bench.start, to, 1, Some(&done)) });
        while !done.is_done() {
            bench.poll();
        }
        for error in [done.result().err(), bench.fabric.send(0, &[], Urgency::Now).err()] {
            assert_eq!(error.unwrap().to_string(), "the connection to rank 0 was lost");
        }
    });
}

#[test]
fn a_thousand_ranks_meet_through_the_launcher() {
    let simulation = Simulation { ranks_per_node: 100, ..Simulation::new(Device::VERBS, 1000, 1) };
    simulation.run(|job, _| {
        let next = (job.rank + 1) % job.size;
        job.launcher.put("rank", &job.rank.to_le_bytes()).unwrap();
        assert!(job.launcher.get(job.rank, "rank").is_err(), "values appear only after a fence");
        job.launcher.fence().unwrap();
        assert_eq!(job.launcher.get(next, "rank").unwrap(), next.to_le_bytes());
    });
}

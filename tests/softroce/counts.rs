//! Packets on the device for each operation. Where the NIC alone should do it, the target's process is
//! stopped meanwhile, so that none of its code can take part.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use farside_collectives::{Address, Buffer, Engine, Mode, Pattern, Source};
use farside_core::datatype::{Datatype, Element};
use farside_rma::{FenceHints, Hints, Team, Window};

use crate::card::card;
use crate::job::{Words, World, run_started};

const COUNTERS: &str = "/sys/class/infiniband/rxe0/ports/1/hw_counters";
const ORIGIN: usize = 0;
const TARGET: usize = 1;
const DOUBLE: &Datatype = Datatype::of(Element::F64);
const DOUBLES: usize = (1 << 20) / 8;
/// The packets that carry 1 MiB there and back, at the device's MTU.
const PAYLOAD: u64 = 2 * (1 << 20) / 4096;

/// One of the device's counters.
pub fn counter(name: &str) -> u64 {
    // Otherwise the kernel answers from a cache.
    fs::write(format!("{COUNTERS}/lifespan"), "0").unwrap();
    fs::read_to_string(format!("{COUNTERS}/{name}")).unwrap().trim().parse().unwrap()
}

/// The packets, in both directions, that `work` causes.
fn packets(work: impl FnOnce()) -> u64 {
    let before = counter("sent_pkts");
    work();
    counter("sent_pkts") - before
}

/// Has the origin run `work` while every thread of the target is stopped. Collective.
pub fn with_target_stopped(world: &World, work: impl FnOnce()) {
    let target = world.gather(&[std::process::id().into()])[TARGET][0] as libc::pid_t;
    if world.rank() != ORIGIN {
        return;
    }
    // SAFETY: the process is a rank of this job, and outlives this call.
    let signal = |signal| assert_eq!(unsafe { libc::kill(target, signal) }, 0);
    let is_stopped = || {
        fs::read_dir(format!("/proc/{target}/task")).unwrap().all(|thread| {
            fs::read_to_string(thread.unwrap().path().join("status")).unwrap().contains("(stopped)")
        })
    };
    signal(libc::SIGSTOP);
    while !is_stopped() {
        std::thread::sleep(Duration::from_millis(1));
    }
    work();
    assert!(is_stopped());
    signal(libc::SIGCONT);
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn small_operations_are_one_round_trip_without_the_target() {
    const ROUNDS: u64 = 200;
    run_started(
        2,
        |_, _| (),
        |world| {
            world.with_window(4, |window| {
                if world.rank() == ORIGIN {
                    // Connects, and takes the epoch's lock and the lease.
                    window.fetch_add(TARGET, 1, 0);
                }
                let count = |name, operation: &dyn Fn(u64)| {
                    let packets = packets(|| (0..ROUNDS).for_each(operation));
                    println!("measured: {packets} packets for {ROUNDS} times {name} and flush");
                    // A request and its answer. The device's timer repeats a packet now and then.
                    assert!((2 * ROUNDS..2 * ROUNDS + 10).contains(&packets), "{name}: {packets}");
                };
                with_target_stopped(world, || {
                    count("put", &|round| window.put(TARGET, 0, &[round + 1]));
                    count("get", &|_| assert_eq!(window.get(TARGET, 0, 1), [ROUNDS]));
                    count("fetch-add", &|round| assert_eq!(window.fetch_add(TARGET, 1, 1), round));
                    count("sum of a double", &|_| window.sum_into(TARGET, 3, &[1.5], DOUBLE));
                    count("compare-and-swap", &|round| {
                        assert_eq!(window.compare_swap(TARGET, 2, round, round + 1), round);
                    });
                });
            });
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_card_is_trusted_neither_to_order_writes_nor_to_place_what_it_acknowledges() {
    const ROUNDS: u64 = 200;
    run_started(2, card("", &[]), |world| {
        assert!(!world.writes_in_order());
        world.with_window(1, |window| {
            window.get(TARGET, 0, 1);
            with_target_stopped(world, || {
                let puts = packets(|| (1..=ROUNDS).for_each(|it| window.put(TARGET, 0, &[it])));
                let get = |_| assert_eq!(window.get(TARGET, 0, 1), [ROUNDS]);
                let gets = packets(|| (0..ROUNDS).for_each(get));
                println!("measured: as a card, {puts} packets for {ROUNDS} puts, {gets} for gets");
                // A write and a read, each with its answer. A get needs no second read.
                assert!((4 * ROUNDS..4 * ROUNDS + 10).contains(&puts) && gets < 2 * ROUNDS + 10);
            });
        });
    });
}

/// Checks that each of many calls of `operation`, which both ranks make, takes at `most` so many packets.
fn count_together(world: &World, name: &str, most: u64, operation: impl Fn()) {
    const ROUNDS: u64 = 100;
    // Busy peers are given a ring for their messages.
    (0..ROUNDS).for_each(|_| operation());
    world.barrier();
    let packets = packets(|| {
        world.barrier();
        (0..ROUNDS).for_each(|_| operation());
        world.barrier();
    });
    if world.rank() == ORIGIN {
        println!("measured: {packets} packets for {ROUNDS} times {name}");
        // Keepalives, and the device's timer, add a few.
        assert!((2 * ROUNDS..most * ROUNDS + 20).contains(&packets), "{name}: {packets}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn what_needs_the_targets_cpu_takes_few_packets() {
    run_started(
        2,
        |_, _| (),
        |world| {
            world.with_window(1 << 16, |window| {
                let by_origin = |name, most, operation: &dyn Fn()| {
                    count_together(world, name, most, || {
                        (world.rank() == ORIGIN).then(operation).unwrap_or(())
                    });
                };
                by_origin("4-byte fetch-add", 4, &|| _ = window.fetch_add_half(TARGET, 0, 1));
                let irregular = Vec::from_iter((0..1024).map(|at| 5 * at + at % 3));
                for (name, layout) in [
                    ("sum of 1,024 doubles", Datatype::vector(1, 1024, 0, DOUBLE)),
                    ("the same at stride 3", Datatype::vector(1024, 1, 3, DOUBLE)),
                    ("the same in 32 rows", Datatype::vector(32, 32, 2000, DOUBLE)),
                    (
                        "the same in 1,024 irregular places",
                        Datatype::indexed_block(1, &irregular, DOUBLE),
                    ),
                ] {
                    let layout = layout.unwrap();
                    by_origin(name, 20, &|| window.sum_into(TARGET, 1, &[1.0; 1024], &layout));
                }
            });

            let window = Window::allocate(world, 8, 8, Hints::default()).unwrap();
            count_together(world, "fence", 4, || {
                window.fence(FenceHints { no_succeed: true }).unwrap()
            });
            window.free().unwrap();

            let engine = Engine::new(world.runtime().clone()).unwrap();
            let (comm, other) = (engine.world(), 1 - world.rank());
            count_together(world, "8-byte message, there and back", 4, || {
                let mut word = [0];
                let (buffer, to) =
                    (Buffer::words(&mut word), Address { rank: Some(other), tag: 0 });
                for sender in [ORIGIN, TARGET] {
                    // SAFETY: the word outlives both calls.
                    unsafe {
                        match sender == other {
                            true => {
                                _ = comm
                                    .receive(buffer, Pattern { source: Source::Any, tag: None })
                                    .unwrap()
                            }
                            false => comm.send(buffer, to, Mode::Standard).unwrap(),
                        }
                    }
                }
            });
            count_together(world, "barrier", 4, || comm.barrier().unwrap());
            engine.finish().unwrap();
        },
    );
}

fn count_a_long_sum(window: &Words, case: &str) {
    let values: Vec<f64> = (0..DOUBLES).map(|index| index as f64).collect();
    window.put(TARGET, 0, bytemuck::cast_slice(&values));
    let packets = packets(|| window.sum(TARGET, &values));
    println!("measured: {packets} packets for a 1 MiB sum {case}");
    assert!((PAYLOAD..PAYLOAD * 3 / 2).contains(&packets), "{packets} packets");
    let sums = window.get(TARGET, 0, DOUBLES).into_iter().map(f64::from_bits);
    assert!(sums.eq(values.iter().map(|value| 2.0 * value)));
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_long_sum_is_bulk_transfers_without_the_target() {
    run_started(
        2,
        |_, _| (),
        |world| {
            world.with_window(DOUBLES, |window| {
                if world.rank() == ORIGIN {
                    window.get(TARGET, 0, 1);
                }
                with_target_stopped(world, || count_a_long_sum(window, "alone"));
            });
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_long_sum_stays_bulk_while_a_computing_rank_holds_leases() {
    const LEASE_HOLDER: usize = 2;
    run_started(
        3,
        |_, _| (),
        |world| {
            world.with_window(DOUBLES, |window| {
                match world.rank() {
                    ORIGIN => _ = window.get(TARGET, 0, 1),
                    LEASE_HOLDER => (0..DOUBLES)
                        .step_by(4096)
                        .for_each(|at| _ = window.fetch_add(TARGET, at, 1)),
                    _ => {}
                }
                with_target_stopped(world, || {
                    count_a_long_sum(window, "past idle leases");
                    window.put(LEASE_HOLDER, 0, &[1]);
                });
                if world.rank() == LEASE_HOLDER {
                    // SAFETY: it is the first word of our own memory.
                    let finished = unsafe { AtomicU64::from_ptr(window.0.local().base.cast()) };
                    while finished.load(SeqCst) == 0 {
                        std::hint::spin_loop();
                    }
                }
            });
        },
    );
}

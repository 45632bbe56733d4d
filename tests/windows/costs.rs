//! What operations cost on a network like verbs, counted on the simulator.

use std::cell::Cell;

use farside_core::datatype::{Datatype, Element};
use farside_core::host;
use farside_core::reduce::Op;
use farside_rma::{FenceHints, LockKind};
use farside_sim::{Counts, Device, Simulation, counts};

use crate::bed::{Bed, F64, Kind, LAST_FENCE, U64, next, sink, source, with, world};
use crate::harness::{self, compute_until};

/// What `rank` asks of the network while `work` runs.
fn cost(rank: usize, work: impl FnOnce()) -> Counts {
    let before = counts(rank);
    work();
    let after = counts(rank);
    Counts {
        puts: after.puts - before.puts,
        gets: after.gets - before.gets,
        atomics: after.atomics - before.atomics,
        requests: after.requests - before.requests,
        round_trips: after.round_trips - before.round_trips,
        ..Counts::default()
    }
}

#[test]
fn a_warm_small_operation_is_one_round_trip_that_needs_no_cpu_at_the_target() {
    Simulation::new(Device::VERBS, 2, 1).run(world(|comm| {
        for kind in [Kind::Allocated, Kind::OverHeap, Kind::DynamicOnHeap] {
            with(kind, comm, 64, |bed| {
                let one = Counts { round_trips: 1, ..Counts::default() };
                let operations: [(&dyn Fn(), Counts); 5] = [
                    (&|| bed.write(1, 0, &[1_u64]), Counts { puts: 1, ..one }),
                    (&|| _ = bed.read::<u64>(1, 0, 8), Counts { gets: 1, ..one }),
                    (
                        &|| _ = bed.fetch(1, 8, Element::U64, 1, Op::Sum),
                        Counts { atomics: 1, ..one },
                    ),
                    (&|| _ = bed.swap(1, 8, Element::U64, 0, 1), Counts { atomics: 1, ..one }),
                    (
                        &|| bed.update(&[1_u64], bed.place(1, 8, 1, U64), Op::Sum),
                        Counts { atomics: 1, ..one },
                    ),
                ];
                bed.phase(|| {
                    for (operation, expected) in operations.iter().filter(|_| comm.rank() == 0) {
                        let flushed = || (operation(), bed.flush(1).unwrap()).0;
                        flushed();
                        assert_eq!(cost(0, flushed), *expected);
                    }
                });
            });
        }
    }));
}

#[test]
fn operations_on_different_bytes_do_not_wait_for_each_other() {
    const COUNT: usize = 3000;
    let device = Device { queue_depth: 2 * COUNT, ..Device::UNORDERED };
    Simulation::new(device, 2, 1).run(world(|comm| {
        with(Kind::Allocated, comm, 24 * COUNT, |bed| {
            let mut fetched = vec![0_u64; COUNT];
            let mut interleaved = || {
                for (at, slot) in (0..).step_by(24).zip(fetched.chunks_mut(1)) {
                    // SAFETY: the source is a constant, and the slot outlives the flush.
                    unsafe {
                        bed.put(source(&[1_u64], 1, U64), bed.place(1, at, 1, U64)).unwrap();
                        bed.get(sink(slot, 1, U64), bed.place(1, at + 8, 1, U64)).unwrap();
                    }
                    bed.update(&[1_u64], bed.place(1, at + 16, 1, U64), Op::Sum);
                }
                bed.flush(1).unwrap();
            };
            bed.phase(|| {
                if comm.rank() == 0 {
                    interleaved();
                    let spent = cost(0, &mut interleaved);
                    assert!(spent.round_trips < COUNT as u64 / 20, "{spent:?}");
                }
            });
        });
    }));
}

#[test]
fn a_large_sum_stays_bulk_though_a_rank_that_did_fetch_adds_is_computing() {
    const COUNT: usize = 1 << 17;
    Simulation::new(Device::VERBS, 3, 1).run(world(|comm| {
        with(Kind::Allocated, comm, 8 * COUNT, |bed| {
            bed.phase(|| {
                for at in (0..8 * COUNT).step_by(64 << 10).filter(|_| comm.rank() == 2) {
                    bed.fetch(0, at, Element::U64, 0, Op::Sum);
                }
                bed.meet();
                if comm.rank() != 1 {
                    return compute_until(|| bed.own::<u64>(0, 1) != [0]);
                }
                let sum = || bed.update(&vec![1.0; COUNT], bed.place(0, 0, COUNT, F64), Op::Sum);
                let [recalling, warm] = [(); 2].map(|()| cost(1, sum));
                assert!(recalling.atomics < 2000, "{recalling:?}");
                assert!(
                    warm.round_trips <= 6 && warm.atomics <= 12 && warm.requests == 0,
                    "{warm:?}"
                );
                bed.write(2, 0, &[1_u64]);
            });
            assert!(comm.rank() != 0 || bed.own::<f64>(0, COUNT) == vec![2.0; COUNT]);
        });
    }));
}

#[test]
fn a_strided_halo_travels_packed_and_not_block_by_block() {
    const ROWS: usize = 4096;
    for device in Device::ALL {
        Simulation::new(device, 4, 1).run(world(|comm| {
            let column = Datatype::vector(ROWS, 1, 4, F64).unwrap();
            with(Kind::OverHeap, comm, 8 * 4 * ROWS, |bed| {
                let place = bed.place(next(comm), 0, 1, &column);
                let (grid, mut halo) = (vec![1.0; 4 * ROWS], vec![0.0; 4 * ROWS]);
                // SAFETY: both buffers hold a column, and outlive the flushes.
                let mut exchange = || unsafe {
                    bed.put(source(&grid, 1, &column), place).unwrap();
                    bed.flush(place.rank).unwrap();
                    bed.get(sink(&mut halo, 1, &column), place).unwrap();
                    bed.flush(place.rank).unwrap();
                };
                let spent = bed.phase(|| cost(comm.rank(), &mut exchange));
                // The data fills 16 of the smallest packets. Replies to a neighbour count too.
                assert!(spent.puts + spent.gets + spent.requests <= 64, "{spent:?}");
                assert!(halo == [1.0, 0.0, 0.0, 0.0].repeat(ROWS));
            });
        }));
    }
}

/// Has rank 0 do `work` twice on a card, and returns what the second time costs, with its flush.
fn warm_cost(len: usize, work: impl Fn(&Bed)) -> Counts {
    let spent = Cell::default();
    Simulation::new(Device::CARD, 2, 1).run(world(|comm| {
        with(Kind::Allocated, comm, len, |bed| {
            bed.phase(|| {
                // The target sends nothing but replies meanwhile.
                if comm.rank() == 1 {
                    return compute_until(|| spent.get() != Counts::default());
                }
                let flushed = || (work(bed), bed.flush(1).unwrap()).0;
                flushed();
                spent.set(cost(0, flushed));
            });
        });
    }));
    spent.get()
}

#[test]
fn a_scattered_sum_travels_packed_under_one_hold_of_its_stripes() {
    const GRANULE: usize = 1 << 15;
    let irregular = Vec::from_iter((0..1024).map(|at| at * 5 + at % 3));
    for (layout, stripes) in [
        (Datatype::vector(1024, 1, 3, F64), 1),
        (Datatype::indexed_block(1, &irregular, F64), 1),
        (Datatype::vector(32, 32, GRANULE as isize / 4, F64), 8),
    ] {
        let layout = layout.unwrap();
        let sum = |bed: &Bed| bed.update(&[1.0; 1024], bed.place(1, 0, 1, &layout), Op::Sum);
        let spent = warm_cost(64 * GRANULE, sum);
        assert_eq!((spent.puts, spent.gets, spent.atomics), (0, 0, 2 * stripes), "{spent:?}");
        assert!(spent.requests <= 8 && spent.round_trips <= 4, "{spent:?}");
    }
}

#[test]
fn an_element_that_the_nic_has_no_atomic_for_is_one_request() {
    for element in [Element::U8, Element::I16, Element::I32, Element::F32] {
        let spent = warm_cost(64, |bed| _ = bed.fetch(1, 0, element, 1, Op::Sum));
        assert_eq!(spent, Counts { requests: 1, ..Counts::default() }, "{element:?}");
    }
}

#[test]
fn a_sum_of_one_double_remembers_what_it_left() {
    let spent = warm_cost(8, |bed| bed.update(&[1.5], bed.place(1, 0, 1, F64), Op::Sum));
    assert_eq!(spent, Counts { atomics: 1, round_trips: 1, ..Counts::default() });
}

#[test]
fn operations_on_one_word_are_ordered_by_the_nic_without_a_wait() {
    let spent = warm_cost(8, |bed| {
        for value in 0..10_u64 {
            // SAFETY: so short a put is copied.
            unsafe { bed.put(source(&[value], 1, U64), bed.place(1, 0, 1, U64)) }.unwrap();
            (0..2).for_each(|_| bed.update(&[1_u64], bed.place(1, 0, 1, U64), Op::Sum));
        }
    });
    assert_eq!(spent, Counts { puts: 10, atomics: 20, round_trips: 1, ..Counts::default() });
}

#[test]
fn a_fence_is_one_request_a_round_and_a_flush_does_not_wait_for_it() {
    Simulation::new(Device::CARD, 8, 1).run(world(|comm| {
        with(Kind::Allocated, comm, 8, |bed| {
            let fence = || bed.fence(LAST_FENCE).unwrap();
            fence();
            assert_eq!(cost(comm.rank(), fence), Counts { requests: 3, ..Counts::default() });
            bed.locked(next(comm), LockKind::Unchecked, || {
                assert_eq!(cost(comm.rank(), || bed.flush(next(comm)).unwrap()).requests, 0);
            });
            fence();
        });
    }));
}

#[test]
fn a_stream_of_short_puts_over_sockets_shares_packets() {
    const COUNT: usize = 2000;
    Simulation::new(Device::SOFTWARE, 2, 1).run(world(|comm| {
        with(Kind::Allocated, comm, 8 * COUNT, |bed| {
            // SAFETY: so short a put is copied.
            let put = |at| unsafe {
                bed.put(source(&[at], 1, U64), bed.place(next(comm), 8 * at, 1, U64))
            };
            let spent = bed.phase(|| cost(comm.rank(), || (0..COUNT).try_for_each(put).unwrap()));
            assert!(spent.puts + spent.requests < COUNT as u64 / 20, "{spent:?}");
            assert_eq!(bed.own::<usize>(0, COUNT), Vec::from_iter(0..COUNT));
        });
    }));
}

#[test]
fn a_burst_over_sockets_shares_packets_and_lands_with_no_further_call() {
    const COUNT: usize = 12;
    let (device, has_landed) = (Device { busy_percent: 0, ..Device::SOFTWARE }, Cell::new(false));
    Simulation::new(device, 2, 1).run(world(|comm| {
        with(Kind::Allocated, comm, 8 * COUNT, |bed| {
            let add = |at: usize| bed.update(&[1_u64], bed.place(1, 8 * at, 1, U64), Op::Sum);
            bed.phase(|| {
                if comm.rank() == 0 {
                    _ = bed.read::<u64>(1, 0, 1);
                    let spent = cost(0, || {
                        (0..COUNT).for_each(add);
                        compute_until(|| has_landed.get());
                    });
                    assert!(spent.requests <= COUNT as u64 / 2, "{spent:?}");
                } else {
                    compute_until(|| bed.own::<u64>(0, COUNT) == [1; COUNT]);
                    has_landed.set(true);
                }
            });
        });
    }));
}

#[test]
fn connections_and_round_trips_grow_with_the_logarithm_of_the_job() {
    let sizes: &[usize] = if harness::is_full_matrix() { &[16, 256] } else { &[8, 32] };
    for &size in sizes.iter().filter(|_| !harness::is_fabric_given()) {
        Simulation::new(Device::VERBS, size, 1).run(world(|comm| {
            with_ring_exchange(comm);
            let (spent, log) = (counts(comm.rank()), u64::from(size.ilog2()));
            assert!(spent.connections <= 4 * log && spent.round_trips <= 40 * log, "{spent:?}");
        }));
    }
}

fn with_ring_exchange(comm: &farside_collectives::Comm) {
    let window = farside_rma::Window::allocate(comm, 8, 8, Default::default()).unwrap();
    let place = farside_rma::Place { rank: next(comm), displacement: 0, count: 1, datatype: U64 };
    window.fence(FenceHints::default()).unwrap();
    // SAFETY: the source is a constant.
    unsafe { window.put(crate::bed::source(&[1_u64], 1, U64), place) }.unwrap();
    window.fence(LAST_FENCE).and_then(|()| window.free()).unwrap();
}

#[test]
fn a_seed_replays_the_whole_stack_exactly() {
    let course = |seed| {
        let ends = std::cell::RefCell::new(Vec::new());
        Simulation { ranks_per_node: 2, ..Simulation::new(Device::UNORDERED, 4, seed) }.run(world(
            |comm| {
                with(Kind::OverHeap, comm, 800, |bed| {
                    let sum =
                        |count| bed.update(&[1_u64; 100], bed.place(0, 0, count, U64), Op::Sum);
                    bed.phase(|| [1, 100, 1, 2, 100].map(sum));
                });
                ends.borrow_mut().push((host::now(), counts(comm.rank())));
            },
        ));
        ends.into_inner()
    };
    assert_eq!(course(1), course(1));
    assert_ne!(course(1), course(2));
}

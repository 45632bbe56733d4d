//! Operations complete whatever their target is doing.

use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{Hints, LockKind, Place, Window};

use crate::bed::{F64, Kind, U64, gather, on, rounds, sink, source, with, world};
use crate::harness::{self, compute_until, ranks};

#[test]
fn origins_lock_update_and_unlock_while_the_target_computes() {
    ranks(3).also_over_ofi().run(world(|comm| {
        on(Kind::ALL, comm, 8 * 1024, |bed| {
            if comm.rank() == 0 {
                compute_until(|| bed.own::<u64>(0, 3)[1..] == [1, 1]);
                let mut expected = [2.0; 200];
                expected.iter_mut().step_by(2).for_each(|value| *value += 2.0);
                expected[0] += 2.0;
                assert_eq!(bed.own::<f64>(32, 200), expected);
                return assert_eq!(bed.own::<u32>(25, 1), [2]);
            }
            let strided = Datatype::vector(100, 1, 2, F64).unwrap();
            for (count, datatype) in [(1, F64), (200, F64), (1, &strided)] {
                let place = bed.place(0, 32, count, datatype);
                bed.locked(0, LockKind::Exclusive, || bed.update(&[1.0_f64; 200], place, Op::Sum));
            }
            bed.locked(0, LockKind::Shared, || bed.fetch(0, 25, Element::U32, 1, Op::Sum));
            bed.locked(0, LockKind::Exclusive, || bed.write(0, 8 * comm.rank(), &[1_u64]));
        });
    }));
}

#[test]
fn a_bulk_update_finishes_while_a_rank_that_did_single_ones_computes() {
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, 8 * 500, |bed| {
            bed.phase(|| {
                if comm.rank() == 2 {
                    (0..5).for_each(|_| bed.update(&[1_u64], bed.place(0, 0, 1, U64), Op::Sum));
                }
                bed.meet();
                if comm.rank() != 1 {
                    return compute_until(|| bed.own::<u64>(8, 1) != [0]);
                }
                for target in [0, 2] {
                    bed.update(&[1_u64; 500], bed.place(target, 0, 500, U64), Op::Sum);
                    bed.flush(target).unwrap();
                }
            });
            assert_eq!(bed.own::<u64>(0, 1), [[6, 0, 1][comm.rank()]]);
        });
    }));
}

#[test]
fn a_rank_that_polls_its_own_word_sees_every_increment() {
    ranks(3).run(world(|comm| {
        let count = rounds(comm, 5);
        on(Kind::ALL, comm, 8, |bed| {
            bed.phase(|| {
                for _ in (0..count).filter(|_| comm.rank() != 0) {
                    bed.update(&[1_u64], bed.place(0, 0, 1, U64), Op::Sum);
                    bed.flush(0).unwrap();
                }
                while comm.rank() == 0
                    && bed.fetch(0, 0, Element::U64, 0, Op::NoOp) != 2 * count as u128
                {
                    bed.flush_local(0).unwrap();
                }
            });
        });
    }));
}

/// The memory is attached by one rank, and lies in the arena of another.
#[test]
fn a_rank_polls_its_portion_of_a_shared_window_through_a_dynamic_one() {
    ranks(3).run(world(|comm| {
        let (count, node) = (rounds(comm, 5), comm.split_by_node(true, 0).unwrap().unwrap());
        let shared = Window::allocate_shared(&node, 8, 1, Hints::default()).unwrap();
        let window = Window::create_dynamic(comm, Hints::default()).unwrap();
        let own = shared.local().base;
        // SAFETY: the shared window outlives the dynamic one, and each buffer its flush.
        unsafe {
            own.write_bytes(0, 8);
            window.attach(own, 8).unwrap();
            let displacement = gather(comm, &[own as u64])[1] as isize;
            let place = Place { rank: 1, displacement, count: 1, datatype: U64 };
            window.lock_all(false).unwrap();
            for _ in (0..count).filter(|_| comm.rank() != 1) {
                window.accumulate(source(&[1_u64], 1, U64), place, Op::Sum).unwrap();
                window.flush(1).unwrap();
            }
            let mut seen = [0_u64];
            while comm.rank() == 1 && seen != [2 * count as u64] {
                let (nothing, result) = (source(&[0_u64], 1, U64), sink(&mut seen, 1, U64));
                window.get_accumulate(nothing, result, place, Op::NoOp).unwrap();
                window.flush_local(1).unwrap();
                farside_core::host::yield_now();
            }
        }
        window.unlock_all().and_then(|()| window.free()).and_then(|_| shared.free()).unwrap();
    }));
}

#[test]
fn one_window_is_served_while_its_owner_polls_another_or_sleeps() {
    ranks(2).run(world(|comm| {
        for is_asleep in [false, true] {
            with(Kind::Allocated, comm, 8, |flags| {
                with(Kind::DynamicOnHeap, comm, 8, |data| {
                    data.set_own(0, &[7_u64]);
                    data.meet();
                    if comm.rank() == 1 {
                        assert_eq!(
                            data.locked(0, LockKind::Shared, || data.read::<u64>(0, 0, 1)),
                            [7]
                        );
                        return flags
                            .locked(0, LockKind::Exclusive, || flags.write(0, 0, &[1_u64]));
                    }
                    while is_asleep && flags.own::<u64>(0, 1) == [0] {
                        harness::sleep(std::time::Duration::from_millis(5));
                    }
                    let look = || flags.read::<u64>(0, 0, 1) != [0];
                    harness::watch_until(|| flags.locked(0, LockKind::Exclusive, look));
                });
            });
        }
    }));
}

#[test]
fn each_thread_has_its_data_when_its_own_flush_returns() {
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, 8 * 16, |bed| {
            bed.set_own(0, &[0.5; 16]);
            bed.phase(|| {
                harness::threads(3, |thread| {
                    for _ in 0..rounds(comm, 10) {
                        let mut values = [0.0; 16];
                        // SAFETY: the values outlive the flush.
                        unsafe { bed.get(sink(&mut values, 16, F64), bed.place(0, 0, 16, F64)) }
                            .unwrap();
                        match thread {
                            0 => bed.flush_all(),
                            1 => bed.flush_local_all(),
                            _ => bed.flush_local(0),
                        }
                        .unwrap();
                        assert_eq!(values, [0.5; 16]);
                    }
                });
            });
        });
    }));
}

//! Fence, post and start, and locks.

use std::time::Duration;

use farside_core::Group;
use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_rma::{FenceHints, LockKind};

use crate::bed::{BYTE, Kind, LAST_FENCE, U64, group, next, on, rounds, sink, source, world};
use crate::harness::{self, assert_same_bytes, pattern, ranks};

#[test]
fn a_fence_completes_every_kind_of_operation_of_every_rank() {
    const LEN: usize = 3000;
    for size in [1, 2, 5] {
        ranks(size).run(world(|comm| {
            let (rank, peer, previous) = (comm.rank(), next(comm), (comm.rank() + size - 1) % size);
            on(if size == 5 { Kind::sample() } else { Kind::ALL }, comm, 8 + 2 * LEN, |bed| {
                bed.fence(FenceHints::default()).unwrap();
                for round in 1..=3 {
                    // The halves take turns, so one is read while the other is written.
                    let [now, before] = [round, round - 1].map(|round| 8 + round % 2 * LEN);
                    let (data, mut fetched) = (pattern(round * size + rank, LEN), vec![0; LEN]);
                    // SAFETY: both buffers outlive the fence.
                    unsafe {
                        bed.put(source(&data, LEN, BYTE), bed.place(peer, now, LEN, BYTE)).unwrap();
                        bed.get(sink(&mut fetched, LEN, BYTE), bed.place(peer, before, LEN, BYTE))
                            .unwrap();
                    }
                    bed.update(&[1_u64], bed.place(0, 0, 1, U64), Op::Sum);
                    bed.fence(if round == 3 { LAST_FENCE } else { FenceHints::default() }).unwrap();
                    assert_same_bytes(
                        &bed.own(now, LEN),
                        &pattern(round * size + previous, LEN),
                        "the put",
                    );
                    if round > 1 {
                        assert_same_bytes(
                            &fetched,
                            &pattern((round - 1) * size + rank, LEN),
                            "the get",
                        );
                    }
                }
                assert_eq!(bed.own::<u64>(0, 1), [if rank == 0 { 3 * size as u64 } else { 0 }]);
            });
        }));
    }
}

#[test]
fn nothing_lands_before_its_post_and_all_has_landed_after_the_wait() {
    ranks(4).also_over_ofi().run(world(|comm| {
        let rank = comm.rank();
        on(Kind::sample(), comm, 4 * 800, |bed| {
            // Partners change each round, so posts for later epochs arrive during earlier ones.
            for round in 0..rounds(comm, 9) {
                let distances = [round % 4, (round + 1 + round / 4 % 3) % 4];
                let origins = distances.map(|distance| (rank + 4 - distance) % 4);
                let targets = distances.map(|distance| (rank + distance) % 4);
                let value = |origin: usize| [(round * 4 + origin + 1) as u64; 100];
                if round % 4 == rank {
                    harness::sleep(Duration::from_micros(200));
                }
                bed.set_own(0, &[0_u64; 400]);
                bed.post(&group(comm, &origins)).unwrap();
                bed.start(&group(comm, &targets)).unwrap();
                bed.write(targets[0], 800 * rank, &value(rank));
                if round % 3 != 0 {
                    bed.update(&value(rank), bed.place(targets[1], 800 * rank, 100, U64), Op::Sum);
                }
                bed.complete().unwrap();
                if round % 2 == 0 {
                    bed.wait().unwrap();
                } else {
                    harness::watch_until(|| bed.test().unwrap());
                }
                assert_eq!(bed.own::<u64>(800 * origins[0], 100), value(origins[0]));
                let second = if round % 3 != 0 { value(origins[1]) } else { [0; 100] };
                assert_eq!(bed.own::<u64>(800 * origins[1], 100), second);
            }
        });
    }));
}

#[test]
fn epochs_with_empty_groups_end_at_once() {
    ranks(1).run(world(|comm| {
        on(Kind::ALL, comm, 8, |bed| {
            bed.start(&Group::empty()).and_then(|()| bed.complete()).unwrap();
            bed.post(&Group::empty()).and_then(|()| bed.wait()).unwrap();
            bed.post(&Group::empty()).unwrap();
            assert!(bed.test().unwrap());
        });
    }));
}

#[test]
fn an_exclusive_lock_keeps_out_writers_and_readers() {
    ranks(4).run(world(|comm| {
        let count = rounds(comm, 8);
        on(Kind::sample(), comm, 8 * 50, |bed| {
            let read = || {
                let values = bed.read::<u64>(1, 0, 50);
                assert_eq!(values, [values[0]; 50], "an epoch was seen half done");
                values[0]
            };
            for round in 0..count {
                bed.locked(1, LockKind::Exclusive, || bed.write(1, 0, &[read() + 1; 50]));
                if round % 2 == 0 {
                    bed.locked(1, LockKind::Shared, read);
                } else {
                    bed.lock_all(false).unwrap();
                    read();
                    bed.unlock_all().unwrap();
                }
            }
            assert_eq!(bed.phase(read), 4 * count as u64);
        });
    }));
}

#[test]
fn a_rank_s_own_lock_guards_its_loads_and_stores() {
    ranks(3).run(world(|comm| {
        let count = rounds(comm, 10);
        on(Kind::sample(), comm, 8, |bed| {
            for _ in 0..count {
                bed.locked(0, LockKind::Exclusive, || match comm.rank() {
                    0 => {
                        let old = bed.own::<u64>(0, 1)[0];
                        farside_core::host::yield_now();
                        bed.set_own(0, &[old + 1]);
                    }
                    _ => bed.update(&[1_u64], bed.place(0, 0, 1, U64), Op::Sum),
                });
            }
            assert_eq!(bed.phase(|| bed.read::<u64>(0, 0, 1)), [3 * count as u64]);
        });
    }));
}

#[test]
fn ranks_hold_shared_locks_and_several_locks_at_once() {
    ranks(3).run(world(|comm| {
        on(Kind::ALL, comm, 8, |bed| {
            bed.locked(0, LockKind::Shared, || bed.meet());
            bed.locked(0, LockKind::Unchecked, || bed.meet());
            (0..3).for_each(|rank| bed.lock(rank, LockKind::Exclusive).unwrap());
            (0..3).for_each(|rank| bed.write(rank, 0, &[bed.read::<u64>(rank, 0, 1)[0] + 1]));
            (0..3).for_each(|rank| bed.unlock(rank).unwrap());
            bed.meet();
            assert_eq!(bed.own::<u64>(0, 1), [3]);
        });
    }));
}

#[test]
fn readers_that_always_overlap_do_not_starve_a_writer() {
    ranks(4).run(world(|comm| {
        on(Kind::sample(), comm, 8, |bed| {
            let look = || {
                harness::sleep(Duration::from_micros(300));
                bed.read::<u64>(1, 0, 1) != [0]
            };
            bed.locked(1, LockKind::Shared, || bed.meet());
            if comm.rank() == 3 {
                harness::sleep(Duration::from_millis(1));
                bed.locked(1, LockKind::Exclusive, || bed.write(1, 0, &[1_u64]));
            }
            while !bed.locked(1, LockKind::Shared, look) {}
        });
    }));
}

#[test]
fn a_reader_gets_in_past_a_writer_that_waits_for_another_reader() {
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, 16, |bed| {
            if comm.rank() == 1 {
                bed.lock(0, LockKind::Shared).unwrap();
            }
            bed.meet();
            match comm.rank() {
                0 => bed.locked(0, LockKind::Exclusive, || assert_eq!(bed.own::<u64>(0, 1), [1])),
                1 => {
                    harness::watch_until(|| bed.fetch(0, 0, Element::U64, 0, Op::NoOp) == 1);
                    bed.unlock(0).unwrap();
                }
                _ => {
                    harness::sleep(Duration::from_millis(if harness::is_simulated() {
                        1
                    } else {
                        20
                    }));
                    bed.locked(0, LockKind::Shared, || bed.fetch(0, 0, Element::U64, 1, Op::Sum));
                }
            }
        });
    }));
}

#[test]
fn lock_all_is_granted_once_an_exclusive_lock_is_released() {
    ranks(2).run(world(|comm| {
        on(Kind::ALL, comm, 16, |bed| {
            if comm.rank() == 1 {
                return bed.locked(0, LockKind::Exclusive, || {
                    bed.write(0, 0, &[1_u64]);
                    bed.flush(0).unwrap();
                    bed.meet();
                    harness::sleep(Duration::from_micros(300));
                    bed.write(0, 8, &[2_u64]);
                });
            }
            bed.meet();
            bed.lock_all(false).unwrap();
            assert_eq!(bed.own::<u64>(0, 2), [1, 2]);
            bed.unlock_all().unwrap();
        });
    }));
}

#[test]
fn near_ranks_do_not_keep_the_lock_from_far_ones() {
    ranks(4).run(world(|comm| {
        let quota = rounds(comm, 4) as u64;
        on(Kind::sample(), comm, 8 * 4, |bed| {
            // Nobody stops taking the lock until everybody has had its turns.
            let take_turn = || {
                let turns = bed.read::<u64>(0, 0, 4);
                bed.write(0, 8 * comm.rank(), &[turns[comm.rank()] + 1]);
                turns.iter().all(|&turns| turns >= quota)
            };
            harness::watch_until(|| bed.locked(0, LockKind::Exclusive, take_turn));
        });
    }));
}

#[test]
fn a_flush_makes_data_visible_before_a_flag_that_follows_it() {
    const LEN: usize = 5000;
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, 8 + 4 * LEN, |bed| {
            bed.phase(|| {
                // The flag is on a third rank, so that no order between two ranks can help.
                for round in 0..4 {
                    let (at, data) = (8 + round * LEN, pattern(round, LEN));
                    if comm.rank() == 0 {
                        bed.write(2, at, &data);
                        if round % 2 == 0 { bed.flush(2) } else { bed.flush_all() }.unwrap();
                        bed.update(&[1_u64], bed.place(1, 0, 1, U64), Op::Sum);
                    } else {
                        harness::watch_until(|| {
                            bed.fetch(1, 0, Element::U64, 0, Op::NoOp) > round as u128
                        });
                        assert_same_bytes(&bed.read(2, at, LEN), &data, "the flagged data");
                    }
                }
            });
        });
    }));
}

#[test]
fn posts_reach_an_origin_from_more_neighbours_than_it_has_words_for() {
    ranks(19).run(world(|comm| {
        let targets = Vec::from_iter(1..comm.size());
        on(&[Kind::Allocated], comm, 8, |bed| {
            for round in 1..=3_u64 {
                if comm.rank() == 0 {
                    bed.start(&group(comm, &targets)).unwrap();
                    targets.iter().for_each(|&target| bed.write(target, 0, &[round]));
                    bed.complete().unwrap();
                } else {
                    // Ranks that share a word take turns to be late.
                    if (comm.rank() as u64 / 16 + round).is_multiple_of(2) {
                        harness::sleep(Duration::from_millis(2));
                    }
                    assert_eq!(bed.own::<u64>(0, 1), [round - 1], "it landed before the post");
                    bed.post(&group(comm, &[0])).and_then(|()| bed.wait()).unwrap();
                    assert_eq!(bed.own::<u64>(0, 1), [round]);
                }
            }
        });
    }));
}

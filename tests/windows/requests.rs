//! Request-based operations, and very many operations at once.

use farside_collectives::Comm;
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{FenceHints, Team};

use crate::bed::{
    BYTE, F64, I32, Kind, LAST_FENCE, U64, job, next, on, rounds, sink, source, world,
};
use crate::harness::{self, assert_same_bytes, pattern, ranks, watch_until};

/// `most` on one real node in the full matrix, and else as many as there is time for.
fn many(comm: &Comm, most: usize) -> usize {
    match (harness::is_simulated(), job(comm).node_count(), harness::is_full_matrix()) {
        (true, ..) => 300,
        (false, 1, true) => most,
        _ => (most / 20 / harness::slowdown() as usize).max(300),
    }
}

#[test]
fn a_buffer_is_free_and_a_result_is_there_when_its_request_completes() {
    const COUNT: usize = 700;
    ranks(3).run(world(|comm| {
        let peer = next(comm);
        on(Kind::ALL, comm, 8 * COUNT, |bed| {
            let place = bed.place(peer, 0, COUNT, U64);
            let by_testing = || {
                let request = bed.request(peer).unwrap();
                watch_until(|| {
                    comm.runtime().endpoint().progress();
                    request.is_complete()
                });
            };
            bed.phase(|| {
                let (mut values, mut old) = ([3_u64; COUNT], [0_u64; COUNT]);
                // SAFETY: each buffer is left alone until its request has completed.
                unsafe {
                    bed.put(source(&values, COUNT, U64), place).unwrap();
                    by_testing();
                    values.fill(4);
                    bed.flush(peer).unwrap();
                    bed.get_accumulate(
                        source(&values, COUNT, U64),
                        sink(&mut old, COUNT, U64),
                        place,
                        Op::Sum,
                    )
                    .unwrap();
                    bed.settle(peer);
                    assert_eq!(old, [3; COUNT]);
                    bed.flush(peer).unwrap();
                    bed.get(sink(&mut old, COUNT, U64), place).unwrap();
                    by_testing();
                    assert_eq!(old, [7; COUNT]);
                }
            });
        });
    }));
}

#[test]
fn a_strided_get_is_there_at_its_wait_though_its_datatype_is_gone() {
    ranks(2).run(world(|comm| {
        on(Kind::ALL, comm, 8 * 64, |bed| {
            let remote = Vec::from_iter((1..=64).map(f64::from));
            bed.set_own(0, &remote);
            bed.phase(|| {
                for (here, there) in [(true, false), (false, true), (true, true)] {
                    let vector = Datatype::vector(16, 2, 4, F64).unwrap();
                    let side = |is_strided| if is_strided { (1, &vector) } else { (32, F64) };
                    let (mut values, peer) = ([0.0; 64], next(comm));
                    let origin = sink(&mut values, side(here).0, side(here).1);
                    // SAFETY: the values outlive the request.
                    unsafe { bed.get(origin, bed.place(peer, 0, side(there).0, side(there).1)) }
                        .unwrap();
                    let request = bed.request(peer).unwrap();
                    drop(vector);
                    request.wait().unwrap();

                    let index =
                        |is_strided, at: usize| if is_strided { at / 2 * 4 + at % 2 } else { at };
                    let mut expected = [0.0; 64];
                    (0..32).for_each(|at| expected[index(here, at)] = remote[index(there, at)]);
                    assert_eq!(values, expected);
                }
            });
        });
    }));
}

#[test]
fn any_number_of_requests_may_be_open() {
    ranks(2).run(world(|comm| {
        let count = many(comm, 100_000);
        on(Kind::sample(), comm, 4 * count, |bed| {
            let (values, mut fetched) = (Vec::from_iter(1..=count as i32), vec![0; count]);
            for is_get in [false, true] {
                bed.phase(|| {
                    let start = |at: usize| {
                        let place = bed.place(0, 4 * at, 1, I32);
                        // SAFETY: both vectors outlive the requests.
                        let posted = unsafe {
                            match is_get {
                                false => bed.put(source(&values[at..], 1, I32), place),
                                true => bed.get(sink(&mut fetched[at..], 1, I32), place),
                            }
                        };
                        posted.and_then(|()| bed.request(0)).unwrap()
                    };
                    let requests = Vec::from_iter((0..count * comm.rank()).map(start));
                    requests.iter().rev().for_each(|request| request.wait().unwrap());
                });
            }
            assert!(values == if comm.rank() == 0 { bed.own(0, count) } else { fetched });
        });
    }));
}

fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

#[test]
fn any_number_of_gets_fit_between_two_fences_in_bounded_memory() {
    const LEN: usize = 8 * 256;
    ranks(2).run(world(|comm| {
        on(Kind::sample(), comm, LEN, |bed| {
            bed.set_own(0, &pattern(comm.rank(), LEN));
            let (mut fetched, peer, before) = (vec![0_u8; LEN], next(comm), peak_memory());
            bed.fence(FenceHints::default()).unwrap();
            for at in (0..many(comm, 300_000)).map(|turn| 8 * turn % LEN) {
                // SAFETY: the buffer outlives the fence.
                unsafe { bed.get(sink(&mut fetched[at..], 8, BYTE), bed.place(peer, at, 8, BYTE)) }
                    .unwrap();
            }
            bed.fence(LAST_FENCE).unwrap();
            assert_same_bytes(&fetched, &pattern(peer, LEN), "the gets");
            // A network's first connection may take this much. Simulations share their process.
            let allowance = if job(comm).node_count() == 1 { 4 << 20 } else { 256 << 20 };
            assert!(harness::is_simulated() || peak_memory() < before + allowance);
        });
    }));
}

#[test]
fn a_lone_operation_keeps_its_place_behind_those_that_were_sent() {
    ranks(2).run(world(|comm| {
        on(&[Kind::OverHeap, Kind::DynamicOnHeap], comm, 8 * 64, |bed| {
            // Rank 1 waits in the barrier that ends the phase, where it serves requests at once.
            bed.phase(|| {
                for round in (1..=rounds(comm, 100) as u64).filter(|_| comm.rank() == 0) {
                    bed.update(&[round << 8; 64], bed.place(1, 0, 64, U64), Op::Replace);
                    let burst = if round % 3 == 0 { 5 } else { 0 };
                    (0..burst).for_each(|_| bed.update(&[1_u64], bed.place(1, 0, 1, U64), Op::Sum));
                    let seen = bed.fetch(1, 0, Element::U64, 0, Op::NoOp);
                    assert_eq!(seen, u128::from((round << 8) + burst));
                    bed.flush(1).unwrap();
                }
            });
        });
    }));
}

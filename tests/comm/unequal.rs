//! Collectives in which one rank passes another count than the rest.

use farside::{Communicator, ErrorClass, Op, Result};
use farside_collectives::{Blocks, Buffer, Collective};
use farside_sim::{Device, Simulation};

use crate::collectives::{PROFILES, force};
use crate::harness::ranks;
use crate::rig::world;

/// What every rank sends, and what a buffer holds before it receives. The maximum keeps both.
const SENT: u8 = 7;
const BLANK: u8 = 1;

/// Runs every collective, with `counts[1]` on rank `odd` and `counts[0]` elsewhere.
fn every_collective(world: &Communicator, odd: usize, counts: [usize; 2]) -> Result<()> {
    let (rank, size, root) = (world.rank(), world.size(), 1);
    let count = counts[usize::from(rank == odd)];
    let (sent, blank) = (|parts| vec![SENT; parts * count], |parts| vec![BLANK; parts * count]);
    let is_root = rank == root;
    let differs_from_root = (rank == odd) != (root == odd);
    let check = |name,
                 must_fail: bool,
                 mut room: Vec<u8>,
                 call: &dyn Fn(&mut [u8]) -> Result<()>| {
        // Whatever scratch memory is allocated next is likely to hold this.
        drop(std::hint::black_box(vec![0xee_u8; size * count]));
        let what = format!("{name} on rank {rank} of {size}, {counts:?} with {odd} odd");
        match call(&mut room) {
            Ok(()) => assert!(!must_fail && room.iter().all(|&it| it == SENT), "{what}"),
            Err(error) => {
                let class = error.class();
                assert!(
                    matches!(class, ErrorClass::Count | ErrorClass::Truncate),
                    "{what}: {error}"
                );
                assert!(room.iter().all(|it| [SENT, BLANK].contains(it)), "{what}: foreign bytes");
            }
        }
    };
    let at_root = if is_root { size } else { 0 };
    let room = if is_root { sent(1) } else { blank(1) };
    check("broadcast", differs_from_root, room, &|room| world.broadcast(room, root));
    check("gather", is_root, blank(at_root), &|room| world.gather(&sent(1), room, root));
    check("scatter", differs_from_root, blank(1), &|room| {
        world.scatter(&sent(at_root), room, root)
    });
    check("all_gather", true, blank(size), &|room| world.all_gather(&sent(1), room));
    check("all_to_all", true, blank(size), &|room| world.all_to_all(&sent(size), room));
    check("reduce", is_root, sent(1), &|room| world.reduce(room, Op::Max, root));
    check("all_reduce", true, sent(1), &|room| world.all_reduce(room, Op::Max));
    check("reduce_scatter", true, blank(1), &|room| {
        world.reduce_scatter(&sent(size), room, Op::Max)
    });
    let is_after = rank >= odd.max(1);
    check("scan", is_after, sent(1), &|room| world.scan(room, Op::Max));
    check("exclusive_scan", is_after, sent(1), &|room| world.exclusive_scan(room, Op::Max));
    check("start_all_reduce", true, sent(1), &|room| {
        world.start_all_reduce(room.to_vec(), Op::Max)?.wait().map(drop)
    });
    let mut total = [1];
    world.all_reduce(&mut total, Op::Sum)?;
    assert_eq!(total, [size]);
    Ok(())
}

/// Each pair of counts both ways round, on the root, a rank that forwards and one that does not.
fn every_mismatch(world: &Communicator, pairs: &[[usize; 2]]) -> Result<()> {
    for &[one, other] in pairs {
        for odd in [0, 1, 3].into_iter().filter(|&odd| odd < world.size()) {
            every_collective(world, odd, [one, other])?;
            every_collective(world, odd, [other, one])?;
        }
    }
    Ok(())
}

#[test]
fn a_short_or_long_part_is_an_error_where_it_is_received() {
    ranks(4).run(|job, network| {
        let pairs = [[100, 1024], [0, 5], [8, 9_000]];
        farside::run_on(job, network, |world| every_mismatch(world, &pairs)).unwrap();
    });
}

#[test]
fn that_holds_for_every_forced_algorithm() {
    for (size, profile) in [2, 5].into_iter().flat_map(|size| PROFILES.map(move |it| (size, it))) {
        let simulation =
            Simulation { ranks_per_node: 2, ..Simulation::new(Device::VERBS, size, 1) };
        simulation.run(|mut job, network| {
            force(profile)(&mut job.settings);
            farside::run_on(job, network, |world| every_mismatch(world, &[[0, 9], [20, 21]]))
                .unwrap();
        });
    }
}

#[test]
fn ranks_that_choose_different_algorithms_all_finish() {
    let body = |pair| {
        move |job, network| farside::run_on(job, network, |it| every_mismatch(it, &[pair])).unwrap()
    };
    // Between them, these cross every threshold at which the choice changes.
    for (size, pair) in [(14, [8, 5_000]), (5, [8, 330_000])] {
        Simulation { ranks_per_node: size, ..Simulation::new(Device::VERBS, size, 1) }
            .run(body(pair));
    }
    ranks(5).only_real().run(body([8, 330_000]));
}

#[test]
fn a_block_that_only_one_end_takes_for_empty_is_an_error_at_its_receiver() {
    for size in [3, 34] {
        let simulation =
            Simulation { ranks_per_node: size, ..Simulation::new(Device::VERBS, size, 1) };
        simulation.run(world(|comm| {
            for [sent, expected] in [[0, 4], [4, 0], [20_000, 0], [4, 4]] {
                let mut bytes = vec![comm.rank() as u8; 20_000];
                let mut blocks = |from, to, len| {
                    let len = |peer| if (comm.rank(), peer) == (from, to) { len } else { 0 };
                    Vec::from_iter((0..size).map(|it| Buffer::bytes(bytes.as_mut_ptr(), len(it))))
                };
                let (send, receive) = (&blocks(1, 2, sent), &blocks(2, 1, expected));
                let (send, receive) = (Some(Blocks::Each(send)), Blocks::Each(receive));
                // SAFETY: the bytes outlive the call, and no rank both sends and receives any.
                let outcome = unsafe { comm.run(&Collective::Alltoall { send, receive }) };
                if comm.rank() == 2 || sent == expected {
                    assert_eq!(outcome.is_ok(), sent == expected, "{sent} for {expected}");
                }
                assert_eq!(bytes[0] == 1, comm.rank() == 1 || comm.rank() == 2 && sent == expected);
            }
        }));
    }
}

#[test]
fn a_reduction_whose_function_panics_gives_no_rank_a_wrong_result() {
    ranks(4).only_real().run(|job, network| {
        let body = |world: &Communicator| {
            let (rank, mut total) = (world.rank(), [1]);
            let add =
                |a, b| if rank == 0 { std::panic::resume_unwind(Box::new(())) } else { a + b };
            let call = std::panic::AssertUnwindSafe(|| world.all_reduce_with(&mut total, add));
            let outcome = std::panic::catch_unwind(call);
            assert_eq!(outcome.is_err(), rank == 0);
            assert!(!matches!(outcome, Ok(Ok(()))) || total == [4], "{total:?}");
            Ok(())
        };
        farside::run_on(job, network, body).unwrap();
    });
}

//! Memory of rank 0, updated by rank 0, its neighbour rank 1, and rank 2 on another node.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use farside_core::Rank;
use farside_core::datatype::{Datatype, Scalar};
use farside_rma::Team;

use crate::job::{World, run_started};

const UPDATES: u64 = 100_000;
const REMOTE: Rank = 2;

fn two_to_a_node(_: Rank, command: &mut Command) {
    command.env("FARSIDE_RANKS_PER_NODE", "2");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn the_target_its_neighbour_and_a_remote_rank_lose_no_update() {
    run_started(3, two_to_a_node, |world| {
        world.with_window(1, |window| {
            // Each goes on until the total is reached, so all three race from start to end.
            let fetched = std::iter::repeat_with(|| window.fetch_add(0, 0, 1));
            let fetched: Vec<u64> = fetched.take_while(|&old| old < UPDATES).collect();
            let shares = world.gather(&[fetched.len() as u64, fetched.iter().sum()]);
            let total = |field: usize| shares.iter().map(|share| share[field]).sum::<u64>();
            assert_eq!([total(0), total(1)], [UPDATES, (0..UPDATES).sum()]);
            assert_eq!(window.get(0, 0, 1), [UPDATES + 3]);
            assert!(fetched.len() as u64 > UPDATES / 50, "this rank hardly raced: {shares:?}");
        });
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn single_bulk_and_strided_sums_of_six_types_race_and_lose_nothing() {
    run_started(3, two_to_a_node, |world| {
        let start = std::time::Instant::now();
        race::<u8>(world);
        race::<i16>(world);
        race::<i32>(world);
        race::<u64>(world);
        race::<f32>(world);
        race::<f64>(world);
        if world.rank() == 0 {
            println!("measured: the race of six types took {:?}", start.elapsed());
        }
    });
}

fn race<T: Scalar + From<u8> + PartialEq + std::fmt::Debug>(world: &World) {
    const COUNT: usize = 3 * 1024;
    const ROUNDS: u8 = 25;
    let words = COUNT * size_of::<T>() / 8;
    world.with_window(words, |window| {
        let ones = [T::from(1); COUNT];
        let shapes = [(1, 1), (COUNT, 1), (COUNT / 3, 3)];
        for (count, stride) in
            shapes.into_iter().cycle().skip(world.rank()).take(3 * usize::from(ROUNDS))
        {
            let layout = Datatype::vector(count, 1, stride, Datatype::of(T::ELEMENT)).unwrap();
            window.sum_into(0, 0, &ones[..count], &layout);
        }
        world.barrier();
        let expected = |at: usize| {
            T::from(3 * ROUNDS * (1 + u8::from(at.is_multiple_of(3)) + u8::from(at == 0)))
        };
        assert_eq!(
            bytemuck::cast_slice::<_, T>(&window.get(0, 0, words)),
            Vec::from_iter((0..COUNT).map(expected))
        );
    });
}

/// Shows that the tests above can fail: the device is not coherent with the CPU.
#[test]
#[ignore = "needs Soft-RoCE"]
fn cpu_atomics_beside_the_nics_lose_updates() {
    const BATCH: u64 = 1000;
    run_started(3, two_to_a_node, |world| {
        world.with_window(2, |window| {
            let (mut made, mut lost) = (0, 0);
            for batch in 1..=UPDATES / BATCH {
                if world.rank() == REMOTE {
                    (0..BATCH).for_each(|_| _ = window.fetch_add(0, 0, 1));
                    window.put(0, 1, &[batch]);
                    made += BATCH;
                } else {
                    let base = window.0.share(0).unwrap().base.cast::<[AtomicU64; 2]>();
                    // SAFETY: the window maps both words on the target's node.
                    let [counter, batches_done] = unsafe { base.as_ref() }.unwrap();
                    while batches_done.load(SeqCst) < batch {
                        counter.fetch_add(1, SeqCst);
                        made += 1;
                    }
                }
                let all: u64 = world.gather(&[made]).concat().iter().sum();
                lost = world.gather(&[all - window.get(0, 0, 1)[0]])[0][0];
                if lost > 0 {
                    break;
                }
            }
            assert!(lost > 0, "no update was lost, so this device proves nothing about mixing");
            if world.rank() == REMOTE {
                println!("measured: {lost} updates lost beside {made} atomics of the NIC");
            }
        });
    });
}

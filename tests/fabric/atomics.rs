//! The atomics that a fabric advertises.

use std::ptr::null_mut;

use farside_fabrics::contract::{Atomic, AtomicOp, AtomicSet};

use crate::harness::{pattern, ranks, rounds};
use crate::rig::Rig;

/// Each atomic of `set`, as an operation and a width.
pub fn members(set: AtomicSet) -> impl Iterator<Item = (AtomicOp, u8)> {
    let all = AtomicOp::ALL.into_iter().flat_map(|op| [1, 2, 4, 8].map(|width| (op, width)));
    all.filter(move |&(op, width)| set.has(op, width.into()))
}

/// Cases for an atomic on the second word of 24 bytes: the bytes before, the atomic, the value that
/// it returns and the bytes after.
pub fn cases(op: AtomicOp, width: u8) -> impl Iterator<Item = (Vec<u8>, Atomic, u64, Vec<u8>)> {
    let mask = u64::MAX >> (64 - 8 * width);
    [0x0123_4567_89ab_cdef, u64::MAX].into_iter().enumerate().map(move |(miss, operand)| {
        let before = pattern(op as usize + miss, 24);
        // SAFETY: the bytes hold the widest word.
        let old = unsafe { Atomic::load_value(before[8..].as_ptr(), width) };
        let operand = operand & mask;
        let new = match op {
            AtomicOp::Add => old.wrapping_add(operand),
            AtomicOp::And => old & operand,
            AtomicOp::Or => old | operand,
            AtomicOp::Xor => old ^ operand,
            AtomicOp::Swap => operand,
            AtomicOp::CompareSwap if miss == 0 => operand,
            AtomicOp::CompareSwap | AtomicOp::Read => old,
        };
        let mut after = before.clone();
        // SAFETY: as above.
        unsafe { Atomic::store_value(after[8..].as_mut_ptr(), width, new) };
        (before, Atomic { op, width, operand, expected: old ^ miss as u64 }, old, after)
    })
}

#[test]
fn each_atomic_changes_its_word_and_nothing_else() {
    ranks(2).also_over_ofi().run(|job, network| {
        Rig::run(job, network, |rig| {
            let region = rig.region(24);
            for peer in rig.peers() {
                let word = region.at(peer, 8);
                let all =
                    members(rig.capabilities.atomics).flat_map(|(op, width)| cases(op, width));
                for (before, atomic, old, after) in all {
                    rig.write(region.at(peer, 0), &before);
                    assert_eq!(rig.fetch(word, atomic), old, "{atomic:x?}");
                    rig.flush(peer);
                    assert_eq!(region.peek(peer, 0, 24), after, "{atomic:x?}");

                    rig.write(region.at(peer, 0), &before);
                    // SAFETY: it has no buffer.
                    rig.post(|fabric| unsafe { fabric.atomic(word, atomic, null_mut(), None) });
                    rig.flush(peer);
                    assert_eq!(region.peek(peer, 0, 24), after, "{atomic:x?} with no result");
                }
                rig.barrier();
            }
        });
    });
}

#[test]
fn atomics_of_all_ranks_on_one_word_lose_nothing() {
    ranks(3).run(|job, network| {
        let count = rounds(&job, 40) as u64;
        Rig::run(job, network, |rig| {
            let has = |op, width: u8| rig.capabilities.atomics.has(op, width.into());
            for width in [2, 4, 8] {
                if !has(AtomicOp::Add, width) || !has(AtomicOp::CompareSwap, width) {
                    continue;
                }
                let (region, add) = (rig.region(8), Atomic { width, ..Atomic::add(1) });
                let (word, mut sum) = (region.at(0, 0), 0);
                for _ in 0..count {
                    let mut guess = rig.fetch(word, add);
                    sum += guess;
                    sum += loop {
                        let swap = Atomic { width, ..Atomic::compare_swap(guess, guess + 1) };
                        match rig.fetch(word, swap) {
                            found if found == guess => break found,
                            found => guess = found,
                        }
                    };
                }
                let (sums, total) = (rig.gather(sum), 2 * count * rig.job.size as u64);
                assert_eq!(rig.fetch(word, Atomic { operand: 0, ..add }), total);
                assert_eq!(sums.iter().sum::<u64>(), (0..total).sum(), "a value came back twice");
            }
        });
    });
}

#[test]
fn a_flood_of_atomics_returns_each_value_once_and_in_order_if_promised() {
    ranks(2).run(|job, network| {
        let count = rounds(&job, 500) as u64;
        Rig::run(job, network, |rig| {
            if !rig.capabilities.atomics.has(AtomicOp::Add, 8) {
                return;
            }
            let (region, [peer, _]) = (rig.region(8), rig.peers());
            let mut values = vec![u64::MAX; count as usize];
            for old in &mut values {
                let old = std::ptr::from_mut(old).cast();
                // SAFETY: the values outlive the flush.
                rig.post(|it| unsafe { it.atomic(region.at(peer, 0), Atomic::add(1), old, None) });
            }
            rig.flush(peer);
            if !rig.capabilities.atomics_in_order {
                values.sort_unstable();
            }
            assert_eq!(values, Vec::from_iter(0..count));
        });
    });
}

#[test]
fn atomics_with_fences_between_take_effect_in_order() {
    ranks(2).run(|job, network| {
        let count = rounds(&job, 50) as u64;
        Rig::run(job, network, |rig| {
            if !rig.capabilities.atomics.has(AtomicOp::CompareSwap, 8) {
                return;
            }
            let (region, [peer, _]) = (rig.region(8), rig.peers());
            for step in (0..count).map(|value| Atomic::compare_swap(value, value + 1)) {
                // SAFETY: nothing is fetched.
                rig.post(|it| unsafe {
                    it.atomic(region.at(peer, 0), step, std::ptr::null_mut(), None)
                });
                rig.fence(peer);
            }
            assert_eq!(rig.fetch(region.at(peer, 0), Atomic::add(0)), count);
        });
    });
}

#[test]
fn an_atomic_sees_an_earlier_put_if_the_fabric_says_so() {
    ranks(2).run(|job, network| {
        let count = rounds(&job, 50);
        Rig::run(job, network, |rig| {
            if !rig.capabilities.orders_atomics_after_writes()
                || !rig.capabilities.atomics.has(AtomicOp::Add, 8)
            {
                return;
            }
            let (region, [peer, _]) = (rig.region(4096), rig.peers());
            for round in 0..count {
                let data = [round as u8; 4096];
                // SAFETY: the data outlives the flush.
                unsafe { rig.start_put(region.at(peer, 0), &data) };
                assert_eq!(
                    rig.fetch(region.at(peer, 4088), Atomic::add(0)).to_ne_bytes(),
                    data[..8]
                );
                rig.flush(peer);
            }
        });
    });
}

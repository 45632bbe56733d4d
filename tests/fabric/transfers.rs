//! Put, get and flush.

use std::sync::atomic::Ordering::SeqCst;

use farside_fabrics::contract::{ALWAYS_COPIED, AtomicSet, Completion, Piece, Posted};

use crate::harness::{self, assert_same_bytes, pattern, ranks, rounds, watch_until};
use crate::rig::Rig;

/// One short of, at and one past each power of two up to `largest`, and `largest` itself.
pub fn sizes_up_to(largest: usize) -> Vec<usize> {
    let around = (0..=largest.ilog2()).flat_map(|power| [-1, 0, 1].map(|by| (1 << power) + by));
    let mut sizes = Vec::from_iter(around.map(|size: isize| size as usize).chain([largest]));
    sizes.retain(|size| (1..=largest).contains(size));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

#[test]
fn transfers_of_every_size_have_landed_when_the_flush_ends() {
    ranks(2).also_over_ofi().run(|job, network| {
        Rig::run(job, network, |rig| {
            let most = rig.capabilities.max_transfer;
            let mut sizes = sizes_up_to(most.min((1 << 20) / harness::slowdown() as usize + 1));
            sizes.extend(Some(most).filter(|&most| most <= 8 << 20));
            let region = rig.region(sizes[sizes.len() - 1] + 16);
            for peer in rig.peers() {
                for &len in &sizes {
                    let (offset, data) = (len % 7 + 1, pattern(len + peer, len + 3));
                    let mut expected = region.peek(peer, 0, len + 16);
                    expected[offset..][..len].copy_from_slice(&data[3..]);
                    rig.write(region.at(peer, offset), &data[3..]);
                    let what = format!("{len} bytes on rank {peer}");
                    assert_same_bytes(&region.peek(peer, 0, len + 16), &expected, &what);
                    assert_same_bytes(&rig.read(region.at(peer, offset), len), &data[3..], &what);
                }
                rig.barrier();
            }
        });
    });
}

#[test]
fn a_put_joins_its_pieces_in_order() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            let (region, [peer, _]) = (rig.region(64 << 10), rig.peers());
            let source = pattern(rig.job.rank, 256 << 10);
            for count in sizes_up_to(rig.capabilities.max_pieces) {
                for total in [ALWAYS_COPIED, 500, 5000, 30_000] {
                    let longest = total.div_ceil(count);
                    let piece = |index: usize| {
                        let len = if index % 3 == 1 { 1 } else { longest };
                        &source[(count - index) * (longest + 5)..][..len]
                    };
                    let expected = Vec::from_iter((0..count).map(piece)).concat();
                    let mut pieces = Vec::from_iter((0..count).map(piece).map(Piece::from));
                    // SAFETY: the source outlives the flush.
                    rig.post(|fabric| unsafe { fabric.put(region.at(peer, 3), &pieces, None) });
                    // The list, unlike what it lists, is the caller's again at once.
                    pieces.fill(Piece::from(&source[..1]));
                    rig.flush(peer);
                    let found = region.peek(peer, 3, expected.len());
                    assert_same_bytes(&found, &expected, format_args!("{count} pieces of {total}"));
                }
            }
        });
    });
}

#[test]
fn a_source_is_free_once_copied_or_once_its_ticket_finishes() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            let (region, [peer, _]) = (rig.region(256 << 10), rig.peers());
            let (mut expected, mut source) = (Vec::new(), vec![0; 32 << 10]);
            for len in sizes_up_to(source.len()) {
                let to = region.at(peer, expected.len());
                source[..len].copy_from_slice(&pattern(len, len));
                expected.extend_from_slice(&source[..len]);
                if len <= ALWAYS_COPIED {
                    // SAFETY: it is that short.
                    unsafe { rig.start_put(to, &source[..len]) };
                } else {
                    let from = [source[..len].into()];
                    // SAFETY: `completing` outlasts the ticket.
                    rig.completing(|done| rig.post(|it| unsafe { it.put(to, &from, Some(done)) }));
                }
                source.fill(0xdd);
            }
            rig.flush(peer);
            assert_same_bytes(&region.peek(peer, 0, expected.len()), &expected, "the puts");
        });
    });
}

#[test]
fn a_flood_meets_back_pressure_and_one_flush_finishes_it_all() {
    ranks(2).run(|job, network| {
        let count = if harness::is_simulated() { 300 } else { rounds(&job, 5000) };
        Rig::run(job, network, |rig| {
            let [peer, _] = rig.peers();
            for len in [8, 200] {
                let (region, data) = (rig.region(count * len), pattern(len, count * len));
                for (index, bytes) in data.chunks(len).enumerate() {
                    // SAFETY: the data outlives the flush.
                    unsafe { rig.start_put(region.at(peer, index * len), bytes) };
                }
                rig.flush(peer);
                assert_same_bytes(&region.peek(peer, 0, data.len()), &data, "the puts");

                let (mut fetched, tickets) = (vec![0; data.len()], Completion::new());
                for (index, bytes) in fetched.chunks_mut(len).enumerate() {
                    let (from, to) = (region.at(peer, index * len), bytes.as_mut_ptr());
                    let done = (index % 3 == 0).then_some(&tickets);
                    // SAFETY: the buffer and the completion outlive the flush.
                    rig.post(|fabric| unsafe { fabric.get(from, to, len, done) });
                }
                rig.flush(peer);
                assert!(tickets.is_done(), "a flush finished before an earlier ticket");
                assert_same_bytes(&fetched, &data, "the gets");
            }
        });
    });
}

#[test]
fn a_flush_waits_for_no_later_operation_and_may_have_nothing_to_do() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            rig.peers().into_iter().for_each(|peer| rig.flush(peer));
            let (region, [peer, _]) = (rig.region(16), rig.peers());
            // SAFETY: so short a put is copied.
            let put = |offset| unsafe { rig.start_put(region.at(peer, offset), &[1; 8]) };
            put(0);
            let flushes = [(); 3].map(|()| Completion::new());
            for done in &flushes {
                // SAFETY: it is awaited below.
                rig.post(|fabric| unsafe { fabric.flush(peer, done) });
                put(8);
            }
            while !flushes.iter().all(Completion::is_done) {
                put(8);
                rig.poll();
            }
            assert_eq!(region.peek(peer, 0, 8), [1; 8]);
            rig.flush(peer);
        });
    });
}

#[test]
fn an_aligned_word_lands_whole_unless_only_requests_can_store_one() {
    ranks(2).run(|job, network| {
        let count = rounds(&job, 200);
        Rig::run(job, network, |rig| {
            if rig.capabilities.atomics == AtomicSet::NONE && !rig.capabilities.direct_transfers {
                return;
            }
            let region = rig.region(16);
            if rig.job.rank == 0 {
                // SAFETY: so short a put is copied.
                (0..count).for_each(|at| unsafe { rig.start_put(region.at(1, 0), &[at as u8; 8]) });
                rig.flush(1);
                return rig.write(region.at(1, 8), &[1; 8]);
            }
            watch_until(|| {
                let bytes = region.word(0).load(SeqCst).to_ne_bytes();
                assert_eq!(bytes, [bytes[0]; 8], "a word was torn");
                region.word(8).load(SeqCst) != 0
            });
        });
    });
}

#[test]
fn a_flag_follows_its_data_if_the_fabric_says_so_or_a_fence_or_flush_lies_between() {
    const LEN: usize = 3000;
    ranks(2).run(|job, network| {
        let count = rounds(&job, 40);
        Rig::run(job, network, |rig| {
            let (region, data) = (rig.region(count * (8 + LEN)), pattern(1, count * LEN));
            for (index, bytes) in data.chunks(LEN).enumerate() {
                let (flag, offset) = (8 * index, 8 * count + index * LEN);
                if rig.job.rank == 0 {
                    // SAFETY: the data outlives the last flush.
                    unsafe { rig.start_put(region.at(1, offset), bytes) };
                    if !rig.capabilities.writes_in_order {
                        if index % 2 == 0 { rig.fence(1) } else { rig.flush(1) }
                    }
                    // SAFETY: so short a put is copied.
                    unsafe { rig.start_put(region.at(1, flag), &[1; 8]) };
                } else {
                    watch_until(|| region.word(flag).load(SeqCst) != 0);
                    assert_same_bytes(&region.peek(1, offset, LEN), bytes, "the flagged data");
                }
            }
            rig.flush(1);
        });
    });
}

#[test]
fn threads_post_at_once_and_a_flush_covers_them_all() {
    const LEN: usize = 1000;
    ranks(2).also_over_ofi().run(|job, network| {
        let count = rounds(&job, 20);
        Rig::run(job, network, |rig| {
            let (region, [peer, _]) = (rig.region(4 * LEN), rig.peers());
            let last = pattern(0, 4 * LEN);
            harness::threads(4, |thread| {
                let place = region.at(peer, thread * LEN);
                for round in 0..count {
                    let data = pattern(4 * round + thread, LEN);
                    rig.write(place, &data);
                    assert_same_bytes(&region.peek(peer, thread * LEN, LEN), &data, "a put");
                    assert_same_bytes(&rig.read(place, LEN), &data, "a get");
                }
                // SAFETY: the data outlives the main thread's flush.
                unsafe { rig.start_put(place, &last[thread * LEN..][..LEN]) };
            });
            rig.flush(peer);
            assert_same_bytes(&region.peek(peer, 0, 4 * LEN), &last, "other threads' puts");
        });
    });
}

#[test]
fn a_refused_put_draws_no_ticket_and_writes_nothing() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            let (region, [peer, _]) = (rig.region(2000), rig.peers());
            let (mut taken, from) = (vec![0; 2000], [[1].as_slice().into()]);
            rig.completing(|done| {
                for (offset, taken) in taken.iter_mut().enumerate() {
                    // SAFETY: `completing` outlasts the ticket.
                    let posted =
                        unsafe { rig.fabric.put(region.at(peer, offset), &from, Some(done)) };
                    *taken = u8::from(posted.unwrap() == Posted::Accepted);
                }
            });
            rig.flush(peer);
            assert_same_bytes(&region.peek(peer, 0, 2000), &taken, "what was accepted");
        });
    });
}

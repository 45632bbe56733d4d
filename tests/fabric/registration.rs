//! Registrations and keys.

use std::ptr::null_mut;

use farside_fabrics::contract::{Completion, Posted};

use crate::harness::{self, assert_same_bytes, pattern, ranks};
use crate::rig::{Rig, snapshot};

#[test]
fn registrations_overlap_at_any_alignment_and_end_one_by_one() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            let (block, [peer, _]) = (rig.allocate(3 << 12), rig.peers());
            let mut expected = vec![0; 3 << 12];
            let spans = [(0, 3 << 12), (1, 1), (4093, 7), (4093, 7), (3, 9000), (8191, 4097)];
            // SAFETY: the block outlives the registrations.
            let mut shares =
                Vec::from(spans.map(|(at, len)| unsafe { rig.share(block.start().add(at), len) }));
            while !shares.is_empty() {
                for (share, &(at, len)) in shares.iter().rev().zip(spans.iter().rev()) {
                    let data = pattern(at + shares.len(), len);
                    rig.write(share.at(peer, 0), &data);
                    assert_same_bytes(&rig.read(share.at(peer, 0), len), &data, "a get");
                    expected[at..][..len].copy_from_slice(&data);
                }
                rig.barrier();
                // SAFETY: the block is that long.
                let found = unsafe { snapshot(block.start(), expected.len()) };
                assert_same_bytes(&found, &expected, "the memory");
                shares.remove(0);
            }
        });
    });
}

#[test]
fn a_network_reaches_the_heap_and_the_stack() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            // Shared memory may leave both to the agent.
            if !rig.is_network {
                return;
            }
            let ([peer, _], data) = (rig.peers(), pattern(0, 333));
            let (mut heap, mut stack) = (vec![0_u8; 333], [0_u8; 333]);
            for start in [heap.as_mut_ptr(), stack.as_mut_ptr()] {
                // SAFETY: both arrays outlive their registrations.
                rig.write(unsafe { rig.share(start, 333) }.at(peer, 0), &data);
                // SAFETY: both are that long.
                assert_eq!(unsafe { snapshot(start, 333) }, data);
            }
        });
    });
}

#[test]
fn a_local_buffer_may_be_unmapped_and_its_address_reused() {
    const LEN: usize = 32 << 10;
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            let (region, [peer, _]) = (rig.region(LEN), rig.peers());
            let mut address = null_mut();
            for round in 0..4 {
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                let flags = if round == 0 { flags } else { flags | libc::MAP_FIXED };
                // SAFETY: after the first round this replaces only our own mapping, now unused.
                let buffer = unsafe {
                    address =
                        libc::mmap(address, LEN, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
                    assert_ne!(address, libc::MAP_FAILED);
                    std::slice::from_raw_parts_mut(address.cast::<u8>(), LEN)
                };
                buffer.copy_from_slice(&pattern(round, LEN));
                rig.write(region.at(peer, 0), buffer);
                assert_same_bytes(&region.peek(peer, 0, LEN), buffer, "a put from new pages");
            }
            // SAFETY: nothing uses the mapping any more.
            assert_eq!(unsafe { libc::munmap(address, LEN) }, 0);
        });
    });
}

#[test]
fn operations_outlive_a_forgotten_key() {
    ranks(2).run(|job, network| {
        Rig::run(job, network, |rig| {
            let (mut region, [peer, _]) = (rig.region(20 * 5000), rig.peers());
            let data = pattern(0, 20 * 5000);
            for (index, bytes) in data.chunks(5000).enumerate() {
                // SAFETY: the data outlives the flush.
                unsafe { rig.start_put(region.at(peer, index * 5000), bytes) };
            }
            rig.fabric.forget(peer, region.main.starts.remove(peer).key);
            rig.flush(peer);
            assert_same_bytes(&region.peek(peer, 0, data.len()), &data, "the puts");
        });
    });
}

/// The simulator panics at a stale key instead. Where keys are not checked, only the agent keeps
/// peers out, which `confinement` tests.
#[test]
fn a_network_keeps_peers_out_of_memory_that_is_no_longer_registered() {
    ranks(2).only_real().also_over_ofi().run(|job, network| {
        Rig::run(job, network, |rig| {
            if !rig.capabilities.checks_keys {
                return;
            }
            let mut region = rig.region(8);
            if rig.job.rank == 0 {
                rig.write(region.at(1, 0), &[1; 8]);
            }
            rig.barrier();
            region.main.registration = None;
            rig.barrier();
            if rig.job.rank == 0 {
                let (from, done) = ([[2; 8].as_slice().into()], Completion::new());
                let is_settled =
                    |posted: farside_core::Result<_>| !matches!(posted, Ok(Posted::Again));
                rig.poll_until(|| {
                    // SAFETY: so short a put is copied.
                    is_settled(unsafe { rig.fabric.put(region.at(1, 0), &from, None) })
                });
                // SAFETY: the completion is awaited.
                rig.poll_until(|| is_settled(unsafe { rig.fabric.flush(1, &done) }));
                rig.poll_until(|| done.is_done());
                if let Err(error) = done.result() {
                    assert!(error.to_string().contains("rank 1"), "{error}");
                }
            }
            rig.barrier();
            assert_eq!(region.peek(1, 0, 8), [1; 8]);
            harness::sleep(std::time::Duration::from_millis(100) * harness::slowdown());
            rig.losses.lock().unwrap().clear();
        });
    });
}

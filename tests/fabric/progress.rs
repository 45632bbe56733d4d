//! Work that goes on while the application computes, and rest when there is none.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use farside_core::host;
use farside_fabrics::contract::{Atomic, AtomicOp, Completion, Urgency};

use crate::harness::{self, compute_until, pattern, ranks, rounds};
use crate::rig::Rig;

#[test]
fn a_first_contact_and_all_that_follows_need_no_call_from_the_target() {
    ranks(2).also_over_ofi().run(|job, network| {
        let count = rounds(&job, 20) as u64;
        Rig::run(job, network, |rig| {
            let region = rig.region(32 << 10);
            if rig.job.rank == 1 {
                return compute_until(|| region.word(0).load(SeqCst) != 0);
            }
            for round in 0..count {
                let data = pattern(round as usize, 30_000);
                rig.write(region.at(1, 16), &data);
                assert!(rig.read(region.at(1, 16), data.len()) == data);
                if rig.capabilities.atomics.has(AtomicOp::Add, 8) {
                    assert_eq!(rig.fetch(region.at(1, 8), Atomic::add(1)), round);
                }
            }
            rig.write(region.at(1, 0), &[1; 8]);
        });
    });
}

#[test]
fn what_was_accepted_finishes_while_the_origin_computes() {
    ranks(2).run(|job, network| {
        let count = rounds(&job, 10);
        Rig::run(job, network, |rig| {
            let (region, [peer, _]) = (rig.region(30_000), rig.peers());
            for round in 0..count {
                let data = pattern(round, if round % 2 == 0 { 8 } else { 30_000 });
                // SAFETY: the data outlives the flush.
                unsafe { rig.start_put(region.at(peer, 0), &data) };
                compute_until(|| region.peek(peer, 0, data.len()) == data);

                let (done, mut fetched) = (Completion::new(), vec![0; data.len()]);
                let to = fetched.as_mut_ptr();
                // SAFETY: the completion is awaited.
                rig.post(|it| unsafe { it.get(region.at(peer, 0), to, data.len(), Some(&done)) });
                compute_until(|| done.is_done());
                assert!(fetched == data);

                // SAFETY: the completion is awaited.
                rig.post(|fabric| unsafe { fabric.flush(peer, &done) });
                compute_until(|| done.is_done());
                rig.post(|fabric| fabric.send(peer, &[b"request"], Urgency::Now));
                compute_until(|| rig.received.lock().unwrap().len() > round);
            }
        });
    });
}

#[test]
fn a_sleep_ends_at_its_limit_or_at_a_wake_before_or_during_it() {
    const FOR_EVER: Duration = Duration::from_secs(3600);
    ranks(2).run(|job, network| {
        let rig = Rig::without_agent(job, network);
        rig.fabric.sleep(Duration::from_millis(1));
        rig.fabric.wake();
        rig.fabric.sleep(FOR_EVER);
        let woken = AtomicBool::new(false);
        harness::threads(2, |thread| {
            if thread == 0 {
                harness::sleep(Duration::from_millis(20));
                woken.store(true, SeqCst);
                return rig.fabric.wake();
            }
            while !woken.load(SeqCst) {
                rig.fabric.sleep(FOR_EVER);
            }
        });
        rig.finish();
    });
}

/// Sleeps for a second, and checks that the process's other threads rest too.
pub fn assert_idle() {
    let cpu_time = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it only writes to `time`.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    // Leaves time for any spinning after the last operation to end.
    harness::sleep(Duration::from_millis(200));
    let (start, before) = (host::now(), cpu_time());
    harness::sleep(Duration::from_secs(1));
    let (passed, used) = (host::now() - start, cpu_time() - before);
    assert!(used * 100 < passed * harness::slowdown(), "an idle rank used {used:?} of {passed:?}");
}

#[test]
fn an_idle_fabric_uses_under_a_hundredth_of_a_core() {
    ranks(2).only_real().run(|job, network| {
        Rig::run(job, network, |rig| {
            let region = rig.region(8);
            for peer in rig.peers() {
                rig.write(region.at(peer, 0), &[1; 8]);
                rig.post(|fabric| fabric.send(peer, &[b"request"], Urgency::Now));
            }
            rig.barrier();
            assert_idle();
        });
    });
}

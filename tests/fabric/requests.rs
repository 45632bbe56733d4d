//! Requests for a peer's poll.

use farside_fabrics::contract::Urgency;

use crate::harness::{self, compute_until, pattern, ranks, rounds};
use crate::rig::Rig;
use crate::transfers::sizes_up_to;

fn mail_count(rig: &Rig) -> usize {
    rig.received.lock().unwrap().len()
}

#[track_caller]
fn assert_mail(rig: &Rig, mut expected: Vec<Vec<u8>>) {
    rig.barrier();
    let mut received = std::mem::take(&mut *rig.received.lock().unwrap());
    received.sort();
    expected.sort();
    assert_eq!(received.len(), expected.len(), "the number of requests");
    assert!(received == expected, "a request was changed, or arrived in place of another");
}

#[test]
fn requests_of_every_size_arrive_joined() {
    ranks(2).also_over_ofi().run(|job, network| {
        Rig::run(job, network, |rig| {
            assert!(rig.capabilities.max_request >= 4096 && rig.capabilities.max_pieces >= 1);
            let requests = sizes_up_to(rig.capabilities.max_request).into_iter();
            let requests = Vec::from_iter(requests.map(|len| pattern(len, len)));
            for peer in rig.peers() {
                for mut request in requests.iter().cloned() {
                    let (head, tail) = request.split_at(request.len() / 3);
                    rig.post(|fabric| fabric.send(peer, &[head, &[], tail], Urgency::WhenPolled));
                    request.fill(0);
                }
                rig.poll_until(|| mail_count(rig) >= requests.len());
                assert_mail(rig, requests.clone());
                rig.barrier();
            }
        });
    });
}

#[test]
fn a_flood_from_every_thread_of_every_rank_arrives_once() {
    ranks(3).run(|job, network| {
        let count = if harness::is_simulated() { 40 } else { rounds(&job, 400) };
        Rig::run(job, network, |rig| {
            let request = |sender: usize, index: usize| {
                [&sender.to_ne_bytes(), &index.to_ne_bytes(), &pattern(0, index % 300)[..]].concat()
            };
            harness::threads(2, |thread| {
                for (index, peer) in (0..count).flat_map(|at| (0..3).map(move |peer| (at, peer))) {
                    let bytes = request(2 * rig.job.rank + thread, index);
                    rig.post(|fabric| fabric.send(peer, &[&bytes], Urgency::Now));
                }
            });
            rig.poll_until(|| mail_count(rig) >= 6 * count);
            let all = (0..6).flat_map(|sender| (0..count).map(move |at| request(sender, at)));
            assert_mail(rig, all.collect());
        });
    });
}

#[test]
fn an_urgent_request_wakes_the_agent_even_behind_a_queue_of_others() {
    ranks(2).run(|job, network| {
        let count = if harness::is_simulated() { 100 } else { rounds(&job, 1000) };
        Rig::run(job, network, |rig| {
            if rig.job.rank == 0 {
                for _ in 0..count {
                    rig.post(|fabric| fabric.send(1, &[&[0; 500]], Urgency::WhenPolled));
                }
                rig.post(|fabric| fabric.send(1, &[b"urgent"], Urgency::Now));
            } else {
                compute_until(|| {
                    rig.received.lock().unwrap().iter().rev().any(|it| it == b"urgent")
                });
                rig.poll_until(|| mail_count(rig) == count + 1);
            }
        });
    });
}

//! What an endpoint adds: any size, any memory, ordered requests and signals.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use farside_core::host::{self, Host, Task};
use farside_core::{ErrorClass, Rank, Result, ensure};
use farside_fabrics::Job;
use farside_fabrics::contract::{Atomic, AtomicSet, Piece, Posted, Urgency};
use farside_fabrics::endpoint::{
    Audience, Awaiting, Domain, Endpoint, Remote, Service, Signal, SignalOp, Stall,
};
use farside_fabrics::net::Network;
use farside_sim as sim;

use crate::atomics::{cases, members};
use crate::harness::{self, assert_same_bytes, compute_until, pattern, ranks, rounds};
use crate::rig::{gather, snapshot};
use crate::transfers::sizes_up_to;

/// Memory on every rank, opened on this one.
struct Everywhere<'a> {
    endpoint: &'a Endpoint,
    own: *mut u8,
    of: Vec<Remote>,
    kind: &'static str,
}

// SAFETY: `own` is only used for atomic or racy accesses.
unsafe impl Sync for Everywhere<'_> {}

impl Everywhere<'_> {
    fn write(&self, peer: Rank, offset: usize, bytes: &[u8]) {
        // SAFETY: the flush follows.
        unsafe { self.endpoint.at(&self.of[peer]).put(offset, &[bytes.into()], None) }.unwrap();
        self.endpoint.flush(peer).unwrap();
    }

    fn read(&self, peer: Rank, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        // SAFETY: the memory is exposed until all ranks are done.
        unsafe { self.endpoint.at(&self.of[peer]).read(offset, &mut bytes) }.unwrap();
        bytes
    }

    fn fetch(&self, peer: Rank, offset: usize, atomic: Atomic) -> u64 {
        // SAFETY: as for `read`.
        unsafe { self.endpoint.at(&self.of[peer]).fetch(offset, atomic) }.unwrap()
    }

    fn own_bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        assert!(offset + len <= self.of[0].size());
        // SAFETY: they are in range.
        unsafe { snapshot(self.own.add(offset), len) }
    }

    fn own_word(&self, index: usize) -> u64 {
        assert!(8 * index < self.of[0].size());
        // SAFETY: it is in range and aligned.
        unsafe { AtomicU64::from_ptr(self.own.cast::<u64>().add(index)) }.load(SeqCst)
    }
}

fn barrier(endpoint: &Endpoint) {
    endpoint.job().launcher.fence().unwrap();
}

fn next(endpoint: &Endpoint) -> Rank {
    (endpoint.job().rank + 1) % endpoint.job().size
}

fn with_endpoint(job: Job, network: Option<Network>, body: impl FnOnce(&Endpoint)) {
    let endpoint = Endpoint::start(job, network, 4096).unwrap();
    body(&endpoint);
    barrier(&endpoint);
    endpoint.finish().unwrap();
}

/// Runs `body` on `len` zeroed bytes of each kind of memory.
fn on_each_memory(job: Job, network: Option<Network>, len: usize, body: impl Fn(&Everywhere)) {
    with_endpoint(job, network, |endpoint| {
        let block = endpoint.allocate_zeroed(len).unwrap();
        let mut heap = [(); 2].map(|()| vec![0_u64; len.div_ceil(8)]);
        let domain = endpoint.far_domain();
        let kinds = [
            ("allocated", block.start(), Audience::Job, domain),
            ("heap", heap[0].as_mut_ptr().cast(), Audience::Job, domain),
            ("unregistered", heap[1].as_mut_ptr().cast(), Audience::Node, Domain::Cpu),
        ];
        for (round, (kind, own, audience, domain)) in kinds.into_iter().enumerate() {
            // SAFETY: the memory outlives the exposure, and that outlives the barrier.
            let exposure = unsafe { endpoint.expose(own, len, audience) }.unwrap();
            let all = gather(endpoint.job(), round, *exposure.descriptor());
            let open = |(peer, descriptor)| endpoint.open(peer, descriptor, domain).unwrap();
            body(&Everywhere {
                endpoint,
                own,
                of: all.iter().enumerate().map(open).collect(),
                kind,
            });
            barrier(endpoint);
        }
    });
}

#[test]
fn transfers_cross_every_limit_on_every_kind_of_memory() {
    ranks(3).run(|job, network| {
        let most = network.as_ref().map_or(0, |it| it.capabilities.max_transfer);
        let beyond = if most <= 8 << 20 { most + 4099 } else { 0 };
        let sizes = sizes_up_to(16 << 10).into_iter().chain([70_001, beyond]);
        let sizes = Vec::from_iter(sizes.filter(|size| size % 2 == 1 || *size == 8));
        on_each_memory(job, network, beyond.max(70_001) + 5, |memory| {
            let (peer, kind) = (next(memory.endpoint), memory.kind);
            // The agent carries a few kilobytes at a time.
            for &len in sizes.iter().filter(|&&len| kind != "unregistered" || len < 100_000) {
                let data = pattern(len, len);
                memory.write(peer, 5, &data);
                assert_same_bytes(&memory.read(peer, 5, len), &data, format_args!("{kind}, {len}"));
            }
            let count = 1100; // More than any fabric takes in one put.
            let source = pattern(0, 40 * count);
            let pieces = Vec::from_iter((0..count).map(|at| &source[at * 40..][..at % 37]));
            let from = Vec::from_iter(pieces.iter().copied().map(Piece::from));
            // SAFETY: the flush follows.
            unsafe { memory.endpoint.at(&memory.of[peer]).put(0, &from, None) }.unwrap();
            memory.endpoint.flush(peer).unwrap();
            barrier(memory.endpoint);
            let expected = pieces.concat();
            assert_same_bytes(&memory.own_bytes(0, expected.len()), &expected, kind);
        });
    });
}

#[test]
fn read_only_memory_is_a_source_for_gets_and_for_puts() {
    static READ_ONLY: [u8; 300_000] = [7; _];
    ranks(2).run(|job, network| {
        let rounds = AtomicUsize::new(3);
        on_each_memory(job, network, READ_ONLY.len(), |memory| {
            let (endpoint, peer) = (memory.endpoint, next(memory.endpoint));
            let start = READ_ONLY.as_ptr().cast_mut();
            // SAFETY: it is static, and only read.
            let exposure =
                unsafe { endpoint.expose(start, READ_ONLY.len(), Audience::Job) }.unwrap();
            let all = gather(endpoint.job(), rounds.fetch_add(1, SeqCst), *exposure.descriptor());
            let remote = endpoint.open(peer, &all[peer], endpoint.far_domain()).unwrap();
            for len in [21, 20_000, READ_ONLY.len()] {
                let mut bytes = vec![0; len];
                // SAFETY: it is exposed until the barrier.
                unsafe { endpoint.at(&remote).read(0, &mut bytes) }.unwrap();
                assert_same_bytes(&bytes, &READ_ONLY[..len], "a get");
                memory.write(peer, 0, &READ_ONLY[..len]);
                assert_same_bytes(&memory.read(peer, 0, len), &READ_ONLY[..len], memory.kind);
            }
            barrier(endpoint);
        });
    });
}

#[test]
fn an_access_outside_the_exposure_is_refused_and_writes_nothing() {
    ranks(2).run(|job, network| {
        on_each_memory(job, network, 64, |memory| {
            let (endpoint, remote) = (memory.endpoint, &memory.of[next(memory.endpoint)]);
            for offset in [57, 64, usize::MAX - 3] {
                // SAFETY: the buffers outlive the calls, which start nothing.
                let results = unsafe {
                    [
                        endpoint.at(remote).put(offset, &[[1; 8].as_slice().into()], None),
                        endpoint.at(remote).read(offset, &mut [0; 8]),
                        endpoint.at(remote).atomic(offset, Atomic::add(1), null_mut(), None),
                    ]
                };
                assert_eq!(results.map(|it| it.unwrap_err().class()), [ErrorClass::RmaRange; 3]);
            }
            assert_eq!(memory.read(remote.peer(), 0, 64), [0; 64]);
        });
    });
}

#[test]
fn atomics_work_in_the_domain_of_their_memory() {
    ranks(3).run(|job, network| {
        let count = rounds(&job, 30) as u64;
        on_each_memory(job, network, 32, |memory| {
            let (endpoint, peer) = (memory.endpoint, next(memory.endpoint));
            let set = match memory.of[peer].domain() {
                Domain::Cpu => AtomicSet::ALL,
                Domain::Nic => endpoint.network().unwrap().atomics,
            };
            for (before, atomic, old, after) in
                members(set).flat_map(|(op, width)| cases(op, width))
            {
                memory.write(peer, 0, &before);
                assert_eq!(memory.fetch(peer, 8, atomic), old, "{}, {atomic:x?}", memory.kind);
                assert_eq!(memory.read(peer, 0, 24), after, "{}, {atomic:x?}", memory.kind);
            }
            // The owner, its neighbour and a far rank all count on one word.
            barrier(endpoint);
            (0..count).for_each(|_| _ = memory.fetch(0, 24, Atomic::add(1)));
            barrier(endpoint);
            assert_eq!(memory.fetch(0, 24, Atomic::READ), 3 * count, "{}", memory.kind);
        });
    });
}

#[test]
fn a_signal_is_never_seen_before_its_data() {
    const SIZES: [usize; 6] = [0, 1, 64, 3000, 5000, 45_000];
    ranks(3).also_over_ofi().run(|job, network| {
        let count = rounds(&job, 12).min(60);
        let data = Vec::from_iter((0..count).map(|at| pattern(at, SIZES[at % SIZES.len()])));
        let offset = |index| 8 * count + data[..index].iter().map(Vec::len).sum::<usize>();
        let offsets = Vec::from_iter((0..=count).map(offset));
        on_each_memory(job, network, offsets[count], |memory| {
            let (endpoint, to) = (memory.endpoint, &memory.of[next(memory.endpoint)]);
            harness::threads(2, |thread| {
                for (index, bytes) in data.iter().enumerate() {
                    if thread == 0 {
                        harness::watch_until(|| memory.own_word(index) == 7);
                        let found = memory.own_bytes(offsets[index], bytes.len());
                        assert_same_bytes(&found, bytes, memory.kind);
                        continue;
                    }
                    let op = if index % 12 < 6 { SignalOp::Set } else { SignalOp::Add };
                    let signal =
                        Signal { at: to, offset: 8 * index, op, value: 7, ring: index % 5 == 0 };
                    let from = [bytes[..].into()];
                    // SAFETY: the data outlives the flush.
                    unsafe { endpoint.at(to).put_signal(offsets[index], &from, signal, None) }
                        .unwrap();
                }
            });
            endpoint.flush(to.peer()).unwrap();
        });
    });
}

#[test]
fn threads_of_an_origin_finish_while_the_target_computes() {
    ranks(2).run(|job, network| {
        let count = rounds(&job, 10);
        on_each_memory(job, network, 16 + 3 * 9000, |memory| {
            if memory.endpoint.job().rank == 1 {
                compute_until(|| memory.own_word(0) != 0);
                return assert_eq!(memory.own_word(1), 3 * count as u64);
            }
            harness::threads(3, |thread| {
                for round in 0..count {
                    let (offset, data) = (16 + thread * 9000, pattern(round, 9000 >> (round % 8)));
                    memory.write(1, offset, &data);
                    assert_same_bytes(&memory.read(1, offset, data.len()), &data, memory.kind);
                    memory.fetch(1, 8, Atomic::add(1));
                }
            });
            memory.write(1, 0, &[1; 8]);
        });
    });
}

/// Checks that each origin's requests count up, and echoes those that have a tail.
#[derive(Default)]
struct Echo {
    expected: Mutex<[usize; 3]>,
    served: AtomicUsize,
}

impl Service for Echo {
    fn serve(&self, _: &Endpoint, origin: Rank, request: &[u8], reply: &mut Vec<u8>) -> Result<()> {
        let (number, tail) = request.split_first_chunk().unwrap();
        ensure!(tail != b"bad", Arg, "that was bad");
        let expected = &mut self.expected.lock().unwrap()[origin];
        assert_eq!(usize::from_ne_bytes(*number), *expected, "the order of rank {origin}");
        *expected += 1;
        self.served.fetch_add(1, SeqCst);
        reply.extend_from_slice(tail);
        Ok(())
    }

    fn resume(&self, _: &Endpoint) -> bool {
        false
    }
}

#[test]
fn requests_are_served_in_order_and_answered_or_refused() {
    ranks(3).run(|job, network| {
        let count = rounds(&job, 60);
        with_endpoint(job, network, |endpoint| {
            let echo = Arc::new(Echo::default());
            endpoint.set_service(echo.clone());
            barrier(endpoint);
            for (number, peer) in (0..count).flat_map(|at| (0..3).map(move |peer| (at, peer))) {
                let head = number.to_ne_bytes();
                if number % 10 == 5 {
                    let tail = pattern(number, (endpoint.max_request(peer) - 8) >> (number % 3));
                    let mut reply = vec![0; tail.len()];
                    endpoint.call(peer, &[&head, &tail], &mut reply).unwrap();
                    assert_same_bytes(&reply, &tail, "the echo");
                } else if number % 3 == 0 {
                    endpoint.notify(peer, &[&head], Urgency::WhenPolled).unwrap();
                } else {
                    // SAFETY: there is no answer.
                    unsafe { endpoint.request(peer, &[&head], None) }.unwrap();
                }
            }
            let refusal = endpoint.call(next(endpoint), &[&[0; 8], b"bad"], &mut []).unwrap_err();
            assert!(refusal.to_string().contains("that was bad"), "{refusal}");
            endpoint
                .wait(|| echo.served.load(SeqCst) == 3 * count, || Stall::new("requests"))
                .unwrap();
        });
    });
}

/// A host on which yielding has stopped paying, so that waits sleep after their first turns.
struct Crowded;

thread_local!(static USUAL: Cell<Option<&'static dyn Host>> = const { Cell::new(None) });

fn usual() -> &'static dyn Host {
    USUAL.get().unwrap()
}

impl Host for Crowded {
    fn offer_cpu(&self) -> bool {
        false
    }

    fn now(&self) -> Duration {
        usual().now()
    }

    fn spin(&self) {
        usual().spin();
    }

    fn yield_now(&self) {
        usual().yield_now();
    }

    fn sleep_while(&self, word: &AtomicU32, value: u32, limit: Duration) {
        usual().sleep_while(word, value, limit);
    }

    fn wake_all(&self, word: &AtomicU32) {
        usual().wake_all(word);
    }

    fn spawn(&self, name: &str, work: Task) -> Result<Task> {
        usual().spawn(name, work)
    }
}

#[test]
fn a_request_that_comes_as_a_wait_ends_is_served_without_another_call() {
    ranks(1).only_real().run(|mut job, network| {
        job.cores = 0;
        USUAL.set(Some(host::replace(&Crowded)));
        with_endpoint(job, network, |endpoint| {
            let echo = Arc::new(Echo::default());
            endpoint.set_service(echo.clone());
            for last_look in 0..20_usize {
                // The agent falls asleep meanwhile.
                harness::sleep(Duration::from_millis(2));
                let send =
                    || endpoint.notify(0, &[&last_look.to_ne_bytes()], Urgency::Now).unwrap();
                let mut looks = 0..last_look;
                let is_over = || looks.next().is_none().then(send).is_some();
                endpoint.wait(is_over, || Stall::new("its last look")).unwrap();
                compute_until(|| echo.served.load(SeqCst) > last_look);
            }
        });
        host::replace(usual());
    });
}

#[test]
fn a_flood_of_requests_waits_for_its_target_and_travels_in_few_packets() {
    const FLOOD: u64 = 5000;
    ranks(2).also_over_ofi().run(|job, network| {
        let is_counted = harness::is_simulated() && job.node_count() > 1;
        with_endpoint(job, network, |endpoint| {
            let (word, rank) = (Box::new(AtomicU64::new(0)), endpoint.job().rank);
            // SAFETY: the word outlives the exposure. Only the agent updates it.
            let exposure = unsafe { endpoint.expose(word.as_ptr().cast(), 8, Audience::Node) };
            let exposure = exposure.unwrap();
            let descriptor = gather(endpoint.job(), 0, *exposure.descriptor())[1];
            if rank == 1 {
                endpoint.wait(|| word.load(SeqCst) == 1, || Stall::new("the first add")).unwrap();
                barrier(endpoint);
                endpoint.stop_agents();
                (0..2).for_each(|_| barrier(endpoint));
                endpoint.wait(|| word.load(SeqCst) > FLOOD + 1, || Stall::new("the rest")).unwrap();
                return;
            }
            let remote = endpoint.open(1, &descriptor, Domain::Cpu).unwrap();
            // SAFETY: the word is exposed until the last add has been served.
            let add =
                || unsafe { endpoint.at(&remote).try_atomic(0, Atomic::add(1), null_mut(), None) };
            let add_surely = || {
                // SAFETY: as above.
                unsafe { endpoint.at(&remote).atomic(0, Atomic::add(1), null_mut(), None) }
                    .unwrap();
            };
            add_surely();
            endpoint.flush(1).unwrap();
            (0..2).for_each(|_| barrier(endpoint));
            let taken =
                (0..2 * FLOOD).filter(|_| add().unwrap() == Posted::Accepted).count() as u64;
            assert!(taken < FLOOD / 2, "{taken} requests were taken, and none was served");
            barrier(endpoint);
            (taken..FLOOD).for_each(|_| add_surely());
            endpoint.flush(1).unwrap();
            assert!(!is_counted || sim::counts(0).requests < FLOOD / 2, "{:?}", sim::counts(0));
            add_surely();
        });
    });
}

#[test]
fn long_copies_are_right_while_their_target_waits_and_so_helps() {
    const LONGEST: usize = (8 << 20) + 70_001;
    ranks(2).only_real().run(|job, network| {
        if job.node_count() > 1 {
            return job.launcher.finalize().unwrap();
        }
        on_each_memory(job, network, LONGEST + 11, |memory| {
            let endpoint = memory.endpoint;
            if endpoint.job().rank == 1 {
                let wait = endpoint.waiter(Awaiting::Memory);
                return wait.until(|| memory.own_word(0) == 1, || Stall::new("the end")).unwrap();
            }
            for len in [(64 << 10) - 1, 64 << 10, 300_001, 4 << 20, LONGEST] {
                let data = pattern(len, len);
                memory.write(1, 9, &data);
                let expected = [&[0][..], &data, &[0]].concat();
                assert_same_bytes(&memory.read(1, 8, len + 2), &expected, memory.kind);
            }
            memory.write(1, 0, &1u64.to_ne_bytes());
        });
    });
}

#[test]
fn a_lost_connection_is_an_error_that_names_the_peer() {
    for survivors in [0, 1, 5] {
        ranks(2).only_simulated().run(|job, network| {
            if network.is_none() {
                return;
            }
            with_endpoint(job, network, |endpoint| {
                if endpoint.job().rank == 0 {
                    let home = endpoint.bootstrap_of(1).unwrap();
                    sim::cut_after(0, 1, survivors);
                    // SAFETY: homes are exposed until the end.
                    let attempt = |_| unsafe { endpoint.at(home).fetch(0, Atomic::add(1)) }.err();
                    let error = (0..=survivors).find_map(attempt).expect("it fails");
                    assert!(error.to_string().contains("rank 1"), "{error}");
                    assert!(endpoint.flush(1).is_err());
                }
            });
        });
    }
}

#[test]
fn an_idle_endpoint_uses_under_a_hundredth_of_a_core() {
    ranks(3).only_real().also_over_ofi().run(|job, network| {
        with_endpoint(job, network, |endpoint| {
            for peer in 0..3 {
                // SAFETY: homes are exposed until the end.
                unsafe { endpoint.at(endpoint.bootstrap_of(peer).unwrap()).read(0, &mut [0; 8]) }
                    .unwrap();
                endpoint.ring(peer).unwrap();
            }
            barrier(endpoint);
            crate::progress::assert_idle();
        });
    });
}

//! What a fabric must not do to its process or its machine, and how it takes the loss of a peer.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs;
use std::net::{IpAddr, TcpListener};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use farside_core::ErrorClass;
use farside_fabrics::contract::{Completion, Posted, Urgency};
use farside_fabrics::endpoint::{Audience, Domain, Endpoint};
use farside_fabrics::net;

use crate::harness::{self, ranks};
use crate::rig::{Rig, gather, snapshot};

/// Makes a connection to every peer, so that whatever a library does lazily has been done.
fn talk(rig: &Rig) {
    let region = rig.region(1000);
    for peer in rig.peers() {
        rig.write(region.at(peer, 0), &[1; 1000]);
    }
}

#[test]
fn the_applications_signal_handlers_stay_its_own() {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    const SIGNALS: [c_int; 8] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGINT, SIGTERM, SIGHUP];
    static CAUGHT: AtomicU64 = AtomicU64::new(0);
    extern "C" fn note(signal: c_int) {
        CAUGHT.fetch_or(1 << signal, SeqCst);
    }
    let assert_ours = || {
        for signal in SIGNALS {
            // SAFETY: the handler only sets a bit.
            assert_eq!(unsafe { libc::raise(signal) }, 0);
            assert_eq!(CAUGHT.swap(0, SeqCst), 1 << signal, "signal {signal} went elsewhere");
        }
    };
    // A rank comes by here before it starts its fabric. The test runner must be left alone.
    if !harness::is_simulated() {
        for signal in SIGNALS {
            // SAFETY: as above.
            unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
        }
    }
    ranks(2).only_real().also_over_ofi().run(|job, network| {
        Rig::run(job, network, |rig| {
            talk(rig);
            assert_ours();
        });
        assert_ours();
    });
}

#[test]
fn another_thread_never_sees_the_environment_change() {
    let environment = || Vec::from_iter(std::env::vars_os());
    // A rank comes by here before it starts its fabric.
    let before = environment();
    ranks(2).only_real().also_over_ofi().run(|job, network| {
        drop(network);
        job.launcher.fence().unwrap();
        std::thread::scope(|scope| {
            let opening = scope.spawn(|| net::open(&job).map(drop));
            while !opening.is_finished() {
                assert!(environment() == before, "a variable came or went");
                harness::sleep(Duration::from_micros(100));
            }
            opening.join().unwrap().unwrap();
        });
        job.launcher.finalize().unwrap();
    });
}

/// The local addresses of this process's TCP and UDP sockets.
fn socket_addresses() -> Vec<IpAddr> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let ours = BTreeSet::from_iter(descriptors.flat_map(|it| fs::read_link(it.path())));
    let tables =
        ["tcp", "tcp6", "udp", "udp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines().skip(1));
    let address = |row: &str| {
        let columns = Vec::from_iter(row.split_whitespace());
        ours.get(std::path::Path::new(&format!("socket:[{}]", columns[9])))?;
        // The kernel prints each four bytes as a number.
        let digits = columns[1].split_once(':').unwrap().0;
        let word = |at| u32::from_str_radix(&digits[at..at + 8], 16).unwrap().to_ne_bytes();
        let bytes = Vec::from_iter((0..digits.len()).step_by(8).flat_map(word));
        Some(match <[u8; 4]>::try_from(bytes) {
            Ok(short) => IpAddr::from(short),
            Err(long) => IpAddr::from(<[u8; 16]>::try_from(long).unwrap()).to_canonical(),
        })
    };
    rows.filter_map(address).collect()
}

#[test]
fn a_job_on_one_machine_listens_on_loopback_only() {
    ranks(2).only_real().also_over_ofi().run(|job, network| {
        Rig::run(job, network, |rig| {
            talk(rig);
            // The tables are read in pieces while other tests change them, so a row may be missed.
            let _known = TcpListener::bind("127.0.0.2:0").unwrap();
            let sees_known = |found: &Vec<IpAddr>| found.contains(&[127, 0, 0, 2].into());
            let found = (0..10).map(|_| socket_addresses()).find(sees_known).expect("sockets show");
            assert!(found.iter().all(IpAddr::is_loopback), "{}: {found:?}", rig.fabric.name());
        });
    });
}

#[test]
fn a_network_makes_no_shared_memory_of_its_own() {
    ranks(2).only_real().run(|job, network| {
        Rig::run(job, network, |rig| {
            talk(rig);
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let is_named = |line: &&str| line.contains("/dev/shm/") || line.contains("/SYSV");
            assert_eq!(maps.lines().find(is_named), None, "{}", rig.fabric.name());
        });
    });
}

/// Rank 1 plays a rank of another job that has come by this job's addresses.
#[test]
fn a_request_with_another_jobs_secret_is_dropped() {
    ranks(3).only_real().also_over_ofi().run(|mut job, network| {
        // Verbs asks for the secret in its handshake, and takes 15 s to give that up.
        if network.is_none_or(|it| it.fabric.name().starts_with("verbs")) {
            return job.launcher.finalize().unwrap();
        }
        job.secret[15] ^= u8::from(job.rank == 1);
        job.launcher.fence().unwrap();
        let network = net::open(&job).unwrap();
        Rig::run(job, network, |rig| {
            let (region, rank) = (rig.region(8), rig.job.rank as u8);
            if rank != 0 {
                rig.post(|fabric| fabric.send(0, &[&[rank]], Urgency::Now));
                // On a stream, the request is there once this is.
                rig.write(region.at(0, 0), &[1]);
            }
            rig.barrier();
            rig.poll_until(|| rank != 0 || rig.received.lock().unwrap().contains(&vec![2]));
            assert!(!rig.received.lock().unwrap().contains(&vec![1]));
        });
    });
}

#[test]
fn the_agent_keeps_peers_out_of_memory_that_is_no_longer_exposed() {
    ranks(2).only_real().run(|job, network| {
        if job.node_count() == 1 {
            // A neighbour reaches the memory by a system call, without asking its owner.
            return job.launcher.finalize().unwrap();
        }
        let endpoint = Endpoint::start(job, network, 4096).unwrap();
        let (job, mut memory) = (endpoint.job(), [1_u8; 8]);
        let start = memory.as_mut_ptr();
        // SAFETY: the memory outlives the exposure. Beyond the node, only the agent reaches it.
        let exposure = unsafe { endpoint.expose(start, 8, Audience::Node) }.unwrap();
        let descriptors = gather(job, 0, *exposure.descriptor());
        drop(exposure);
        job.launcher.fence().unwrap();
        if job.rank == 0 {
            let remote = endpoint.open(1, &descriptors[1], Domain::Cpu).unwrap();
            // SAFETY: so short a put is copied, and the agent checks where it goes.
            let put = unsafe { endpoint.at(&remote).put(0, &[[2; 8].as_slice().into()], None) };
            assert!(put.and_then(|()| endpoint.flush(1)).is_err());
        }
        job.launcher.fence().unwrap();
        // SAFETY: the memory is still there.
        assert_eq!(unsafe { snapshot(start, 8) }, [1; 8]);
        endpoint.finish().unwrap();
    });
}

#[test]
fn a_peer_that_has_closed_its_network_becomes_an_error_that_names_it() {
    ranks(2).only_real().run(|job, network| {
        let launcher = job.launcher.clone();
        let mut stale = None;
        Rig::run_without_finishing(job, network, |rig| {
            let mut region = rig.region(1000);
            rig.write(region.at(rig.peers()[0], 0), &[1; 1000]);
            if rig.job.rank == 0 && rig.is_network {
                stale = Some((rig.fabric.clone(), region.main.starts.remove(1)));
            }
        });
        launcher.fence().unwrap();
        if let Some((fabric, place)) = stale {
            let (data, done) = ([2; 1000], Completion::new());
            let persist = |attempt: &dyn Fn() -> farside_core::Result<Posted>| loop {
                if attempt()? != Posted::Again {
                    return farside_core::Result::Ok(());
                }
                _ = fabric.poll(&mut |_| {});
                harness::sleep(Duration::from_millis(1));
            };
            // SAFETY: the data and the completion outlive the wait below.
            let posted = persist(&|| unsafe { fabric.put(place, &[data[..].into()], Some(&done)) })
                // SAFETY: as above.
                .and_then(|()| persist(&|| unsafe { fabric.flush(1, &done) }));
            persist(&|| Ok(if done.is_done() { Posted::Accepted } else { Posted::Again })).unwrap();
            let error = posted.and(done.result()).expect_err("nobody is there to write to");
            assert_eq!(error.class(), ErrorClass::ProcAborted);
            assert!(error.to_string().contains("rank 1"), "{error}");
        }
        launcher.finalize().unwrap();
    });
}

/// Rank 0 has nothing in flight to rank 1, and rank 2 has never been connected to it.
#[test]
fn a_peer_that_has_gone_is_noticed_by_an_idle_rank_and_at_a_first_contact() {
    ranks(3).only_real().also_over_ofi().run(|job, network| {
        let (launcher, rank) = (job.launcher.clone(), job.rank);
        let mut kept = None;
        Rig::run_without_finishing(job, network, |rig| {
            if rig.is_network && rank == 0 {
                rig.post(|fabric| fabric.send(1, &[b"request"], Urgency::Now));
            }
            rig.poll_until(|| {
                !rig.is_network || rank != 1 || !rig.received.lock().unwrap().is_empty()
            });
            kept = (rig.is_network && rank != 1).then(|| rig.fabric.clone());
        });
        launcher.fence().unwrap();
        if let Some(fabric) = kept {
            let (start, mut has_sent) = (Instant::now(), rank == 0);
            let mut step = || {
                fabric.sleep(Duration::from_millis(20));
                has_sent =
                    has_sent || fabric.send(1, &[b"request"], Urgency::Now)? == Posted::Accepted;
                fabric.poll(&mut |_| {})
            };
            let error = loop {
                assert!(start.elapsed() < Duration::from_secs(30) * harness::slowdown());
                if let Err(error) = step() {
                    break error;
                }
            };
            assert_eq!(error.class(), ErrorClass::ProcAborted);
            assert!(error.to_string().contains("rank 1 at"), "{error}");
        }
        launcher.fence().unwrap();
        launcher.finalize().unwrap();
    });
}

//! A rank that lacks something gives every rank one message, and leaves none waiting.

use std::fs;
use std::process::Command;
use std::time::Duration;

use farside_core::{ErrorClass, Rank, Settings};
use farside_fabrics::contract::{Posted, Urgency};
use farside_fabrics::{Job, launch, net};
use farside_rma::{Hints, Team, Window};

use crate::counts::with_target_stopped;
use crate::job::{LOCKED_KIB, run, run_started};

/// The message with which all of three ranks fail to start.
fn refusal(prepare: impl Fn(Rank, &mut Command)) -> String {
    let output = run(3, prepare, || {
        let (launcher, settings) = (launch::connect().unwrap(), Settings::from_env().unwrap());
        let job = Job::join(launcher.into(), settings, "test").unwrap();
        println!("refused: {:?}", net::open(&job).err().expect("no fabric starts").to_string());
        job.launcher.finalize().unwrap();
    });
    let messages: Vec<_> = output.lines().filter_map(|it| it.strip_prefix("refused: ")).collect();
    assert_eq!(messages, [messages[0]; 3]);
    messages[0].into()
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn missing_libraries_are_named_with_their_packages() {
    // The loader stops at these, and finds no library in them.
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-libraries");
    fs::create_dir_all(&folder).unwrap();
    let libraries = ["libibverbs.so.1", "libfabric.so.1", "libucp.so.0"];
    libraries.iter().for_each(|name| fs::write(folder.join(name), "").unwrap());
    let message = refusal(|rank, command| {
        command.env("FARSIDE_FABRIC", "auto");
        if rank == 1 {
            command.env("LD_LIBRARY_PATH", &folder);
        }
    });
    assert_says(&message, &libraries);
    assert_says(&message, &["no fabric between nodes starts", "install rdma-core"]);
}

#[test]
fn a_missing_device_is_an_error_and_no_fallback() {
    let message = refusal(|_, command| _ = command.env("FARSIDE_VERBS_DEVICE", "absent0"));
    assert_says(&message, &["FARSIDE_FABRIC=verbs cannot start on rank 0"]);
    // Whichever fits this machine.
    let causes = ["is absent0, but the devices are", "shows no RDMA device", "install rdma-core"];
    assert!(causes.iter().any(|cause| message.contains(cause)), "{message}");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_wrong_gid_on_one_rank_names_that_rank_and_the_setting() {
    let message = refusal(|rank, command| {
        command.env("FARSIDE_VERBS_GID_INDEX", if rank == 2 { "99" } else { "1" });
    });
    assert_says(&message, &["on rank 2", "rxe0:1: FARSIDE_VERBS_GID_INDEX is 99"]);
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn too_little_locked_memory_to_start_names_the_limit() {
    let message = refusal(|rank, command| {
        if rank == 1 {
            command.env(LOCKED_KIB, "64");
        }
    });
    assert_says(&message, &["on rank 1", "locked-memory limit is 64 KiB", "ulimit -l"]);
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn under_a_low_limit_a_large_window_is_refused_and_a_large_transfer_works() {
    const WORDS: usize = 1 << 19;
    let prepare = |rank, command: &mut Command| {
        if rank == 0 {
            command.env(LOCKED_KIB, "3072");
        }
    };
    run_started(2, prepare, |world| {
        let why = Window::allocate(world, 64 << 20, 1, Hints::default()).err().unwrap();
        assert_eq!(why.class(), ErrorClass::NoMem, "{why}");
        if world.rank() == 0 {
            assert_says(&why.to_string(), &["locked-memory limit is 3072 KiB"]);
        }
        // The 4 MiB on rank 0's heap cannot be pinned either.
        world.with_window(world.rank() * WORDS, |window| {
            if world.rank() == 0 {
                let values: Vec<u64> = (0..WORDS as u64).collect();
                window.put(1, 0, &values);
                assert!(window.get(1, 0, WORDS) == values);
            }
        });
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_stopped_peer_may_take_any_time_to_answer_the_handshake() {
    // Longer than a peer that runs is given.
    let stop = Duration::from_secs(20);
    run_started(
        2,
        |_, _| (),
        |world| {
            // A second fabric, on which no connection has been made.
            let fabric = net::open(world.runtime().endpoint().job()).unwrap().unwrap().fabric;
            let mut has_arrived = false;
            let mut step = || {
                fabric.sleep(Duration::from_millis(50));
                fabric.poll(&mut |_| has_arrived = true).unwrap();
                let send =
                    || fabric.send(1, &[b"request"], Urgency::Now).unwrap() == Posted::Accepted;
                if world.rank() == 0 { send() } else { has_arrived }
            };
            with_target_stopped(world, || {
                let start = std::time::Instant::now();
                while start.elapsed() < stop {
                    assert!(!step());
                }
            });
            while !step() {}
            world.barrier();
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn ucx_opens_no_tcp_port_beside_a_card() {
    let ucx = |_, command: &mut Command| {
        command.env("FARSIDE_FABRIC", "ucx").env_remove("UCX_TLS");
    };
    run_started(2, ucx, |world| {
        world.with_window(1, |window| window.put(1, 0, &[1]));
        for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
            let rows = fs::read_to_string(table).unwrap_or_default();
            let listens = |row: &str| row.split_whitespace().nth(3) == Some("0A");
            assert!(!rows.lines().any(listens), "{rows}");
        }
    });
}

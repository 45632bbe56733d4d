//! What real cards do and Soft-RoCE does not, played by `card.c`.

use std::ffi::{CString, c_int, c_void};
use std::process::Command;
use std::sync::Once;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use farside_core::Rank;
use farside_rma::Team;
use farside_rma::one_sided::Audience;

use crate::job::{World, run_started};

const PORT_ACTIVE: c_int = 9;
const PORT_ERROR: c_int = 10;
const DEVICE_FATAL: c_int = 8;

/// Has each rank see a card with these traits, and gives it these settings.
pub fn card(
    traits: &'static str,
    settings: &'static [(&str, &str)],
) -> impl Fn(Rank, &mut Command) {
    const MOCK: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/card.so");
    static BUILD: Once = Once::new();
    move |_, command| {
        BUILD.call_once(|| {
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/softroce/card.c");
            let options = ["-Wall", "-Werror", "-shared", "-fPIC", source, "-o", MOCK];
            assert!(Command::new("cc").args(options).status().unwrap().success());
        });
        command.env("LD_PRELOAD", MOCK).env("CARD", traits).envs(settings.iter().copied());
    }
}

fn symbol(name: &str) -> *mut c_void {
    let name = CString::new(format!("card_{name}")).unwrap();
    // SAFETY: the name is a C string.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!found.is_null(), "the card has no {name:?}");
    found
}

/// One of the card's counts, or the last value that it was given.
pub fn seen(name: &str) -> i64 {
    // SAFETY: these symbols are atomic longs.
    unsafe { AtomicI64::from_ptr(symbol(name).cast()) }.load(SeqCst)
}

fn raise(event: c_int) {
    // SAFETY: this is the function's signature.
    unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(c_int)>(symbol("raise"))(event) };
}

fn device(world: &World) -> &str {
    world.runtime().endpoint().network_name().unwrap()
}

/// Has every rank add to every other, by the NIC and by request, and checks the sums.
fn all_to_all(world: &World, rounds: u64) {
    let (rank, size) = (world.rank(), world.group().size());
    world.with_window(2 + size, |window| {
        for round in 1..=rounds {
            for target in (1..size).map(|step| (rank + step) % size) {
                window.fetch_add(target, 0, 1);
                window.put(target, 2 + rank, &[round]);
                window.fetch_add_half(target, 1, 1);
            }
        }
        world.barrier();
        let mut expected = vec![rounds; 2 + size];
        expected[..2].fill(rounds * (size as u64 - 1));
        expected[2 + rank] = 0;
        assert_eq!(window.get(rank, 0, 2 + size), expected);
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn routes_that_time_out_are_tried_again_off_the_polling_path() {
    run_started(2, card("slow-routes", &[]), |world| {
        all_to_all(world, 1);
        assert_eq!(["timeouts", "routes_while_polling"].map(seen), [3, 0]);
        assert_eq!(["traffic_class", "service_level"].map(seen), [106, 0]);
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn the_partition_is_a_full_members_and_settings_reach_the_card() {
    let settings = &[
        ("FARSIDE_VERBS_GID_INDEX", "1"),
        ("FARSIDE_VERBS_SERVICE_LEVEL", "3"),
        ("FARSIDE_VERBS_TRAFFIC_CLASS", "32"),
        ("FARSIDE_VERBS_RELAXED_ORDERING", "on"),
    ];
    run_started(2, card("partitions", settings), |world| {
        all_to_all(world, 1);
        assert_eq!(["partition_index", "service_level", "traffic_class"].map(seen), [2, 3, 32]);
        assert!((1..seen("registrations")).contains(&seen("relaxed_registrations")));
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn neighbours_spread_over_ports_and_interrupt_vectors() {
    run_started(3, card("twins", &[("FARSIDE_RANKS_PER_NODE", "2")]), |world| {
        let expected = [("verbs (rxe0:1)", 0), ("verbs (twin0:1)", 1)][world.rank() % 2];
        assert_eq!((device(world), seen("vector")), expected);
        all_to_all(world, 1);
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_port_on_another_network_is_left_alone() {
    run_started(2, card("twins apart", &[("FARSIDE_RANKS_PER_NODE", "2")]), |world| {
        assert_eq!(device(world), "verbs (rxe0:1)");
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn all_to_all_works_with_fewer_queue_pairs_than_peers() {
    run_started(6, card("few-pairs", &[]), |world| {
        all_to_all(world, 4);
        assert!(seen("queue_pairs_made") > 12, "only {} were made", seen("queue_pairs_made"));
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn the_receive_queue_grows_with_the_peers_and_a_source_shares_its_windows_key() {
    run_started(6, card("", &[]), |world| {
        assert_eq!(seen("receives"), 64);
        all_to_all(world, 1);
        assert_eq!(seen("receives"), 128);

        let mut source = None;
        world.with_window(1024, |window| {
            let (start, before) = (window.0.local().base.wrapping_add(8), seen("registrations"));
            // SAFETY: nobody reads the memory.
            source = Some(
                unsafe { world.runtime().endpoint().expose(start, 800, Audience::Readers) }
                    .unwrap(),
            );
            assert_eq!(seen("registrations"), before);
        });
        assert!(source.unwrap().descriptor().is_registered(), "it has outlived the window");
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_buffer_that_comes_back_stays_registered_if_the_card_pages() {
    const WORDS: usize = 40_000;
    let prepare = |rank: Rank, it: &mut Command| card(["paging", ""][rank], &[])(rank, it);
    run_started(2, prepare, |world| {
        let (other, mut values) = (1 - world.rank(), vec![0; WORDS]);
        let registrations = |work: &mut dyn FnMut(u64)| {
            let before = seen("registrations");
            (1..=6).for_each(work);
            seen("registrations") - before
        };
        world.with_window(WORDS, |window| {
            window.put(other, 0, &[0]);
            world.barrier();
            let puts = registrations(&mut |round| {
                values.fill(round);
                window.put(other, 0, &values);
                assert_eq!(window.get(other, WORDS - 1, 1), [round]);
            });
            let (endpoint, start) = (world.runtime().endpoint(), values.as_mut_ptr().cast());
            let sends = registrations(&mut |_| {
                // SAFETY: nobody reads the memory.
                drop(unsafe { endpoint.expose(start, 8 * WORDS, Audience::Readers) }.unwrap())
            });
            // The other card is asked to page only once.
            assert_eq!([puts, sends], [[3, 3], [7, 6]][world.rank()]);
        });
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_failed_device_is_an_error_at_once_and_a_link_unless_it_comes_back() {
    run_started(3, card("", &[]), |world| {
        let cases: [(&[_], _); 3] = [
            (&[PORT_ERROR, PORT_ACTIVE], None),
            (&[DEVICE_FATAL], Some((0..5, "fatal error"))),
            (&[PORT_ERROR], Some((7..30, "its link is down"))),
        ];
        let ((events, expected), start) = (cases[world.rank()].clone(), Instant::now());
        events.iter().copied().for_each(raise);
        let health = || world.runtime().endpoint().check_health();
        if let Some((seconds, text)) = expected {
            while health().is_ok() && start.elapsed().as_secs() < seconds.end {
                std::thread::sleep(Duration::from_millis(20));
            }
            let (why, elapsed) = (health().unwrap_err().to_string(), start.elapsed().as_secs());
            assert!(
                why.contains("rxe0:1") && why.contains(text) && seconds.contains(&elapsed),
                "{why} after {elapsed} s"
            );
        }
        world.barrier();
        assert_eq!(health().is_ok(), world.rank() == 0);
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_card_with_no_shared_receive_queue_works_through_libfabric() {
    run_started(2, card("no-srq", &[("FARSIDE_FABRIC", "auto")]), |world| {
        assert!(device(world).starts_with("ofi (verbs;ofi_rxm"), "{}", device(world));
        all_to_all(world, 1);
    });
}

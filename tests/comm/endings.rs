//! Ranks that return from `run`, or cannot send, while others depend on them.

use std::mem::forget;
use std::panic::catch_unwind;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use farside::{Communicator, Error, ErrorClass, Op, Result, Signals, Window};
use farside_sim::{Device, Simulation};

use crate::harness::{self, ranks};

type Body = fn(&Communicator) -> Result<()>;

/// In a real rank, the index of the body to run.
const BODY: &str = "TEST_BODY";

/// Some rank's `run` must return an error that says `message`. Others may fail in its wake.
fn ends_the_simulation(message: &str, size: usize, body: Body) {
    const FOUND: &str = "the expected error ends the job";
    let simulation = Simulation { ranks_per_node: 2, ..Simulation::new(Device::VERBS, size, 1) };
    let rank = |job, network| {
        let outcome = farside::run_on(job, network, body);
        assert!(!outcome.is_err_and(|it| it.to_string().contains(message)), "{FOUND}");
    };
    let failure = catch_unwind(|| simulation.run(rank)).expect_err("no rank got the error");
    let report = failure.downcast::<String>().unwrap();
    assert!(report.contains(FOUND), "{report}");
}

/// Each body, as the `main` of three ranks, must end the job with an error that says `message`.
/// The first `simulated` of them also run on the simulator.
fn ends_the_job(message: &str, simulated: usize, bodies: &[Body]) {
    ends_the_job_without(&[], message, simulated, bodies);
}

/// The same, where the ranks do not get these variables.
fn ends_the_job_without(variables: &[&str], message: &str, simulated: usize, bodies: &[Body]) {
    if let Ok(index) = env::var(BODY) {
        let outcome = farside::run(bodies[index.parse::<usize>().unwrap()]);
        eprintln!("{outcome:?}");
        std::process::exit(outcome.is_err().into());
    }
    bodies[..simulated].iter().for_each(|&body| ends_the_simulation(message, 3, body));
    let test = thread::current().name().unwrap().to_owned();
    let run = |index: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&test, "--exact", "--nocapture", "--quiet", "--test-threads=1"]);
        command.env(BODY, index.to_string());
        variables.iter().for_each(|name| _ = command.env_remove(name));
        let limit = Duration::from_secs(40) * harness::slowdown();
        let output = farside_launcher::Job::new(3, command).timeout(limit).output().unwrap();
        let has_failed = output.ending.status() == 1;
        assert!(has_failed && output.stderr.contains(message), "body {index}: {output}");
    };
    // The jobs mostly sleep.
    thread::scope(|scope| {
        (0..bodies.len()).for_each(|index| drop(scope.spawn(move || run(index))))
    });
}

/// Rank 1 fails with `guard` alive, while the others wait for it.
fn fail_holding<G>(world: &Communicator, guard: G) -> Result<()> {
    if world.rank() == 1 {
        Err(Error::new(ErrorClass::Other, "the input is bad"))?;
    }
    world.barrier().map(|()| drop(guard))
}

fn on_rank_1<G>(world: &Communicator, start: impl FnOnce() -> Result<G>) -> Result<Option<G>> {
    (world.rank() == 1).then(start).transpose()
}

#[test]
fn an_error_beside_a_guard_or_a_request_ends_the_job_and_is_printed() {
    ends_the_job(
        "the input is bad",
        7,
        &[
            |world| fail_holding(world, Window::<u8>::allocate(world, 1)?.fence()?),
            |world| {
                let mut window = Window::from_vec(world, vec![0_u8])?;
                fail_holding(world, window.post_and_start(&[0, 1, 2], &[0, 1, 2])?)
            },
            |world| {
                let mut window = Window::from_vec(world, vec![0_u8])?;
                fail_holding(world, on_rank_1(world, || window.post_and_start(&[], &[2]))?)
            },
            |world| {
                fail_holding(
                    world,
                    on_rank_1(world, || world.start_send(vec![0_u8; 99_000], 0, 0))?,
                )
            },
            |world| {
                let other = world.duplicate()?;
                let start = || (0..50).map(|_| other.start_all_reduce(vec![1], Op::Sum)).collect();
                fail_holding(world, on_rank_1::<Vec<_>>(world, start)?)
            },
            |world| fail_holding(world, Window::<u8>::allocate(world, 1)?.lock_all()?),
            |world| {
                let long = vec![0_u8; 99_000];
                world.messages(|it| it.send(&long, 0, 0).and_then(|()| fail_holding(world, ())))
            },
            |world| Window::with_slice(world, &mut [0_u8], |it| fail_holding(world, it.fence()?)),
        ],
    );
}

/// A window whose epochs cannot defer their close.
fn with_pointer(world: &Communicator) -> Result<Window<u8>> {
    let window = Window::allocate(world, 1)?;
    window.as_ptr(world.rank()).map(|_| window)
}

#[test]
fn that_holds_for_a_window_that_has_lent_a_pointer() {
    ends_the_job(
        "the input is bad",
        0,
        &[
            |world| fail_holding(world, with_pointer(world)?.fence()?),
            |world| {
                // As in an idle pool of workers.
                thread::spawn(thread::park);
                let mut window = with_pointer(world)?;
                let _epoch = window.post_and_start(&[0, 1, 2], &[0, 1, 2])?;
                match world.rank() {
                    1 => fail_holding(world, ()),
                    rank => world.receive(&mut [0], [2, 0, 1][rank], 0).map(drop),
                }
            },
        ],
    );
}

#[test]
fn such_a_drop_outlasts_a_rank_that_waits_for_a_slow_thread() {
    let body = |world: &Communicator| {
        let mut window = with_pointer(world)?;
        let own = window.as_ptr(world.rank())?;
        let epoch = window.fence()?;
        if world.rank() == 1 {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_secs(6));
                    world.send(&[7_u8], 1, 0).unwrap();
                });
                world.receive_vec(1, 0).and_then(|(sent, _)| epoch.put(&sent, (0, 0)))
            })?;
        }
        drop(epoch);
        // SAFETY: the window has the element, and no epoch is open.
        assert_eq!(unsafe { (*own)[0] }, [7, 0][world.rank()]);
        Ok(())
    };
    ranks(2).only_real().run(|job, network| farside::run_on(job, network, body).unwrap());
}

#[test]
fn a_forgotten_window_or_lock_that_others_wait_for_is_an_error() {
    ends_the_job(
        "rank 1 has returned from farside::run without",
        0,
        &[
            |world| match (Window::<u8>::allocate(world, 1)?, world.rank()) {
                (window, 1) => {
                    forget(window);
                    Ok(())
                }
                (window, _) => window.free(),
            },
            |world| {
                let mut window = Window::<u8>::allocate(world, 1)?;
                forget(on_rank_1(world, || window.lock(2))?);
                world.barrier()?;
                without_rank_1(world, || window.lock(2))
            },
        ],
    );
}

/// Rank 1 returns `Ok` in place of `call`.
fn without_rank_1<T>(world: &Communicator, call: impl FnOnce() -> Result<T>) -> Result<()> {
    if world.rank() == 1 { Ok(()) } else { call().map(drop) }
}

#[test]
fn a_rank_that_returns_while_others_wait_for_it_is_an_error() {
    // The last two count the process's threads, which simulated ranks share with other tests.
    ends_the_job(
        "has returned from farside::run while rank",
        11,
        &[
            |world| without_rank_1(world, || world.barrier()),
            |world| without_rank_1(world, || world.broadcast(&mut [0], 1)),
            |world| without_rank_1(world, || world.start_barrier()?.wait()),
            |world| without_rank_1(world, || world.receive(&mut [0], 1, 0)),
            |world| without_rank_1(world, || world.receive_vec::<u8>(1, None)),
            |world| without_rank_1(world, || world.send(&vec![0_u8; 99_000], 1, 0)),
            |world| without_rank_1(world, || Window::<u8>::allocate(world, 1)),
            |world| {
                let mut window = Window::<u8>::allocate(world, 1)?;
                without_rank_1(world, || window.fence())
            },
            |world| {
                let mut window = Window::<u8>::allocate(world, 1)?;
                let _epoch = window.fence()?;
                without_rank_1(world, || world.barrier())
            },
            |world| {
                let mut window = Window::<u8>::allocate(world, 1)?;
                without_rank_1(world, || window.post_and_start(&[], &[1])?.put(&[1], (1, 0)))
            },
            |world| {
                let mut window = Window::<u8>::allocate(world, 1)?;
                without_rank_1(world, || window.post_and_start(&[1], &[])?.close())
            },
            |world| {
                if world.rank() == 0 { world.receive(&mut [0], None, 0).map(drop) } else { Ok(()) }
            },
            |world| {
                let signals = Signals::new(world, 1)?;
                if world.rank() == 0 {
                    signals.wait_until(0, |it| it == 1).map(drop)
                } else {
                    Ok(())
                }
            },
        ],
    );
}

#[test]
fn that_holds_for_a_scatter_in_a_large_group() {
    ends_the_simulation("rank 1 has returned from farside::run", 9, |world| {
        without_rank_1(world, || world.scatter(&[], &mut [0_u8], 1))
    });
}

#[test]
fn a_drop_that_waits_long_for_a_slow_rank_still_completes_everything() {
    let body = |world: &Communicator| {
        let (rank, all) = (world.rank(), [0, 1, 2, 3]);
        let dawdle = || harness::sleep(Duration::from_millis(if rank == 2 { 2_500 } else { 0 }));
        let (mut window, mut seen) = (Window::<u8>::allocate(world, 1)?, [0]);
        for (value, is_fence) in [(1, true), (2, false)] {
            let epoch = if is_fence { window.fence() } else { window.post_and_start(&all, &all) }?;
            dawdle();
            all.iter().filter(|_| rank == 2).try_for_each(|&to| epoch.put(&[value], (to, 0)))?;
            drop(epoch);
            window.read_local(0, &mut seen)?;
            assert_eq!(seen, [value]);
        }
        // Rank 0 returns with a close and a send deferred, and rank 2 waits for rank 3 meanwhile.
        let epoch = window.fence()?;
        let _send = (rank == 0).then(|| world.start_send(vec![5_u8; 99_000], 2, 0)).transpose()?;
        dawdle();
        if rank == 2 {
            assert_eq!(world.receive_vec::<u8>(0, 0)?.0, [5; 99_000]);
            epoch.put(&[3], (0, 0))?;
        }
        Ok(())
    };
    ranks(4).run(|job, network| farside::run_on(job, network, body).unwrap());
}

#[test]
fn ranks_go_on_without_one_that_has_done_its_part() {
    let body = |world: &Communicator| {
        let mut window = Window::<u8>::allocate(world, 1)?;
        match world.rank() {
            0 => window.post_and_start(&[1, 2], &[])?.close()?,
            1 => window.post_and_start(&[], &[0])?.close()?,
            _ => {
                harness::sleep(Duration::from_secs(3));
                window.post_and_start(&[], &[0])?.close()?;
                window.lock(1)?.put(&[1], (1, 0))?;
            }
        }
        world.reduce(&mut [1], Op::Sum, 0)
    };
    ranks(3).run(|job, network| farside::run_on(job, network, body).unwrap());
}

/// With no addresses left, rank 2 cannot map the inbox of rank 1, which it has not yet reached.
#[test]
fn a_send_that_fails_ends_the_collective_that_needs_it() {
    // Only a send to a neighbour needs a new mapping. Over a network the limit would hit something else.
    ends_the_job_without(
        &["FARSIDE_FABRIC", "FARSIDE_RANKS_PER_NODE"],
        "Err(",
        0,
        &[|world| {
            if world.rank() == 2 {
                let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
                // SAFETY: the limit is a valid value for the call.
                assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &none) }, 0);
            }
            world.barrier()
        }],
    );
}

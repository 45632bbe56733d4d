//! What safe code may do to the safe API: forget guards, panic, and disagree with its peers.

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use farside::{Address, ErrorClass, Op, Window};
use farside_sim::{self as sim, Device, Simulation};

use crate::harness::{self, ranks};
use crate::safe_api::{next, refused, safely};

/// Unwinds without printing.
fn stumble<T>() -> T {
    resume_unwind(Box::new("a test's own panic"))
}

#[test]
fn a_lent_slice_never_changes_under_its_borrower() {
    ranks(3).run(safely(|world| {
        let mut window = Window::<u64>::allocate(world, 100)?;
        for _ in 0..20 {
            if world.rank() != 0 {
                window.lock_all()?.accumulate(&[1; 100], (0, 0), Op::Sum)?;
                continue;
            }
            let local = window.local()?;
            let before = local.to_vec();
            harness::sleep(Duration::from_micros(50));
            assert_eq!(std::hint::black_box(&local[..]), before);
            assert_eq!(before, [before[0]; 100]);
        }
        assert_eq!(window.into_vec()?, [if world.rank() == 0 { 40 } else { 0 }; 100]);
        Ok(())
    }));
}

#[test]
fn a_detached_vector_is_out_of_every_peer_s_reach() {
    ranks(2).run(safely(|world| {
        let mut window = Window::<u64>::dynamic(world)?;
        let own = window.attach(vec![0; 100])?;
        let mut inbox = [Address::default()];
        Window::with_slice(world, &mut inbox, |it| it.fence()?.put(&[own], (next(world), 0)))?;
        refused(window.detach(inbox[0]), ErrorClass::RmaAttach);
        if world.rank() == 1 {
            let mut add = || window.lock_shared(0)?.accumulate(&[1; 100], inbox[0], Op::Sum);
            harness::watch_until(|| add().is_err());
            refused(add(), ErrorClass::RmaRange);
            return world.barrier();
        }
        harness::sleep(Duration::from_micros(500));
        let elements = window.detach(own)?;
        let at_detach = elements[0];
        world.barrier()?;
        assert_eq!(std::hint::black_box(elements), [at_detach; 100]);
        refused(window.detach(own), ErrorClass::RmaAttach);
        Ok(())
    }));
}

#[test]
fn a_forgotten_epoch_ends_the_window_s_use() {
    ranks(2).run(safely(|world| {
        for kind in 0..3 {
            let mut window = Window::from_vec(world, vec![0_u8; 500])?;
            match kind {
                0 => forget(window.fence()?),
                1 => forget(window.post_and_start(&[next(world)], &[next(world)])?),
                _ => {
                    let epoch = window.lock_all()?;
                    forget(epoch.start_put(vec![1; 500], (next(world), 0))?);
                    forget(epoch);
                }
            }
            refused(window.local(), ErrorClass::RmaSync);
            refused(window.fence(), ErrorClass::RmaSync);
            assert_eq!(window.into_vec()?, [u8::from(kind == 2); 500]);
        }
        Ok(())
    }));
}

#[test]
fn a_dropped_or_forgotten_window_stays_open_to_its_peers() {
    for forgets in [false, true] {
        ranks(2).run(safely(|world| {
            let mut window = Window::from_vec(world, vec![7_u64; 10_000])?;
            if world.rank() == 0 {
                if forgets {
                    forget(window)
                } else {
                    drop(window)
                }
                // Memory that had been released would be reused for this.
                let bystander = vec![1_u64; 10_000];
                (0..2).try_for_each(|_| world.barrier())?;
                assert!(std::hint::black_box(bystander).iter().all(|&value| value == 1));
                return Ok(());
            }
            world.barrier()?;
            let mut old = vec![0; 10_000];
            window.lock(0)?.fetch_accumulate(&vec![9; 10_000], &mut old, (0, 0), Op::Replace)?;
            assert!(old.iter().all(|&value| value == 7));
            world.barrier()
        }));
    }
}

#[test]
fn dropped_windows_are_released_as_the_job_goes_on() {
    Simulation::new(Device::VERBS, 2, 1).run(safely(|world| {
        let before = sim::counts(world.rank()).registrations;
        (0..30).try_for_each(|_| Window::<u8>::allocate(world, 100).map(drop))?;
        let left = sim::counts(world.rank()).registrations - before;
        assert!(left <= 8, "{left} registrations are left");
        Ok(())
    }));
}

#[test]
fn ranks_that_disagree_about_a_window_all_get_an_error() {
    ranks(3).run(safely(|world| {
        if world.rank() == 1 {
            refused(Window::<u8>::allocate(world, 8), ErrorClass::Type);
            refused(Window::<u64>::dynamic(world), ErrorClass::RmaFlavor);
        } else {
            refused(Window::<u64>::allocate(world, 1), ErrorClass::Type);
            refused(Window::<u64>::allocate(world, 1), ErrorClass::RmaFlavor);
        }
        Ok(())
    }));
}

/// Simulated ranks share a thread, and so would all seem to be unwinding.
#[test]
fn a_panic_drains_its_scope_releases_its_locks_and_joins_no_fence() {
    ranks(2).only_real().run(safely(|world| {
        let (peer, mut fetched) = (next(world), vec![0; 50_000]);
        let mut window = Window::from_vec(world, vec![7_u8; 50_000])?;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            window
                .lock(peer)?
                .scope(|scope| scope.get(&mut fetched, (peer, 0)).map(|()| stumble::<()>()))
        }));
        assert!(outcome.is_err() && fetched.iter().all(|&byte| byte == 7));
        world.barrier()?;
        assert_eq!(window.local()?[0], 7);

        let epoch = window.fence()?;
        assert!(catch_unwind(AssertUnwindSafe(move || (epoch, stumble::<()>()))).is_err());
        refused(window.local(), ErrorClass::RmaSync);
        window.free()
    }));
}

#[test]
fn a_panic_leaves_a_borrowed_slice_only_after_the_peers_have() {
    ranks(2).only_real().run(safely(|world| {
        let mut slice = [0_u8];
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            Window::with_slice(world, &mut slice, |window| {
                if world.rank() == 0 {
                    return stumble();
                }
                harness::sleep(Duration::from_millis(50));
                window.lock(0)?.put(&[1], (0, 0))
            })
        }));
        assert_eq!((outcome.is_err(), slice), (world.rank() == 0, [u8::from(world.rank() == 0)]));
        Ok(())
    }));
}

#[test]
fn the_job_ends_rather_than_give_back_memory_that_may_still_change() {
    let aborts = |body: fn(&farside::Communicator) -> farside::Result<()>| {
        let failure = catch_unwind(|| Simulation::new(Device::VERBS, 2, 1).run(safely(body)));
        let report = failure.unwrap_err().downcast::<String>().unwrap();
        assert!(report.contains("aborted with status 1"), "{report}");
    };
    aborts(|world| {
        Window::with_slice(world, &mut [0_u8], |_| {
            if world.rank() == 0 { stumble() } else { world.barrier() }
        })
    });
    aborts(|world| {
        let mut other = Window::allocate(world, 1)?;
        Window::with_slice(world, &mut [0_u8], |window| {
            std::mem::swap(window, &mut other);
            Ok(())
        })
    });
    aborts(|world| {
        let mut window = Window::<u8>::allocate(world, 1)?;
        if world.rank() == 0 {
            let epoch = window.lock(1)?;
            sim::cut_after(0, 1, 1);
            epoch.get(&mut [0], (1, 0))?;
        }
        harness::sleep(Duration::from_millis(100));
        Ok(())
    });
}

#[test]
fn what_outlives_the_job_refuses_to_work() {
    ranks(2).run(|job, network| {
        let mut window =
            farside::run_on(job, network, |world| Window::<u8>::allocate(world, 1)).unwrap();
        refused(window.lock_all(), ErrorClass::Other);
        refused(window.free(), ErrorClass::Other);
    });
}

#[test]
fn elements_aligned_above_a_page_are_aligned_or_refused() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(131072))]
    struct Wide([u8; 131072]);

    ranks(3).run(safely(|world| {
        let node = world.split_by_node()?;
        refused(Window::<Wide>::allocate_shared(&node, 1), ErrorClass::Type);
        let mut window = Window::<Wide>::allocate(world, 1)?;
        assert!(std::hint::black_box(window.local()?.as_ptr()).is_aligned());
        let symmetric = farside::Symmetric::<Wide>::new(world, 1)?;
        for pointer in (0..3).filter_map(|rank| symmetric.window().as_ptr(rank).ok()) {
            assert!(pointer.cast::<Wide>().is_aligned());
        }
        Ok(())
    }));
}

#[test]
fn a_window_that_a_panic_drops_is_released() {
    ranks(2).only_real().run(safely(|world| {
        let window = Window::<u8>::allocate(world, 1)?;
        if world.rank() == 1 {
            return window.free();
        }
        assert!(catch_unwind(AssertUnwindSafe(move || (window, stumble::<()>()))).is_err());
        Ok(())
    }));
}

//! Faults at moments that random programs reach too seldom.

use std::time::Duration;

use farside_collectives::{BOOTSTRAP_LEN, Engine};
use farside_core::ErrorClass;
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{Buffer, Comparison, Hints, Place, Runtime, Signal, SignalOp, Window};
use farside_sim::{self as sim, Device, Simulation};

use crate::harness;

/// The simulator panics if the source of a put changes before it has left.
#[test]
fn a_bulk_update_keeps_its_buffer_when_another_connection_is_lost() {
    const WORDS: usize = 32;
    for seed in 0..30 {
        let device = Device { busy_percent: 30, ..Device::VERBS };
        harness::simulate(&Simulation::new(device, 3, seed), &|job, network| {
            let (rank, launcher) = (job.rank, job.launcher.clone());
            let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
            let engine = Engine::new(runtime.clone()).unwrap();
            let window = Window::allocate(&engine.world(), 8 * WORDS, 8, Hints::default()).unwrap();
            let (mut words, datatype) = ([7_u64; WORDS], Datatype::of(Element::U64));
            let origin = Buffer { base: words.as_mut_ptr().cast(), count: WORDS, datatype };
            let place = Place { rank: 0, displacement: 0, count: WORDS, datatype };
            // SAFETY: the words are read during the call.
            let replace = || unsafe { window.accumulate(origin, place, Op::Replace) };

            window
                .lock_all(true)
                .and_then(|()| replace())
                .and_then(|()| window.complete_all())
                .unwrap();
            launcher.fence().unwrap();
            if rank == 1 {
                sim::cut_after(1, 2, 0);
                assert_eq!(replace().unwrap_err().class(), ErrorClass::ProcAborted);
            }
            harness::sleep(Duration::from_millis(5));
            launcher.fence().unwrap();
            runtime.endpoint().stop_agents();
            launcher.fence().unwrap();
            // SAFETY: everything has landed, and every rank has stopped its agents.
            unsafe { window.release_on_drop() };
        });
    }
}

#[test]
fn a_signal_follows_its_data_on_a_device_that_promises_no_order() {
    const WORDS: usize = 8;
    for seed in 0..20 {
        let mut device = Device { fences: seed % 2 == 0, ..Device::CARD };
        device.capabilities.signals_follow_writes = false;
        harness::simulate(&Simulation::new(device, 2, seed), &|job, network| {
            let rank = job.rank;
            let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
            let engine = Engine::new(runtime.clone()).unwrap();
            let world = engine.world();
            let window = Window::allocate(&world, 8 * (WORDS + 1), 8, Hints::default()).unwrap();
            let own = window.local().base.cast::<[u64; WORDS]>();
            // SAFETY: the memory is ours, and nobody else knows that it is ready.
            unsafe { window.local().base.write_bytes(0, 8 * (WORDS + 1)) };
            window.lock_all(true).unwrap();
            for round in 1..=10 {
                world.barrier().unwrap();
                let (mut words, datatype) = ([round; WORDS], Datatype::of(Element::U64));
                let signal = Signal { displacement: WORDS as isize, op: SignalOp::Add, value: 1 };
                if rank == 0 {
                    window.wait_signal(signal.displacement, Comparison::Equal, round).unwrap();
                    // SAFETY: nobody writes the words until the next barrier.
                    assert_eq!(unsafe { own.read() }, words, "seed {seed}");
                } else {
                    let origin = Buffer { base: words.as_mut_ptr().cast(), count: WORDS, datatype };
                    let place = Place { rank: 0, displacement: 0, count: WORDS, datatype };
                    // SAFETY: the words outlive the flush.
                    unsafe { window.put_signal(origin, place, signal) }.unwrap();
                    window.flush(0).unwrap();
                }
            }
            window.unlock_all().unwrap();
            window.free().unwrap();
            engine.finish().unwrap();
            runtime.finish().unwrap();
        });
    }
}

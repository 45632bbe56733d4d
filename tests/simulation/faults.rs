//! Faults at moments that random programs reach too seldom.

use std::time::Duration;

use farside_collectives::{BOOTSTRAP_LEN, Engine};
use farside_core::ErrorClass;
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{Buffer, Hints, Place, Runtime, Window};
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
            // SAFETY: everything has landed, and no rank uses the window again.
            unsafe { window.release_on_drop() };
        });
    }
}

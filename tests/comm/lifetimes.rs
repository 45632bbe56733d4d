//! What outlives its handle. `.ci/asan` runs these under AddressSanitizer.

use std::sync::Arc;

use farside_collectives::{Attachment, Buffer, Collective, Comm, Engine, Mode, Root};
use farside_core::ErrorClass;
use farside_core::datatype::{Datatype, Element};
use farside_sim::{Device, Simulation};

use crate::harness::{pattern, ranks, threads};
use crate::rig::{self, data, from, is_full_matrix, room, send, to, world};

fn broadcast_from_every_root_at_once(world: &Comm) {
    let size = world.size();
    let comms = Vec::from_iter((0..size).map(|_| world.duplicate().unwrap()));
    for (len, freed_in_use) in [(10, false), (10, true), (5_000, true)] {
        let fresh = Datatype::contiguous(len, Datatype::of(Element::I32)).unwrap();
        let handles =
            Vec::from_iter(vec![fresh; size].into_iter().map(|it| std::sync::Mutex::new(Some(it))));
        threads(size, |root| {
            let (comm, message) = (&comms[root], pattern(root, 4 * len));
            let datatype = handles[root].lock().unwrap().take().unwrap();
            let mut bytes = if comm.rank() == root { message.clone() } else { vec![0; 4 * len] };
            let buffer = Buffer { base: bytes.as_mut_ptr(), count: 1, datatype: &datatype };
            let broadcast = Collective::Broadcast { buffer, root: Root::Rank(root) };
            // SAFETY: the bytes outlive the broadcast.
            unsafe {
                if freed_in_use {
                    let request = comm.start(&broadcast).unwrap();
                    drop(datatype);
                    request.wait().checked().unwrap();
                } else {
                    comm.run(&broadcast).unwrap();
                }
            }
            assert!(bytes == message, "from root {root}");
        });
    }
}

#[test]
fn threads_broadcast_at_once_with_one_fresh_datatype() {
    ranks(4).also_over_ofi().run(world(broadcast_from_every_root_at_once));
    for size in (1..=16).filter(|_| is_full_matrix()) {
        let matrix = ranks(size).only_real();
        let matrix = if size == 16 { matrix.also_over_ofi() } else { matrix };
        matrix.run(world(broadcast_from_every_root_at_once));
    }
}

#[test]
fn threads_broadcast_at_once_on_a_reordering_network() {
    for size in if is_full_matrix() { 1..=16 } else { 5..=5 } {
        let simulation = Simulation::new(Device::UNORDERED, size, size as u64);
        Simulation { ranks_per_node: 2, ..simulation }
            .run(world(broadcast_from_every_root_at_once));
    }
}

/// Rank 0 makes a buffered send and rank 1 frees its receive, with an inactive persistent request
/// alive. Then `end` must complete both.
fn end_with_work_in_flight(comm: &Comm, len: usize, end: impl FnOnce()) -> Option<ErrorClass> {
    let (message, mut bytes) = (pattern(1, len), vec![0; len]);
    let inactive =
        comm.prepare_send(Buffer::EMPTY, to(1 - comm.rank(), 9), Mode::Standard).unwrap();
    comm.buffer().attach(Attachment::Memory { address: 64, len }).unwrap();
    // SAFETY: both vectors outlive `end`.
    unsafe {
        match comm.rank() {
            0 => comm.send(data(&message), to(1, 0), Mode::Buffered).unwrap(),
            _ => drop(comm.start_receive(room(&mut bytes), from(0, 0)).unwrap()),
        }
    }
    end();
    assert!(comm.rank() == 0 || bytes == message, "{len} bytes had not arrived");
    assert!(comm.buffer().start_flush().is_complete(), "{len} bytes had not gone");
    // SAFETY: the buffer is empty.
    unsafe { inactive.start() }.err().map(|error| error.class())
}

/// One length for each protocol.
const LENGTHS: [usize; 3] = [4, 12_000, 200_000];

#[test]
fn a_disconnect_completes_freed_requests_and_buffered_sends() {
    ranks(2).also_over_ofi().run(world(|world| {
        for len in LENGTHS {
            let comm = world.duplicate().unwrap();
            let restart = end_with_work_in_flight(&comm, len, || comm.disconnect().unwrap());
            assert_eq!(restart, Some(ErrorClass::Request));
        }
    }));
}

#[test]
fn the_end_of_a_session_completes_freed_requests_and_buffered_sends() {
    ranks(2).also_over_ofi().run(world(|world| {
        for len in LENGTHS {
            let session = world.engine().session();
            let comm = session.comm_from_group(world.group(), "").unwrap().duplicate().unwrap();
            let restart = end_with_work_in_flight(&comm, len, || session.finish().unwrap());
            assert_eq!(restart, Some(ErrorClass::Request));
        }
    }));
}

#[test]
fn the_end_of_the_job_completes_freed_requests_and_buffered_sends_and_leaks_nothing() {
    for len in LENGTHS {
        let matrix = if len == LENGTHS[2] { ranks(2).also_over_ofi() } else { ranks(2) };
        matrix.run(|job, network| {
            let world = rig::start(job, network);
            // Work that never finds its match must hold up nothing.
            // SAFETY: these have no data.
            unsafe {
                drop(world.start_receive(Buffer::EMPTY, from(0, 7)));
                drop(world.start_send(Buffer::EMPTY, to(0, 8), Mode::Synchronous));
            }
            let restart = end_with_work_in_flight(&world, len, || rig::finish(&world));
            assert_eq!(restart, Some(ErrorClass::Request));
            let engine: std::sync::Weak<Engine> = Arc::downgrade(world.engine());
            drop(world);
            assert!(engine.upgrade().is_none());
        });
    }
}

#[test]
fn requests_outlive_their_communicator_and_datatype() {
    ranks(2).also_over_ofi().run(world(|world| {
        let comm = world.duplicate().unwrap();
        let datatype = Datatype::vector(20_000, 1, 2, Datatype::of(Element::U8)).unwrap();
        let mut bytes = vec![0; 40_000];
        let buffer = Buffer { base: bytes.as_mut_ptr(), count: 1, datatype: &datatype };
        if comm.rank() == 0 {
            return (1..3).for_each(|round| send(&comm, &[round; 20_000], to(1, 0)));
        }
        let persistent = comm.prepare_receive(buffer, from(0, 0)).unwrap();
        drop((comm, datatype));
        for round in 1..3 {
            // SAFETY: the bytes outlive the request.
            unsafe { persistent.start() }.unwrap().wait().checked().unwrap();
            assert!(bytes == [round, 0].repeat(20_000));
        }
    }));
}

#[test]
fn a_session_outlives_the_world() {
    ranks(2).run(world(|world| {
        let comm = world.engine().session().comm_from_group(world.group(), "").unwrap();
        let other = 1 - comm.rank();
        let pending = rig::Pending::receive(&comm, 1, from(other, 0));
        let persistent = comm.prepare_send(data(&[7]), to(other, 0), Mode::Standard).unwrap();
        let end = || world.engine().finish_world().unwrap();
        assert_eq!(end_with_work_in_flight(world, 12_000, end), Some(ErrorClass::Request));
        // SAFETY: the data is a constant.
        unsafe { persistent.start() }.unwrap().wait();
        assert_eq!(pending.wait().0, [7]);
    }));
}

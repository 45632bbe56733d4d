//! Many requests, long messages and large jobs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use farside_collectives::{Collective, Comm, Mode, Operator, Reduction, Root};
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{FenceHints, Hints, Place, Window};
use farside_sim::{self as sim, Device, Simulation};

use crate::harness::ranks;
use crate::rig::{Pending, data, from, is_full_matrix, receive, room, send, to, world};

/// Counts each thread's allocations, and the bytes that it has taken and not given back.
struct Counting;

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static LIVE: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        LIVE.set(LIVE.get() + layout.size() as isize);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get() - layout.size() as isize);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn short_blocking_calls_allocate_nothing_within_a_node() {
    ranks(2).only_real().run(world(|world| {
        assert_no_allocation(&world.split_by_node(true, 0).unwrap().unwrap());
    }));
}

fn assert_no_allocation(comm: &Comm) {
    let (mut bytes, other) = ([0; 8], comm.size() - 1 - comm.rank());
    let buffer = room(&mut bytes);
    let sum = Reduction { send: None, receive: buffer, operator: &Operator::Predefined(Op::Sum) };
    // SAFETY: the bytes outlive each call.
    let round = || unsafe {
        comm.send(buffer, to(other, 0), Mode::Standard).unwrap();
        comm.receive(buffer, from(other, 0)).unwrap();
        comm.barrier().unwrap();
        comm.run(&Collective::Allreduce(sum)).unwrap();
        comm.run(&Collective::Broadcast { buffer, root: Root::Rank(0) }).unwrap();
    };
    (0..100).for_each(|_| round());
    let before = CALLS.get();
    (0..1000).for_each(|_| round());
    // A queue is allocated when a message first has to wait in it.
    let calls = CALLS.get() - before;
    assert!(calls <= 4, "{calls} allocations");
}

#[test]
fn a_hundred_thousand_requests_match_in_the_worst_order() {
    const COUNT: i32 = 100_000;
    ranks(1).only_real().run(world(|comm| {
        let start = |tag: i32| Pending::receive(comm, 4, from(0, tag));
        let receives = Vec::from_iter((0..COUNT).map(start));
        (0..2 * COUNT).rev().for_each(|tag| send(comm, &tag.to_ne_bytes(), to(0, tag)));
        for (tag, pending) in (0..COUNT).zip(receives) {
            assert_eq!(pending.wait().0, tag.to_ne_bytes());
            assert_eq!(receive(comm, 4, from(0, COUNT + tag)).0, (COUNT + tag).to_ne_bytes());
        }
    }));
}

#[test]
fn memory_follows_the_peers_and_not_the_size_of_the_job() {
    let cost_per_rank = |size: usize, peers: usize| {
        let (ready, done, heap) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let registered = Cell::new(0);
        let meet = |count: &Cell<usize>, sign: isize| {
            count.set(count.get() + 1);
            if count.get() == size {
                heap.set(heap.get() + sign * LIVE.get());
            }
            while count.get() < size {
                crate::harness::sleep(std::time::Duration::from_millis(1));
            }
        };
        Simulation::new(Device::VERBS, size, 1).run(world(|comm| {
            meet(&ready, -1);
            for distance in 1..=peers {
                let (next, previous) = (comm.rank() + distance, comm.rank() + size - distance);
                for _ in 0..20 {
                    send(comm, &[1], to(next % size, 0));
                    receive(comm, 1, from(previous % size, 0));
                }
            }
            registered.set(registered.get().max(sim::counts(comm.rank()).registrations));
            meet(&done, 1);
        }));
        (heap.get() as usize / size, registered.get())
    };
    let large = if is_full_matrix() { 256 } else { 48 };
    let [small, large, busy] =
        [(8, 1), (large, 1), (8, 3)].map(|(size, peers)| cost_per_rank(size, peers));
    assert!(large.0 < small.0 * 5 / 4 && large.1 == small.1, "{small:?} grew to {large:?}");
    assert!(busy.0 > small.0 * 3 / 2 && busy.1 > small.1, "{small:?} against {busy:?}");
}

#[test]
fn counts_above_two_to_the_31_work_in_a_message_a_broadcast_and_a_put() {
    if !is_full_matrix() && std::env::var_os("CI").is_none() {
        return eprintln!("skipped: it takes 4 GiB, and runs in CI or with FULL_MATRIX=1");
    }
    const LEN: usize = (1 << 31) + 4099;
    ranks(2).only_real().run(world(|comm| {
        let mut bytes = vec![0; LEN];
        let marks = || (0..LEN).step_by(4093).chain([LEN - 1]);
        let value = |at: usize, round: usize| (at % 251 + round + 1) as u8;
        for round in 0..3 {
            if comm.rank() == round % 2 {
                marks().for_each(|at| bytes[at] = value(at, round));
            }
            // SAFETY: the bytes outlive each call.
            unsafe {
                match (round, comm.rank()) {
                    (0, 0) => comm.send(data(&bytes), to(1, 0), Mode::Standard).unwrap(),
                    (0, _) => {
                        assert_eq!(comm.receive(room(&mut bytes), from(0, 0)).unwrap().bytes, LEN)
                    }
                    (1, _) => {
                        let buffer = room(&mut bytes);
                        comm.run(&Collective::Broadcast { buffer, root: Root::Rank(1) }).unwrap();
                    }
                    (_, rank) => {
                        let (base, datatype) = (bytes.as_mut_ptr(), Datatype::of(Element::Byte));
                        let window = Window::create(comm, base, LEN, 1, Hints::default()).unwrap();
                        window.fence(FenceHints::default()).unwrap();
                        let count = if rank == 0 { LEN } else { 0 };
                        let place = Place { rank: 1, displacement: 0, count, datatype };
                        window.put(farside_rma::Buffer { base, count, datatype }, place).unwrap();
                        window.fence(FenceHints::default()).unwrap();
                        window.free().unwrap();
                    }
                }
            }
            assert!(marks().all(|at| bytes[at] == value(at, round)));
        }
    }));
}

//! Attaching and detaching.

use farside_collectives::Comm;
use farside_core::datatype::Datatype;
use farside_core::reduce::Op;
use farside_core::{ErrorClass, Result};
use farside_rma::{Hints, LockKind, Place, Team, Window};

use crate::bed::{U64, gather, next, rounds, sink, source, world};
use crate::harness::ranks;

fn at(rank: usize, address: u64, count: usize) -> Place<'static> {
    Place { rank, displacement: address as isize, count, datatype: U64 }
}

fn add(window: &Window, value: u64, place: Place) -> Result<()> {
    // SAFETY: the operands are read during the call.
    unsafe { window.accumulate(source(&[value; 8], place.count, U64), place, Op::Sum) }
}

fn with_dynamic(comm: &Comm, body: impl FnOnce(&Window)) {
    let window = Window::create_dynamic(comm, Hints::default()).unwrap();
    body(&window);
    window.free().unwrap();
}

#[test]
fn a_rank_reads_its_own_region_by_address() {
    ranks(2).run(world(|comm| {
        let (rank, mut value, mut fetched) = (comm.rank(), [comm.rank() as u64 + 5], [0]);
        // SAFETY: both arrays outlive the window.
        with_dynamic(comm, |window| unsafe {
            window.attach(value.as_mut_ptr().cast(), 8).unwrap();
            window.lock(rank, LockKind::Exclusive).unwrap();
            window.get(sink(&mut fetched, 1, U64), at(rank, value.as_ptr() as u64, 1)).unwrap();
            window.unlock(rank).unwrap();
        });
        assert_eq!(fetched, value);
    }));
}

#[test]
fn many_regions_are_reached_singly_and_by_one_datatype() {
    ranks(3).run(world(|comm| {
        let (count, peer) = (rounds(comm, 30), next(comm));
        let mut memory = vec![0_u64; 2 * count];
        let start = memory.as_mut_ptr();
        with_dynamic(comm, |window| {
            let region = |index: usize| start.wrapping_add(2 * index).cast::<u8>();
            // SAFETY: the memory outlives the window.
            (0..count).rev().for_each(|index| unsafe { window.attach(region(index), 8) }.unwrap());
            let first = gather(comm, &[start as u64])[peer];
            window.lock_all(false).unwrap();
            (0..count as u64)
                .for_each(|index| add(window, index, at(peer, first + 16 * index, 1)).unwrap());
            let all = Datatype::vector(count, 1, 2, U64).unwrap();
            let place = Place { datatype: &all, ..at(peer, first, 1) };
            // SAFETY: the operands are read during the call.
            unsafe {
                window.accumulate(source(&vec![1000_u64; count], count, U64), place, Op::Sum)
            }
            .unwrap();
            assert_eq!(
                add(window, 1, at(peer, first + 8, 1)).unwrap_err().class(),
                ErrorClass::RmaRange
            );
            window.unlock_all().unwrap();
            comm.barrier().unwrap();
            (0..count).step_by(2).for_each(|index| window.detach(region(index)).unwrap());
        });
        assert_eq!(memory, Vec::from_iter((0..count as u64).flat_map(|index| [1000 + index, 0])));
    }));
}

#[test]
fn one_address_is_detached_and_reattached_inside_one_lock_all() {
    ranks(3).also_over_ofi().run(world(|comm| {
        let block = comm.runtime().endpoint().allocate_zeroed(64).unwrap();
        let mut heap = [0_u64; 8];
        for start in [block.start(), heap.as_mut_ptr().cast()] {
            with_dynamic(comm, |window| {
                let addresses = gather(comm, &[start as u64]);
                let everywhere = |count| (0..3).map(move |rank| (rank, count));
                let add_to = |(rank, count): (usize, usize)| {
                    add(window, 1, at(rank, addresses[rank], count))
                };
                let is_refused =
                    |to| add_to(to).is_err_and(|it| it.class() == ErrorClass::RmaRange);
                window.lock_all(false).unwrap();
                for count in [2, 8, 1, 1] {
                    // SAFETY: the memory outlives the window.
                    unsafe { window.attach(start, 8 * count) }.unwrap();
                    comm.barrier().unwrap();
                    everywhere(count).try_for_each(add_to).unwrap();
                    window.flush_all().unwrap();
                    comm.barrier().unwrap();
                    window.detach(start).unwrap();
                    comm.barrier().unwrap();
                    assert!(everywhere(1).all(is_refused), "a detached region is still reached");
                    comm.barrier().unwrap();
                }
                window.unlock_all().unwrap();
            });
            // SAFETY: it holds eight words, and no window is left.
            assert_eq!(unsafe { start.cast::<[u64; 8]>().read() }, [12, 6, 3, 3, 3, 3, 3, 3]);
        }
    }));
}

#[test]
fn a_region_stays_usable_while_others_come_and_go() {
    ranks(3).run(world(|comm| {
        let (count, mut memory) = (rounds(comm, 15), [0_u64; 2]);
        let start = memory.as_mut_ptr().cast::<u8>();
        // SAFETY: the memory outlives the window.
        with_dynamic(comm, |window| unsafe {
            window.attach(start, 8).unwrap();
            let first = gather(comm, &[start as u64])[0];
            for _ in 0..count {
                if comm.rank() == 0 {
                    window.attach(start.add(8), 8).unwrap();
                    farside_core::host::yield_now();
                    window.lock(0, LockKind::Exclusive).unwrap();
                    window.detach(start.add(8)).and_then(|()| window.unlock(0)).unwrap();
                    continue;
                }
                window
                    .lock(0, LockKind::Shared)
                    .and_then(|()| add(window, 1, at(0, first, 1)))
                    .unwrap();
                if let Err(gone) = add(window, 1, at(0, first + 8, 1)) {
                    assert_eq!(gone.class(), ErrorClass::RmaRange);
                }
                window.unlock(0).unwrap();
            }
        });
        assert_eq!(memory[0], if comm.rank() == 0 { 2 * count as u64 } else { 0 });
    }));
}

#[test]
fn overlapping_regions_and_unknown_addresses_are_refused() {
    ranks(1).run(world(|comm| {
        let mut memory = [0_u8; 64];
        let start = memory.as_mut_ptr();
        // SAFETY: the memory outlives the window.
        with_dynamic(comm, |window| unsafe {
            window.attach(start.add(16), 16).unwrap();
            let overlaps = [(16, 16), (0, 17), (31, 2), (20, 1), (0, 64)];
            let attached = overlaps.map(|(at, len)| window.attach(start.add(at), len));
            for refused in
                attached.into_iter().chain([0, 17].map(|at| window.detach(start.add(at))))
            {
                assert_eq!(refused.unwrap_err().class(), ErrorClass::RmaAttach);
            }
            window.attach(start, 16).and_then(|()| window.attach(start.add(32), 0)).unwrap();
            [0, 16, 32].into_iter().try_for_each(|at| window.detach(start.add(at))).unwrap();
        });
    }));
}

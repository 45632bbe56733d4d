//! Sizes, units, bases and kinds of memory.

use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU8;

use farside_collectives::Comm;
use farside_core::ErrorClass;
use farside_core::reduce::Op;
use farside_rma::{FenceHints, Hints, Place, Team, Window};
use farside_sim as sim;

use crate::bed::{BYTE, I32, Kind, LAST_FENCE, U64, job, next, on, sink, source, with, world};
use crate::harness::{assert_same_bytes, pattern, ranks};

/// Puts `bytes` at a displacement of `rank`, between two fences. Collective.
fn put_in_fence(window: &Window, bytes: &[u8], rank: usize, displacement: isize) {
    let place = Place { rank, displacement, count: bytes.len(), datatype: BYTE };
    window.fence(FenceHints::default()).unwrap();
    // SAFETY: the bytes outlive the fence.
    unsafe { window.put(source(bytes, bytes.len(), BYTE), place) }.unwrap();
    window.fence(LAST_FENCE).unwrap();
}

fn on_node(comm: &Comm) -> Comm {
    comm.split_by_node(true, 0).unwrap().unwrap()
}

#[test]
fn the_portions_of_a_shared_window_follow_each_other_even_if_empty() {
    ranks(4).run(world(|comm| {
        let node = on_node(comm);
        let size = |rank: usize| if rank.is_multiple_of(2) { 64 } else { 0 };
        let window =
            Window::allocate_shared(&node, size(node.rank()), 1, Hints::default()).unwrap();
        let portions = Vec::from_iter((0..node.size()).map(|rank| window.share(rank).unwrap()));
        assert_eq!(portions[node.rank()].base, window.local().base);
        for (rank, portion) in portions.iter().enumerate() {
            assert_eq!(portion.size, size(rank));
            assert_eq!(portion.base, portions[0].base.wrapping_add((0..rank).map(size).sum()));
        }
        if node.rank() == node.size() - 1 {
            // SAFETY: rank 0 has 64 bytes.
            unsafe { portions[0].base.add(63).write(9) };
        }
        window.fence(LAST_FENCE).unwrap();
        // SAFETY: as above.
        assert_eq!(unsafe { portions[0].base.add(63).read() }, 9);
        window.free().unwrap();
    }));
}

#[test]
fn windows_may_be_empty_on_some_ranks_or_on_all() {
    ranks(3).run(world(|comm| {
        for (is_null, len) in [(true, 8), (false, 8), (true, 0), (false, 0)] {
            let (mut memory, own) = ([0_u8; 8], if comm.rank() == 1 { len } else { 0 });
            let base = if own == 0 && is_null { null_mut() } else { memory.as_mut_ptr() };
            // SAFETY: the memory outlives the window.
            let created = unsafe { Window::create(comm, base, own, 1, Hints::default()) };
            for window in
                [created.unwrap(), Window::allocate(comm, own, 1, Hints::default()).unwrap()]
            {
                put_in_fence(&window, &[5; 8][..if comm.rank() == 2 { len } else { 0 }], 1, 0);
                window.free().unwrap();
            }
            assert_eq!(memory, [if own == 0 { 0 } else { 5 }; 8]);
        }
    }));
}

#[test]
fn a_rank_alone_has_every_flavour_and_reaches_itself() {
    for size in [1, 2] {
        ranks(size).run(world(|comm| {
            let alone = comm.engine().comm_self();
            for &kind in Kind::ALL {
                with(kind, &alone, 1024, |bed| {
                    bed.phase(|| bed.write(0, 8, &[5_u64]));
                    bed.phase(|| bed.update(&[2_u64], bed.place(0, 8, 1, U64), Op::Sum));
                    assert_eq!(bed.phase(|| bed.read::<u64>(0, 8, 1)), [7]);
                });
            }
            let window = Window::allocate_shared(&alone, 1024, 1, Hints::default()).unwrap();
            let (shared, local) = (window.share(0).unwrap(), window.local());
            assert!(!shared.base.is_null() && (shared.base, shared.size) == (local.base, 1024));
            window.free().unwrap();
        }));
    }
}

#[test]
fn displacements_count_in_the_unit_of_the_target() {
    ranks(3).run(world(|comm| {
        let (unit, mut memory, hints) = ([1, 4, 8][comm.rank()], [0_i32; 20], Hints::default());
        // SAFETY: the memory outlives the window.
        let created = unsafe { Window::create(comm, memory.as_mut_ptr().cast(), 80, unit, hints) };
        let allocated = Window::allocate(comm, 80, unit, hints);
        let shared = Window::allocate_shared(&on_node(comm), 80, unit, hints);
        for window in [created, allocated, shared].map(Result::unwrap) {
            let (own, mut fetched) = (window.local().base.cast::<[i32; 20]>(), [0]);
            let rank = (window.rank() + 1) % window.group().size();
            let place = Place { rank, displacement: 8, count: 1, datatype: I32 };
            let mut expected = [0; 20];
            expected[8 * unit / 4] = 42;
            let fence = |()| window.fence(FenceHints::default());
            // SAFETY: the window holds that many words, and each buffer outlives its fence.
            unsafe {
                own.write([0; 20]);
                fence(()).unwrap();
                window.put(source(&[40], 1, I32), place).and_then(fence).unwrap();
                window.accumulate(source(&[2], 1, I32), place, Op::Sum).and_then(fence).unwrap();
                window.get(sink(&mut fetched, 1, I32), place).and_then(fence).unwrap();
                assert_eq!((own.read(), fetched), (expected, [42]));
            }
            window.free().unwrap();
        }
    }));
}

#[test]
fn overlapping_windows_in_one_allocation_each_count_from_their_own_base() {
    const LEN: usize = 20_000;
    ranks(3).also_over_ofi().run(world(|comm| {
        let block = comm.runtime().endpoint().allocate_zeroed(LEN).unwrap();
        let mut heap = vec![0_u8; LEN];
        for start in [block.start(), heap.as_mut_ptr()] {
            let (spans, mut expected) =
                ([(0, LEN), (1, 50), (4090, 9000), (4090, 20), (8197, 300)], vec![0; LEN]);
            // SAFETY: the memory outlives the windows.
            let create = |(at, len)| unsafe {
                Window::create(comm, start.add(at), len, 1, Hints::default())
            };
            for (window, (at, len)) in spans.map(create).into_iter().flatten().zip(spans) {
                put_in_fence(&window, &pattern(len, len - 7), next(comm), 7);
                expected[at + 7..at + len].copy_from_slice(&pattern(len, len - 7));
                window.free().unwrap();
            }
            // SAFETY: it is that long, and no window is left.
            assert_same_bytes(
                unsafe { std::slice::from_raw_parts(start, LEN) },
                &expected,
                "the memory",
            );
        }
    }));
}

#[test]
fn a_window_may_lie_on_the_stack_in_a_global_or_in_a_file() {
    static GLOBALS: [[AtomicU8; 5000]; 2] = [const { [const { AtomicU8::new(0) }; 5000] }; 2];
    ranks(2).only_real().run(world(|comm| {
        let (mut stack, file) = ([0_u8; 5000], tempfile::tempfile().unwrap());
        file.set_len(5000).unwrap();
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED);
        // SAFETY: it makes a new mapping, which stays until the process ends.
        let mapping = unsafe { libc::mmap(null_mut(), 5000, access, flags, file.as_raw_fd(), 0) };
        assert_ne!(mapping, libc::MAP_FAILED);
        for start in [stack.as_mut_ptr(), GLOBALS[comm.rank()].as_ptr() as _, mapping.cast()] {
            let data = pattern(0, 4999);
            // SAFETY: each has 5,000 bytes, and outlives its window.
            unsafe {
                let window = Window::create(comm, start.add(1), 4999, 1, Hints::default()).unwrap();
                put_in_fence(&window, &data, next(comm), 0);
                window.free().unwrap();
                assert_same_bytes(std::slice::from_raw_parts(start.add(1), 4999), &data, "the put");
            }
        }
    }));
}

#[test]
fn allocated_memory_is_aligned_for_anything_or_as_asked() {
    ranks(3).run(world(|comm| {
        for alignment in [0, 1 << 16] {
            let hints = Hints { alignment, ..Hints::default() };
            let window = Window::allocate(comm, 8 * (2 * comm.rank() + 1), 8, hints).unwrap();
            assert!(window.local().base.addr().is_multiple_of(alignment.max(16)));
            window.free().unwrap();
        }
    }));
}

#[test]
fn a_window_that_one_rank_cannot_have_fails_on_all_and_spoils_nothing() {
    ranks(3).run(world(|comm| {
        on(&[Kind::Allocated], comm, 8, |earlier| {
            let mine = |usual, odd| if comm.rank() == 1 { odd } else { usual };
            let class = |made: farside_core::Result<Window>| made.err().map(|error| error.class());
            let allocate = |size, unit| class(Window::allocate(comm, size, unit, Hints::default()));
            assert_eq!(allocate(mine(8, 1 << 50), 1), Some(ErrorClass::NoMem));
            assert_eq!(allocate(8, mine(1, 0)), Some(ErrorClass::Disp));
            let why =
                if job(comm).node_count() > 1 { ErrorClass::RmaShared } else { ErrorClass::NoMem };
            assert_eq!(
                class(Window::allocate_shared(comm, mine(8, 1 << 50), 1, Hints::default())),
                Some(why)
            );
            earlier.phase(|| earlier.write(next(comm), 0, &[1_u64]));
            assert_eq!(earlier.own::<u64>(0, 1), [1]);
        });
    }));
}

#[test]
fn memory_that_cannot_be_registered_fails_the_window_on_all_ranks() {
    ranks(3).only_simulated().run(world(|comm| {
        sim::limit_registered_bytes(2, 16 << 20);
        match Window::allocate(
            comm,
            if comm.rank() == 2 { 16 << 20 } else { 8 },
            1,
            Hints::default(),
        ) {
            Ok(window) => assert_eq!((window.free().is_ok(), job(comm).node_count()), (true, 1)),
            Err(error) => assert_eq!(error.class(), ErrorClass::NoMem),
        }
    }));
}

#[test]
fn many_windows_live_at_once_and_are_freed_in_any_order() {
    ranks(2).run(world(|comm| {
        let count = crate::bed::rounds(comm, 10);
        let allocate = |_| Window::allocate(comm, 8, 1, Hints::default()).unwrap();
        let mut windows = Vec::from_iter((0..count).map(allocate));
        for turn in 0..count {
            let window = windows.swap_remove(turn * 7 % windows.len());
            put_in_fence(&window, &turn.to_ne_bytes(), next(comm), 0);
            // SAFETY: the window has one word.
            assert_eq!(unsafe { window.local().base.cast::<usize>().read() }, turn);
            window.free().unwrap();
        }
    }));
}

#[test]
fn memory_that_one_rank_cannot_pin_still_takes_puts_and_atomics() {
    ranks(3).only_simulated().run(world(|comm| {
        let mut memory = [0_u64; 4];
        let base = memory.as_mut_ptr().cast();
        if comm.rank() == 1 {
            sim::refuse_to_pin(1, base);
        }
        // SAFETY: the memory outlives the window.
        let window = unsafe { Window::create(comm, base, 32, 8, Hints::default()) }.unwrap();
        window.fence(FenceHints::default()).unwrap();
        for rank in 0..comm.size() {
            let at = |displacement| Place { rank, displacement, count: 1, datatype: U64 };
            // SAFETY: the sources are constants.
            unsafe {
                window.accumulate(source(&[5_u64], 1, U64), at(3), Op::Sum).unwrap();
                window.put(source(&[7_u64], 1, U64), at(comm.rank() as isize)).unwrap();
            }
        }
        window.fence(LAST_FENCE).unwrap();
        window.free().unwrap();
        assert_eq!(memory, [7, 7, 7, 15]);
    }));
}

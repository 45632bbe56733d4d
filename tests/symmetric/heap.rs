//! The symmetric heap.

use std::sync::atomic::{AtomicU64, Ordering};

use farside_collectives::Comm;
use farside_core::ErrorClass;
use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_rma::wait::{Awaiting, Stall};
use farside_rma::{Finish, Heap, HeapSignal};
use farside_rma::{Piece, SignalOp};
use farside_sim::{self as sim, Device, Simulation};

use crate::harness::{self, assert_same_bytes, pattern};
use crate::signals::SIZES;
use crate::{as_rank, snapshot};

const MIB: usize = 1 << 20;

fn await_value(world: &Comm, word: *mut u64, value: u64) {
    // SAFETY: every caller passes an aligned word of a live heap.
    let word = unsafe { AtomicU64::from_ptr(word) };
    let waiter = world.engine().runtime().endpoint().waiter(Awaiting::Memory);
    waiter.until(|| word.load(Ordering::Acquire) == value, || Stall::new("a word")).unwrap();
}

/// The data straddles two chunks, or is static, and the flag is in a third place.
#[test]
fn signals_and_fences_follow_their_data() {
    harness::ranks(3).also_over_ofi().run(|job, network| {
        as_rank(job, network, |world| {
            let mut statics = vec![0u64; 10_000];
            let statics = statics.as_mut_ptr();
            let segment = statics.expose_provenance()..statics.addr() + 80_000;
            // SAFETY: the vector outlives the heap.
            let heap = unsafe { Heap::with_statics(world, [segment].into()) }.unwrap();
            let object = heap.allocate(world, 2 * MIB, 8).unwrap();
            // SAFETY: the object is new, and the ranks meet before they use it.
            unsafe { object.write_bytes(0, 8) };
            world.barrier().unwrap();

            let (rank, size) = (world.rank(), world.size());
            let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
            let places = [object.wrapping_add(MIB - 50), statics.wrapping_add(1).cast()];
            let pairs = places.map(|data| [(data, object.cast()), (data, statics)]).concat();
            let cases = pairs.into_iter().flat_map(|pair| SIZES.map(|len| (pair, len)));
            let cases = cases.flat_map(|case| [(case, false), (case, true)]);
            for (round, (((data, word), len), is_fenced)) in (1..).zip(cases) {
                let (mut bytes, value) = (pattern(round * size + rank, len), round as u64);
                let (from, flag) = (Piece::from(&bytes[..]), (&raw const value).cast());
                let signal = HeapSignal { word, op: SignalOp::Set, value };
                // SAFETY: each call has finished with its source when it returns.
                unsafe {
                    if is_fenced {
                        let (set, none) = ((Op::Replace, Element::U64), std::ptr::null_mut());
                        heap.put(data, from, right, Finish::Now).and(heap.fence(0)).unwrap();
                        heap.fetch_and_op(set, word.cast(), flag, none, right, Finish::Now)
                            .unwrap();
                    } else {
                        heap.put_signal(data, from, signal, right, Finish::Now).unwrap();
                    }
                }
                bytes.fill(0);
                await_value(world, word, value);
                assert_same_bytes(&snapshot(data, len), &pattern(round * size + left, len), round);
                world.barrier().unwrap();
            }
            heap.free().unwrap();
        });
    });
}

#[test]
fn objects_keep_their_bytes_through_random_allocations() {
    harness::ranks(2).run(|job, network| {
        as_rank(job, network, |world| {
            let heap = Heap::new(world).unwrap();
            let (mut random, other) = (fastrand::Rng::with_seed(1), 1 - world.rank());
            let mut objects = Vec::<(*mut u8, Vec<u8>)>::new();
            for seed in 0..40 {
                let (size, alignment) = (1 + random.usize(..300_000), 1 << random.u32(..22));
                let object = if objects.len() < 3 || random.u8(..3) == 0 {
                    let object = heap.allocate(world, size, alignment).unwrap();
                    assert!(object.addr().is_multiple_of(alignment));
                    object
                } else {
                    let (old, bytes) = objects.swap_remove(random.usize(..objects.len()));
                    if random.bool() {
                        heap.deallocate(world, old).unwrap();
                        continue;
                    }
                    let (new, kept) =
                        (heap.reallocate(world, old, size).unwrap(), size.min(bytes.len()));
                    assert_same_bytes(&snapshot(new, kept), &bytes[..kept], "a reallocated object");
                    world.barrier().unwrap();
                    new
                };
                let bytes = pattern(seed, size);
                // SAFETY: the bytes outlive the quiet.
                unsafe { heap.put(object, bytes[..].into(), other, Finish::ByQuiet) }.unwrap();
                heap.quiet().and(world.barrier()).unwrap();
                objects.push((object, bytes));
                for (object, bytes) in &objects {
                    assert_same_bytes(&snapshot(*object, bytes.len()), bytes, "an object");
                }
            }
            heap.free().unwrap();
        });
    });
}

#[test]
fn one_rank_out_of_memory_fails_all_and_leaves_the_heap_usable() {
    Simulation { ranks_per_node: 1, ..Simulation::new(Device::VERBS, 3, 0) }.run(|job, network| {
        as_rank(job, network, |world| {
            let (heap, rank) = (Heap::new(world).unwrap(), world.rank());
            let object = heap.allocate(world, 8, 8).unwrap();
            let registrations = sim::counts(rank).registrations;
            sim::limit_registered_bytes(1, 12 * MIB);
            let class = |outcome: farside_core::Result<*mut u8>| outcome.unwrap_err().class();
            assert_eq!(class(heap.allocate(world, 16 * MIB, 8)), ErrorClass::NoMem);
            assert_eq!(class(heap.reallocate(world, object, 16 * MIB)), ErrorClass::NoMem);
            assert_eq!(class(heap.allocate(world, 8 + rank, 8)), ErrorClass::Arg);
            assert_eq!(sim::counts(rank).registrations, registrations);

            assert_eq!(heap.reallocate(world, object, 2 * MIB).unwrap(), object);
            let last = object.wrapping_add(2 * MIB - 1);
            // SAFETY: the put has finished with its source when it returns.
            unsafe { heap.put(last, [7][..].into(), (rank + 1) % 3, Finish::Now) }.unwrap();
            heap.quiet().and(world.barrier()).unwrap();
            assert_eq!(snapshot(last, 1), [7]);
            heap.free().unwrap();
        });
    });
}

/// Each round's data follows the last round's flag, with nothing but a fence between any two puts.
#[test]
fn a_fence_orders_puts_and_waits_for_nothing_where_the_fabric_can_order_them() {
    const ROUNDS: u64 = 7;
    for (seed, device) in
        (0..12).zip([Device::CARD, Device::SOFTWARE, Device::UNORDERED].iter().cycle())
    {
        Simulation::new(*device, 2, seed).run(|job, network| {
            as_rank(job, network, |world| {
                let heap = Heap::new(world).unwrap();
                let words = heap.allocate(world, 16, 8).unwrap().cast::<u64>();
                // SAFETY: the object is new, and the ranks meet before they use it.
                let [data, flag] = unsafe { (words.write_bytes(0, 2), [words, words.add(1)]).1 };
                world.barrier().unwrap();
                let put = |to: *mut u64, value: u64| {
                    // SAFETY: so short a put is copied.
                    unsafe {
                        heap.put(to.cast(), value.to_ne_bytes()[..].into(), 1, Finish::ByQuiet)
                    }
                };
                let load =
                    |word: *mut u64| bytemuck::pod_read_unaligned::<u64>(&snapshot(word.cast(), 8));
                if world.rank() == 0 {
                    put(data, 0).and(heap.quiet()).unwrap();
                    let before = sim::counts(0).round_trips;
                    for round in 1..=ROUNDS {
                        [data, flag]
                            .into_iter()
                            .try_for_each(|to| put(to, round).and(heap.fence(0)))
                            .unwrap();
                    }
                    let waits = sim::counts(0).round_trips - before;
                    assert!(waits == 0 || device.name == "unordered", "{waits} round trips");
                } else {
                    harness::watch_until(|| {
                        let (flag, data) = (load(flag), load(data));
                        assert!((flag..=flag + 1).contains(&data), "flag {flag}, data {data}");
                        flag == ROUNDS
                    });
                }
                heap.free().unwrap();
            });
        });
    }
}

//! Put-with-signal on windows.

use farside_collectives::Comm;
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::SignalOp;
use farside_rma::{Buffer, Comparison, Flavour, Hints, Place, Signal, Window};
use farside_sim::{self as sim, Device, Simulation};

use crate::harness::{self, assert_same_bytes, pattern};
use crate::{as_rank, snapshot};

/// One word, more than is ever copied, and more than fits one request.
pub const SIZES: [usize; 4] = [8, 100, 3000, 70_000];
const ROOM: usize = 2 * 70_000;
/// The words before the data.
const WORDS: usize = 64;
const DATA: isize = 8 * WORDS as isize;

/// Zeros in an epoch of `lock_all`, addressed in bytes.
struct Memory {
    window: Window,
    base: *mut u8,
    /// What each rank's displacements count from.
    origins: Vec<u64>,
    _owned: Vec<u64>,
}

impl Memory {
    fn new(world: &Comm, flavour: Flavour) -> Self {
        let (size, hints) = (DATA as usize + ROOM, Hints::default());
        let (mut owned, mut origins) = (vec![0u64; size / 8], vec![0; world.size()]);
        let mut base = owned.as_mut_ptr().cast();
        // SAFETY: the memory outlives the window, and is zeroed before the ranks meet below.
        let window = unsafe {
            match flavour {
                Flavour::Created => Window::create(world, base, size, 1, hints).unwrap(),
                Flavour::Dynamic => {
                    let window = Window::create_dynamic(world, hints).unwrap();
                    origins[world.rank()] = base.addr() as u64;
                    window.attach(base, size).map(|()| window).unwrap()
                }
                _ => {
                    let window = Window::allocate(world, size, 1, hints).unwrap();
                    base = window.local().base;
                    base.write_bytes(0, size);
                    window
                }
            }
        };
        farside_rma::Team::combine(world, &mut origins).unwrap();
        window.lock_all(false).unwrap();
        Self { window, base, origins, _owned: owned }
    }

    fn at(&self, rank: usize, offset: isize) -> isize {
        self.origins[rank] as isize + offset
    }

    fn signal(&self, rank: usize, word: usize, op: SignalOp, value: u64) -> Signal {
        Signal { displacement: self.at(rank, 8 * word as isize), op, value }
    }

    fn wait(&self, word: usize, value: u64) {
        let word = self.at(self.window.rank(), 8 * word as isize);
        assert_eq!(
            self.window.wait_signal(word, Comparison::GreaterOrEqual, value).unwrap(),
            value
        );
    }

    /// Puts `bytes` as items of `datatype`, which holds one byte each.
    fn put(&self, rank: usize, bytes: &[u8], datatype: &Datatype, signal: Signal) {
        let (base, count) = (bytes.as_ptr().cast_mut(), bytes.len());
        let origin = Buffer { base, count, datatype: Datatype::of(Element::U8) };
        let place = Place { rank, displacement: self.at(rank, DATA), count, datatype };
        // SAFETY: every caller keeps the bytes until it has flushed.
        unsafe { self.window.put_signal(origin, place, signal) }.unwrap();
    }

    fn free(self) {
        self.window.unlock_all().unwrap();
        self.window.free().unwrap();
    }
}

/// Each rank passes data to the next, which looks at it as soon as it sees the signal.
fn ring(world: &Comm, flavour: Flavour) {
    let memory = Memory::new(world, flavour);
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    let dense = Datatype::of(Element::U8);
    let spaced = Datatype::resized(0, 2, dense).unwrap();
    let shapes = SIZES.map(|len| (len, dense)).into_iter().chain([(9, &spaced), (900, &spaced)]);
    let cases = shapes.flat_map(|shape| [SignalOp::Set, SignalOp::Add].map(|op| (shape, op)));
    for (round, ((len, datatype), op)) in (1..).zip(cases) {
        let bytes = pattern(round * size + rank, len);
        let value = if op == SignalOp::Set { round as u64 } else { 1 };
        memory.put(right, &bytes, datatype, memory.signal(right, 0, op, value));

        memory.wait(0, round as u64);
        let step = datatype.extent() as usize;
        let found = snapshot(memory.base.wrapping_offset(DATA), len * step);
        let found = if step == 1 { found } else { found.into_iter().step_by(step).collect() };
        let what = format_args!("{len} bytes by {op:?} in a window that was {flavour:?}");
        assert_same_bytes(&found, &pattern(round * size + left, len), what);

        memory.window.signal(left, memory.signal(left, 1, SignalOp::Add, 1)).unwrap();
        memory.wait(1, round as u64);
        memory.window.flush_local(right).unwrap();
    }
    memory.free();
}

#[test]
fn no_rank_sees_a_signal_before_its_data() {
    harness::ranks(3).also_over_ofi().run(|job, network| {
        as_rank(job, network, |world| {
            for flavour in [Flavour::Allocated, Flavour::Created, Flavour::Dynamic] {
                ring(world, flavour);
            }
        });
    });
}

#[test]
fn signals_are_atomic_with_bulk_sums_on_their_word() {
    harness::ranks(3).run(|job, network| {
        let rounds = harness::rounds(&job, 30);
        as_rank(job, network, |world| {
            let memory = Memory::new(world, Flavour::Allocated);
            let (mut ones, datatype) = ([1u64; WORDS], Datatype::of(Element::U64));
            for round in 0..rounds {
                if (round + world.rank()).is_multiple_of(3) {
                    let origin = Buffer { base: ones.as_mut_ptr().cast(), count: WORDS, datatype };
                    let place = Place { rank: 0, displacement: 0, count: WORDS, datatype };
                    // SAFETY: the operands are read during the call.
                    unsafe { memory.window.accumulate(origin, place, Op::Sum) }.unwrap();
                } else {
                    memory.window.signal(0, memory.signal(0, 5, SignalOp::Add, 1)).unwrap();
                }
            }
            memory.window.flush(0).unwrap();
            world.barrier().unwrap();
            if world.rank() == 0 {
                assert_eq!(memory.window.read_signal(5 * 8).unwrap(), 3 * rounds as u64);
            }
            memory.free();
        });
    });
}

#[test]
fn a_signal_takes_one_round_trip_where_writes_keep_their_order() {
    Simulation { ranks_per_node: 1, ..Simulation::new(Device::VERBS, 2, 0) }.run(|job, network| {
        as_rank(job, network, |world| {
            let (memory, bytes) = (Memory::new(world, Flavour::Allocated), pattern(0, 1000));
            let trips_for = |op, value| {
                let before = sim::counts(0).round_trips;
                memory.put(1, &bytes, Datatype::of(Element::U8), memory.signal(1, 0, op, value));
                memory.window.flush(1).unwrap();
                sim::counts(0).round_trips - before
            };
            if world.rank() == 0 {
                // The first meets the target, and takes its lock and a lease.
                trips_for(SignalOp::Add, 1);
                assert_eq!(trips_for(SignalOp::Add, 1), 1);
            }
            memory.free();
        });
    });
}

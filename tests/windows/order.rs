//! One thread's operations on the same bytes take effect in the order issued, with no flush.

use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{Finish, Heap, Signal, Strides};
use farside_rma::{Piece, SignalOp};

use crate::bed::{Bed, Kind, U64, next, on, rounds, sink, source, world};
use crate::harness::{self, ranks};

/// Enough for transfers that are too long for one request.
const WORDS: usize = 3 << 12;

/// `count` words of the target from `first`, `stride` apart.
#[derive(Clone, Copy, Debug)]
struct Words {
    first: usize,
    count: usize,
    stride: usize,
}

impl Words {
    /// All begin among the first few words, so most pairs overlap.
    fn draw(random: &mut fastrand::Rng) -> Self {
        let count = [1, 1, 1, 2, 3, 8, 40, 700, 6000][random.usize(..9)];
        Self { first: random.usize(..6), count, stride: random.usize(1..=2) }
    }

    fn indices(self) -> impl Iterator<Item = usize> {
        (self.first..).step_by(self.stride).take(self.count)
    }
}

/// The target as it would be if each operation were complete before the next.
struct Model {
    words: Vec<u64>,
    /// Each operation's buffer, with what it must hold after the flush.
    buffers: Vec<(Vec<u64>, Vec<u64>)>,
}

impl Model {
    fn new() -> Self {
        Self { words: vec![0; WORDS], buffers: Vec::new() }
    }

    /// Sets each word to `change` of it, and returns a buffer of `value` for the source.
    fn write(&mut self, at: Words, value: u64, change: impl Fn(u64) -> u64) -> &[u64] {
        at.indices().for_each(|index| self.words[index] = change(self.words[index]));
        &self.buffers.push_mut((vec![value; at.count], vec![value; at.count])).0
    }

    /// Returns a buffer that must receive the words as they are now.
    fn read(&mut self, at: Words) -> *mut u8 {
        let expected = at.indices().map(|index| self.words[index]).collect();
        self.buffers.push_mut((vec![u64::MAX; at.count], expected)).0.as_mut_ptr().cast()
    }

    fn check_buffers(&mut self) {
        for (step, (found, expected)) in self.buffers.drain(..).enumerate() {
            let [found, expected] = [&found, &expected].map(|it| bytemuck::cast_slice(it));
            harness::assert_same_bytes(found, expected, format_args!("buffer {step}"));
        }
    }
}

const ALL: Words = Words { first: 0, count: WORDS, stride: 1 };

fn issue(bed: &Bed, model: &mut Model, random: &mut fastrand::Rng) {
    let (at, value, target) = (Words::draw(random), random.u64(1..1000), next(bed.comm));
    let layout = Datatype::vector(at.count, 1, at.stride as isize, U64).unwrap();
    let (place, one) = (bed.place(target, 8 * at.first, 1, &layout), Words { count: 1, ..at });
    let results = |base| farside_rma::Buffer { base, count: at.count, datatype: U64 };
    // SAFETY: the model keeps every buffer until the flush.
    unsafe {
        match random.u8(..7) {
            0 | 1 => bed.put(source(model.write(at, value, |_| value), at.count, U64), place),
            2 => bed.get(results(model.read(at)), place),
            3 => {
                let operand = model.write(at, value, |old| old + value);
                bed.accumulate(source(operand, at.count, U64), place, Op::Sum)
            }
            4 => {
                let (old, operand) = (model.read(at), model.write(at, value, |old| old.max(value)));
                bed.get_accumulate(source(operand, at.count, U64), results(old), place, Op::Max)
            }
            5 => {
                let (old, expected) = (model.read(one), model.words[at.first]);
                let [new, expected] = [&value, &expected].map(|it| std::ptr::from_ref(it).cast());
                model.write(one, value, |_| value);
                bed.compare_and_swap(new, expected, old, Element::U64, target, place.displacement)
            }
            _ => {
                let flag = Words { first: at.first + 1, ..one };
                let data = source(model.write(at, value, |_| value), at.count, U64);
                model.write(flag, 1, |old| old + 1);
                let displacement = place.displacement + 8;
                bed.put_signal(data, place, Signal { displacement, op: SignalOp::Add, value: 1 })
            }
        }
    }
    .unwrap();
}

#[test]
fn random_operations_on_a_window_act_as_if_each_were_flushed() {
    ranks(3).also_over_ofi().run(world(|comm| {
        let random = &std::sync::Mutex::new(fastrand::Rng::with_seed(harness::seed()));
        on(Kind::sample(), comm, 8 * WORDS, |bed| {
            let (mut model, random) = (Model::new(), &mut random.lock().unwrap().fork());
            bed.phase(|| {
                for _ in 0..rounds(comm, 8) {
                    (0..12).for_each(|_| issue(bed, &mut model, random));
                    bed.flush(next(comm)).unwrap();
                    model.check_buffers();
                }
                let mut last = vec![0; WORDS];
                let place = bed.place(next(comm), 0, WORDS, U64);
                // SAFETY: the buffer outlives the flush.
                unsafe { bed.get(sink(&mut last, WORDS, U64), place) }.unwrap();
                bed.flush(next(comm)).unwrap();
                assert!(last == model.words);
            });
        });
    }));
}

#[test]
fn random_operations_on_the_symmetric_heap_do_too() {
    ranks(3).also_over_ofi().run(world(|comm| {
        let heap = Heap::new(comm).unwrap();
        let (array, target) = (heap.allocate(comm, 8 * WORDS, 8).unwrap(), next(comm));
        // SAFETY: the array is that long, and no peer writes it before the barrier.
        unsafe { array.write_bytes(0, 8 * WORDS) };
        comm.barrier().unwrap();
        let (mut model, mut random) = (Model::new(), fastrand::Rng::with_seed(harness::seed()));
        for _ in 0..rounds(comm, 8) {
            for _ in 0..12 {
                let (at, value) = (Words::draw(&mut random), random.u64(1..1000));
                let (dense, one) = (Words { stride: 1, ..at }, Words { count: 1, ..at });
                let (remote, len) = (array.wrapping_add(8 * at.first), 8 * at.count);
                let finish = if random.bool() { Finish::Now } else { Finish::ByQuiet };
                // SAFETY: the model keeps every buffer until the quiet.
                unsafe {
                    match random.u8(..5) {
                        0 | 1 => {
                            let start = model.write(dense, value, |_| value).as_ptr().cast();
                            heap.put(remote, Piece { start, len }, target, finish)
                        }
                        2 => heap.get(
                            model.read(dense),
                            Piece { start: remote, len },
                            target,
                            finish,
                        ),
                        3 => {
                            let from = model.write(at, value, |_| value).as_ptr().cast();
                            let to = 8 * at.stride as isize;
                            heap.put_strided(
                                remote,
                                from,
                                Strides { count: at.count, len: 8, to, from: 8 },
                                target,
                            )
                        }
                        _ => {
                            let old =
                                if random.bool() { model.read(one) } else { std::ptr::null_mut() };
                            let operand =
                                model.write(one, value, |old| old + value).as_ptr().cast();
                            heap.fetch_and_op(
                                (Op::Sum, Element::U64),
                                remote,
                                operand,
                                old,
                                target,
                                finish,
                            )
                        }
                    }
                }
                .unwrap();
            }
            // SAFETY: as above.
            unsafe {
                heap.get(
                    model.read(ALL),
                    Piece { start: array, len: 8 * WORDS },
                    target,
                    Finish::Now,
                )
            }
            .unwrap();
            heap.quiet().unwrap();
            model.check_buffers();
        }
        heap.free().unwrap();
    }));
}

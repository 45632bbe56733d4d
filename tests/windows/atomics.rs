//! Atomicity and order, whatever route each operation takes.

use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::{Kernel, Op};
use fastrand::Rng;

use crate::bed::{self, Bed, F64, Kind, PAGE, U64, gather, on, rounds, sink, source, world};
use crate::harness::{self, assert_same_bytes, pattern, ranks};

const INTEGERS: [Element; 5] =
    [Element::U8, Element::U16, Element::U32, Element::U64, Element::U128];
/// A multiple of the size of every stripe's granule.
const GRANULE: usize = 256 << 10;

/// Keeps the bytes of `value` that `element` has.
fn cut(value: u128, element: Element) -> u128 {
    value & u128::MAX >> (128 - 8 * element.width())
}

/// An increment that changes every byte, so that a torn update shows. It is odd, so its multiples
/// are distinct.
fn step(element: Element) -> u128 {
    cut(u128::MAX / 255 * 0x81, element)
}

fn increment_by_swapping(bed: &Bed, rank: usize, offset: usize, element: Element) -> u128 {
    let mut guess = 0;
    loop {
        match bed.swap(
            rank,
            offset,
            element,
            guess,
            cut(guess.wrapping_add(step(element)), element),
        ) {
            found if found == guess => return found,
            found => guess = found,
        }
    }
}

/// All ranks update elements at every offset across a page and across a cache line: first with
/// operations that fetch, so that every turn can be accounted for, and then with accumulates too.
fn update_at_every_offset(element: Element) {
    let (width, step) = (element.width(), step(element));
    let across =
        |boundary: usize| (0..=width).map(move |before| (before + 1) * PAGE + boundary - before);
    let offsets = Vec::from_iter(across(0).chain(across(64 * 5)));
    let len = (width + 2) * PAGE;
    ranks(3).run(world(|comm| {
        let count = rounds(comm, 1);
        on(Kind::sample(), comm, len, |bed| {
            let mut expected = pattern(width, len);
            offsets.iter().for_each(|&at| expected[at..][..width].fill(0));
            bed.set_own(0, &expected);
            let multiple = |times: usize| cut(step.wrapping_mul(times as u128), element);
            let fetches = 2 * count * comm.size();
            let turn_of = |value| (0..fetches).find(|&turn| multiple(turn) == value);

            let mut turns = Vec::new();
            bed.phase(|| {
                for &at in offsets.iter().flat_map(|at| std::iter::repeat_n(at, count)) {
                    let fetched = [
                        bed.fetch(0, at, element, step, Op::Sum),
                        increment_by_swapping(bed, 0, at, element),
                    ];
                    for value in fetched {
                        let turn = turn_of(value).unwrap_or_else(|| panic!("{value:#x} at {at}"));
                        turns.push((at * fetches + turn) as u64);
                    }
                }
            });
            let mut turns = gather(comm, &turns);
            turns.sort_unstable();
            assert!(turns.is_sorted_by(|one, next| one < next), "a value was fetched twice");

            bed.phase(|| {
                for &at in offsets.iter().flat_map(|at| std::iter::repeat_n(at, count)) {
                    bed.update(
                        &[step.to_le()],
                        bed.place(0, at, 1, Datatype::of(element)),
                        Op::Sum,
                    );
                    match comm.rank() {
                        1 => increment_by_swapping(bed, 0, at, element),
                        _ => bed.fetch(0, at, element, step, Op::Sum),
                    };
                }
            });
            if comm.rank() == 0 {
                let total = &multiple(2 * fetches).to_le_bytes()[..width];
                offsets.iter().for_each(|&at| expected[at..][..width].copy_from_slice(total));
            }
            assert_same_bytes(&bed.own(0, len), &expected, "the counters and their neighbours");
        });
    }));
}

#[test]
fn elements_of_2_bytes_are_atomic_at_every_offset() {
    update_at_every_offset(Element::U16);
}

#[test]
fn elements_of_4_bytes_are_atomic_at_every_offset() {
    update_at_every_offset(Element::U32);
}

#[test]
fn elements_of_8_bytes_are_atomic_at_every_offset() {
    update_at_every_offset(Element::U64);
}

#[test]
fn elements_of_16_bytes_are_atomic_at_every_offset() {
    update_at_every_offset(Element::U128);
}

/// Some of a row's elements: the first, how many, and how far apart.
#[derive(Clone, Copy, Debug)]
struct Pick {
    first: usize,
    count: usize,
    stride: usize,
}

impl Pick {
    const ROW: usize = 48;

    /// Single elements, short runs, long runs and strided runs, which all meet in the middle.
    fn random(random: &mut Rng) -> Self {
        let middle = Self::ROW / 2 - 2 + random.usize(..4);
        match random.usize(..8) {
            0 => Self { first: 0, count: Self::ROW, stride: 1 },
            1 => Self { first: middle % 2, count: Self::ROW / 2, stride: 2 },
            2 => Self { first: middle - 3, count: 3, stride: 3 },
            3 => Self { first: middle - 1, count: 2, stride: 1 },
            _ => Self { first: middle, count: 1, stride: 1 },
        }
    }

    fn indices(self) -> impl Iterator<Item = usize> {
        (self.first..).step_by(self.stride).take(self.count)
    }

    fn datatype(self, element: Element) -> Datatype {
        Datatype::vector(self.count, 1, self.stride as isize, Datatype::of(element)).unwrap()
    }
}

/// The bytes of an element to which its increment has been added `times` times.
fn incremented(element: Element, times: usize) -> Vec<u8> {
    match element {
        Element::F32 => (times as f32).to_ne_bytes().into(),
        Element::F64 => (times as f64).to_ne_bytes().into(),
        Element::ComplexF64 => incremented(Element::F64, times).repeat(2),
        _ => step(element).wrapping_mul(times as u128).to_le_bytes()[..element.width()].into(),
    }
}

fn race(bed: &Bed, element: Element, shift: usize, threads: usize, count: usize) {
    let (width, rank) = (element.width(), bed.rank());
    let start = GRANULE - Pick::ROW / 2 * width + shift;
    let plan = |worker: usize| {
        let mut random = Rng::with_seed((worker * 100 + width + shift) as u64);
        std::iter::repeat_with(move || Pick::random(&mut random)).take(count)
    };
    let guarded = |row: Vec<u8>| [&[0x5a; 32], &row[..], &[0xa5; 32]].concat();
    bed.set_own(start - 32, &guarded(vec![0; Pick::ROW * width]));
    let ones = incremented(element, 1).repeat(Pick::ROW);
    bed.phase(|| {
        harness::threads(threads, |thread| {
            for (round, pick) in plan(rank * threads + thread).enumerate() {
                let (at, datatype) = (start + pick.first * width, pick.datatype(element));
                match (pick.count, round % 4) {
                    (1, 0) if element.is_integer() => {
                        _ = increment_by_swapping(bed, 0, at, element)
                    }
                    (1, 1) => {
                        let mut one = [0; 16];
                        one[..width].copy_from_slice(&ones[..width]);
                        bed.fetch(0, at, element, u128::from_le_bytes(one), Op::Sum);
                    }
                    _ => bed.update(&ones, bed.place(0, at, 1, &datatype), Op::Sum),
                }
            }
        });
    });
    if rank == 0 {
        let mut times = [0; Pick::ROW];
        let picks = (0..bed.comm.size() * threads).flat_map(plan);
        picks.flat_map(Pick::indices).for_each(|index| times[index] += 1);
        let expected = guarded(times.map(|times| incremented(element, times)).concat());
        let what = format_args!("{element:?} shifted by {shift}");
        assert_same_bytes(&bed.own(start - 32, expected.len()), &expected, what);
    }
}

#[test]
fn single_bulk_and_strided_updates_of_the_same_elements_lose_nothing() {
    ranks(3).also_over_ofi().run(world(|comm| {
        on(Kind::sample(), comm, GRANULE + PAGE, |bed| {
            for element in
                INTEGERS.into_iter().chain([Element::F32, Element::F64, Element::ComplexF64])
            {
                race(bed, element, 0, 1, rounds(comm, if element.width() == 8 { 40 } else { 10 }));
            }
            for element in [Element::U32, Element::U64] {
                race(bed, element, 3, 1, rounds(comm, 10));
            }
        });
    }));
}

#[test]
fn threads_race_as_safely_as_ranks() {
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, GRANULE + PAGE, |bed| {
            race(bed, Element::U64, 0, 3, rounds(comm, 25))
        });
    }));
}

#[test]
fn an_atomic_read_never_sees_half_of_a_bulk_update() {
    const COUNT: usize = 64;
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, COUNT * 16 + 1, |bed| {
            for (element, start) in [(Element::U64, 0), (Element::U32, 1), (Element::U128, 0)] {
                let (width, datatype) = (element.width(), Datatype::of(element));
                bed.set_own(0, &[0_u8; COUNT * 16 + 1]);
                bed.phase(|| {
                    for round in 0..rounds(comm, 20) {
                        if comm.rank() == 2 {
                            let place = bed.place(0, start, COUNT, datatype);
                            bed.update(&[round as u8; COUNT * 16], place, Op::Replace);
                            continue;
                        }
                        let at = start + round * 7 % COUNT * width;
                        let bytes = bed.fetch(0, at, element, 0, Op::NoOp).to_le_bytes();
                        assert_eq!(bytes[..width], [bytes[0]; 16][..width], "{element:?} was torn");
                    }
                });
            }
        });
    }));
}

#[test]
fn updates_of_one_origin_keep_their_order_across_routes() {
    ranks(3).run(world(|comm| {
        // Each origin has a row of its own, but they share a stripe and so its gate.
        on(Kind::sample(), comm, 3 * 8 * Pick::ROW, |bed| {
            let (start, mut random) =
                (comm.rank() * 8 * Pick::ROW, Rng::with_seed(comm.rank() as u64));
            let (mut model, mut fetches) = ([0_u64; Pick::ROW], Vec::new());
            bed.phase(|| {
                for _ in 0..rounds(comm, 50) {
                    let (pick, operand) = (Pick::random(&mut random), random.u64(..) | 1);
                    let op = random
                        .choice([Op::Sum, Op::Sum, Op::Prod, Op::Replace, Op::BitXor])
                        .unwrap();
                    let (datatype, operands) = (pick.datatype(Element::U64), [operand; Pick::ROW]);
                    let place = bed.place(0, start + 8 * pick.first, 1, &datatype);
                    if random.bool() {
                        bed.update(&operands, place, op);
                    } else {
                        let mut old = vec![0; pick.count];
                        let result = sink(&mut old, pick.count, U64);
                        // SAFETY: the results outlive the epoch.
                        unsafe {
                            bed.get_accumulate(
                                source(&operands, pick.count, U64),
                                result,
                                place,
                                op,
                            )
                        }
                        .unwrap();
                        fetches
                            .push((old, Vec::from_iter(pick.indices().map(|index| model[index]))));
                    }
                    for index in pick.indices() {
                        model[index] = match op {
                            Op::Sum => model[index].wrapping_add(operand),
                            Op::Prod => model[index].wrapping_mul(operand),
                            Op::BitXor => model[index] ^ operand,
                            _ => operand,
                        };
                    }
                }
            });
            fetches
                .iter()
                .enumerate()
                .for_each(|(at, (old, model))| assert_eq!(old, model, "fetch {at}"));
            assert_eq!(bed.phase(|| bed.read::<u64>(0, start, Pick::ROW)), model);
        });
    }));
}

/// `count` items of `element` with ordinary values, many of them equal or zero.
fn ordinary(element: Element, count: usize, random: &mut Rng) -> Vec<u8> {
    let value =
        element.pair().map(|(value, _)| value).or(element.complex_part()).unwrap_or(element);
    let extent = Datatype::of(element).extent() as usize;
    let mut bytes = vec![0; count * extent];
    for item in bytes.chunks_mut(extent) {
        let tie = random.bool().then_some(value.width());
        match value {
            _ if value.is_logical() => item[0] = random.u8(..2),
            // With every byte in this range, any format holds a normal number.
            _ if value.is_float() => item.fill_with(|| random.u8(0x3d..0x42)),
            _ => random.fill(item),
        }
        item[..tie.unwrap_or(0)].fill(if value.is_float() { 0x40 } else { 0 });
        if value == Element::LongDouble {
            // The explicit integer bit of an x87 number.
            item.chunks_mut(16).for_each(|number| number[7] |= 0x80);
        }
    }
    bytes
}

/// The reference is the kernel on local memory, which core's tests hold to its definition.
#[test]
fn every_operation_on_every_element_gives_the_same_on_every_route() {
    let pairs =
        Element::ALL.into_iter().flat_map(|element| Op::ALL.map(|op| Kernel::find(op, element)));
    let kernels = Vec::from_iter(pairs.flatten());
    // One aligned, one misaligned, and a run.
    let shapes = [(0, 1), (65, 1), (128, 20)];
    const SLOT: usize = 1024;
    ranks(3).run(world(|comm| {
        // The ranks share the work, and so cover a neighbour, a far rank and the way back.
        let share = |rank| kernels.iter().skip(rank).step_by(3);
        let len = SLOT * kernels.len().div_ceil(3);
        on(Kind::sample(), comm, len, |bed| {
            let (peer, mut random) = (bed::next(comm), Rng::with_seed(1));
            let mut memory = pattern(0, len);
            let cases =
                Vec::from_iter(share(comm.rank()).enumerate().flat_map(|(slot, kernel)| {
                    shapes.map(|(offset, count)| (kernel, slot * SLOT + offset, count))
                }));
            for &(kernel, at, count) in &cases {
                let before = ordinary(kernel.element(), count, &mut random);
                memory[at..][..before.len()].copy_from_slice(&before);
            }
            bed.phase(|| {
                bed.write(peer, 0, &memory);
                bed.flush(peer).unwrap();
                for &(kernel, at, count) in &cases {
                    let (element, datatype) = (kernel.element(), Datatype::of(kernel.element()));
                    let operands = ordinary(element, count, &mut random);
                    let [mut old, mut expected] = [(); 2].map(|()| vec![0xee_u8; operands.len()]);
                    let (origin, result) =
                        (source(&operands, count, datatype), sink(&mut old, count, datatype));
                    let (model, replace) =
                        (memory[at..].as_mut_ptr(), Kernel::find(Op::Replace, element));
                    // SAFETY: every buffer holds `count` items, and the results outlive `settle`.
                    unsafe {
                        bed.get_accumulate(
                            origin,
                            result,
                            bed.place(peer, at, count, datatype),
                            kernel.op(),
                        )
                        .unwrap();
                        replace.unwrap().apply_items(expected.as_mut_ptr(), model, count, datatype);
                        kernel.apply_items(model, operands.as_ptr(), count, datatype);
                    }
                    bed.settle(peer);
                    assert_same_bytes(
                        &old,
                        &expected,
                        format_args!("{count} results of {kernel:?}"),
                    );
                }
                bed.flush(peer).unwrap();
                let found = bed.read(peer, 0, len);
                for (slot, kernel) in share(comm.rank()).enumerate() {
                    let [found, memory] = [&found, &memory].map(|all| &all[slot * SLOT..][..SLOT]);
                    assert_same_bytes(found, memory, format_args!("{kernel:?}"));
                }
            });
        });
    }));
}

#[test]
fn a_sum_on_a_nan_or_a_negative_zero_ends() {
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, 16, |bed| {
            bed.set_own(0, &[f64::NAN, -0.0]);
            bed.phase(|| [0, 8].map(|at| bed.update(&[1.0], bed.place(0, at, 1, F64), Op::Sum)));
            let values = bed.own::<f64>(0, 2);
            assert!(values[0].is_nan() && values[1] == if comm.rank() == 0 { 3.0 } else { 0.0 });
        });
    }));
}

#[test]
fn padded_pairs_keep_their_least_and_greatest_and_the_lower_index_wins_ties() {
    const COUNT: usize = 9;
    ranks(3).run(world(|comm| {
        on(Kind::sample(), comm, 32 * COUNT, |bed| {
            let pairs =
                [Element::ShortInt, Element::DoubleInt, Element::LongInt, Element::LongDoubleInt];
            for (element, op) in
                pairs.into_iter().flat_map(|it| [(it, Op::MinLoc), (it, Op::MaxLoc)])
            {
                let (datatype, width) = (Datatype::of(element), element.pair().unwrap().0.width());
                // A greater level is a greater number in every format.
                let items = |padding: u8, pair: &dyn Fn(usize) -> (u8, i32)| {
                    let mut bytes = vec![padding; COUNT * datatype.extent() as usize];
                    for (at, item) in bytes.chunks_mut(datatype.extent() as usize).enumerate() {
                        let (level, index) = pair(at);
                        item[..width].fill(0x3e + level);
                        item[7] |= if width == 16 { 0x80 } else { 0 };
                        item[element.width() - 4..][..4].copy_from_slice(&index.to_ne_bytes());
                    }
                    bytes
                };
                let offer =
                    |rank: usize, at: usize| (1 + ((at >> rank) & 1) as u8, 10 - rank as i32);
                bed.set_own(0, &items(0xaa, &|_| (if op == Op::MinLoc { 3 } else { 0 }, 99)));
                let own = items(0xbb, &|at| offer(comm.rank(), at));
                bed.phase(|| bed.update(&own, bed.place(0, 0, COUNT, datatype), op));

                let rank_by = |&(level, index): &(u8, i32)| {
                    (if op == Op::MinLoc { level } else { 9 - level }, index)
                };
                let expected = items(0xaa, &|at| {
                    (0..3).map(|rank| offer(rank, at)).min_by_key(rank_by).unwrap()
                });
                let mut found = bed.own::<u8>(0, expected.len());
                // Bytes 10 to 15 of an x87 number mean nothing.
                for item in (0..COUNT).filter(|_| width == 16) {
                    found[item * 32 + 10..][..6].copy_from_slice(&expected[item * 32 + 10..][..6]);
                }
                if comm.rank() == 0 {
                    assert_same_bytes(&found, &expected, format_args!("{op:?} of {element:?}"));
                }
            }
        });
    }));
}

#[test]
fn sums_are_exact_in_window_after_window() {
    ranks(3).run(world(|comm| {
        let count = rounds(comm, 3);
        on(&Kind::ALL.repeat(2), comm, 800, |bed| {
            let place = bed.place(0, 0, 100, F64);
            bed.phase(|| (0..count).for_each(|_| bed.update(&[1.0_f64; 100], place, Op::Sum)));
            let total = if comm.rank() == 0 { 3 * count } else { 0 };
            assert_eq!(bed.own::<f64>(0, 100), [total as f64; 100]);
        });
    }));
}

#[test]
fn racing_swaps_of_every_width_have_one_winner() {
    ranks(3).run(world(|comm| {
        on(Kind::ALL, comm, 16 * INTEGERS.len(), |bed| {
            let own = comm.rank() as u128 + 1;
            let swap = |(index, &element)| bed.swap(1, 16 * index, element, 0, own) as u64;
            let seen = bed.phase(|| Vec::from_iter(INTEGERS.iter().enumerate().map(swap)));
            let seen = gather(comm, &seen);
            for (index, element) in INTEGERS.iter().enumerate() {
                let olds = [0, 1, 2].map(|rank| seen[rank * INTEGERS.len() + index]);
                let winner = olds.iter().position(|&old| old == 0).unwrap() as u64 + 1;
                assert_eq!(
                    olds.iter().filter(|&&old| old == winner).count(),
                    2,
                    "{element:?}: {olds:?}"
                );
            }
        });
    }));
}

#[test]
fn threads_that_add_and_subtract_everywhere_leave_zero() {
    ranks(4).run(world(|comm| {
        on(Kind::sample(), comm, 8, |bed| {
            bed.phase(|| {
                harness::threads(3, |thread| {
                    for target in (thread..).take(rounds(comm, 6)).map(|turn| turn % 4) {
                        for operand in [1, u64::MAX] {
                            assert!(
                                bed.fetch(target, 0, Element::U64, operand.into(), Op::Sum) <= 12
                            );
                            bed.flush(target).unwrap();
                        }
                    }
                });
            });
            assert_eq!(bed.own::<u64>(0, 1), [0]);
        });
    }));
}

//! Datatypes on the origin's, the target's and the result's side.

use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::{Kernel, Op};
use farside_model::Model;
use farside_rma::Buffer;

use crate::bed::{BYTE, Bed, F64, I32, Kind, next, on, rounds, sink, source, world};
use crate::harness::{self, assert_same_bytes, pattern, ranks};

/// Room for the items of two random datatypes' transfer.
const ROOM: usize = 256 << 10;

/// Random items, in a buffer of their own.
struct Items {
    model: Model,
    count: usize,
    bytes: Vec<u8>,
}

impl Items {
    /// At least `len` bytes of data, if they fit the room.
    fn new(model: Model, len: usize, seed: u64) -> Option<Self> {
        let count = len.div_ceil(model.datatype.size().max(1));
        let fits = model.datatype.size() != 0 && count * model.extent().unsigned_abs() < ROOM / 2;
        fits.then(|| Self { bytes: model.random_buffer(count, seed), model, count })
    }

    fn buffer(&mut self) -> Buffer<'_> {
        let base = self.bytes.as_mut_ptr().wrapping_add(self.model.base(self.count));
        Buffer { base, count: self.count, datatype: &self.model.datatype }
    }

    fn packed(&self) -> Vec<u8> {
        self.model.pack(&self.bytes, self.count)
    }

    /// The buffer as it would be with `packed` in its first items.
    fn with(&self, packed: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        self.model.unpack(&mut bytes, self.count, packed);
        bytes
    }

    /// Copies the whole buffer to the window, and returns the items' place there.
    fn upload(&self, bed: &Bed, shift: usize) -> farside_rma::Place<'_> {
        let peer = next(bed.comm);
        bed.write(peer, shift, &self.bytes);
        bed.flush(peer).unwrap();
        bed.place(peer, shift + self.model.base(self.count), self.count, &self.model.datatype)
    }

    fn download(&self, bed: &Bed, shift: usize) -> Vec<u8> {
        bed.flush(next(bed.comm)).unwrap();
        bed.read(next(bed.comm), shift, self.bytes.len())
    }
}

/// Runs `case` on seeds that differ from rank to rank, and checks that most of them were of use.
fn for_random_cases(case: impl Fn(&Bed, u64) -> Option<()>) {
    ranks(3).run(world(|comm| {
        let count = rounds(comm, 4).min(20);
        on(Kind::sample(), comm, ROOM, |bed| {
            let first = (harness::seed() * 3 + comm.rank() as u64) * 10_000;
            let seeds = (first..).step_by(10).take(4 * count);
            let done = bed.phase(|| seeds.filter_map(|seed| case(bed, seed)).take(count).count());
            assert_eq!(done, count);
        });
    }));
}

#[test]
fn random_datatypes_put_and_get_as_the_model_does() {
    for_random_cases(|bed, seed| {
        let mut origin = Items::new(Model::random(seed), 1 + seed as usize * 37 % 900, seed)?;
        let data = origin.packed();
        let target = Items::new(Model::writable(seed + 1, None), data.len(), seed + 1)?;
        let held = target.count * target.model.datatype.size();
        let mut result = Items::new(Model::writable(seed + 2, None), held, seed + 2)?;
        let what = [&origin, &target, &result].map(|it| it.model.recipe.clone()).join(" to ");

        let (place, after) = (target.upload(bed, 3), target.with(&data));
        let fetched = result.with(&target.model.pack(&after, target.count));
        // SAFETY: the buffers hold their items, and outlive the flushes.
        unsafe { bed.put(origin.buffer(), place) }.unwrap();
        assert_same_bytes(&target.download(bed, 3), &after, &what);
        // SAFETY: as above.
        unsafe { bed.get(result.buffer(), place) }.unwrap();
        bed.settle(place.rank);
        assert_same_bytes(&result.bytes, &fetched, &what);
        Some(())
    });
}

#[test]
fn random_datatypes_accumulate_as_the_model_does() {
    for_random_cases(|bed, seed| {
        let elements = [Element::U64, Element::I16, Element::U32, Element::U8, Element::I128];
        let element = elements[seed as usize / 10 % elements.len()];
        let items =
            |side, len| Items::new(Model::writable(seed + side, Some(element)), len, seed + side);
        let mut origin = items(0, 1 + seed as usize * 37 % 300)?;
        let operands = origin.packed();
        let target = items(1, operands.len())?;
        let (old, shift) = (target.packed(), seed as usize / 10 % 2);
        let mut result = items(2, old.len())?;
        let what = [&origin, &target, &result].map(|it| it.model.recipe.clone()).join(" to ");

        let (place, fetched, mut sums) = (target.upload(bed, shift), result.with(&old), old);
        let (sum, count) =
            (Kernel::find(Op::Sum, element).unwrap(), operands.len() / element.width());
        // SAFETY: the buffers hold their items, and outlive the flush.
        unsafe {
            bed.get_accumulate(origin.buffer(), result.buffer(), place, Op::Sum).unwrap();
            bed.accumulate(origin.buffer(), place, Op::Sum).unwrap();
            (0..2).for_each(|_| sum.apply(sums.as_mut_ptr(), operands.as_ptr(), count));
        }
        assert_same_bytes(&target.download(bed, shift), &target.with(&sums), &what);
        assert_same_bytes(&result.bytes, &fetched, &what);
        Some(())
    });
}

#[test]
fn types_of_one_element_and_strided_results_are_honoured() {
    ranks(2).run(world(|comm| {
        let peer = next(comm);
        on(Kind::ALL, comm, 32, |bed| {
            bed.set_own(8, &[1.5]);
            bed.set_own(16, &[7, 8]);
            let second = Datatype::hindexed([(1, 4)], I32).unwrap();
            let one = Datatype::contiguous(1, F64).unwrap();
            let (every_other, mut result) = (Datatype::vector(2, 1, 2, I32).unwrap(), [-1; 3]);
            let nothing = Buffer { base: std::ptr::null_mut(), count: 0, datatype: BYTE };
            // SAFETY: the buffers hold their items, and the result outlives the epoch.
            bed.phase(|| unsafe {
                bed.accumulate(
                    source(&[5, 6], 1, &second),
                    bed.place(peer, 0, 1, I32),
                    Op::Replace,
                )
                .unwrap();
                bed.accumulate(source(&[2.0], 1, &one), bed.place(peer, 8, 1, &one), Op::Sum)
                    .unwrap();
                let result = sink(&mut result, 1, &every_other);
                bed.get_accumulate(nothing, result, bed.place(peer, 16, 2, I32), Op::NoOp).unwrap();
            });
            assert_eq!((bed.own(0, 2), bed.own(8, 1), result), (vec![6, 0], vec![3.5], [7, -1, 8]));
        });
    }));
}

#[test]
fn gap_free_types_keep_their_true_lower_bound_on_every_path() {
    ranks(2).run(world(|comm| {
        let peer = next(comm);
        on(Kind::sample(), comm, 8 * 9000, |bed| {
            for count in [1, 3, 8000] {
                let values = Vec::from_iter((1..=count).map(|value| value as f64));
                let (mut old, mut got) = (vec![0.0; count + 2], vec![0.0; count + 2]);
                let address = values.as_ptr().expose_provenance() as isize;
                let absolute = Datatype::hindexed([(count, address)], F64).unwrap();
                let from_bottom =
                    Buffer { base: std::ptr::null_mut(), count: 1, datatype: &absolute };
                let shifted = Datatype::indexed_block(count, &[1], F64).unwrap();
                let place = bed.place(peer, 0, 1, &shifted);
                // SAFETY: the buffers hold their items, and outlive the epoch.
                bed.phase(|| unsafe {
                    bed.put(from_bottom, place).and_then(|()| bed.flush(peer)).unwrap();
                    bed.accumulate(from_bottom, place, Op::Sum).unwrap();
                    bed.get_accumulate(from_bottom, sink(&mut old, 1, &shifted), place, Op::Sum)
                        .unwrap();
                    bed.flush(peer)
                        .and_then(|()| bed.get(sink(&mut got, 1, &shifted), place))
                        .unwrap();
                });
                let times = |factor: f64| {
                    Vec::from_iter(
                        [0.0].into_iter().chain(values.iter().map(|it| it * factor)).chain([0.0]),
                    )
                };
                assert!(old == times(2.0) && got == times(3.0), "{count} doubles");
                assert!(bed.own::<f64>(0, count + 2) == times(3.0), "{count} doubles");
            }
        });
    }));
}

#[test]
fn blocks_that_touch_on_one_side_only_all_arrive() {
    ranks(2).run(world(|comm| {
        on(Kind::ALL, comm, 8 * 40, |bed| {
            let values = Vec::from_iter((0..41).map(f64::from));
            let apart = Datatype::indexed([(20, 0), (20, 21)], F64).unwrap();
            let touching = Datatype::indexed([(20, 0), (20, 20)], F64).unwrap();
            bed.phase(|| {
                // SAFETY: the values outlive `settle`.
                unsafe {
                    bed.put(source(&values, 1, &apart), bed.place(next(comm), 0, 1, &touching))
                }
                .unwrap();
                bed.settle(next(comm));
            });
            assert_eq!(bed.own::<f64>(0, 40), [&values[..20], &values[21..]].concat());
        });
    }));
}

#[test]
fn irregular_types_of_any_number_of_blocks_accumulate() {
    let most = if harness::is_full_matrix() { 131_072 } else { 4096 };
    ranks(2).run(world(|comm| {
        let most = if harness::is_simulated() { 512 } else { most };
        on(Kind::sample(), comm, 4 * 4 * most, |bed| {
            let operands = Vec::from_iter(1..=2 * most as i32);
            let mut expected = vec![0; 4 * most];
            for count in [256, 512, 4096, 131_072].into_iter().filter(|&count| count <= most) {
                let dice = pattern(count, count).into_iter().map(usize::from).enumerate();
                let blocks =
                    Vec::from_iter(dice.map(|(at, die)| (1 + die % 2, 4 * at + die / 2 % 2)));
                let indexed =
                    Datatype::indexed(blocks.iter().map(|&(len, at)| (len, at as isize)), I32)
                        .unwrap();
                bed.phase(|| {
                    if comm.rank() == 0 {
                        bed.update(&operands, bed.place(1, 0, 1, &indexed), Op::Sum);
                    }
                });
                let indices = blocks.iter().flat_map(|&(len, at)| at..at + len);
                indices.zip(&operands).for_each(|(at, operand)| expected[at] += operand);
                assert!(
                    comm.rank() == 0 || bed.own::<i32>(0, 4 * most) == expected,
                    "{count} blocks"
                );
            }
        });
    }));
}

#[test]
fn large_strided_transfers_cross_every_chunk() {
    const LEN: usize = 600_000;
    ranks(2).run(world(|comm| {
        on(Kind::sample(), comm, 2 * LEN, |bed| {
            for block in [40, 1000, 50_000].into_iter().filter(|_| comm.rank() == 0) {
                let strided =
                    Datatype::vector(LEN / block, block, 2 * block as isize, BYTE).unwrap();
                let (data, mut fetched) = (pattern(block, 2 * LEN), vec![0_u8; 2 * LEN]);
                let place = bed.place(1, 0, 1, &strided);
                // SAFETY: the buffers hold their items, and outlive the epoch.
                bed.locked(1, farside_rma::LockKind::Exclusive, || unsafe {
                    bed.put(source(&data, 1, &strided), place).and_then(|()| bed.flush(1)).unwrap();
                    bed.get(sink(&mut fetched, 1, &strided), place).unwrap();
                });
                let mut expected = data;
                expected.chunks_mut(2 * block).for_each(|pair| pair[block..].fill(0));
                assert_same_bytes(&fetched, &expected, format_args!("blocks of {block}"));
            }
        });
    }));
}

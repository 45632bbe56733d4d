use farside::{ErrorClass, GlobalArray, Layout, Op, Result};
use farside_sim::{self as sim, Device, Simulation};

use crate::{harness, run};

const LAYOUTS: [Layout; 3] = [Layout::Block, Layout::Cyclic, Layout::BlockCyclic(3)];

fn contents(array: &GlobalArray<u64>) -> Result<Vec<u64>> {
    let mut all = vec![0; array.len()];
    array.get(0, &mut all).map(|()| all)
}

#[test]
fn random_calls_agree_with_a_vector() {
    const SHAPE: [usize; 2] = [13, 5];
    run(harness::ranks(3).also_over_ofi(), |world| {
        // Every rank draws the same calls and keeps the model; they take turns at making them.
        let mut random = fastrand::Rng::with_seed(1);
        for layout in LAYOUTS {
            let array = GlobalArray::<u64>::with_shape(world, SHAPE, layout)?;
            let mut model = vec![0u64; array.len()];
            for call in 0..18 {
                let mut range = |limit| {
                    let start = random.usize(0..=limit);
                    start..random.usize(start..=limit)
                };
                let (slice, rows, columns) = (range(model.len()), range(SHAPE[0]), range(SHAPE[1]));
                let in_row = |row| columns.clone().map(move |column| row * SHAPE[1] + column);
                let indices: Vec<usize> = match call % 3 {
                    0 => slice.clone().collect(),
                    1 => rows.clone().flat_map(in_row).collect(),
                    _ => (0..40).map(|_| random.usize(..model.len())).collect(),
                };
                let values = Vec::from_iter(indices.iter().map(|_| random.u64(..1000)));
                let adds = call / 3 % 2 == 1;
                for (&index, value) in indices.iter().zip(&values) {
                    model[index] = value + if adds { model[index] } else { 0 };
                }

                if world.rank() == call / 6 {
                    let (rows, columns) = (rows.clone(), columns.clone());
                    match (call % 3, adds) {
                        (0, false) => array.put(slice.start, &values),
                        (0, true) => array.accumulate(slice.start, &values, Op::Sum),
                        (1, false) => array.put_patch(rows, columns, &values),
                        (1, true) => array.accumulate_patch(rows, columns, &values, Op::Sum),
                        (_, false) => array.scatter(&indices, &values),
                        (_, true) => array.scatter_add(&indices, &values),
                    }?;
                }
                array.barrier()?;

                let mut read = vec![0; indices.len()];
                match call % 3 {
                    0 => array.get(slice.start, &mut read),
                    1 => array.get_patch(rows, columns, &mut read),
                    _ => array.gather(&indices, &mut read),
                }?;
                assert!(read.iter().eq(indices.iter().map(|&it| &model[it])), "{layout:?}, {call}");
                assert_eq!(contents(&array)?, model, "{layout:?}, call {call}");
                array.barrier()?;
            }
        }
        Ok(())
    });
}

#[test]
fn each_element_has_the_owner_that_its_layout_says() {
    run(harness::ranks(3).only_real(), |world| {
        let owners = [[0, 0, 0, 1, 1, 1, 2], [0, 1, 2, 0, 1, 2, 0], [0, 0, 1, 1, 2, 2, 0]];
        let layouts = [Layout::Block, Layout::Cyclic, Layout::BlockCyclic(2)];
        for (layout, owners) in layouts.into_iter().zip(owners) {
            let array = GlobalArray::<u8>::new(world, 7, layout)?;
            assert_eq!((0..7).map(|index| array.owner(index)).collect::<Result<Vec<_>>>()?, owners);
            let own = (0..7).filter(|&index| owners[index] == world.rank());
            assert!(array.local_ranges().flatten().eq(own), "{layout:?}");
        }
        let empty = GlobalArray::<u8>::new(world, 0, Layout::Block)?;
        assert_eq!(empty.local_ranges().count(), 0);
        empty.get(0, &mut [])
    });
}

#[test]
fn batches_slices_and_single_atomics_race_without_loss() {
    const LEN: usize = 50;
    const ROUNDS: u64 = 6;
    run(harness::ranks(4), |world| {
        let array = GlobalArray::<u64>::new(world, LEN, Layout::Cyclic)?;
        let shuffled = Vec::from_iter((0..2 * LEN).map(|index| index * 7 % LEN));
        for _ in 0..ROUNDS {
            array.scatter_add(&shuffled, &[1; 2 * LEN])?;
            array.accumulate(0, &[1; LEN], Op::Sum)?;
            array.fetch_and_op(0, 1, Op::Sum)?;
            let mut seen = 0;
            while let found = array.compare_and_swap(1, seen, seen + 1)?
                && found != seen
            {
                seen = found;
            }
        }
        array.barrier()?;
        let expected = (0..LEN).map(|index| 4 * ROUNDS * if index < 2 { 4 } else { 3 });
        assert_eq!(contents(&array)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn a_bad_call_changes_nothing() {
    run(harness::ranks(2).only_real(), |world| {
        let array = GlobalArray::<u64>::with_shape(world, [4, 3], Layout::Block)?;
        let class = |result: Result<()>| result.unwrap_err().class();
        assert_eq!(class(array.put(10, &[1; 3])), ErrorClass::RmaRange);
        assert_eq!(class(array.put(usize::MAX, &[1; 2])), ErrorClass::RmaRange);
        assert_eq!(class(array.scatter(&[0, usize::MAX], &[1; 2])), ErrorClass::RmaRange);
        assert_eq!(class(array.scatter_add(&[0, 12], &[1; 2])), ErrorClass::RmaRange);
        assert_eq!(class(array.scatter_add(&[0, 1], &[1])), ErrorClass::Count);
        assert_eq!(class(array.put_patch(0..1, 2..4, &[1; 2])), ErrorClass::RmaRange);
        assert_eq!(class(array.put_patch(0..2, 0..2, &[1; 3])), ErrorClass::Count);
        array.barrier()?;
        assert_eq!(contents(&array)?, [0; 12]);

        let unlike = GlobalArray::<u64>::new(world, 10, LAYOUTS[world.rank()]);
        assert_eq!(class(unlike.map(drop)), ErrorClass::Arg);
        Ok(())
    });
}

#[test]
fn a_batch_takes_a_tenth_of_the_round_trips_of_single_updates() {
    const UPDATES: usize = 600;
    for device in Device::ALL {
        Simulation::new(device, 2, 1).run(|job, network| {
            farside::run_on(job, network, |world| {
                let array = GlobalArray::<u64>::new(world, 1 << 14, Layout::Block)?;
                if world.rank() == 0 {
                    let indices = Vec::from_iter((0..UPDATES).map(|it| (1 << 13) + it * it % 8191));
                    let before = sim::counts(0).round_trips;
                    array.scatter_add(&indices, &[1; UPDATES])?;
                    array.flush()?;
                    let trips = sim::counts(0).round_trips - before;
                    assert!(trips <= UPDATES as u64 / 10, "{trips} round trips");
                }
                array.barrier()
            })
            .unwrap();
        });
    }
}

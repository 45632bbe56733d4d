//! Batches that are long enough to take their stripes' locks, and those that fetch.

use farside::{Communicator, ErrorClass, GlobalArray, Layout, Number, Op, Result};

use crate::{harness, run};

fn contents<T: Number>(array: &GlobalArray<T>) -> Result<Vec<T>> {
    let mut all = vec![T::zeroed(); array.len()];
    array.get(0, &mut all).map(|()| all)
}

/// The last rank makes each kind of batch, which must do what a loop does to a vector.
fn agrees_with_a_loop<T>(world: &Communicator, count: usize, number: fn(u8) -> T) -> Result<()>
where
    T: Number + PartialOrd + std::fmt::Debug + std::ops::Add<Output = T>,
{
    const LEN: usize = 3000;
    let array = GlobalArray::<T>::new(world, LEN, Layout::BlockCyclic(7))?;
    let (mut model, mut random) = (vec![number(0); LEN], fastrand::Rng::with_seed(count as u64));
    let mut draw = || -> (Vec<_>, Vec<_>) {
        (0..count).map(|_| (random.usize(..LEN.min(count)), number(random.u8(..4)))).unzip()
    };
    if world.rank() == world.size() - 1 {
        let (indices, values) = draw();
        array.scatter(&indices, &values)?;
        indices.iter().zip(values).for_each(|(&index, value)| model[index] = value);

        let (indices, values) = draw();
        array.scatter_add(&indices, &values)?;
        indices.iter().zip(values).for_each(|(&index, value)| model[index] = model[index] + value);

        let (indices, values) = draw();
        let updates = || indices.iter().copied().zip(values.iter().copied());
        for ((index, value), former) in updates().zip(array.fetch_and_op_each(updates(), Op::Max)?)
        {
            assert_eq!(former, model[index]);
            model[index] = if value > former { value } else { former };
        }

        let (indices, mut values) = draw();
        array.gather(&indices, &mut values)?;
        assert!(values.into_iter().eq(indices.iter().map(|&index| model[index])));
        assert_eq!(contents(&array)?, model);
    }
    array.barrier()
}

#[test]
fn a_batch_does_what_a_loop_does_at_any_width_and_length() {
    run(harness::ranks(3).also_over_ofi(), |world| {
        for count in [0, 5, 9000] {
            agrees_with_a_loop(world, count, u8::from)?;
            agrees_with_a_loop(world, count, i16::from)?;
            agrees_with_a_loop(world, count, f32::from)?;
            agrees_with_a_loop(world, count, u64::from)?;
            agrees_with_a_loop(world, count, i128::from)?;
        }
        Ok(())
    });
}

#[test]
fn elements_of_any_size_are_gathered_and_scattered() {
    fn check<const N: usize>(world: &Communicator) -> Result<()> {
        let array = GlobalArray::<[u8; N]>::new(world, 10, Layout::Cyclic)?;
        if world.rank() == 0 {
            array.scatter(&[9, 2, 9, 5], &[[1; N], [2; N], [3; N], [4; N]])?;
        }
        array.barrier()?;
        let mut found = [[7; N]; 5];
        array.gather(&[5, 9, 0, 2, 9], &mut found)?;
        assert_eq!(found, [4, 3, 0, 2, 3].map(|byte| [byte; N]));
        Ok(())
    }
    run(harness::ranks(2), |world| {
        check::<3>(world).and(check::<1024>(world)).and(check::<5000>(world))
    });
}

#[test]
fn long_batches_race_single_atomics_without_loss() {
    const LEN: usize = 64;
    run(harness::ranks(4).also_over_ofi(), |world| {
        let rounds = if harness::is_simulated() { 3 } else { 40 };
        let array = GlobalArray::<u64>::new(world, LEN, Layout::Block)?;
        let singles = if harness::is_simulated() { LEN } else { 12 * LEN };
        for round in 0..rounds {
            if (round + world.rank()) % 2 == 0 {
                array.accumulate_each((0..32 * LEN).map(|it| (it % LEN, 1)), Op::Sum)?;
            } else {
                (0..singles).try_for_each(|it| array.accumulate(it % LEN, &[1], Op::Sum))?;
            }
        }
        array.barrier()?;
        assert_eq!(contents(&array)?, [(2 * rounds * (32 + singles / LEN)) as u64; LEN]);
        Ok(())
    });
}

#[test]
fn of_racing_swaps_exactly_one_wins_each_element() {
    const LEN: usize = 2000;
    run(harness::ranks(3).also_over_ofi(), |world| {
        let (array, own) =
            (GlobalArray::<usize>::new(world, LEN, Layout::Cyclic)?, world.rank() + 1);
        let former = array.compare_and_swap_each((0..LEN).map(|index| (index, 0, own)))?;
        array.barrier()?;
        for (former, winner) in former.into_iter().zip(contents(&array)?) {
            assert!(winner != 0 && former == if winner == own { 0 } else { winner });
        }
        let outside = array.fetch_and_op_each([(0, 1), (LEN, 1)], Op::Sum);
        assert_eq!(outside.unwrap_err().class(), ErrorClass::RmaRange);
        Ok(())
    });
}

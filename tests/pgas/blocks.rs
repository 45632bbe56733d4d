//! Cartesian grids and block arrays.

use std::array;
use std::ops::Range;

use farside::{BlockArray, Communicator, ErrorClass, Op, Result};

use crate::{harness, run};

/// The indices of a box, in row-major order.
fn indices<const N: usize>(patch: &[Range<usize>; N]) -> impl Iterator<Item = [usize; N]> {
    let stride = |axis: usize| patch[axis..].iter().map(Range::len).product::<usize>();
    (0..stride(0)).map(move |at| {
        array::from_fn(|axis| patch[axis].start + at / stride(axis + 1) % patch[axis].len())
    })
}

fn value<const N: usize>(index: [usize; N]) -> usize {
    index.into_iter().fold(1, |value, at| 100 * value + at)
}

#[test]
fn a_grid_knows_its_neighbours_rows_and_columns() {
    run(harness::ranks(6).only_simulated(), |world| {
        let grid = world.cartesian([0, 0], [true, false])?;
        let [row, column] = [world.rank() / 2, world.rank() % 2];
        assert_eq!((grid.shape(), grid.coords()), ([3, 2], [row, column]));
        assert_eq!(grid.neighbour(0, -4), Some((row + 2) % 3 * 2 + column));
        assert_eq!(grid.neighbour(1, 1), (column == 0).then_some(world.rank() + 1));
        assert_eq!((grid.rank_at([0, 2]), grid.coords_of(6)), (None, None));

        let (same_column, mut sum) = (grid.along([0])?, [world.rank()]);
        same_column.all_reduce(&mut sum, Op::Sum)?;
        assert_eq!(
            (same_column.rank(), same_column.periodic(), sum),
            (row, [true], [6 + 3 * column])
        );
        assert_eq!(grid.along([1, 0])?.coords(), [column, row]);

        let class = |result: Result<()>| result.unwrap_err().class();
        assert_eq!(class(world.cartesian([4, 0], [false; 2]).map(drop)), ErrorClass::Dims);
        assert_eq!(class(world.cartesian([0], [row == 0]).map(drop)), ErrorClass::Dims);
        assert_eq!(class(grid.along([1, 1]).map(drop)), ErrorClass::Dims);
        Ok(())
    });
}

fn check_ghosts<const N: usize>(
    world: &Communicator,
    shape: [usize; N],
    ghosts: [usize; N],
    periodic: [bool; N],
) -> Result<()> {
    const BOUNDARY: usize = 7;
    let mut field = BlockArray::new(&world.cartesian([0; N], periodic)?, shape, ghosts)?;
    let owned = field.owned();
    for round in 0..2 {
        let mut block = field.local_mut()?;
        block.as_mut_slice().fill(BOUNDARY + world.rank());
        block.fill_with(|index| value(index) + round);
        drop(block);
        field.update_ghosts()?;
        let block = field.local()?;
        for at in indices(&block.shape().map(|len| 0..len)) {
            let global: [isize; N] = array::from_fn(|axis| {
                (owned[axis].start + at[axis]) as isize - ghosts[axis] as isize
            });
            let wrapped =
                array::from_fn(|axis| global[axis].rem_euclid(shape[axis] as isize) as usize);
            let exists =
                (0..N).all(|axis| periodic[axis] || wrapped[axis] as isize == global[axis]);
            let expected =
                if exists { value::<N>(wrapped) + round } else { BOUNDARY + world.rank() };
            assert_eq!(block[at], expected, "{shape:?} at {global:?}");
        }
    }
    Ok(())
}

#[test]
fn ghost_cells_get_their_elements_corners_included() {
    let body = |world: &Communicator| {
        check_ghosts(world, [13], [2], [true])?;
        check_ghosts(world, [7, 5], [1, 2], [false, true])?;
        check_ghosts(world, [7, 1], [1, 0], [true, true])?;
        check_ghosts(world, [6, 5, 3], [2, 1, 1], [true, false, true])?;
        check_ghosts(world, [4, 3, 2, 2], [1; 4], [false, true, false, true])
    };
    run(harness::ranks(1).only_real(), body);
    run(harness::ranks(4).also_over_ofi(), body);
    run(harness::ranks(6).only_simulated(), body);
}

#[test]
fn random_patches_agree_with_a_vector() {
    run(harness::ranks(4).also_over_ofi(), |world| {
        let (grid, mut random) =
            (world.cartesian([0; 3], [false; 3])?, fastrand::Rng::with_seed(1));
        // In the second, two ranks hold nothing.
        for (shape, ghosts) in [([5, 6, 3], [1, 2, 1]), ([1, 4, 2], [0; 3])] {
            let mut array = BlockArray::<usize, 3>::new(&grid, shape, ghosts)?;
            let flat = |[x, y, z]: [usize; 3]| (x * shape[1] + y) * shape[2] + z;
            let mut model = vec![0; shape.iter().product()];
            for call in 0..12 {
                let patch = shape.map(|len| {
                    let start = random.usize(..len);
                    start..random.usize(start + usize::from(call != 0)..=len)
                });
                let values = Vec::from_iter(indices(&patch).map(|_| random.usize(..1000)));
                let adds = call % 3 != 0;
                for (at, value) in indices(&patch).map(flat).zip(&values) {
                    model[at] = if adds { model[at] + world.size() * value } else { *value };
                }
                if adds {
                    array.accumulate_patch(patch.clone(), &values, Op::Sum)?;
                } else if world.rank() == call % 4 {
                    array.put_patch(patch.clone(), &values)?;
                }
                world.barrier()?;
                let mut read = vec![0; values.len()];
                array.get_patch(patch.clone(), &mut read)?;
                assert!(
                    read.into_iter().eq(indices(&patch).map(|at| model[flat(at)])),
                    "{patch:?}"
                );
                world.barrier()?;
            }
            for index in indices(&array.owned()) {
                assert_eq!(array.owner(index)?, world.rank());
            }
            let expected = Vec::from_iter(indices(&array.owned()).map(|at| (at, model[flat(at)])));
            assert!(array.local()?.owned().eq(expected));
        }
        Ok(())
    });
}

#[test]
#[expect(clippy::single_range_in_vec_init, reason = "a patch has one range for each axis")]
fn a_lent_block_keeps_writers_out_but_not_readers() {
    run(harness::ranks(2), |world| {
        let mut array = BlockArray::<u8, 1>::new(&world.cartesian([0], [false])?, [2], [0])?;
        if world.rank() == 1 {
            world.barrier()?;
            array.get_patch([0..1], &mut [9])?;
            world.barrier()?;
            array.put_patch([0..1], &[1])?;
        } else {
            let block = array.local()?;
            world.barrier().and(world.barrier())?;
            harness::sleep(std::time::Duration::from_millis(30));
            assert_eq!(block[[0]], 0);
        }
        world.barrier()?;
        assert_eq!(array.local()?[[0]], [1, 0][world.rank()]);
        Ok(())
    });
}

#[test]
fn bad_arguments_are_errors() {
    run(harness::ranks(2).only_real(), |world| {
        let grid = world.cartesian([0, 0], [false; 2])?;
        let class = |result: Result<()>| result.unwrap_err().class();
        let new = |shape, ghosts| BlockArray::<u8, 2>::new(&grid, shape, ghosts);
        assert_eq!(class(new([3, 3], [2, 0]).map(drop)), ErrorClass::Dims);
        assert_eq!(class(new([4, 3 + world.rank()], [0; 2]).map(drop)), ErrorClass::Arg);
        assert_eq!(class(new([usize::MAX; 2], [1; 2]).map(drop)), ErrorClass::NoMem);
        let array = new([4, 3], [1; 2])?;
        assert_eq!(class(array.put_patch([3..5, 0..1], &[1; 2])), ErrorClass::RmaRange);
        assert_eq!(class(array.put_patch([0..2, 0..2], &[1; 3])), ErrorClass::Count);
        assert_eq!(class(array.owner([0, 3]).map(drop)), ErrorClass::RmaRange);
        Ok(())
    });
}

//! A blocked matrix multiply, balanced by a shared task counter.
//!
//! A task multiplies one tile of A by one of B and adds the product into C. Ranks draw tasks from
//! one counter until none is left, so a faster rank does more of them.

#![forbid(unsafe_code)]

use std::ops::Range;

use farside::{Communicator, GlobalArray, Layout, Op};

const TILE: usize = 32;
const TILES: usize = 4;
const N: usize = TILE * TILES;

fn main() -> farside::Result<()> {
    farside::run(|world| {
        let (a, b, c) =
            (matrix(world, entry_of_a)?, matrix(world, entry_of_b)?, matrix(world, |_, _| 0.0)?);
        let next_task = GlobalArray::<usize>::new(world, 1, Layout::Block)?;

        let (mut left, mut right) = (vec![0.0; TILE * TILE], vec![0.0; TILE * TILE]);
        while let task = next_task.fetch_and_op(0, 1, Op::Sum)?
            && task < TILES.pow(3)
        {
            let (row, column, inner) = (task / TILES / TILES, task / TILES % TILES, task % TILES);
            a.get_patch(tile(row), tile(inner), &mut left)?;
            b.get_patch(tile(inner), tile(column), &mut right)?;
            c.accumulate_patch(tile(row), tile(column), &multiply(&left, &right), Op::Sum)?;
        }
        c.barrier()?;

        // The entries are small whole numbers, so the sums are exact in any order.
        for index in c.local_ranges().flatten() {
            let (i, j) = (index / N, index % N);
            let expected: f64 = (0..N).map(|k| entry_of_a(i, k) * entry_of_b(k, j)).sum();
            assert_eq!(c.fetch(index)?, expected, "row {i}, column {j}");
        }

        world.barrier()?;
        if world.rank() == 0 {
            println!("{} ranks multiplied {N} by {N} entries, and all are right", world.size());
        }
        Ok(())
    })
}

fn entry_of_a(row: usize, column: usize) -> f64 {
    ((row + 3 * column) % 7) as f64
}

fn entry_of_b(row: usize, column: usize) -> f64 {
    ((5 * row + column) % 11) as f64
}

fn matrix(
    comm: &Communicator,
    entry: fn(usize, usize) -> f64,
) -> farside::Result<GlobalArray<f64>> {
    let matrix = GlobalArray::with_shape(comm, [N, N], Layout::BlockCyclic(TILE))?;
    for own in matrix.local_ranges() {
        matrix.put(own.start, &Vec::from_iter(own.map(|index| entry(index / N, index % N))))?;
    }
    matrix.barrier()?;
    Ok(matrix)
}

fn tile(index: usize) -> Range<usize> {
    index * TILE..(index + 1) * TILE
}

fn multiply(left: &[f64], right: &[f64]) -> Vec<f64> {
    let mut product = vec![0.0; TILE * TILE];
    for (sums, factors) in product.chunks_mut(TILE).zip(left.chunks(TILE)) {
        for (factor, row) in factors.iter().zip(right.chunks(TILE)) {
            sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += factor * entry);
        }
    }
    product
}

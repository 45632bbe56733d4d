//! Random access: updates to random elements of a table that spans all ranks.
//!
//! Each rank sends its updates in batches, and the array groups a batch by owner. An exclusive or
//! undoes itself, so repeating the updates must restore the table. The repeat sends and flushes
//! them one at a time, which shows what batching is worth.

#![forbid(unsafe_code)]

use std::time::Instant;

use farside::{GlobalArray, Layout, Op};

const WORDS_PER_RANK: usize = 1 << 16;
const UPDATES_PER_RANK: usize = 1 << 15;
const BATCH: usize = 4096;

fn main() -> farside::Result<()> {
    farside::run(|world| {
        let table = GlobalArray::<u64>::new(world, WORDS_PER_RANK * world.size(), Layout::Block)?;
        let values = Vec::from_iter(random(world.rank()).take(UPDATES_PER_RANK));
        let indices = Vec::from_iter(values.iter().map(|&it| (it >> 32) as usize % table.len()));

        let batched = rate(&table, || {
            let mut batches = indices.chunks(BATCH).zip(values.chunks(BATCH));
            batches.try_for_each(|(indices, values)| {
                table.scatter_accumulate(indices, values, Op::Xor)
            })
        })?;
        assert_ne!(changed_here(&table)?, 0);

        let singly = rate(&table, || {
            indices.iter().zip(&values).try_for_each(|(&index, &value)| {
                table.accumulate(index, &[value], Op::Xor)?;
                table.flush()
            })
        })?;
        assert_eq!(changed_here(&table)?, 0);

        world.barrier()?;
        if world.rank() == 0 {
            println!(
                "each rank made {batched:.3} million updates a second in batches and {singly:.3} \
                 singly, and all are right"
            );
        }
        Ok(())
    })
}

/// Millions of updates a second and rank, until all ranks' updates have landed.
fn rate(
    table: &GlobalArray<u64>,
    update: impl FnOnce() -> farside::Result<()>,
) -> farside::Result<f64> {
    table.barrier()?;
    let start = Instant::now();
    update()?;
    table.barrier()?;
    Ok(UPDATES_PER_RANK as f64 / start.elapsed().as_secs_f64() / 1e6)
}

/// How many of this rank's words are not zero.
fn changed_here(table: &GlobalArray<u64>) -> farside::Result<usize> {
    let mut words = vec![0; WORDS_PER_RANK];
    table.local_ranges().try_for_each(|own| table.get(own.start, &mut words))?;
    Ok(words.iter().filter(|&&word| word != 0).count())
}

fn random(seed: usize) -> impl Iterator<Item = u64> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    // Far apart, so that no rank repeats, and so undoes, the updates of another.
    std::iter::successors(Some((seed as u64) << 40), step).skip(2)
}

//! Counting the k-mers, or runs of `K` bases, in reads of a genome: `kmers [READS]`.
//!
//! Each k-mer has an owner, which counts it in an ordinary hash map. The exchange takes it there.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::time::Instant;

use farside::Op;

const K: usize = 21;
const GENOME: u64 = 50_000;
const READ: u64 = 100;

fn main() -> farside::Result<()> {
    let reads = std::env::args().nth(1).map_or(2000, |it| it.parse().expect("a whole number"));

    farside::launch(4, |world| {
        let owner = |kmer: u64| scramble(kmer) as usize % world.size();
        let mut own_kmers = (world.rank()..reads).step_by(world.size()).flat_map(kmers_of);

        let (mut counts, start) = (HashMap::new(), Instant::now());
        world.exchange(
            |_, kmer: u64| *counts.entry(kmer).or_insert(0) += 1,
            |out| own_kmers.try_for_each(|kmer| out.push(owner(kmer), kmer)),
        )?;
        let seconds = start.elapsed().as_secs_f64();

        let mut expected = HashMap::new();
        for kmer in (0..reads).flat_map(kmers_of).filter(|&kmer| owner(kmer) == world.rank()) {
            *expected.entry(kmer).or_insert(0) += 1;
        }
        assert!(counts == expected, "the counts differ from a serial count");

        let mut totals = [counts.len(), counts.values().sum()];
        world.all_reduce(&mut totals, Op::Sum)?;
        if world.rank() == 0 {
            let ([distinct, all], rate) = (totals, totals[1] as f64 / seconds / 1e6);
            println!(
                "{all} k-mers, {distinct} distinct, at {rate:.1} million a second, and all are right"
            );
        }
        Ok(())
    })
}

/// The k-mers of one read, with two bits for each base.
fn kmers_of(read: usize) -> impl Iterator<Item = u64> {
    let start = scramble(!(read as u64)) % (GENOME - READ);
    let bases = (start..start + READ).map(|position| scramble(position) % 4);
    let shift_in = |kmer: &mut u64, base| {
        *kmer = (*kmer << 2 | base) % (1 << (2 * K));
        Some(*kmer)
    };
    bases.scan(0, shift_in).skip(K - 1)
}

fn scramble(word: u64) -> u64 {
    let word = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (word ^ word >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32
}

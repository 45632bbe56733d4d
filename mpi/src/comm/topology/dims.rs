//! Chooses the dimensions of a grid.

use crate::prelude::*;

pub fn MPI_Dims_create(ranks: i32, count: i32, out: ArrayMut<i32>) -> Result<()> {
    ensure!(count >= 0, MPI_ERR_DIMS, "the number of dimensions is {count}");
    ensure!(ranks > 0, MPI_ERR_ARG, "the number of ranks is {ranks}");
    let mut lens = out.read(count as usize)?;
    let mut left = ranks;
    for &len in lens.iter().filter(|&&len| len != 0) {
        ensure!(
            len > 0 && left % len == 0,
            MPI_ERR_DIMS,
            "the given lengths do not divide {ranks}"
        );
        left /= len;
    }
    let free: Vec<_> = lens.iter_mut().filter(|len| **len == 0).collect();
    ensure!(left == 1 || !free.is_empty(), MPI_ERR_DIMS, "the given lengths do not make {ranks}");
    let factors = balance(left as u64, free.len()).into_iter().chain(std::iter::repeat(1));
    free.into_iter().zip(factors).for_each(|(len, factor)| *len = factor as i32);
    out.write(&lens)
}

/// The at most `count` factors of `product`, largest first, that lie closest together. Those that
/// are left out are 1. Between equal spreads, larger small factors win.
fn balance(product: u64, count: usize) -> Vec<u64> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    // An int has fewer than 32 prime factors.
    let mut search = Search { chosen: vec![1; count.min(32)], best: Vec::new(), spread: u64::MAX };
    search.extend(0, product, &divisors[1..]);
    search.best
}

struct Search {
    chosen: Vec<u64>,
    best: Vec<u64>,
    spread: u64,
}

impl Search {
    /// Tries each way to make `left` of `divisors`, which ascend, in the slots from `slot` on.
    fn extend(&mut self, slot: usize, left: u64, divisors: &[u64]) {
        let slots = (self.chosen.len() - slot) as u32;
        if left == 1 {
            return self.consider();
        }
        let first = divisors.partition_point(|factor| factor.saturating_pow(slots) < left);
        for (index, &factor) in divisors.iter().enumerate().skip(first) {
            self.chosen[slot] = factor;
            // To keep the spread, every later factor must be at least this.
            let least = self.chosen[0].saturating_sub(self.spread).max(1);
            if factor.saturating_mul(least.saturating_pow(slots - 1)) > left {
                break;
            } else if left.is_multiple_of(factor) {
                self.extend(slot + 1, left / factor, &divisors[..=index]);
            }
        }
        self.chosen[slot] = 1;
    }

    fn consider(&mut self) {
        let spread =
            self.chosen.first().zip(self.chosen.last()).map_or(0, |(most, least)| most - least);
        let is_evener = || self.chosen.iter().rev().gt(self.best.iter().rev());
        if spread < self.spread || spread == self.spread && is_evener() {
            self.spread = spread;
            self.best.clone_from(&self.chosen);
        }
    }
}

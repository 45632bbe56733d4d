//! Chooses the dimensions of a grid.

use crate::mpi::prelude::*;

pub fn MPI_Dims_create(ranks: c_int, count: c_int, mut lens: ArrayMut<c_int>) -> Result<()> {
    ensure!(count >= 0, MPI_ERR_DIMS, "the number of dimensions is {count}");
    ensure!(ranks > 0, MPI_ERR_ARG, "the number of ranks is {ranks}");
    let lens = lens.slice(count as usize)?;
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
    free.into_iter().zip(factors).for_each(|(len, factor)| *len = factor as c_int);
    Ok(())
}

/// The at most `count` factors of `product`, largest first, that lie closest together. Those that
/// are left out are 1.
fn balance(product: u64, count: usize) -> Vec<u64> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut search = Search { count, chosen: Vec::new(), best: (u64::MAX, Vec::new()) };
    search.extend(product, &divisors[1..]);
    search.best.1
}

struct Search {
    count: usize,
    chosen: Vec<u64>,
    /// The least spread so far, and its factors.
    best: (u64, Vec<u64>),
}

impl Search {
    /// Tries each way to make `left` of `divisors`, which ascend.
    fn extend(&mut self, left: u64, divisors: &[u64]) {
        let slots = (self.count - self.chosen.len()).min(64) as u32;
        if left == 1 {
            let least = self.chosen.last().filter(|_| slots == 0).unwrap_or(&1);
            let spread = self.chosen.first().unwrap_or(&1) - least;
            if spread < self.best.0 {
                self.best = (spread, self.chosen.clone());
            }
            return;
        }
        for (index, &factor) in divisors.iter().enumerate() {
            // No later factor is larger, and the last is no larger than their geometric mean.
            let least = self.chosen.first().unwrap_or(&factor).saturating_sub(self.best.0) + 1;
            let can_reach = factor.saturating_pow(slots) >= left;
            let can_win = || factor.saturating_mul(least.saturating_pow(slots - 1)) <= left;
            if left.is_multiple_of(factor) && can_reach && can_win() {
                self.chosen.push(factor);
                self.extend(left / factor, &divisors[..=index]);
                self.chosen.pop();
            }
        }
    }
}

//! Division by a number that is known in advance. A batch locates every index, and the processor's
//! own division would take longer than the update.

/// A divisor, with its reciprocal rounded up to 64 bits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Divisor {
    value: usize,
    reciprocal: u64,
    shift: u32,
}

impl Divisor {
    /// `value` is from 1 to `isize::MAX`.
    pub(super) fn new(value: usize) -> Self {
        let shift = value.next_power_of_two().ilog2();
        Self { value, reciprocal: ((1u128 << (63 + shift)) / value as u128 + 1) as u64, shift }
    }

    pub(super) fn get(self) -> usize {
        self.value
    }

    /// The quotient and the remainder. Up to `isize::MAX`, the reciprocal's error is too small to show.
    #[inline(always)]
    pub(super) fn divide(self, dividend: usize) -> (usize, usize) {
        let product = u128::from(2 * dividend as u64) * u128::from(self.reciprocal);
        let quotient = (product >> 64) as usize >> self.shift;
        (quotient, dividend - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_processor() {
        const MOST: usize = isize::MAX as usize;
        let mut random = fastrand::Rng::with_seed(1);
        let mut number = || random.usize(..=MOST) >> random.u32(..63);
        let edges = (0..63).flat_map(|bits| [1 << bits, (1 << bits) + 1, (2 << bits) - 1]);
        for value in edges.chain(Vec::from_iter((0..10_000).map(|_| number().max(1)))) {
            let last = MOST - MOST % value;
            for dividend in [0, value - 1, value, last - 1, last, MOST, number()] {
                let found = super::Divisor::new(value).divide(dividend);
                assert_eq!(found, (dividend / value, dividend % value), "{dividend} / {value}");
            }
        }
    }
}

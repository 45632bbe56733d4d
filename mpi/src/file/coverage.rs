//! Which bytes of a chunk the ranks have written, at one bit each. Counting would not do, since two
//! ranks may write the same byte and leave out another.

use std::ops::Range;

use farside_core::datatype::Run;

use super::runs::end_of;

const BITS: usize = u64::BITS as usize;

pub struct Coverage {
    words: Vec<u64>,
    /// Every mark lies in here, so a chunk with little data costs little.
    hull: Range<usize>,
}

impl Coverage {
    pub fn new(len: usize) -> Self {
        // A spare word lets a block spill into the next one without a test.
        Self { words: vec![0; len / BITS + 2], hull: 0..0 }
    }

    /// Marks an ascending run, whose offsets count from the chunk's start.
    pub fn mark(&mut self, run: Run) {
        let (start, end) = (run.offset as usize, end_of(run) as usize);
        self.hull = match self.hull.is_empty() {
            true => start..end,
            false => self.hull.start.min(start)..self.hull.end.max(end),
        };
        if run.len <= BITS {
            return self.mark_short(run);
        }
        for start in run.blocks().map(|offset| offset as usize) {
            let last = start + run.len - 1;
            self.words[start / BITS] |= u64::MAX << (start % BITS);
            self.words[start / BITS + 1..last / BITS].fill(u64::MAX);
            self.words[last / BITS] |= u64::MAX >> (BITS - 1 - last % BITS);
        }
    }

    /// Gathers each word's marks in a register, since storing each would wait for the one before.
    fn mark_short(&mut self, run: Run) {
        let block = (1_u128 << run.len) - 1;
        let (mut index, mut marks) = (run.offset as usize / BITS, 0_u128);
        let mut store = |index: usize, marks: u128| {
            self.words[index] |= marks as u64;
            self.words[index + 1] |= (marks >> BITS) as u64;
        };
        for start in run.blocks().map(|offset| offset as usize) {
            if start / BITS != index {
                store(index, marks);
                (index, marks) = (start / BITS, 0);
            }
            marks |= block << (start % BITS);
        }
        store(index, marks);
    }

    /// The longest stretches of marked bytes, in order.
    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = self.hull.start;
        std::iter::from_fn(move || {
            let start = self.find(end, 0);
            end = self.find(start, u64::MAX);
            (start < end).then_some(start..end)
        })
    }

    /// The first byte from `from` on whose mark differs from those of `other`, or the hull's end.
    fn find(&self, from: usize, other: u64) -> usize {
        let (mut index, mut mask) = (from / BITS, u64::MAX << (from % BITS));
        while index * BITS < self.hull.end {
            let differing = (self.words[index] ^ other) & mask;
            if differing != 0 {
                return index * BITS + differing.trailing_zeros() as usize;
            }
            (index, mask) = (index + 1, u64::MAX);
        }
        self.hull.end
    }

    pub fn clear(&mut self) {
        self.words[self.hull.start / BITS..self.hull.end.div_ceil(BITS)].fill(0);
        self.hull = 0..0;
    }
}

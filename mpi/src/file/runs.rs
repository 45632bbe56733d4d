//! The blocks of a file that an access covers, as strided runs whose offsets are the file's.

use std::ops::Range;

use farside_core::datatype::{Cursor, Run};

/// A walk over an access, in the order of its data.
#[derive(Clone)]
pub struct Runs<'a> {
    cursor: Cursor<'a>,
    /// What makes one of the cursor's offsets a file's.
    shift: isize,
    /// The bytes of the access that the cursor has yet to give.
    left: usize,
    /// The blocks in hand. There are none only at the end.
    run: Run,
    /// How much of the first of them is behind.
    taken: usize,
}

/// What an access looks like as a whole.
pub struct Shape {
    pub blocks: usize,
    /// Whether each block lies after the one before. Blocks that are only read may overlap, and so
    /// may one filetype and the next.
    pub is_ascending: bool,
}

impl<'a> Runs<'a> {
    /// Over the cursor's next `len` bytes.
    pub fn new(cursor: Cursor<'a>, shift: isize, len: usize) -> Self {
        let mut runs = Self { cursor, shift, left: len, run: Run::default(), taken: 0 };
        runs.refill();
        runs
    }

    pub fn empty() -> Self {
        Self::new(Cursor::over(Run::default()), 0, 0)
    }

    fn refill(&mut self) {
        self.run = self.cursor.next_run(self.left).unwrap_or_default();
        self.run.offset += self.shift;
        self.left -= self.run.bytes();
    }

    /// Where the next byte lies.
    pub fn offset(&self) -> Option<u64> {
        (self.run.count > 0).then(|| self.run.offset as u64 + self.taken as u64)
    }

    /// The bytes to the end of the next block.
    pub fn block_len(&self) -> usize {
        self.run.len - self.taken
    }

    pub fn shape(mut self) -> Shape {
        let (mut shape, mut end) = (Shape { blocks: 0, is_ascending: true }, 0);
        while self.run.count > 0 {
            shape.blocks += self.run.count;
            shape.is_ascending &= self.run.offset >= end && ascends(self.run);
            end = self.run.span().map_or(isize::MAX, |span| span.end);
            self.refill();
        }
        shape
    }

    /// Fills `batch` with what comes next, as far as it ascends, lies before `end` and is no more
    /// than `most` bytes.
    pub fn next_batch(&mut self, batch: &mut Batch, end: u64, most: usize) {
        batch.clear();
        while let Some(start) = self.offset()
            && (batch.end..end).contains(&start)
            && batch.bytes < most
            && !batch.is_full()
        {
            batch.push(self.next_run(start, (end - start) as usize, most - batch.bytes));
        }
    }

    /// Whole blocks, or else a piece of one, of at most `most` bytes within `reach` of `start`.
    fn next_run(&mut self, start: u64, reach: usize, most: usize) -> Run {
        let Run { len, stride, count, .. } = self.run;
        let (run, passed) = if self.taken > 0 || len > reach.min(most) || !ascends(self.run) {
            let piece = self.block_len().min(reach).min(most);
            self.taken = (self.taken + piece) % len;
            (Run::block(start as isize, piece), usize::from(self.taken == 0))
        } else if count == 1 {
            (self.run, 1)
        } else {
            let count = count.min(most / len).min((reach - len) / stride as usize + 1);
            (Run { count, ..self.run }, count)
        };
        self.run.count -= passed;
        match self.run.count {
            0 => self.refill(),
            _ => self.run.offset += stride * passed as isize,
        }
        run
    }
}

fn ascends(run: Run) -> bool {
    run.count == 1 || run.stride >= run.len as isize
}

/// A bounded list of runs in which each block lies after the one before.
#[derive(Default)]
pub struct Batch {
    runs: Vec<Run>,
    bytes: usize,
    blocks: usize,
    end: u64,
}

impl Batch {
    pub const MOST_RUNS: usize = 2048;

    pub fn clear(&mut self) {
        self.runs.clear();
        (self.bytes, self.blocks, self.end) = (0, 0, 0);
    }

    pub fn push(&mut self, run: Run) {
        self.bytes += run.bytes();
        self.blocks += run.count;
        self.end = end_of(run);
        self.runs.push(run);
    }

    pub fn is_full(&self) -> bool {
        self.runs.len() == Self::MOST_RUNS
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn block_count(&self) -> usize {
        self.blocks
    }

    pub fn span(&self) -> Range<u64> {
        self.runs.first().map_or(0, |run| run.offset as u64)..self.end
    }

    /// The mean distance from one block to the next.
    pub fn spacing(&self) -> usize {
        (self.end - self.span().start) as usize / self.blocks.max(1)
    }

    /// Each block's offset and length, and the bytes of those before it.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, usize, usize)> {
        let all = self.runs.iter().flat_map(|run| run.blocks().map(|at| (at as u64, run.len)));
        all.scan(0, |bytes, (at, len)| Some((at, len, std::mem::replace(bytes, *bytes + len))))
    }
}

/// Where the last block of an ascending run ends.
pub fn end_of(run: Run) -> u64 {
    (run.offset + run.stride * (run.count as isize - 1)) as u64 + run.len as u64
}

//! One level of a cursor's walk: a list of parts or blocks, perhaps several times over.

use super::part::{Inner, Offsets, Part};
use super::run::{BlockList, Run};

/// Records are copied a field at a time, this many at once, which stay in the nearest cache.
const RECORDS_AT_ONCE: usize = 64;
/// Records with more blocks or bytes than this, or fewer records, gain nothing by that.
const MOST_FIELDS: usize = 16;
const LONGEST_RECORD: usize = 256;
const FEWEST_RECORDS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum List<'a> {
    Parts(&'a [Part]),
    Blocks(&'a Offsets),
}

impl<'a> From<&'a Inner> for List<'a> {
    #[inline(always)]
    fn from(inner: &'a Inner) -> Self {
        match inner {
            Inner::Parts(parts) => Self::Parts(parts),
            Inner::Blocks(blocks) => Self::Blocks(blocks),
        }
    }
}

impl List<'_> {
    #[inline(always)]
    fn entries(self) -> usize {
        match self {
            Self::Parts(parts) => parts.len(),
            Self::Blocks(blocks) => blocks.starts.len(),
        }
    }

    fn bytes_before(self, entry: usize) -> usize {
        match self {
            Self::Parts(parts) => parts[..entry].last().map_or(0, |part| part.end),
            Self::Blocks(blocks) => entry * blocks.len,
        }
    }

    /// How many whole entries the first `bytes` hold.
    fn entries_in(self, bytes: usize) -> usize {
        match self {
            Self::Parts(parts) => parts.partition_point(|part| part.end <= bytes),
            Self::Blocks(blocks) => blocks.starts.len().min(bytes / blocks.len),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    list: List<'a>,
    next: usize,
    base: isize,
    stride: isize,
    /// The passes still to come after this one.
    repeats: usize,
}

impl<'a> Frame<'a> {
    /// A pass over `list` for each block of the run.
    #[inline(always)]
    pub fn new(list: List<'a>, Run { offset, stride, count, .. }: Run) -> Self {
        Self { list, next: 0, base: offset, stride, repeats: count - 1 }
    }

    /// Begins a new pass if this one is over. `None` after the last.
    #[inline(always)]
    fn wrap(&mut self) -> Option<()> {
        if self.next == self.list.entries() {
            self.repeats = self.repeats.checked_sub(1)?;
            self.base = self.base.wrapping_add(self.stride);
            self.next = 0;
        }
        Some(())
    }

    /// Steps over the next run, and gives it with its inner list.
    #[inline(always)]
    pub fn take(&mut self) -> Option<(Run, Option<List<'a>>)> {
        self.wrap()?;
        let (run, inner, entries) = match self.list {
            List::Parts(parts) => (parts[self.next].run, parts[self.next].inner.as_ref(), 1),
            List::Blocks(Offsets { len, starts }) => {
                let run = longest_run(&starts[self.next..], *len);
                (run.fused(), None, run.count)
            }
        };
        self.next += entries;
        Some((Run { offset: run.offset.wrapping_add(self.base), ..run }, inner.map(List::from)))
    }

    /// Steps over the parts of plain bytes that come next and fit in `room`. `visit` gets each with
    /// the bytes before it, and their sum is returned.
    #[inline(always)]
    pub fn take_plain_parts(&mut self, room: usize, mut visit: impl FnMut(Run, usize)) -> usize {
        let List::Parts(parts) = self.list else { return 0 };
        // A copy stays in registers.
        let (mut frame, mut done) = (Self { list: List::Parts(parts), ..*self }, 0);
        while frame.wrap().is_some()
            && let Part { run, inner: None, .. } = parts[frame.next]
            && run.len * run.count <= room - done
        {
            visit(Run { offset: run.offset.wrapping_add(frame.base), ..run }, done);
            done += run.len * run.count;
            frame.next += 1;
        }
        *self = frame;
        done
    }

    /// [`Self::take_plain_parts`] for a list of blocks.
    #[inline(always)]
    pub fn take_blocks(&mut self, room: usize, mut visit: impl FnMut(BlockList, usize)) -> usize {
        let List::Blocks(&Offsets { len, ref starts }) = self.list else { return 0 };
        let mut done = 0;
        while len <= room - done && self.wrap().is_some() {
            let mut offsets = &starts[self.next..];
            if offsets.len() * len > room - done {
                offsets = &offsets[..(room - done) / len];
            }
            visit(BlockList { base: self.base, offsets, len }, done);
            self.next += offsets.len();
            done += offsets.len() * len;
        }
        done
    }

    /// [`Self::take_plain_parts`] for many passes over a short record, a field at a time. `visit`
    /// gets each field as a run through several passes, and also the bytes in one.
    #[inline(always)]
    pub fn take_records(&mut self, room: usize, mut visit: impl FnMut(Run, usize, usize)) -> usize {
        let Some((parts, record)) = self.record() else { return 0 };
        let (behind, ahead) = parts.split_at(self.next);
        let mut done = 0;
        while let count = ((room - done) / record).min(self.repeats).min(RECORDS_AT_ONCE)
            && count >= FEWEST_RECORDS
        {
            let mut before = done;
            for (parts, base) in [(ahead, self.base), (behind, self.base.wrapping_add(self.stride))]
            {
                for &Part { run, .. } in parts {
                    for offset in run.blocks().map(|offset| offset.wrapping_add(base)) {
                        visit(
                            Run { offset, len: run.len, stride: self.stride, count },
                            before,
                            record,
                        );
                        before += run.len;
                    }
                }
            }
            self.base = self.base.wrapping_add(self.stride.wrapping_mul(count as isize));
            self.repeats -= count;
            done += count * record;
        }
        done
    }

    /// The parts and their bytes, if they are a short record of plain blocks and many are to come.
    #[inline]
    fn record(&self) -> Option<(&'a [Part], usize)> {
        let List::Parts(parts) = self.list else { return None };
        let len = parts.last()?.end;
        let blocks = |sum, part: &Part| part.inner.is_none().then_some(sum + part.run.count);
        let suits = self.repeats >= FEWEST_RECORDS
            && len <= LONGEST_RECORD
            && parts.len() <= MOST_FIELDS
            && parts.iter().try_fold(0, blocks)? <= MOST_FIELDS;
        suits.then_some((parts, len))
    }

    /// Passes the whole entries that fit in `bytes`, and returns their bytes.
    pub fn seek(&mut self, bytes: usize) -> usize {
        let list = self.list;
        let (pass, here) = (list.bytes_before(list.entries()), list.bytes_before(self.next));
        let goal = here.saturating_add(bytes);
        let passes = (goal / pass).min(self.repeats);
        self.next = list.entries_in(goal - passes * pass);
        self.base = self.base.wrapping_add(self.stride.wrapping_mul(passes as isize));
        self.repeats -= passes;
        passes * pass + list.bytes_before(self.next) - here
    }
}

/// The blocks that keep step with the first two.
#[inline]
fn longest_run(starts: &[isize], len: usize) -> Run {
    let mut steps = starts.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
    let Some(stride) = steps.next() else { return Run::block(starts[0], len) };
    Run { offset: starts[0], len, stride, count: 2 + steps.take_while(|&it| it == stride).count() }
}

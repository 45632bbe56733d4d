//! The one walk over a layout, which serves packing, RMA and reductions alike.

use smallvec::SmallVec;

use super::part::Part;
use super::run::{Run, copy_blocks, copy_field};

/// A position in the stream of bytes that some items of a [`super::Layout`] make.
#[derive(Clone)]
pub struct Cursor<'a> {
    /// The blocks in hand. When their count is 0, the stack has the next.
    run: Run,
    /// How much of the first block in hand is already behind the cursor.
    taken: usize,
    remaining: usize,
    stack: SmallVec<[Frame<'a>; 4]>,
}

/// Records are copied a field at a time, this many at once, which stay in the nearest cache.
const RECORDS_AT_ONCE: usize = 64;
/// Records with more blocks or bytes than this, or fewer records, gain nothing by that.
const MOST_FIELDS: usize = 16;
const LONGEST_RECORD: usize = 256;
const FEWEST_RECORDS: usize = 8;

/// A list of parts that is being walked, perhaps several times over.
#[derive(Clone, Copy)]
struct Frame<'a> {
    parts: &'a [Part],
    next: usize,
    base: isize,
    stride: isize,
    /// The passes still to come after this one.
    repeats: usize,
}

impl<'a> Frame<'a> {
    /// The next part's run and inner list, on a new pass if need be.
    #[inline(always)]
    fn upcoming(&mut self) -> Option<(Run, Option<&'a [Part]>)> {
        if self.next == self.parts.len() {
            self.repeats = self.repeats.checked_sub(1)?;
            self.base = self.base.wrapping_add(self.stride);
            self.next = 0;
        }
        let Part { run, inner, .. } = &self.parts[self.next];
        Some((Run { offset: run.offset.wrapping_add(self.base), ..*run }, inner.as_deref()))
    }

    /// The bytes in one pass, if the passes are short records of plain blocks and many are to come.
    #[inline]
    fn record_len(&self) -> Option<usize> {
        let len = self.parts.last()?.end;
        let blocks = |sum, part: &Part| part.inner.is_none().then_some(sum + part.run.count);
        let suits = self.repeats >= FEWEST_RECORDS
            && len <= LONGEST_RECORD
            && self.parts.len() <= MOST_FIELDS
            && self.parts.iter().try_fold(0, blocks)? <= MOST_FIELDS;
        suits.then_some(len)
    }

    /// Goes `count` whole passes on from wherever it is. `visit` gets each block of one pass as a
    /// run through all of them, and the bytes before that block.
    #[inline]
    fn take_records(&mut self, count: usize, mut visit: impl FnMut(Run, usize)) {
        let (behind, ahead) = self.parts.split_at(self.next);
        let mut before = 0;
        for (parts, base) in [(ahead, self.base), (behind, self.base.wrapping_add(self.stride))] {
            for &Part { run, .. } in parts {
                for offset in run.blocks().map(|offset| offset.wrapping_add(base)) {
                    visit(Run { offset, len: run.len, stride: self.stride, count }, before);
                    before += run.len;
                }
            }
        }
        self.base = self.base.wrapping_add(self.stride.wrapping_mul(count as isize));
        self.repeats -= count;
    }
}

impl<'a> Cursor<'a> {
    /// A cursor over one run.
    #[inline]
    pub fn over(run: Run) -> Self {
        Self { run: run.fused(), taken: 0, remaining: run.bytes(), stack: SmallVec::new() }
    }

    #[inline]
    pub(super) fn new(root: &'a Part, extent: isize, count: usize) -> Self {
        let mut cursor = Self::over(Run::default());
        cursor.remaining = root.run.bytes().saturating_mul(count);
        if cursor.remaining > 0 {
            match (root.run.repeated(count, extent), &root.inner) {
                (Some(run), None) => cursor.run = run.fused(),
                (Some(run), Some(parts)) => cursor.descend(parts, run),
                (None, _) => {
                    let items = Run { offset: 0, len: root.run.bytes(), stride: extent, count };
                    cursor.descend(std::slice::from_ref(root), items);
                }
            }
        }
        cursor
    }

    /// The bytes ahead of the cursor.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Steps over the longest run of whole blocks within `max_bytes`, or over a piece of one block
    /// if that is longer or already begun. `None` at the end, or if `max_bytes` is 0.
    #[inline]
    pub fn next_run(&mut self, max_bytes: usize) -> Option<Run> {
        if self.remaining == 0 || max_bytes == 0 {
            return None;
        }
        let mut run = self.peek();
        if self.taken == 0 && run.bytes() <= max_bytes {
            self.run.count = 0;
            self.remaining -= run.bytes();
            return Some(run);
        }
        if run.len > max_bytes {
            run = Run::block(run.offset, max_bytes);
        }
        run.count = run.count.min(max_bytes / run.len);
        self.advance(run.bytes());
        Some(run)
    }

    /// Steps over `bytes`, or to the end, in time that does not grow with their number.
    pub fn skip(&mut self, bytes: usize) {
        let mut bytes = bytes.min(self.remaining);
        while bytes > 0 {
            if self.run.count > 0 {
                let step = bytes.min(self.run.bytes() - self.taken);
                self.advance(step);
                bytes -= step;
            } else {
                let step = self.seek(bytes);
                self.remaining -= step;
                bytes -= step;
            }
        }
    }

    /// Copies the next `len` bytes, or all that remain, from the items at `base` to `to`.
    ///
    /// # Safety
    ///
    /// Those bytes of the items must be readable, and as many writable at `to`.
    pub unsafe fn pack(&mut self, base: *const u8, to: *mut u8, len: usize) {
        // SAFETY: each run lies among the next `len` bytes, which the caller vouches for.
        self.for_each_field(len, |run, at, step| unsafe {
            copy_field(to.add(at), step, base.wrapping_offset(run.offset), run.stride, run)
        });
    }

    /// Fills the next `len` bytes, or all that remain, of the items at `base` from `from`.
    ///
    /// # Safety
    ///
    /// Those bytes of the items must be writable, and as many readable at `from`.
    pub unsafe fn unpack(&mut self, base: *mut u8, from: *const u8, len: usize) {
        // SAFETY: each run lies among the next `len` bytes, which the caller vouches for.
        self.for_each_field(len, |run, at, step| unsafe {
            copy_field(base.wrapping_offset(run.offset), run.stride, from.add(at), step, run)
        });
    }

    /// [`Self::for_each_run`] in whichever order is fastest. `visit` also gets the distance between
    /// the run's blocks in the stream.
    #[inline(always)]
    fn for_each_field(&mut self, len: usize, visit: impl Fn(Run, usize, isize)) {
        let records = |frame: &mut Frame, start: usize| {
            let Some(record) = frame.record_len() else { return 0 };
            let mut done = start;
            while let count = ((len - done) / record).min(frame.repeats).min(RECORDS_AT_ONCE)
                && count >= FEWEST_RECORDS
            {
                frame.take_records(count, |run, before| visit(run, done + before, record as isize));
                done += count * record;
            }
            done - start
        };
        self.walk(len, |run, done| visit(run, done, run.len as isize), records);
    }

    /// Steps over `len` bytes, or all that remain, calling `visit` with each run and the number of
    /// bytes before it. For irregular types this is faster than a loop over `next_run`.
    #[inline]
    pub fn for_each_run(&mut self, len: usize, visit: impl FnMut(Run, usize)) {
        self.walk(len, visit, |_, _| 0);
    }

    /// Between parts, `shortcut` may move the innermost frame on. It gets the bytes so far, and
    /// returns those that it has passed.
    #[inline(always)]
    fn walk(
        &mut self,
        len: usize,
        mut visit: impl FnMut(Run, usize),
        shortcut: impl Fn(&mut Frame<'a>, usize) -> usize,
    ) {
        let mut done = 0;
        while let Some(run) = self.next_run(len - done) {
            visit(run, done);
            done += run.bytes();
            let (0, Some(innermost)) = (self.run.count, self.stack.last_mut()) else { continue };
            let start = done;
            done += shortcut(innermost, done);
            // A copy stays in registers while plain parts follow one another.
            let mut frame = *innermost;
            while let Some((run, None)) = frame.upcoming()
                && run.len * run.count <= len - done
            {
                visit(run, done);
                done += run.len * run.count;
                frame.next += 1;
            }
            *innermost = frame;
            self.remaining -= done - start;
        }
    }

    /// The blocks in hand, or the rest of the first if it is begun. Bytes must remain.
    #[inline(always)]
    fn peek(&mut self) -> Run {
        while self.run.count == 0 {
            self.step();
        }
        match self.taken {
            0 => self.run,
            taken => Run::block(self.run.offset.wrapping_add_unsigned(taken), self.run.len - taken),
        }
    }

    /// Steps over bytes of the blocks in hand.
    #[inline]
    fn advance(&mut self, bytes: usize) {
        let position = self.taken + bytes;
        self.remaining -= bytes;
        if position == self.run.bytes() {
            (self.run.count, self.taken) = (0, 0);
            return;
        }
        let blocks = position / self.run.len;
        self.taken = position % self.run.len;
        self.run.offset = self.run.offset_of(blocks);
        self.run.count -= blocks;
    }

    /// Enters the next part of the innermost list, or leaves the list.
    #[inline(always)]
    fn step(&mut self) {
        let frame = self.stack.last_mut().expect("the remaining bytes are on the stack");
        let upcoming = frame.upcoming();
        frame.next += 1;
        match upcoming {
            Some((run, None)) => self.run = run,
            Some((run, Some(parts))) => self.descend(parts, run),
            None => drop(self.stack.pop()),
        }
    }

    fn descend(&mut self, parts: &'a [Part], Run { offset, stride, count, .. }: Run) {
        self.stack.push(Frame { parts, next: 0, base: offset, stride, repeats: count - 1 });
    }

    /// Passes the whole parts of the innermost list that fit in `bytes`, and enters the next.
    /// Returns the bytes passed.
    fn seek(&mut self, bytes: usize) -> usize {
        let frame = self.stack.last_mut().expect("the remaining bytes are on the stack");
        let start_of = |index: usize| frame.parts[..index].last().map_or(0, |part| part.end);
        let (pass, here) = (start_of(frame.parts.len()), start_of(frame.next));
        let goal = here.saturating_add(bytes);
        let passes = (goal / pass).min(frame.repeats);
        let next = frame.parts.partition_point(|part| part.end <= goal - passes * pass);
        let passed = passes * pass + start_of(next) - here;
        frame.base = frame.base.wrapping_add(frame.stride.wrapping_mul(passes as isize));
        frame.repeats -= passes;
        frame.next = next;
        self.step();
        passed
    }
}

/// Copies `len` bytes, or as many as both sides have left, straight from one layout to another.
///
/// # Safety
///
/// Those bytes must be readable in the items at `from` and writable in the items at `to`.
pub unsafe fn copy(
    to: *mut u8,
    to_cursor: &mut Cursor<'_>,
    from: *const u8,
    from_cursor: &mut Cursor<'_>,
    len: usize,
) {
    let mut left = len.min(to_cursor.remaining).min(from_cursor.remaining);
    while left > 0 {
        let (ours, theirs) = (to_cursor.peek(), from_cursor.peek());
        let (to_block, from_block) =
            (to.wrapping_offset(ours.offset), from.wrapping_offset(theirs.offset));
        if ours.len >= left {
            // SAFETY: all that is left goes into this one block; the caller vouches for it.
            unsafe { from_cursor.pack(from, to_block, left) };
            return to_cursor.advance(left);
        }
        if theirs.len >= left {
            // SAFETY: all that is left comes from this one block; the caller vouches for it.
            unsafe { to_cursor.unpack(to, from_block, left) };
            return from_cursor.advance(left);
        }
        // The side with longer blocks has its first cut into pieces as long as the other's.
        let len = ours.len.min(theirs.len);
        let pieces = |run: Run| match run.len == len {
            true => (run.stride, run.count),
            false => (len as isize, run.len / len),
        };
        let ((to_stride, to_count), (from_stride, from_count)) = (pieces(ours), pieces(theirs));
        let mut count = to_count.min(from_count);
        if len.saturating_mul(count) > left {
            count = left / len;
        }
        // SAFETY: the pieces are the next bytes of both sides, and no more than are left.
        unsafe { copy_blocks(to_block, to_stride, from_block, from_stride, len, count) };
        to_cursor.advance(len * count);
        from_cursor.advance(len * count);
        left -= len * count;
    }
}

//! The one walk over a layout, which serves packing, RMA and reductions alike.

use smallvec::SmallVec;

use super::frame::{Frame, List};
use super::part::Part;
use super::run::{BlockList, Run};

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
                (Some(run), Some(inner)) => cursor.stack.push(Frame::new(inner.into(), run)),
                (None, _) => {
                    let items = Run { offset: 0, len: root.run.bytes(), stride: extent, count };
                    cursor.stack.push(Frame::new(List::Parts(std::slice::from_ref(root)), items));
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
                let step = self.innermost().seek(bytes);
                self.step();
                self.remaining -= step;
                bytes -= step;
            }
        }
    }

    /// Steps over `len` bytes, or all that remain, calling `visit` with each run and the number of
    /// bytes before it. For irregular types this is faster than a loop over `next_run`.
    #[inline]
    pub fn for_each_run(&mut self, len: usize, visit: impl FnMut(Run, usize)) {
        self.walk(len, visit, |_, _| 0);
    }

    /// [`Self::for_each_run`], but blocks that are unevenly spaced go to `visit_list`.
    #[inline]
    pub fn for_each_run_or_list(
        &mut self,
        len: usize,
        visit: impl FnMut(Run, usize),
        visit_list: impl Fn(BlockList, usize),
    ) {
        self.walk(len, visit, |frame, start| {
            frame.take_blocks(len - start, |list, done| visit_list(list, start + done))
        });
    }

    /// [`Self::for_each_run_or_list`] in whichever order is fastest. `visit` also gets the distance
    /// between the run's blocks in the stream.
    #[inline(always)]
    pub(super) fn for_each_field(
        &mut self,
        len: usize,
        visit: impl Fn(Run, usize, usize),
        visit_list: impl Fn(BlockList, usize),
    ) {
        let shortcut = |frame: &mut Frame, start: usize| match frame
            .take_blocks(len - start, |list, done| visit_list(list, start + done))
        {
            0 => frame.take_records(len - start, |run, done, step| visit(run, start + done, step)),
            bytes => bytes,
        };
        self.walk(len, |run, done| visit(run, done, run.len), shortcut);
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
        loop {
            if let (0, Some(innermost)) = (self.run.count, self.stack.last_mut()) {
                let middle = done + shortcut(innermost, done);
                let end = middle
                    + innermost.take_plain_parts(len - middle, |run, at| visit(run, middle + at));
                self.remaining -= end - done;
                done = end;
            }
            let Some(run) = self.next_run(len - done) else { return };
            visit(run, done);
            done += run.bytes();
        }
    }

    /// The blocks in hand, or the rest of the first if it is begun. Bytes must remain.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Run {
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
    pub(super) fn advance(&mut self, bytes: usize) {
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
        match self.innermost().take() {
            Some((run, None)) => self.run = run,
            Some((run, Some(list))) => self.stack.push(Frame::new(list, run)),
            None => drop(self.stack.pop()),
        }
    }

    #[inline(always)]
    fn innermost(&mut self) -> &mut Frame<'a> {
        self.stack.last_mut().expect("the remaining bytes are on the stack")
    }
}

//! The tree of strided runs that a layout is made of, and how runs are merged.

use super::children::{Children, Nested};
use super::run::Run;

/// A list this short is copied into its parent rather than nested in it.
const SPLICE_LIMIT: usize = 8;

/// A run whose blocks are either plain bytes or, with `inner`, copies of a list of parts.
///
/// Offsets wrap. The datatype's bounds are checked, so their sums come out right.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub run: Run,
    pub inner: Option<Children<Part>>,
    /// The bytes in this part and in those before it in its list, for seeking.
    pub end: usize,
}

impl Nested for Part {
    fn take_children(&mut self) -> Option<Children<Self>> {
        self.inner.take()
    }
}

impl Part {
    pub const fn block(offset: isize, len: usize) -> Self {
        Self { run: Run::block(offset, len), inner: None, end: len }
    }

    fn new(run: Run, inner: Option<Children<Part>>) -> Self {
        let run = if inner.is_none() { run.fused() } else { run };
        Self { run, inner, end: run.bytes() }
    }

    /// `count` copies, `stride` apart.
    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        if count == 0 || self.run.bytes() == 0 {
            return Self::default();
        }
        match self.run.repeated(count, stride) {
            Some(run) => Self::new(run, self.inner.clone()),
            None => {
                let run = Run { offset: 0, len: self.run.bytes(), stride, count };
                Self::new(run, Some(Children::Shared([self.clone()].into())))
            }
        }
    }

    /// Extends this part to cover `next` too, if one run can describe both.
    fn absorb(&mut self, next: &Self) -> bool {
        let (ours, theirs) = (self.run, next.run);
        let distance = theirs.offset.wrapping_sub(ours.offset_of(ours.count - 1));
        let same_blocks = match (&self.inner, &next.inner) {
            (None, None) if (ours.count, theirs.count, distance) == (1, 1, ours.len as isize) => {
                self.run = Run::block(ours.offset, ours.len + theirs.len);
                return true;
            }
            (None, None) => ours.len == theirs.len,
            (Some(ours), Some(theirs)) => ours.as_ptr() == theirs.as_ptr(),
            _ => false,
        };
        let in_step = |run: Run| run.count == 1 || run.stride == distance;
        let absorbed = same_blocks && in_step(ours) && in_step(theirs);
        if absorbed {
            self.run = Run { stride: distance, count: ours.count + theirs.count, ..ours };
        }
        absorbed
    }
}

/// Joins parts in order, merging what touches or keeps step.
#[derive(Clone, Default)]
pub(super) struct Joiner(Vec<Part>);

impl Joiner {
    pub fn push(&mut self, mut part: Part, shift: isize) {
        part.run.offset = part.run.offset.wrapping_add(shift);
        match &part.inner {
            Some(inner) if part.run.count == 1 && inner.len() <= SPLICE_LIMIT => {
                for mut child in inner.iter().cloned() {
                    child.run.offset = child.run.offset.wrapping_add(part.run.offset);
                    self.append(child);
                }
            }
            _ if part.run.bytes() == 0 => {}
            _ => self.append(part),
        }
    }

    fn append(&mut self, part: Part) {
        if !self.0.last_mut().is_some_and(|last| last.absorb(&part)) {
            self.0.push(part);
        }
    }

    pub fn finish(mut self) -> Part {
        let mut bytes = 0;
        for part in &mut self.0 {
            bytes += part.run.bytes();
            part.end = bytes;
        }
        if self.0.len() < 2 {
            return self.0.pop().unwrap_or_default();
        }
        Part::new(Run::block(0, bytes), Some(Children::Shared(self.0.into())))
    }
}

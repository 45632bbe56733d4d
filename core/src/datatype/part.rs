//! The tree of strided runs that a layout is made of, and how runs are merged.

use std::sync::Arc;

use smallvec::SmallVec;

use super::children::{Children, Nested};
use super::run::Run;

/// A list this short is copied into its parent rather than nested in it.
const SPLICE_LIMIT: usize = 8;
/// Equal blocks are listed by offset unless they keep step for this many at a time, on average.
const SHORTEST_RUN: usize = 8;

/// A run whose blocks are either plain bytes or, with `inner`, copies of a list.
///
/// Offsets wrap. The datatype's bounds are checked, so their sums come out right.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub run: Run,
    pub inner: Option<Inner>,
    /// The bytes in this part and in those before it in its list, for seeking.
    pub end: usize,
}

#[derive(Clone)]
pub(super) enum Inner {
    Parts(Children<Part>),
    Blocks(Arc<Offsets>),
}

/// Blocks of one length that are unevenly spaced.
pub(super) struct Offsets {
    pub len: usize,
    pub starts: Box<[isize]>,
}

impl Inner {
    fn address(&self) -> *const () {
        match self {
            Self::Parts(parts) => parts.as_ptr().cast(),
            Self::Blocks(blocks) => Arc::as_ptr(blocks).cast(),
        }
    }
}

impl Nested for Part {
    fn take_children(&mut self) -> Option<Children<Self>> {
        match self.inner.take()? {
            Inner::Parts(parts) => Some(parts),
            Inner::Blocks(_) => None,
        }
    }
}

impl Part {
    pub const fn block(offset: isize, len: usize) -> Self {
        Self { run: Run::block(offset, len), inner: None, end: len }
    }

    #[inline(always)]
    fn new(run: Run, inner: Option<Inner>) -> Self {
        let run = if inner.is_none() { run.fused() } else { run };
        Self { run, inner, end: run.bytes() }
    }

    /// `count` copies, `stride` apart.
    #[inline(always)]
    pub fn repeated(self, count: usize, stride: isize) -> Self {
        if count == 0 || self.run.bytes() == 0 {
            return Self::default();
        }
        match self.run.repeated(count, stride) {
            Some(run) => Self::new(run, self.inner),
            None => {
                let run = Run { offset: 0, len: self.run.bytes(), stride, count };
                Self::new(run, Some(Inner::Parts(Children::Shared([self].into()))))
            }
        }
    }

    #[inline(always)]
    pub fn shifted(mut self, shift: isize) -> Self {
        self.run.offset = self.run.offset.wrapping_add(shift);
        self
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
            (Some(ours), Some(theirs)) => ours.address() == theirs.address(),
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
pub(super) struct Joiner(SmallVec<[Part; 2]>);

impl Joiner {
    /// Adds a copy of `part` at each shift.
    #[inline(always)]
    pub fn push_each(&mut self, part: Part, shifts: &[isize]) {
        match *shifts {
            [shift] => self.push(part.shifted(shift)),
            _ => self.push_many(&part, shifts),
        }
    }

    fn push_many(&mut self, part: &Part, shifts: &[isize]) {
        let changes_step = |it: &&[isize]| it[1].wrapping_sub(it[0]) != it[2].wrapping_sub(it[1]);
        let is_irregular =
            || SHORTEST_RUN * shifts.windows(3).filter(changes_step).count() > shifts.len();
        let Run { offset, len, count, .. } = part.run;
        if part.inner.is_none() && count == 1 && is_irregular() {
            let blocks = Inner::Blocks(Arc::new(Offsets { len, starts: shifts.into() }));
            return self.append(Part::new(Run::block(offset, len * shifts.len()), Some(blocks)));
        }
        shifts.iter().for_each(|&shift| self.push(part.clone().shifted(shift)));
    }

    #[inline]
    fn push(&mut self, part: Part) {
        match &part.inner {
            Some(Inner::Parts(inner)) if part.run.count == 1 && inner.len() <= SPLICE_LIMIT => {
                inner.iter().for_each(|child| self.append(child.clone().shifted(part.run.offset)));
            }
            _ if part.run.bytes() == 0 => {}
            _ => self.append(part),
        }
    }

    #[inline]
    fn append(&mut self, part: Part) {
        if !self.0.last_mut().is_some_and(|last| last.absorb(&part)) {
            self.0.push(part);
        }
    }

    #[inline(always)]
    pub fn finish(mut self) -> Part {
        let mut bytes = 0;
        for part in &mut self.0 {
            bytes += part.run.bytes();
            part.end = bytes;
        }
        if self.0.len() < 2 {
            return self.0.pop().unwrap_or_default();
        }
        Part::new(
            Run::block(0, bytes),
            Some(Inner::Parts(Children::Shared(self.0.drain(..).collect()))),
        )
    }
}

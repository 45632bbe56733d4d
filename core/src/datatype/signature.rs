//! The sequence of elements in a datatype, without their addresses.

use std::ops::{Add, Mul};

use super::Element;
use super::children::{Children, Nested};

/// A predefined type as a signature sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// Its representation in memory.
    pub element: Element,
    /// Its bytes in MPI's portable `external32` form, where C's `long` is narrower than in memory.
    pub portable_size: usize,
}

/// How long a stretch of a signature is, by three measures.
#[derive(Clone, Copy, Default)]
pub(super) struct Length {
    pub bytes: usize,
    /// A pair counts as two.
    pub basics: usize,
    pub portable_bytes: usize,
}

impl Length {
    const fn of(Leaf { element, portable_size }: Leaf) -> Self {
        let basics = if element.pair().is_some() { 2 } else { 1 };
        Self { bytes: element.size(), basics, portable_bytes: portable_size }
    }
}

// Saturating: `bytes` is the largest measure, and constructors refuse it past `isize::MAX`.
impl Add for Length {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            basics: self.basics.saturating_add(other.basics),
            portable_bytes: self.portable_bytes.saturating_add(other.portable_bytes),
        }
    }
}

impl Mul<usize> for Length {
    type Output = Self;

    fn mul(self, count: usize) -> Self {
        Self {
            bytes: self.bytes.saturating_mul(count),
            basics: self.basics.saturating_mul(count),
            portable_bytes: self.portable_bytes.saturating_mul(count),
        }
    }
}

#[derive(Clone)]
enum Pattern {
    Leaf(Leaf),
    Sequence(Children<Signature>),
}

/// A pattern, repeated.
#[derive(Clone)]
pub(super) struct Signature {
    pattern: Pattern,
    period: Length,
    repeats: usize,
}

pub(super) type Signatures = smallvec::SmallVec<[Signature; 2]>;

impl Nested for Signature {
    fn take_children(&mut self) -> Option<Children<Self>> {
        match std::mem::replace(self, Self::EMPTY).pattern {
            Pattern::Leaf(_) => None,
            Pattern::Sequence(children) => Some(children),
        }
    }
}

impl Signature {
    const EMPTY: Self = Self::of(Leaf { element: Element::Opaque, portable_size: 1 }, 0);

    pub const fn of(leaf: Leaf, repeats: usize) -> Self {
        Self { pattern: Pattern::Leaf(leaf), period: Length::of(leaf), repeats }
    }

    pub fn length(&self) -> Length {
        self.period * self.repeats
    }

    #[inline(always)]
    pub fn repeated(&self, count: usize) -> Self {
        Self { repeats: self.repeats.saturating_mul(count), ..self.clone() }
    }

    /// Appends `count` copies to a list that [`join`](Self::join) will take.
    pub fn append_to(&self, list: &mut Signatures, count: usize) {
        let repeats = self.repeats.saturating_mul(count);
        match list.last_mut() {
            _ if repeats == 0 => {}
            Some(last) if last.same_pattern(self) => {
                last.repeats = last.repeats.saturating_add(repeats);
            }
            _ => list.push(self.repeated(count)),
        }
    }

    #[inline(always)]
    pub fn join(mut list: Signatures) -> Self {
        if list.len() < 2 {
            return list.pop().unwrap_or(Self::EMPTY);
        }
        let period = list.iter().fold(Length::default(), |sum, entry| sum + entry.length());
        Self {
            pattern: Pattern::Sequence(Children::Shared(list.drain(..).collect())),
            period,
            repeats: 1,
        }
    }

    fn same_pattern(&self, other: &Self) -> bool {
        match (&self.pattern, &other.pattern) {
            (Pattern::Leaf(ours), Pattern::Leaf(theirs)) => ours == theirs,
            (Pattern::Sequence(ours), Pattern::Sequence(theirs)) => {
                ours.as_ptr() == theirs.as_ptr()
            }
            _ => false,
        }
    }

    /// The longest start of the endlessly repeated pattern, in whole basic elements, that is no
    /// longer than `limit` by `measure`.
    pub fn prefix(&self, limit: usize, measure: fn(Length) -> usize) -> Length {
        let mut signature = self;
        let mut taken = Length::default();
        loop {
            let period = signature.period;
            taken = taken + period * ((limit - measure(taken)) / measure(period));
            let fits = |taken, more| measure(more) <= limit - measure(taken);
            match &signature.pattern {
                Pattern::Leaf(leaf) => {
                    let value = leaf.element.pair().map(|(element, _)| {
                        Length::of(Leaf { element, portable_size: element.size() })
                    });
                    return taken + value.filter(|&value| fits(taken, value)).unwrap_or_default();
                }
                // Less than a period is left, so some entry does not fit.
                Pattern::Sequence(entries) => {
                    for entry in entries.iter() {
                        signature = entry;
                        if !fits(taken, entry.length()) {
                            break;
                        }
                        taken = taken + entry.length();
                    }
                }
            }
        }
    }

    /// Calls `visit` with each stretch of like leaves in `count` copies, in order.
    pub fn for_each(&self, count: usize, mut visit: impl FnMut(Leaf, usize)) {
        let whole = [self.repeated(count)];
        // Each entry is a list, and the range of positions in its repetition still to visit.
        let mut stack = vec![(&whole[..], 0..1)];
        while let Some((list, positions)) = stack.last_mut() {
            let Some(entry) = positions.next().map(|position| &list[position % list.len()]) else {
                stack.pop();
                continue;
            };
            match &entry.pattern {
                Pattern::Leaf(leaf) => visit(*leaf, entry.repeats),
                Pattern::Sequence(list) => stack.push((list, 0..list.len() * entry.repeats)),
            }
        }
    }
}

//! The sequence of numbers that a message holds, as far as it is compared.

use std::fmt;

use farside_core::datatype::Element;

use super::codec::record;
use crate::atomics::update::are_alike;
use crate::buffer::Buffer;

/// How many stretches of like elements are compared.
const MOST_STRETCHES: usize = 16;

record! {
    /// The start of a buffer's type signature.
    #[derive(Clone)]
    pub(super) struct Signature {
        pub bytes: usize,
        /// Each element, with the offset in the packed data at which its stretch ends.
        stretches: Vec<(Element, usize)>,
    }
}

impl Signature {
    pub fn of(buffer: Buffer) -> Self {
        let mut stretches = Vec::<(Element, usize)>::new();
        let mut add = |element: Element, count: usize| {
            let end = stretches.last().map_or(0, |it| it.1) + element.size() * count;
            if stretches.len() < MOST_STRETCHES && count != 0 {
                stretches.push((element, end));
            }
        };
        match buffer.datatype.element() {
            Some(element) => add(element, buffer.len() / element.size()),
            None => {
                buffer.datatype.for_each_leaf(buffer.count.min(MOST_STRETCHES), |leaf, count| {
                    add(leaf.element, count)
                })
            }
        }
        Self { bytes: buffer.len(), stretches }
    }

    /// The first two elements that differ, and their offset. Programs pass any data as bytes, integers
    /// with either sign, and complex numbers as their parts, and all of that works.
    pub fn difference(&self, other: &Self) -> Option<([Element; 2], usize)> {
        let mut offset = 0;
        loop {
            let [ours, theirs] =
                [self, other].map(|it| it.stretches.iter().find(|it| it.1 > offset));
            let (&(one, our_end), &(other, their_end)) = ours.zip(theirs)?;
            let [a, b] = [one, other].map(|it| it.complex_part().unwrap_or(it));
            let is_loose = |it: Element| it.size() == 1 || it.pair().is_some();
            if !are_alike(a, b) && !is_loose(a) && !is_loose(b) {
                return Some(([one, other], offset));
            }
            offset = our_end.min(their_end);
        }
    }

    /// Whether it says nothing but its length.
    pub fn is_raw(&self) -> bool {
        self.stretches.iter().all(|it| it.0 == Element::Byte)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stretches[..] {
            [(element, _)] => write!(f, "{} of {element:?}", self.bytes / element.size()),
            [] => write!(f, "nothing"),
            _ => write!(f, "{} bytes of mixed types", self.bytes),
        }
    }
}

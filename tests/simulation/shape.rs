//! Random datatypes, each with the plain list of the elements that it names.

use farside_core::datatype::{Datatype, Element};
use fastrand::Rng;

use crate::plan::{one_in, pick};

/// More would take long, and cross no further threshold.
const MOST_BLOCKS: usize = 40;

/// Distinct cells of an array, in the order in which they travel.
pub struct Shape {
    pub cells: Vec<usize>,
    /// So many items of this, counted from the first of the cells, name them.
    pub count: usize,
    pub datatype: Datatype,
}

impl Shape {
    pub fn dense(element: Element, first: usize, total: usize) -> Self {
        let cells = (first..first + total).collect();
        Self { cells, count: total, datatype: Datatype::of(element).clone() }
    }

    /// `total` cells among the first `room`.
    pub fn random(random: &mut Rng, element: Element, total: usize, room: usize) -> Self {
        let slack = room - total;
        if total == 1 || random.bool() {
            // Most calls begin at the front, so that they meet.
            let first = if random.bool() { 0 } else { random.usize(..=slack) };
            return Self::dense(element, first, total);
        }
        let old = Datatype::of(element);
        let mut blocks = Vec::new();
        let len = pick(random, &[1, 1, 2, 3, total / 2]);
        let datatype = if total.is_multiple_of(len) && (2..=MOST_BLOCKS).contains(&(total / len)) {
            let count = total / len;
            let stride = len + random.usize(..=slack / (count - 1));
            blocks.extend((0..count).map(|index| (len, index * stride)));
            let backwards = one_in(random, 4);
            if backwards {
                blocks.reverse();
            }
            Datatype::vector(count, len, if backwards { -1 } else { 1 } * stride as isize, old)
        } else {
            let shortest = total.div_ceil(MOST_BLOCKS);
            let longest = pick(random, &[2 * shortest, total]);
            let (mut next, mut left, mut slack) = (0, total, slack);
            while left != 0 {
                let len = random.usize(shortest..=longest).min(left);
                let gap = random.usize(..=slack.min(3));
                blocks.push((len, next + gap));
                (next, left, slack) = (next + gap + len, left - len, slack - gap);
            }
            random.shuffle(&mut blocks);
            let first = blocks[0].1 as isize;
            Datatype::indexed(blocks.iter().map(|&(len, at)| (len, at as isize - first)), old)
        };
        let cells = blocks.into_iter().flat_map(|(len, at)| at..at + len).collect();
        Self { cells, count: 1, datatype: datatype.unwrap() }
    }

    /// The same cells, counted from `bytes` before the first.
    pub fn shifted(self, bytes: usize) -> Self {
        if bytes == 0 {
            return self;
        }
        let datatype = Datatype::hindexed([(self.count, bytes as isize)], &self.datatype).unwrap();
        Self { count: 1, datatype, ..self }
    }
}

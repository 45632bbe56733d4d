//! Naming some elements of a slice or a window without borrowing them.

use std::ops::Range;

use bytemuck::Pod;
use farside_core::{Result, ensure};

use crate::Datatype;
use crate::buffer::Items;

/// Some of the elements of one slice, or of a rank's own part of a window.
///
/// | Write | For |
/// |---|---|
/// | `start..end` | Consecutive elements |
/// | `(index, &datatype)` | Those that a [`Datatype`] selects, counting from `index` |
/// | `&datatype` | The same, counting from 0 |
#[derive(Debug)]
pub struct Part<'a, T> {
    /// From its first element to its last, or from where its datatype counts.
    span: Range<usize>,
    datatype: Option<&'a Datatype<T>>,
}

impl<'a, T: Pod> Part<'a, T> {
    /// Those of the `len` elements at `base`.
    pub(crate) fn within(&self, base: *mut T, len: usize) -> Result<Items<'a, T>> {
        let Range { start, end } = self.span;
        ensure!(start <= end && end <= len, Buffer, "{start}..{end} is no part of {len} elements");
        let first = base.wrapping_add(start);
        Ok(self.datatype.map_or(Items::dense(first, end - start), |it| Items::selected(first, it)))
    }

    /// Whether the two may have an element in common.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        self.span.start < other.span.end && other.span.start < self.span.end
    }
}

impl<T> From<Range<usize>> for Part<'_, T> {
    fn from(span: Range<usize>) -> Self {
        Self { span, datatype: None }
    }
}

impl<'a, T> From<(usize, &'a Datatype<T>)> for Part<'a, T> {
    fn from((index, datatype): (usize, &'a Datatype<T>)) -> Self {
        Self { span: index..index.saturating_add(datatype.span()), datatype: Some(datatype) }
    }
}

impl<'a, T> From<&'a Datatype<T>> for Part<'a, T> {
    fn from(datatype: &'a Datatype<T>) -> Self {
        (0, datatype).into()
    }
}

//! Selections of elements that do not lie side by side.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::Pod;
use farside_core::datatype::{Datatype as Raw, Element, Order, SubarrayAxis};
use farside_core::{Result, ensure, error};

use crate::Number;

/// An ordered selection of distinct elements from a slice or a window, such as a column of a matrix.
///
/// A transfer pairs the selected elements of one side with those of the other, in order. Building
/// a datatype compiles it, so build it once and use it often.
///
/// ```
/// use farside::{Datatype, Window};
///
/// farside::run(|world| {
///     let matrix = [11, 12, 13, 21, 22, 23];
///     let column = Datatype::strided(2, 1, 3)?;
///     let mut window = Window::<i32>::allocate(world, 2)?;
///     let here = (world.rank(), 0);
///     window.lock(world.rank())?.put(column.of(&matrix[1..])?, here)?;
///     assert_eq!(window.into_vec()?, [12, 22]);
///     Ok(())
/// })
/// # .unwrap_or_else(|error: farside::Error| panic!("{error}"))
/// ```
pub struct Datatype<T> {
    shape: Shape,
    len: usize,
    span: usize,
    /// The shape over runs of bytes, which is all that a copy needs.
    bytes: Raw,
    /// The shape over `T`'s machine representation, if it has one and that has been needed.
    numbers: OnceLock<Raw>,
    element: PhantomData<fn(T) -> T>,
}

#[derive(Clone, Debug)]
enum Shape {
    Strided { count: usize, block: usize, stride: usize },
    Indexed(Vec<Range<usize>>),
    Subarray(Vec<SubarrayAxis>),
}

impl Shape {
    fn over(&self, item: &Raw) -> Result<Raw> {
        let signed = |index| {
            isize::try_from(index).map_err(|_| error!(Count, "no slice has an element {index}"))
        };
        match self {
            &Self::Strided { count, block, stride } => {
                Raw::vector(count, block, signed(stride)?, item)
            }
            Self::Indexed(blocks) => {
                let blocks = blocks.iter().map(|block| Ok((block.len(), signed(block.start)?)));
                Raw::indexed(blocks.collect::<Result<Vec<_>>>()?, item)
            }
            Self::Subarray(axes) => Raw::subarray(axes, Order::RowMajor, item),
        }
    }
}

impl<T: Pod> Datatype<T> {
    /// `count` blocks of `block` elements, whose starts lie `stride` elements apart.
    ///
    /// # Errors
    /// If the blocks overlap.
    pub fn strided(count: usize, block: usize, stride: usize) -> Result<Self> {
        ensure!(count < 2 || block <= stride, Type, "blocks of {block} overlap at stride {stride}");
        Self::new(Shape::Strided { count, block, stride })
    }

    /// The elements of each range in turn. The ranges may come in any order.
    ///
    /// # Errors
    /// If two of them overlap.
    pub fn indexed(blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let blocks = Vec::from_iter(blocks.into_iter().filter(|block| !block.is_empty()));
        let mut sorted = blocks.clone();
        sorted.sort_unstable_by_key(|block| block.start);
        for [one, next] in sorted.array_windows() {
            ensure!(one.end <= next.start, Type, "the blocks {one:?} and {next:?} overlap");
        }
        Self::new(Shape::Indexed(blocks))
    }

    /// The box `part` of a row-major array whose axes have the lengths `shape`.
    ///
    /// # Errors
    /// If the box is not inside the array.
    pub fn subarray<const N: usize>(shape: [usize; N], part: [Range<usize>; N]) -> Result<Self> {
        let is_ordered = part.iter().all(|range| range.start <= range.end);
        ensure!(is_ordered, Arg, "a range of the box {part:?} ends before it starts");
        let axis = |(size, part): (usize, Range<usize>)| SubarrayAxis {
            size,
            start: part.start,
            len: part.len(),
        };
        Self::new(Shape::Subarray(shape.into_iter().zip(part).map(axis).collect()))
    }

    fn new(shape: Shape) -> Result<Self> {
        const { assert!(size_of::<T>() != 0, "elements cannot be zero-sized") };
        let bytes = shape.over(&Raw::contiguous(size_of::<T>(), Raw::of(Element::Byte))?)?;
        let len = bytes.size() / size_of::<T>();
        let end = if len == 0 { 0 } else { bytes.true_lower_bound() + bytes.true_extent() };
        let span = end as usize / size_of::<T>();
        Ok(Self { shape, len, span, bytes, numbers: OnceLock::new(), element: PhantomData })
    }

    /// How many elements it selects.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it selects nothing.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn check_fit(&self, len: usize) -> Result<()> {
        let span = self.span;
        ensure!(span <= len, Buffer, "the datatype spans {span} elements, but the slice has {len}");
        Ok(())
    }

    pub(crate) fn over_bytes(&self) -> &Raw {
        &self.bytes
    }

    pub(crate) fn over_numbers(&self) -> &Raw
    where
        T: Number,
    {
        let build = || self.shape.over(Raw::of(T::ELEMENT));
        self.numbers.get_or_init(|| build().expect("it was built over as many bytes"))
    }
}

impl<T> Datatype<T> {
    /// The index after the greatest that it selects.
    pub(crate) fn span(&self) -> usize {
        self.span
    }
}

impl<T> Clone for Datatype<T> {
    fn clone(&self) -> Self {
        let (shape, bytes, numbers) =
            (self.shape.clone(), self.bytes.clone(), self.numbers.clone());
        Self { shape, bytes, numbers, ..*self }
    }
}

impl<T> fmt::Debug for Datatype<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape.fmt(f)
    }
}

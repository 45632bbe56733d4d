//! The local side of a transfer.

use std::marker::PhantomData;

use bytemuck::Pod;
use farside_core::Result;
use farside_core::datatype::{Datatype as Raw, Element};
use farside_rma::Buffer;

use crate::{Datatype, Number};

/// Local elements to be read: a slice, an array, a vector, or what [`Datatype::of`] selects.
#[derive(Debug)]
pub struct Source<'a, T>(pub(crate) Items<'a, T>, PhantomData<&'a [T]>);

/// Local elements to be written: a slice, an array, a vector, or what [`Datatype::of_mut`] selects.
#[derive(Debug)]
pub struct Sink<'a, T>(pub(crate) Items<'a, T>, PhantomData<&'a mut [T]>);

/// `len` elements from `base` on: side by side, or where the datatype puts them.
#[derive(Debug)]
pub(crate) struct Items<'a, T> {
    pub(crate) base: *mut u8,
    pub(crate) len: usize,
    pub(crate) datatype: Option<&'a Datatype<T>>,
}

// SAFETY: it grants no access by itself. A source or a sink adds the marker of its borrow.
unsafe impl<T> Send for Items<'_, T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Items<'_, T> {}

impl<'a, T: Pod> Items<'a, T> {
    #[inline]
    fn dense(base: *mut T, len: usize) -> Self {
        Self { base: base.cast(), len, datatype: None }
    }

    /// The elements as plain bytes.
    #[inline]
    pub(crate) fn bytes(&self) -> Buffer<'a> {
        match self.datatype {
            None => Buffer {
                base: self.base,
                count: self.len * size_of::<T>(),
                datatype: Raw::of(Element::Byte),
            },
            Some(datatype) => Buffer { base: self.base, count: 1, datatype: datatype.over_bytes() },
        }
    }

    /// The elements as numbers.
    #[inline]
    pub(crate) fn numbers(&self) -> Buffer<'a>
    where
        T: Number,
    {
        match self.datatype {
            None => Buffer { base: self.base, count: self.len, datatype: Raw::of(T::ELEMENT) },
            Some(datatype) => {
                Buffer { base: self.base, count: 1, datatype: datatype.over_numbers() }
            }
        }
    }
}

impl<T: Pod> Datatype<T> {
    /// Selects elements of `slice` to be read.
    ///
    /// # Errors
    /// If the slice ends before the last of them.
    pub fn of<'a>(&'a self, slice: &'a [T]) -> Result<Source<'a, T>> {
        self.check_fit(slice)?;
        let base = slice.as_ptr().cast_mut().cast();
        Ok(Source(Items { base, len: self.len(), datatype: Some(self) }, PhantomData))
    }

    /// Selects elements of `slice` to be written.
    ///
    /// # Errors
    /// If the slice ends before the last of them.
    pub fn of_mut<'a>(&'a self, slice: &'a mut [T]) -> Result<Sink<'a, T>> {
        self.check_fit(slice)?;
        let base = slice.as_mut_ptr().cast();
        Ok(Sink(Items { base, len: self.len(), datatype: Some(self) }, PhantomData))
    }
}

macro_rules! from_containers {
    ($([$($generics:tt)*] $container:ty),*) => {$(
        impl<'a, T: Pod, $($generics)*> From<&'a $container> for Source<'a, T> {
            #[inline]
            fn from(elements: &'a $container) -> Self {
                Self(Items::dense(elements.as_ptr().cast_mut(), elements.len()), PhantomData)
            }
        }

        impl<'a, T: Pod, $($generics)*> From<&'a mut $container> for Sink<'a, T> {
            #[inline]
            fn from(elements: &'a mut $container) -> Self {
                Self(Items::dense(elements.as_mut_ptr(), elements.len()), PhantomData)
            }
        }
    )*};
}

from_containers!([] [T], [const N: usize] [T; N], [] Vec<T>);

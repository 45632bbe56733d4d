//! The local side of a transfer.

use std::marker::PhantomData;

use bytemuck::Pod;
use farside_core::datatype::{Datatype as Raw, Element};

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

    /// The count and the datatype that describe the elements as plain bytes.
    #[inline]
    pub(crate) fn as_bytes(&self) -> (usize, &'a Raw) {
        match self.datatype {
            None => (self.len * size_of::<T>(), Raw::of(Element::Byte)),
            Some(datatype) => (1, datatype.over_bytes()),
        }
    }

    /// The count and the datatype that describe the elements as numbers.
    #[inline]
    pub(crate) fn as_numbers(&self) -> (usize, &'a Raw)
    where
        T: Number,
    {
        match self.datatype {
            None => (self.len, Raw::of(T::ELEMENT)),
            Some(datatype) => (1, datatype.over_numbers()),
        }
    }
}

impl<'a, T: Pod> Source<'a, T> {
    /// # Safety
    /// The selection lies inside the slice.
    pub(crate) unsafe fn selected(slice: &'a [T], datatype: &'a Datatype<T>) -> Self {
        let base = slice.as_ptr().cast_mut().cast();
        Self(Items { base, len: datatype.len(), datatype: Some(datatype) }, PhantomData)
    }
}

impl<'a, T: Pod> Sink<'a, T> {
    /// # Safety
    /// The selection lies inside the slice.
    pub(crate) unsafe fn selected(slice: &'a mut [T], datatype: &'a Datatype<T>) -> Self {
        let base = slice.as_mut_ptr().cast();
        Self(Items { base, len: datatype.len(), datatype: Some(datatype) }, PhantomData)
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

//! The local side of a transfer.
//!
//! Calls take it by plain reference, so that the compiler reborrows a `&mut [T]` and does not move it.

use std::marker::PhantomData;
use std::{fmt, ptr};

use bytemuck::Pod;
use farside_core::Result;
use farside_core::datatype::{Datatype as Raw, Element};
use farside_rma::Buffer;

use crate::{Datatype, Number};

/// Local elements to be read: anything that is `AsRef<[T]>`, such as a slice, an array, a vector or
/// a box, or what [`Datatype::of`] selects. The trait is sealed.
pub trait Elements<T>: sealed::Read<T> {}

/// Local elements to be written: anything that is `AsMut<[T]>`, or what [`Datatype::of_mut`]
/// selects. The trait is sealed.
pub trait ElementsMut<T>: sealed::Write<T> {}

/// The elements of a slice that a [`Datatype`] selects. Like a slice, it is only ever borrowed.
///
/// A reference to one has the slice's address, and in place of a length that of the datatype.
#[repr(C)]
pub struct Selection<T>(PhantomData<T>, [()]);

/// What [`Datatype::of`] selects.
pub type Source<'a, T> = &'a Selection<T>;

/// What [`Datatype::of_mut`] selects.
pub type Sink<'a, T> = &'a mut Selection<T>;

mod sealed {
    use crate::Datatype;

    /// `len` elements from `base` on: side by side, or where the datatype puts them.
    pub struct Items<'a, T> {
        pub(crate) base: *mut u8,
        pub(crate) len: usize,
        pub(crate) datatype: Option<&'a Datatype<T>>,
    }

    pub trait Read<T> {
        /// They are readable while `self` is borrowed.
        fn items(&self) -> Items<'_, T>;
    }

    pub trait Write<T> {
        /// They are writable, and nothing else uses them, while `self` is borrowed.
        fn items_mut(&mut self) -> Items<'_, T>;
    }
}
pub(crate) use sealed::Items;

impl<T: Pod, B: AsRef<[T]> + ?Sized> Elements<T> for B {}
impl<T: Pod, B: AsRef<[T]> + ?Sized> sealed::Read<T> for B {
    #[inline(always)]
    fn items(&self) -> Items<'_, T> {
        let elements = self.as_ref();
        Items::dense(elements.as_ptr().cast_mut(), elements.len())
    }
}

impl<T: Pod, B: AsMut<[T]> + ?Sized> ElementsMut<T> for B {}
impl<T: Pod, B: AsMut<[T]> + ?Sized> sealed::Write<T> for B {
    #[inline(always)]
    fn items_mut(&mut self) -> Items<'_, T> {
        let elements = self.as_mut();
        Items::dense(elements.as_mut_ptr(), elements.len())
    }
}

impl<T: Pod> Elements<T> for Selection<T> {}
impl<T: Pod> sealed::Read<T> for Selection<T> {
    fn items(&self) -> Items<'_, T> {
        let (base, datatype) = (ptr::from_ref(self).addr(), self.datatype());
        Items::selected(ptr::with_exposed_provenance_mut(base), datatype)
    }
}

impl<T: Pod> ElementsMut<T> for Selection<T> {}
impl<T: Pod> sealed::Write<T> for Selection<T> {
    fn items_mut(&mut self) -> Items<'_, T> {
        sealed::Read::items(self)
    }
}

impl<T> Selection<T> {
    fn at(base: *mut T, datatype: &Datatype<T>) -> *mut Self {
        let base = ptr::with_exposed_provenance_mut::<()>(base.expose_provenance());
        ptr::slice_from_raw_parts_mut(base, ptr::from_ref(datatype).expose_provenance())
            as *mut Self
    }

    fn datatype(&self) -> &Datatype<T> {
        // SAFETY: only `of` and `of_mut` make a selection, and both borrow its datatype as long.
        unsafe { &*ptr::with_exposed_provenance(self.1.len()) }
    }
}

impl<T> fmt::Debug for Selection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Selection").field(self.datatype()).finish()
    }
}

impl<T: Pod> Datatype<T> {
    /// Selects elements of `slice` to be read.
    ///
    /// # Errors
    /// If the slice ends before the last of them.
    pub fn of<'a>(&'a self, slice: &'a [T]) -> Result<&'a Selection<T>> {
        self.check_fit(slice.len())?;
        // SAFETY: a selection has no bytes, so any address but null is valid for one.
        Ok(unsafe { &*Selection::at(slice.as_ptr().cast_mut(), self) })
    }

    /// Selects elements of `slice` to be written.
    ///
    /// # Errors
    /// If the slice ends before the last of them.
    pub fn of_mut<'a>(&'a self, slice: &'a mut [T]) -> Result<&'a mut Selection<T>> {
        self.check_fit(slice.len())?;
        // SAFETY: as in `of`.
        Ok(unsafe { &mut *Selection::at(slice.as_mut_ptr(), self) })
    }
}

impl<'a, T: Pod> Items<'a, T> {
    #[inline(always)]
    pub(crate) fn of(elements: &'a (impl Elements<T> + ?Sized)) -> Self {
        elements.items()
    }

    #[inline(always)]
    pub(crate) fn of_mut(elements: &'a mut (impl ElementsMut<T> + ?Sized)) -> Self {
        elements.items_mut()
    }

    #[inline(always)]
    pub(crate) fn dense(base: *mut T, len: usize) -> Self {
        Self { base: base.cast(), len, datatype: None }
    }

    pub(crate) fn selected(base: *mut T, datatype: &'a Datatype<T>) -> Self {
        Self { base: base.cast(), len: datatype.len(), datatype: Some(datatype) }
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

    /// A copy of the elements, side by side.
    ///
    /// # Safety
    /// They are readable. Other ranks may be writing them.
    pub(crate) unsafe fn to_vec(&self) -> Vec<T> {
        let mut copy = Vec::<T>::with_capacity(self.len);
        // SAFETY: the caller vouches for the elements, and they fill the room just reserved.
        unsafe {
            self.bytes().pack(0, copy.as_mut_ptr().cast(), self.len * size_of::<T>());
            copy.set_len(self.len);
        }
        copy
    }
}

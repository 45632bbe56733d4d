//! The remote side of a transfer.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use farside_core::{Result, ensure};
use farside_rma::{Buffer, Place};

use crate::buffer::Items;
use crate::{Datatype, Number};

/// Where in a window a transfer goes to or comes from.
///
/// | Write | For |
/// |---|---|
/// | `(rank, index)` | Consecutive elements of `rank`, from `index` on |
/// | `(rank, index, &datatype)` | Those that a [`Datatype`] selects, counting from `index` |
/// | `address`, `(address, &datatype)` | The same from an [`Address`] in a dynamic window |
#[derive(Debug)]
pub struct Target<'a, T> {
    pub(crate) rank: usize,
    pub(super) displacement: isize,
    pub(super) datatype: Option<&'a Datatype<T>>,
    /// Whether the displacement is an address, as in a dynamic window, and not an index.
    pub(super) is_address: bool,
}

impl<'a, T: Pod> Target<'a, T> {
    /// The target of a copy from or to `local`.
    #[inline(always)]
    pub(crate) fn as_bytes(&self, local: &Items<T>) -> Result<Place<'a>> {
        self.items(local.len).map(|items| self.place(items.bytes()))
    }

    /// The target of an update from or to `local`.
    #[inline(always)]
    pub(super) fn as_numbers(&self, local: &Items<T>) -> Result<Place<'a>>
    where
        T: Number,
    {
        self.items(local.len).map(|items| self.place(items.numbers()))
    }

    /// Fails unless it can stand for one element.
    #[inline(always)]
    pub(super) fn check_single(&self) -> Result<()> {
        ensure!(self.datatype.is_none(), Type, "an operation on one element takes no datatype");
        Ok(())
    }

    #[inline(always)]
    fn items(&self, len: usize) -> Result<Items<'a, T>> {
        let own = self.datatype.map_or(len, Datatype::len);
        ensure!(own == len, Count, "the buffer has {len} elements, but the target has {own}");
        Ok(Items { base: std::ptr::null_mut(), len, datatype: self.datatype })
    }

    #[inline(always)]
    fn place(&self, Buffer { count, datatype, .. }: Buffer<'a>) -> Place<'a> {
        Place { rank: self.rank, displacement: self.displacement, count, datatype }
    }
}

impl<T> Clone for Target<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Target<'_, T> {}

impl<T> From<(usize, usize)> for Target<'_, T> {
    #[inline(always)]
    fn from((rank, index): (usize, usize)) -> Self {
        // A greater index is out of range either way.
        let displacement = index.min(isize::MAX as usize) as isize;
        Self { rank, displacement, datatype: None, is_address: false }
    }
}

impl<'a, T> From<(usize, usize, &'a Datatype<T>)> for Target<'a, T> {
    #[inline(always)]
    fn from((rank, index, datatype): (usize, usize, &'a Datatype<T>)) -> Self {
        Self { datatype: Some(datatype), ..(rank, index).into() }
    }
}

impl<T> From<Address<T>> for Target<'_, T> {
    #[inline(always)]
    fn from(address: Address<T>) -> Self {
        Self { is_address: true, ..(address.rank, address.byte).into() }
    }
}

impl<'a, T> From<(Address<T>, &'a Datatype<T>)> for Target<'a, T> {
    #[inline(always)]
    fn from((address, datatype): (Address<T>, &'a Datatype<T>)) -> Self {
        Self { datatype: Some(datatype), ..address.into() }
    }
}

/// An element that a rank has [attached](crate::Window::attach) to a dynamic window.
///
/// It is plain data, to be sent to other ranks or stored in windows. The default, all zeros, is
/// the address of nothing. Using a stale or made-up address is an error, or reaches whatever is
/// attached there now.
#[repr(C)]
pub struct Address<T> {
    pub(super) rank: usize,
    pub(super) byte: usize,
    element: PhantomData<fn(T) -> T>,
}

// SAFETY: it is two words with no padding, and any value of them is checked when it is used.
unsafe impl<T> Zeroable for Address<T> {}
// SAFETY: as above.
unsafe impl<T: 'static> Pod for Address<T> {}

impl<T> Address<T> {
    pub(super) fn new(rank: usize, byte: usize) -> Self {
        Self { rank, byte, element: PhantomData }
    }

    /// The rank that owns the element.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// The address that lies `count` elements further on.
    #[must_use]
    pub fn offset(self, count: usize) -> Self {
        Self::new(self.rank, self.byte.saturating_add(count.saturating_mul(size_of::<T>())))
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<T> {}

impl<T> Default for Address<T> {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl<T> PartialEq for Address<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.rank, self.byte) == (other.rank, other.byte)
    }
}

impl<T> Eq for Address<T> {}

impl<T> fmt::Debug for Address<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} on rank {}", self.byte, self.rank)
    }
}

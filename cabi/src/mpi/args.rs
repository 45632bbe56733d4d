//! The C caller's pointers, as implementations receive them.
//!
//! | In the table | In Rust |
//! |---|---|
//! | `int`, `Aint`, `Count`, a handle | `c_int`, `isize`, `i64`, `MPI_Comm` and so on |
//! | `n`, `A\|B` | `i64` |
//! | `&void`, `*void` | `*const u8`, `*mut u8` |
//! | `&char`, `*char` | `&CStr`, [`Text`] |
//! | `&T`, `*T`, `?*T` | `&T`, [`Out<T>`], `Option<Out<T>>` |
//! | `*n`, `*A\|B` | [`OutCount`] |
//! | `[T]`, `*[T]`, `[n]` | [`Array<T>`], [`ArrayMut<T>`], [`Counts`] |
//! | a function | [`Callback`] |
//!
//! Only the shims make these types. Each carries the C caller's promise that, unless it is null,
//! the pointer is good during the call for as many elements as the standard says. So a `len` given
//! to their methods must be the one that the standard gives for that argument.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::abi::MPI_UNDEFINED;
use super::errors::{Error, Result, ensure, error};

#[cold]
fn null(name: &str) -> Error {
    error!(MPI_ERR_ARG, "`{name}` is a null pointer")
}

/// A count as a length, or `MPI_ERR_COUNT` if it is negative.
#[inline]
pub fn length(count: impl Into<i64>) -> Result<usize> {
    #[cold]
    fn negative(count: i64) -> Error {
        error!(MPI_ERR_COUNT, "the count {count} is negative")
    }
    let count = count.into();
    usize::try_from(count).map_err(|_| negative(count))
}

/// # Safety
/// `text` is null, or a C string that outlives `'a`.
pub unsafe fn c_str<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise.
    if text.is_null() { Err(null(name)) } else { Ok(unsafe { CStr::from_ptr(text) }) }
}

/// An output, or an input and output. It is not `&mut`, because C lets two of them alias.
#[derive(Clone, Copy)]
pub struct Out<T>(NonNull<T>);

impl<T: Copy> Out<T> {
    /// # Safety
    /// `pointer` comes with the promise that the module describes.
    #[inline]
    pub unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| null(name))
    }

    /// # Safety
    /// As for [`Self::new`].
    #[inline]
    pub unsafe fn optional(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline]
    pub fn get(self) -> T {
        // SAFETY: the promise.
        unsafe { self.0.read_unaligned() }
    }

    #[inline]
    pub fn set(self, value: T) {
        // SAFETY: the promise.
        unsafe { self.0.write_unaligned(value) }
    }
}

/// An output that is an int in one form of a function and 64 bits wide in the other.
#[derive(Clone, Copy)]
pub enum OutCount {
    Narrow(Out<c_int>),
    Wide(Out<i64>),
}

impl OutCount {
    /// # Safety
    /// As for [`Out::new`], and `T` is a signed integer of 32 or 64 bits.
    pub unsafe fn new<T>(pointer: *mut T, name: &str) -> Result<Self> {
        let pointer = NonNull::new(pointer).ok_or_else(|| null(name))?;
        Ok(match size_of::<T>() {
            4 => Self::Narrow(Out(pointer.cast())),
            _ => Self::Wide(Out(pointer.cast())),
        })
    }

    pub fn get(self) -> i64 {
        match self {
            Self::Narrow(out) => out.get().into(),
            Self::Wide(out) => out.get(),
        }
    }

    /// Stores `value`, or `MPI_UNDEFINED` if it does not fit.
    pub fn set(self, value: i64) {
        match self {
            Self::Narrow(out) => out.set(value.try_into().unwrap_or(MPI_UNDEFINED)),
            Self::Wide(out) => out.set(value),
        }
    }
}

/// An input array.
#[derive(Clone, Copy)]
pub struct Array<T> {
    first: *const T,
    name: &'static str,
}

impl<T> Array<T> {
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(first: *const T, name: &'static str) -> Self {
        Self { first, name }
    }

    /// For comparison with sentinels.
    pub fn address(&self) -> usize {
        self.first.addr()
    }

    pub fn read(&self, len: usize) -> Result<&[T]> {
        // SAFETY: the promise, and `checked` never returns null.
        Ok(unsafe { std::slice::from_raw_parts(checked(self.first, len, self.name)?, len) })
    }
}

/// An output array, or an input and output array.
pub struct ArrayMut<T> {
    first: *mut T,
    name: &'static str,
}

impl<T> ArrayMut<T> {
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(first: *mut T, name: &'static str) -> Self {
        Self { first, name }
    }

    /// For comparison with sentinels.
    pub fn address(&self) -> usize {
        self.first.addr()
    }

    pub fn slice(&mut self, len: usize) -> Result<&mut [T]> {
        let first = checked(self.first, len, self.name)?.cast_mut();
        // SAFETY: the promise, and `checked` never returns null.
        Ok(unsafe { std::slice::from_raw_parts_mut(first, len) })
    }

    /// Stores `values` at the start.
    pub fn write(&mut self, values: &[T]) -> Result<()>
    where
        T: Copy,
    {
        self.slice(values.len())?.copy_from_slice(values);
        Ok(())
    }
}

/// The start of a slice. An empty array may have any address.
fn checked<T>(first: *const T, len: usize, name: &str) -> Result<*const T> {
    if len == 0 {
        return Ok(std::ptr::dangling());
    }
    // The standard's sentinels are small numbers.
    if first.addr() < 16 {
        return Err(null(name));
    }
    ensure!(first.is_aligned(), MPI_ERR_ARG, "`{name}` is misaligned");
    Ok(first)
}

/// An input array of ints in one form of a function and of 64-bit integers in the other.
#[derive(Clone, Copy)]
pub enum Counts {
    Narrow(Array<c_int>),
    Wide(Array<i64>),
}

impl Counts {
    /// # Safety
    /// As for [`OutCount::new`].
    pub unsafe fn new<T>(first: *const T, name: &'static str) -> Self {
        match size_of::<T>() {
            4 => Self::Narrow(Array { first: first.cast(), name }),
            _ => Self::Wide(Array { first: first.cast(), name }),
        }
    }

    pub fn get(&self, index: usize) -> Result<i64> {
        Ok(match self {
            Self::Narrow(array) => array.read(index + 1)?[index].into(),
            Self::Wide(array) => array.read(index + 1)?[index],
        })
    }

    pub fn read(&self, len: usize) -> Result<Vec<i64>> {
        Ok(match self {
            Self::Narrow(array) => array.read(len)?.iter().map(|&count| count.into()).collect(),
            Self::Wide(array) => array.read(len)?.to_vec(),
        })
    }
}

/// Room for a string.
pub struct Text(ArrayMut<u8>);

impl Text {
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(first: *mut c_char, name: &'static str) -> Self {
        Self(ArrayMut { first: first.cast(), name })
    }

    /// Stores as much of `text` as fits in `capacity` bytes with its terminator, and returns that
    /// length. It stores nothing if `capacity` is 0.
    pub fn write(mut self, text: impl AsRef<[u8]>, capacity: c_int) -> Result<c_int> {
        let Ok(room) = usize::try_from(i64::from(capacity) - 1) else { return Ok(0) };
        let text = text.as_ref();
        let len = text.len().min(room);
        let stored = self.0.slice(len + 1)?;
        stored[..len].copy_from_slice(&text[..len]);
        stored[len] = 0;
        Ok(len as c_int)
    }
}

/// A function pointer of type `F`, or one of the standard's sentinels.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Callback<F>(usize, PhantomData<F>);

impl<F: Copy> Callback<F> {
    /// Whether it is `MPI_COMM_DUP_FN` or one of its like.
    pub fn is_dup(self) -> bool {
        self.0 == 1
    }

    /// The function, unless this is null or a sentinel.
    pub fn function(self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: C passed this address as a pointer to a function of type `F`.
        (self.0 > 1).then(|| unsafe { std::mem::transmute_copy(&self.0) })
    }

    /// The function, which the call cannot do without.
    pub fn required(self) -> Result<F> {
        self.function().ok_or_else(|| error!(MPI_ERR_ARG, "the function is a null pointer"))
    }
}

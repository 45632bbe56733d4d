//! The caller's pointers, as MPI's functions receive them.
//!
//! A binding makes each from a pointer to its own type, whose [`Repr`] says how to read and write it.
//! Each carries the caller's promise that, unless it is null, the pointer is good during the call for
//! as many elements as the standard says. So a length or an index given to their methods must be
//! within what the standard gives for that argument.

use std::ffi::{CStr, CString, c_char};
use std::ops::Deref;
use std::ptr::NonNull;

use crate::error::{Error, Result, ensure, error};

/// How a binding represents one of this crate's values in the program's memory.
pub trait Repr: Copy {
    type Value: 'static;

    fn decode(self) -> Self::Value;

    /// [`Self::decode`] for the fast path, which takes only named datatypes and operations, and
    /// windows, which are never named. It may make any other handle invalid.
    #[inline(always)]
    fn decode_quickly(self) -> Self::Value {
        self.decode()
    }

    fn encode(value: Self::Value) -> Self;

    /// # Safety
    /// `to` is good for a write, but may be misaligned.
    #[inline(always)]
    unsafe fn store(to: *mut Self, value: Self::Value) {
        // SAFETY: the caller's promise.
        unsafe { to.write_unaligned(Self::encode(value)) }
    }
}

macro_rules! as_themselves {
    ($($type:ty),*) => {$(
        impl Repr for $type {
            type Value = Self;

            #[inline(always)]
            fn decode(self) -> Self {
                self
            }

            #[inline(always)]
            fn encode(value: Self) -> Self {
                value
            }
        }
    )*};
}

as_themselves!(u8, i32, u32, u64, isize, usize, f64, *mut u8, [i32; 3]);

/// A [`Repr`] with its type erased, so that each function is compiled once for all bindings.
pub struct Codec<T> {
    size: usize,
    alignment: usize,
    load: unsafe fn(*const u8) -> T,
    load_many: unsafe fn(*const u8, usize) -> Vec<T>,
    store: unsafe fn(*mut u8, T),
}

#[inline(always)]
pub const fn codec<R: Repr>() -> &'static Codec<R::Value> {
    const {
        &Codec {
            size: size_of::<R>(),
            alignment: align_of::<R>(),
            // SAFETY: `Out` passes the address of an `R`.
            load: |from| unsafe { from.cast::<R>().read_unaligned() }.decode(),
            load_many: |from, len| {
                // SAFETY: `Array` passes the address of `len` aligned ones.
                let all = unsafe { std::slice::from_raw_parts(from.cast::<R>(), len) };
                all.iter().map(|it| it.decode()).collect()
            },
            // SAFETY: as for `load`.
            store: |to, value| unsafe { R::store(to.cast(), value) },
        }
    }
}

impl<T> Codec<T> {
    /// # Safety
    /// `pointer` is to this codec's type, and comes with the promise that the module describes.
    #[inline]
    pub unsafe fn out(&'static self, pointer: *mut u8) -> Option<Out<T>> {
        NonNull::new(pointer).map(|pointer| Out(pointer, self))
    }

    /// # Safety
    /// As for [`Self::out`].
    #[inline]
    pub unsafe fn array(&'static self, first: *mut u8, name: &'static str) -> ArrayMut<T> {
        ArrayMut(Array { first, codec: self, name })
    }
}

#[cold]
pub fn null(name: &str) -> Error {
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
pub struct Out<T: 'static>(NonNull<u8>, &'static Codec<T>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` comes with the promise that the module describes.
    #[inline]
    pub unsafe fn new<R: Repr<Value = T>>(pointer: *mut R, name: &str) -> Result<Self> {
        // SAFETY: the same promise.
        unsafe { Self::optional(pointer) }.ok_or_else(|| null(name))
    }

    /// # Safety
    /// As for [`Self::new`].
    #[inline]
    pub unsafe fn optional<R: Repr<Value = T>>(pointer: *mut R) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer.cast(), codec::<R>()))
    }

    #[inline]
    pub fn get(self) -> T {
        // SAFETY: the promise, and the codec is that of the pointer's type.
        unsafe { (self.1.load)(self.0.as_ptr()) }
    }

    #[inline]
    pub fn set(self, value: T) {
        // SAFETY: as in `get`.
        unsafe { (self.1.store)(self.0.as_ptr(), value) }
    }
}

/// An input array. An empty one may have any address.
#[derive(Clone, Copy)]
pub struct Array<T: 'static> {
    first: *mut u8,
    codec: &'static Codec<T>,
    name: &'static str,
}

impl<T> Array<T> {
    /// # Safety
    /// As for [`Out::new`].
    #[inline]
    pub unsafe fn new<R: Repr<Value = T>>(first: *const R, name: &'static str) -> Self {
        Self { first: first.cast_mut().cast(), codec: codec::<R>(), name }
    }

    #[inline]
    fn element(&self, index: usize) -> Result<Out<T>> {
        // Sentinels such as `MPI_WEIGHTS_EMPTY` are small numbers.
        let first = NonNull::new(self.first).filter(|first| first.addr().get() >= 16);
        let first = first.ok_or_else(|| null(self.name))?;
        let is_aligned = self.first.addr() & (self.codec.alignment - 1) == 0;
        ensure!(is_aligned, MPI_ERR_ARG, "`{}` is misaligned", self.name);
        // SAFETY: by the promise, the element is within the array.
        Ok(Out(unsafe { first.add(index * self.codec.size) }, self.codec))
    }

    #[inline]
    pub fn get(&self, index: usize) -> Result<T> {
        self.element(index).map(Out::get)
    }

    /// The first `len` elements. For many, [`Self::read`] is faster.
    #[inline]
    pub fn iter(&self, len: usize) -> Result<impl ExactSizeIterator<Item = T>> {
        let (first, codec) =
            (if len == 0 { self.first } else { self.element(0)?.0.as_ptr() }, self.codec);
        // SAFETY: the promise, and `element` has checked the address.
        Ok((0..len).map(move |index| unsafe { (codec.load)(first.add(index * codec.size)) }))
    }

    pub fn read(&self, len: usize) -> Result<Vec<T>> {
        if len == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: the promise, and `element` checks the address.
        Ok(unsafe { (self.codec.load_many)(self.element(0)?.0.as_ptr(), len) })
    }
}

/// An output array, or an input and output array.
#[derive(Clone, Copy)]
pub struct ArrayMut<T: 'static>(Array<T>);

impl<T: Copy> ArrayMut<T> {
    /// # Safety
    /// As for [`Out::new`].
    #[inline]
    pub unsafe fn new<R: Repr<Value = T>>(first: *mut R, name: &'static str) -> Self {
        // SAFETY: the same promise.
        Self(unsafe { Array::new(first, name) })
    }

    #[inline]
    pub fn at(&self, index: usize) -> Result<Out<T>> {
        self.0.element(index)
    }

    /// Stores `values` at the start.
    pub fn write(&self, values: &[T]) -> Result<()> {
        values.iter().enumerate().try_for_each(|(index, &it)| self.at(index).map(|to| to.set(it)))
    }
}

impl<T> From<Out<T>> for ArrayMut<T> {
    #[inline]
    fn from(Out(first, codec): Out<T>) -> Self {
        Self(Array { first: first.as_ptr(), codec, name: "the argument" })
    }
}

impl<T> Deref for ArrayMut<T> {
    type Target = Array<T>;

    fn deref(&self) -> &Array<T> {
        &self.0
    }
}

/// Gives the string at an index of a list, and `None` at its end, beyond which nobody may ask. Lists
/// are read on demand, since on most ranks they are not significant and may be anything.
pub type Words<'a> = &'a dyn Fn(usize) -> Option<CString>;
/// The same for several lists. It takes the list's index first.
pub type WordLists<'a> = &'a dyn Fn(usize, usize) -> Option<CString>;

/// Room for a string.
pub struct Text {
    bytes: ArrayMut<u8>,
    capacity: i32,
    /// The length of a Fortran variable, which is filled with blanks instead of being terminated.
    padded_to: Option<usize>,
}

impl Text {
    /// `capacity` counts the terminator. It is the ABI's limit for this string, if it has one.
    ///
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(first: *mut c_char, capacity: i32, name: &'static str) -> Self {
        // SAFETY: the same promise.
        let bytes = unsafe { ArrayMut::new(first.cast::<u8>(), name) };
        Self { bytes, capacity, padded_to: None }
    }

    /// A Fortran variable of `len` characters.
    ///
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn padded(first: *mut u8, len: usize, name: &'static str) -> Self {
        // SAFETY: the same promise.
        let bytes = unsafe { ArrayMut::new(first, name) };
        Self { bytes, capacity: i32::MAX, padded_to: Some(len) }
    }

    /// For a call in which the program says how much room there is.
    pub fn with_capacity(self, capacity: i32) -> Self {
        Self { capacity, ..self }
    }

    /// Stores as much of `text` as fits, and returns that length. With no room, it stores nothing.
    pub fn write(self, text: impl AsRef<[u8]>) -> Result<i32> {
        let Ok(room) = usize::try_from(i64::from(self.capacity) - 1) else { return Ok(0) };
        let text = text.as_ref();
        let len = text.len().min(room).min(self.padded_to.unwrap_or(room));
        self.bytes.write(&text[..len])?;
        let (end, filler) = self.padded_to.map_or((len + 1, 0), |end| (end, b' '));
        (len..end).try_for_each(|index| self.bytes.at(index).map(|byte| byte.set(filler)))?;
        Ok(len as i32)
    }
}

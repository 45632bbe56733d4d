//! One call from Fortran, and its arguments other than buffers.
//!
//! The methods of [`Call`] that take a position are `unsafe` for one reason: the argument there must
//! be of the type that the method, or its codec, stands for.

use std::ffi::CString;
use std::ptr::null_mut;

use farside_mpi::api::{self, MPI_Status, StatusFields};
use farside_mpi::args::{Array, ArrayMut, Codec, Out, Text, codec, null};
use farside_mpi::constants::MPI_ERR_ARG;
use farside_mpi::dispatch::{Scope, guard};
use farside_mpi::error::{Error, Result};

use super::{Binding, Sentinel, Word, answer};

/// What tells one entry point from the others that share its body.
pub struct Procedure {
    pub binding: &'static Binding,
    pub name: &'static str,
    pub body: unsafe fn(&Call) -> Result<()>,
    pub scope: unsafe fn(&Call) -> Scope,
    pub interface: Interface,
    pub form: Form,
    pub is_large: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    /// `mpif.h` and `use mpi`.
    Mpif,
    /// `use mpi_f08`, with a buffer as its address.
    F08,
    /// `use mpi_f08`, with a buffer as an array descriptor.
    F08ts,
}

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

pub struct Call<'a> {
    pub(super) binding: &'static Binding,
    pub(super) procedure: &'a Procedure,
    /// All but `ierror`.
    pub(super) arguments: &'a [Word],
}

/// # Safety
/// The arguments are those of `procedure`, as the standard requires them.
#[inline(never)]
pub unsafe fn run(procedure: &Procedure, arguments: &[Word], ierror: Word) {
    let call = &Call { binding: procedure.binding, procedure, arguments };
    // SAFETY: the caller's promise.
    unsafe {
        let (scope, body) = (|| (procedure.scope)(call), || (procedure.body)(call));
        answer(ierror, guard(procedure.name, call.binding.abi, scope, body));
    }
}

impl Call<'_> {
    /// The codec of an integer that the large-count twin widens.
    pub fn count(&self) -> &'static Codec<i64> {
        if self.procedure.is_large { self.binding.wide_count } else { self.binding.narrow_count }
    }

    #[inline]
    pub unsafe fn out<T>(&self, at: usize, codec: &'static Codec<T>) -> Result<Out<T>> {
        // SAFETY: the caller's promise.
        unsafe { codec.out(self.arguments[at]) }.ok_or_else(|| absent(at))
    }

    #[inline]
    pub unsafe fn get<T>(&self, at: usize, codec: &'static Codec<T>) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe { self.out(at, codec) }.map(Out::get)
    }

    pub unsafe fn array_mut<T>(
        &self,
        at: usize,
        codec: &'static Codec<T>,
        name: &'static str,
    ) -> ArrayMut<T> {
        // SAFETY: the caller's promise.
        unsafe { codec.array(self.arguments[at], name) }
    }

    pub unsafe fn array<T: Copy>(
        &self,
        at: usize,
        codec: &'static Codec<T>,
        name: &'static str,
    ) -> Array<T> {
        // SAFETY: the caller's promise.
        *unsafe { self.array_mut(at, codec, name) }
    }

    /// The arguments that a collective's form adds, which begin at `at`.
    pub unsafe fn form(&self, at: usize) -> Result<api::Form> {
        let named = &self.binding.named;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match self.procedure.form {
                Form::Blocking => api::Form::Blocking,
                Form::Nonblocking => api::Form::Nonblocking(self.out(at, named.Request)?),
                Form::Persistent => api::Form::Persistent(
                    self.get(at, named.Info)?,
                    self.out(at + 1, named.Request)?,
                ),
            }
        })
    }

    /// Programs mix up the two sentinels, which are equal in C.
    fn unless_ignored(&self, at: usize) -> Option<Word> {
        let is = |sentinel| self.binding.is(sentinel, self.arguments[at]);
        (!is(Sentinel::StatusIgnore) && !is(Sentinel::StatusesIgnore)).then(|| self.arguments[at])
    }

    pub unsafe fn status(&self, at: usize) -> Option<Out<MPI_Status>> {
        // SAFETY: the caller's promise.
        unsafe { self.binding.status.out(self.unless_ignored(at)?) }
    }

    pub unsafe fn statuses(&self, at: usize, name: &'static str) -> Option<ArrayMut<MPI_Status>> {
        // SAFETY: the caller's promise.
        Some(unsafe { self.binding.status.array(self.unless_ignored(at)?, name) })
    }

    pub unsafe fn status_fields<'call>(
        &self,
        at: usize,
    ) -> Result<&'call mut (dyn StatusFields + 'static)> {
        let address = self.unless_ignored(at);
        let address = address
            .ok_or_else(|| Error::new(MPI_ERR_ARG, "this status cannot be MPI_STATUS_IGNORE"))?;
        // SAFETY: the caller's promise.
        unsafe { (self.binding.status_fields)(address).as_mut() }.ok_or_else(|| null("status"))
    }

    pub unsafe fn weights(&self, at: usize, name: &'static str) -> Option<ArrayMut<i32>> {
        let is = |sentinel| self.binding.is(sentinel, self.arguments[at]);
        let first = if is(Sentinel::WeightsEmpty) { null_mut() } else { self.arguments[at] };
        // SAFETY: the caller's promise.
        (!is(Sentinel::Unweighted)).then(|| unsafe { codec::<i32>().array(first, name) })
    }

    pub unsafe fn error_codes(&self, at: usize, name: &'static str) -> Option<ArrayMut<i32>> {
        let is_wanted = !self.binding.is(Sentinel::ErrcodesIgnore, self.arguments[at]);
        // SAFETY: the caller's promise.
        is_wanted.then(|| unsafe { self.array_mut(at, self.binding.named.error, name) })
    }

    /// A string without its trailing blanks. `len_at` is the position of its length.
    pub unsafe fn string(&self, at: usize, len_at: usize, keeps_indent: bool) -> CString {
        // SAFETY: the caller's promise.
        unsafe { trimmed(self.arguments[at], self.length(len_at), keeps_indent) }
    }

    /// An element of an array of strings, unless it is blank or the array is a sentinel.
    pub unsafe fn word(&self, at: usize, len_at: usize, index: usize) -> Option<CString> {
        let (first, len) = (self.arguments[at], self.length(len_at));
        if self.binding.is(Sentinel::ArgvNull, first) || self.binding.is(Sentinel::ArgvsNull, first)
        {
            return None;
        }
        // SAFETY: the caller's promise, which includes that the array has the element.
        Some(unsafe { trimmed(first.add(index * len), len, false) }).filter(|it| !it.is_empty())
    }

    pub unsafe fn text(&self, at: usize, len_at: usize, name: &'static str) -> Text {
        // SAFETY: the caller's promise.
        unsafe { Text::padded(self.arguments[at], self.length(len_at), name) }
    }

    /// Some compilers pass a length in 32 bits, and leave the others undefined.
    fn length(&self, at: usize) -> usize {
        self.arguments[at].addr() as u32 as usize
    }
}

/// # Safety
/// `first` is that of `len` characters.
unsafe fn trimmed(first: Word, len: usize, keeps_indent: bool) -> CString {
    // SAFETY: the caller's promise.
    let mut text = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, len) } };
    // Programs that also talk to C end their strings as C does.
    text = text.split(|&byte| byte == 0).next().unwrap_or(text);
    while let [rest @ .., b' '] = text {
        text = rest;
    }
    while !keeps_indent && let [b' ', rest @ ..] = text {
        text = rest;
    }
    CString::new(text).expect("it was cut at the first NUL")
}

#[cold]
fn absent(at: usize) -> Error {
    Error::new(MPI_ERR_ARG, format_args!("argument {} is absent or not allocated", at + 1))
}

//! MPI's Fortran bindings: `mpif.h`, `use mpi` and `use mpi_f08`.
//!
//! Fortran passes every argument by address, and the length of each string after them all. So an
//! entry point only puts its arguments in an array and calls [`run`]. The translation of each row of
//! the function table is compiled once, and serves all forms, all three bindings and all ABIs. Only
//! the fast paths are compiled for each ABI.
//!
//! An ABI implements [`FortranAbi`], and includes the entry points that the build script writes.

mod buffer;
mod call;
mod callback;
mod descriptor;
pub mod predefined;
mod repr;

use farside_mpi::api::{Attribute, MPI_Status, StatusFields};
use farside_mpi::args::{Codec, Repr, codec};
use farside_mpi::constants::Abi;

use super::repr::{CAbi, NarrowCount, ViewStart, WideCount};

/// An argument: an address, or a string's length.
pub type Word = *mut u8;

/// What an ABI says about Fortran, besides the `Repr`s of its handles.
pub trait FortranAbi: CAbi {
    /// An array of `MPI_STATUS_SIZE` integers, and equally a `TYPE(MPI_Status)`.
    type FortranStatus: StatusFields + Copy + Default;

    /// Where the sentinel is for `mpif.h` and `use mpi`, and where for `use mpi_f08`.
    fn addresses(sentinel: Sentinel) -> [usize; 2];
}

/// A variable or procedure that stands for a special value. Only its address matters.
#[derive(Clone, Copy)]
pub enum Sentinel {
    Bottom,
    InPlace,
    BufferAutomatic,
    StatusIgnore,
    StatusesIgnore,
    Unweighted,
    WeightsEmpty,
    ErrcodesIgnore,
    ArgvNull,
    ArgvsNull,
    ConversionFnNull,
}

/// An ABI, as the code that all of them share sees it.
pub struct Binding {
    abi: &'static Abi,
    named: bodies::Codecs,
    addresses: fn(Sentinel) -> [usize; 2],
    narrow_count: &'static Codec<i64>,
    wide_count: &'static Codec<i64>,
    view_start: &'static Codec<i64>,
    /// For MPI-1's functions, whose attributes are default integers.
    narrow_attribute: &'static Codec<Attribute>,
    wide_attribute: &'static Codec<Attribute>,
    status: &'static Codec<MPI_Status>,
    status_fields: fn(Word) -> *mut dyn StatusFields,
}

impl Binding {
    pub const fn new<A: FortranAbi>(abi: &'static Abi, named: bodies::Codecs) -> Self {
        assert!(size_of::<A::FortranStatus>() <= size_of::<callback::Room>());
        Self {
            abi,
            named,
            addresses: A::addresses,
            narrow_count: codec::<NarrowCount<A>>(),
            wide_count: codec::<WideCount<A>>(),
            view_start: codec::<ViewStart<A>>(),
            narrow_attribute: codec::<repr::NarrowAttribute<A>>(),
            wide_attribute: codec::<repr::WideAttribute<A>>(),
            status: codec::<A::FortranStatus>(),
            status_fields: |address| address.cast::<A::FortranStatus>(),
        }
    }

    fn is(&self, sentinel: Sentinel, address: Word) -> bool {
        (self.addresses)(sentinel).contains(&address.addr())
    }
}

/// # Safety
/// `address` is that of an `R`.
#[inline(always)]
pub unsafe fn load<R: Repr>(address: Word) -> R {
    // SAFETY: the caller's promise.
    unsafe { address.cast::<R>().read_unaligned() }
}

/// Stores an error code, unless the program left the argument out.
///
/// # Safety
/// `ierror` is null or the address of an integer.
#[inline(always)]
pub unsafe fn answer(ierror: Word, code: i32) {
    if !ierror.is_null() {
        // SAFETY: the caller's promise.
        unsafe { ierror.cast::<i32>().write_unaligned(code) }
    }
}

/// What an ABI's entry points use.
pub mod prelude {
    pub use farside_mpi::args::codec;

    pub use super::buffer::{fast_address, fast_array};
    pub use super::call::{Form, Interface, Procedure, run};
    pub use super::repr::OneBased;
    pub use super::{Binding, FortranAbi, Sentinel, Word, answer, bodies, load, predefined};
}

// SAFETY, for every body: its `Call` holds what the standard requires of a Fortran caller.
#[allow(non_snake_case, unused_unsafe, unused_variables, dead_code, reason = "it is generated")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "it is generated")]
pub mod bodies {
    use farside_mpi::args::{Codec, codec};
    use farside_mpi::error::Result;

    use super::buffer::Access;
    use super::call::Call;
    use super::repr::StringLength;
    use crate::mpi::prelude::*;

    include!(concat!(env!("OUT_DIR"), "/fortran_bodies.rs"));
}

//! Fortran on the standard ABI: a handle is what `MPI_Comm_toint` gives, and a status is as in C.

use super::*;
use crate::mpi::fortran::prelude::*;

impl FortranAbi for This {
    type FortranStatus = Status;

    #[inline(always)]
    fn addresses(sentinel: Sentinel) -> [usize; 2] {
        let integer = |index: usize| [(&raw const farside_sentinels_).addr() + 4 * index; 2];
        let character = |index: usize| [(&raw const farside_argv_).addr() + index; 2];
        let status = |index: usize| {
            [&raw const farside_statuses_, &raw const farside_f08_statuses_]
                .map(|block| block.addr() + size_of::<Status>() * index)
        };
        match sentinel {
            Sentinel::Bottom => integer(0),
            Sentinel::InPlace => integer(1),
            Sentinel::BufferAutomatic => integer(2),
            Sentinel::Unweighted => integer(3),
            Sentinel::WeightsEmpty => integer(4),
            Sentinel::ErrcodesIgnore => integer(5),
            Sentinel::ArgvNull => character(0),
            Sentinel::ArgvsNull => character(1),
            Sentinel::StatusIgnore => status(0),
            Sentinel::StatusesIgnore => status(1),
            Sentinel::ConversionFnNull => {
                [entry::mpi_conversion_fn_null_, entry::mpi_conversion_fn_null_c_]
                    .map(|procedure| procedure as usize)
            }
        }
    }
}

/// A linker warns unless it is exactly as large as in `mpif.h`, and at least as aligned.
#[repr(C, align(64))]
struct CommonBlock([u8; 64]);

macro_rules! common_blocks {
    ($($name:ident)+) => {$(
        // A linker prefers a program's common block to a library's zeros, but not to its data. So
        // Fortran that is loaded with `dlopen` shares these too.
        #[unsafe(no_mangle)]
        static mut $name: CommonBlock = CommonBlock([1; _]);
    )+};
}

common_blocks! { farside_sentinels_ farside_argv_ farside_statuses_ farside_f08_statuses_ }

/// The integer that stands for an `H`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct FortranHandle<H>(u32, PhantomData<H>);

impl<T: handle::Object> Repr for FortranHandle<handle::Handle<T>> {
    type Value = handle::Handle<T>;

    #[inline(always)]
    fn decode(self) -> Self::Value {
        match self.0 as usize {
            named @ ..NAMED => handle::Handle::from_raw(inward(named)),
            _ => handle::Handle::from_index(self.0),
        }
    }

    #[inline(always)]
    fn decode_quickly(self) -> Self::Value {
        match T::KIND {
            handle::Kind::Win => handle::Handle::from_index_quickly(self.0),
            _ => handle::Handle::from_raw(inward(self.0 as usize)),
        }
    }

    #[inline(always)]
    fn encode(handle: Self::Value) -> Self {
        Self(outward(handle.index() as usize) as u32, PhantomData)
    }
}

// SAFETY, for every entry point: the arguments are what the standard requires of a Fortran caller.
#[allow(non_snake_case, unused_unsafe, unused_variables, reason = "it is generated")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "it is generated")]
mod entry {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/standard_fortran.rs"));
}

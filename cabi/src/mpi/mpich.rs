//! The layouts of MPICH's ABI. Its constants are in `table/abi_mpich.txt`.

use std::marker::PhantomData;

use farside_mpi::api::{Field, StatusFields};
use farside_mpi::constants::Abi;
use farside_mpi::handle::{self, Object};

use super::numbering::Numbering;
use super::prelude::*;
use super::sentinels::peer_fortran;

generated!("mpich");
peer_fortran!("mpich");

pub const NAME: &str = "MPICH's ABI";

static ABI: Abi = Abi {
    // Programs look for these words to learn which ABI they have.
    library_version: concat!("MPICH Version:\t5.0.0\nFarside ", env!("CARGO_PKG_VERSION"), "\n"),
    standard: (MPI_VERSION, MPI_SUBVERSION),
    version: (-1, -1),
    encode: |value| SYMBOLS.encode(value),
};

#[derive(Clone, Copy)]
enum This {}

impl CAbi for This {
    type Datatype = Handle<api::MPI_Datatype>;
    type Status = Status;
    type Error = Error;

    const IN_PLACE: usize = MPI_IN_PLACE;
    const BUFFER_AUTOMATIC: usize = MPI_BUFFER_AUTOMATIC;
    const DUP_FN: Option<usize> = None;
    const DISPLACEMENT_CURRENT: i64 = MPI_DISPLACEMENT_CURRENT;
    const PVAR_ALL_HANDLES: usize = MPI_T_PVAR_ALL_HANDLES;

    fn symbols() -> &'static Symbols {
        &SYMBOLS
    }

    #[inline(always)]
    fn ignores_status(address: usize) -> bool {
        address == MPI_STATUS_IGNORE
    }

    fn is_unweighted(address: usize) -> bool {
        address == MPI_UNWEIGHTED
    }
}

/// None of MPICH's named handles has the four highest bits set.
static NUMBERING: Numbering = Numbering::new(NAMED_HANDLES, 0xf000_0000);

/// The `int` that stands for an `H`. It has no room for a generation.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Handle<H>(u32, PhantomData<H>);

impl<T: Object> Repr for Handle<handle::Handle<T>> {
    type Value = handle::Handle<T>;

    #[inline(always)]
    fn decode(self) -> Self::Value {
        NUMBERING.handle(self.0)
    }

    #[inline(always)]
    fn decode_quickly(self) -> Self::Value {
        NUMBERING.handle_quickly(self.0)
    }

    #[inline(always)]
    fn encode(handle: Self::Value) -> Self {
        Self(NUMBERING.outward(handle.index()), PhantomData)
    }
}

type FortranHandle<H> = Handle<H>;

pub fn bits(comm: api::MPI_Comm) -> u32 {
    Handle::encode(comm).0
}

/// Alone among MPICH's handles, a file's is a pointer.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct FileHandle(usize);

impl Repr for FileHandle {
    type Value = api::MPI_File;

    fn decode(self) -> Self::Value {
        Handle::<Self::Value>(self.0 as u32, PhantomData).decode()
    }

    fn encode(file: Self::Value) -> Self {
        Self(Handle::encode(file).0 as usize)
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct HandleInt<H>(u32, PhantomData<H>);

impl<T: Object> Repr for HandleInt<handle::Handle<T>> {
    type Value = u32;

    fn decode(self) -> u32 {
        NUMBERING.inward(T::KIND, self.0)
    }

    fn encode(index: u32) -> Self {
        Self(NUMBERING.outward(index), PhantomData)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Status {
    bytes_low: u32,
    /// The lowest bit says whether it was cancelled.
    bytes_high: u32,
    source: i32,
    tag: i32,
    error: i32,
}

impl StatusFields for Status {
    fn get(&self, field: Field) -> i64 {
        match field {
            Field::Source => Rank(self.source).decode().into(),
            Field::Tag => Tag(self.tag).decode().into(),
            Field::Error => Error(self.error).decode().into(),
            Field::Cancelled => (self.bytes_high & 1).into(),
            Field::Bytes => i64::from(self.bytes_low) | i64::from(self.bytes_high >> 1) << 32,
        }
    }

    #[inline(always)]
    fn set(&mut self, field: Field, value: i64) {
        match field {
            Field::Source => self.source = Rank::encode(value as i32).0,
            Field::Tag => self.tag = Tag::encode(value as i32).0,
            Field::Error => self.error = Error::encode(value as i32).0,
            Field::Cancelled => self.bytes_high = self.bytes_high & !1 | u32::from(value != 0),
            Field::Bytes => {
                self.bytes_low = value as u32;
                self.bytes_high = ((value >> 32) as u32) << 1 | self.bytes_high & 1;
            }
        }
    }
}

//! The layouts of the MPI 5.0 standard ABI. Its constants are in `table/abi_standard.txt`.

use std::marker::PhantomData;

use farside_mpi::api::{Field, StatusFields};
use farside_mpi::constants::Abi;
use farside_mpi::handle::{self, NAMED};

use super::prelude::*;

mod fortran;

generated!("standard");

pub const NAME: &str = "the standard ABI";

static ABI: Abi = Abi {
    library_version: concat!("Farside ", env!("CARGO_PKG_VERSION"), ", MPI 5.0 standard ABI"),
    standard: (MPI_VERSION, MPI_SUBVERSION),
    version: (MPI_ABI_VERSION, MPI_ABI_SUBVERSION),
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
    const DUP_FN: Option<usize> = Some(MPI_COMM_DUP_FN);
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

/// Named handles are below [`NAMED`] on both sides. These translate them, inwards and outwards, and
/// make any other such number 0, which names nothing. Larger handles are the same on both sides.
static TRANSLATIONS: [[u16; NAMED]; 2] = {
    let (mut tables, mut index) = ([[0; NAMED]; 2], 0);
    while index < NAMED_HANDLES.len() {
        let (theirs, ours) = NAMED_HANDLES[index];
        tables[0][theirs] = ours as u16;
        tables[1][ours] = theirs as u16;
        index += 1;
    }
    tables
};

#[inline(always)]
fn inward(handle: usize) -> usize {
    TRANSLATIONS[0].get(handle).map_or(handle, |&named| named.into())
}

#[inline(always)]
fn outward(handle: usize) -> usize {
    TRANSLATIONS[1].get(handle).map_or(handle, |&named| named.into())
}

/// The pointer-sized handle that stands for an `H`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Handle<H>(usize, PhantomData<H>);

impl<T: handle::Object> Repr for Handle<handle::Handle<T>> {
    type Value = handle::Handle<T>;

    #[inline(always)]
    fn decode(self) -> Self::Value {
        handle::Handle::from_raw(inward(self.0))
    }

    #[inline(always)]
    fn decode_quickly(self) -> Self::Value {
        match T::KIND {
            handle::Kind::Win => handle::Handle::from_raw(self.0),
            _ => self.decode(),
        }
    }

    #[inline(always)]
    fn encode(handle: Self::Value) -> Self {
        Self(outward(handle.raw()), PhantomData)
    }
}

type FileHandle = Handle<api::MPI_File>;

pub fn bits(comm: api::MPI_Comm) -> u32 {
    Handle::encode(comm).0 as u32
}

/// A handle as an `int`: the value of a named one, or else the index.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct HandleInt<H>(u32, PhantomData<H>);

impl<H: Copy> Repr for HandleInt<H> {
    type Value = u32;

    fn decode(self) -> u32 {
        inward(self.0 as usize) as u32
    }

    fn encode(index: u32) -> Self {
        Self(outward(index as usize) as u32, PhantomData)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Status {
    source: i32,
    tag: i32,
    error: i32,
    cancelled: i32,
    /// In halves, because C aligns a status only as an int.
    bytes: [u32; 2],
    unused: [i32; 2],
}

impl StatusFields for Status {
    fn get(&self, field: Field) -> i64 {
        match field {
            Field::Source => Rank(self.source).decode().into(),
            Field::Tag => Tag(self.tag).decode().into(),
            Field::Error => Error(self.error).decode().into(),
            Field::Cancelled => (self.cancelled != 0).into(),
            Field::Bytes => i64::from(self.bytes[0]) | i64::from(self.bytes[1]) << 32,
        }
    }

    #[inline(always)]
    fn set(&mut self, field: Field, value: i64) {
        match field {
            Field::Source => self.source = Rank::encode(value as i32).0,
            Field::Tag => self.tag = Tag::encode(value as i32).0,
            Field::Error => self.error = Error::encode(value as i32).0,
            Field::Cancelled => self.cancelled = value as i32,
            Field::Bytes => self.bytes = [value as u32, (value >> 32) as u32],
        }
    }
}

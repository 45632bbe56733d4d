//! The layouts of Open MPI's ABI. Its constants are in `table/abi_openmpi.txt`.
//!
//! A named handle is the address of an object such as `ompi_mpi_comm_world`, which the loader may
//! have moved into the executable. Addresses are looked up and never followed, so that a wild
//! handle is an error and no crash.

use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
// The loader's lock orders `register` before any use of the library that calls it.
use std::sync::atomic::Ordering::Relaxed;

use farside_mpi::api::{Field, StatusFields};
use farside_mpi::constants::Abi;
use farside_mpi::handle::{self, NAMED, Object};

use super::numbering::Numbering;
use super::prelude::*;
use super::sentinels::peer_fortran;

generated!("openmpi");
peer_fortran!("openmpi");

pub const NAME: &str = "Open MPI's ABI";

static ABI: Abi = Abi {
    // Programs look for the name, and some for the version that they were built with.
    library_version: concat!(
        "Open MPI v5.0.0, package: Farside ",
        env!("CARGO_PKG_VERSION"),
        ", also for v4.1 and v4.0"
    ),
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

/// Set in every handle that is not an address. Neither addresses nor our handles reach so high.
const UNNAMED: usize = 1 << 62;

/// The address of each named handle's object, or 0.
static ADDRESSES: [AtomicUsize; NAMED] = [const { AtomicUsize::new(0) }; NAMED];

/// The other way: an open-addressed table of address and handle, mostly vacant.
static OBJECTS: [[AtomicUsize; 2]; 1024] = [const { [const { AtomicUsize::new(0) }; 2] }; _];

/// The entry of `address`, or else a vacant one, whose handle names nothing.
#[inline(always)]
fn entry(address: usize) -> &'static [AtomicUsize; 2] {
    // The objects are neighbours of at least 256 bytes each, so the first try nearly always hits.
    let mut slot = address / 256;
    loop {
        let entry = &OBJECTS[slot % OBJECTS.len()];
        let found = entry[0].load(Relaxed);
        if found == address || found == 0 {
            return entry;
        }
        std::hint::cold_path();
        slot += 1;
    }
}

/// The constructor of `libmpi.so.40` calls it with the objects, in the order of the table.
#[unsafe(export_name = "farside_openmpi_register")]
extern "C" fn register(objects: &[usize; NAMED_HANDLES.len()]) {
    for (&address, &(_, ours)) in objects.iter().zip(NAMED_HANDLES) {
        let entry = entry(address);
        entry[0].store(address, Relaxed);
        entry[1].store(ours, Relaxed);
        ADDRESSES[ours].store(address, Relaxed);
    }
}

/// The pointer that stands for an `H`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct Handle<H>(usize, PhantomData<H>);

type FileHandle = Handle<api::MPI_File>;

impl<T: 'static> Repr for Handle<handle::Handle<T>> {
    type Value = handle::Handle<T>;

    #[inline(always)]
    fn decode(self) -> Self::Value {
        let is_address = self.0 & UNNAMED == 0;
        let raw = if is_address { entry(self.0)[1].load(Relaxed) } else { self.0 ^ UNNAMED };
        handle::Handle::from_raw(raw)
    }

    #[inline(always)]
    fn encode(handle: Self::Value) -> Self {
        let address = ADDRESSES.get(handle.raw()).map_or(0, |it| it.load(Relaxed));
        Self(if address == 0 { handle.raw() | UNNAMED } else { address }, PhantomData)
    }
}

pub fn bits(comm: api::MPI_Comm) -> u32 {
    Handle::encode(comm).0 as u32
}

/// Open MPI's numbers for named handles are below those of all our indexes.
static NUMBERING: Numbering = Numbering::new(NAMED_HANDLES, 0);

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

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct FortranHandle<H>(u32, PhantomData<H>);

impl<T: Object> Repr for FortranHandle<handle::Handle<T>> {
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

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Status {
    source: i32,
    tag: i32,
    error: i32,
    cancelled: i32,
    /// In halves, because Fortran aligns a status only as an integer.
    bytes: [u32; 2],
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

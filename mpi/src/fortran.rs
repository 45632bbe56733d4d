//! Conversions between C and Fortran, and what the library assumes of a Fortran compiler.
//!
//! The Fortran datatypes are fixed as gfortran lays them out, so both properties count as already
//! set, which the standard lets a library answer with `MPI_ERR_ABI`.

use crate::datatype::MPI_Datatype;
use crate::datatype::predefined::*;
use crate::info::{Info, MPI_Info};
use crate::prelude::*;
use crate::status::{Field, MPI_Status, StatusFields};

const DEFAULT_SIZES: [(&str, &str); 4] =
    [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];

const OPTIONAL_TYPES: [(&str, MPI_Datatype); 19] = [
    ("logical1", MPI_LOGICAL1),
    ("logical2", MPI_LOGICAL2),
    ("logical4", MPI_LOGICAL4),
    ("logical8", MPI_LOGICAL8),
    ("logical16", MPI_LOGICAL16),
    ("integer1", MPI_INTEGER1),
    ("integer2", MPI_INTEGER2),
    ("integer4", MPI_INTEGER4),
    ("integer8", MPI_INTEGER8),
    ("integer16", MPI_INTEGER16),
    ("real2", MPI_REAL2),
    ("real4", MPI_REAL4),
    ("real8", MPI_REAL8),
    ("real16", MPI_REAL16),
    ("complex4", MPI_COMPLEX4),
    ("complex8", MPI_COMPLEX8),
    ("complex16", MPI_COMPLEX16),
    ("complex32", MPI_COMPLEX32),
    ("double_complex", MPI_DOUBLE_COMPLEX),
];

fn already_set() -> Result<()> {
    Err(error!(MPI_ERR_ABI, "the properties of Fortran's types are fixed"))
}

pub fn MPI_Abi_get_fortran_info(out: Out<MPI_Info>) -> Result<()> {
    let info =
        Info::from_iter(DEFAULT_SIZES.map(|(name, size)| (format!("mpi_{name}_size"), size)));
    for (name, datatype) in OPTIONAL_TYPES {
        info.set(format!("mpi_{name}_supported"), datatype.get().is_ok().to_string());
    }
    out.set(Handle::new(info)?);
    Ok(())
}

pub fn MPI_Abi_set_fortran_info(_: MPI_Info) -> Result<()> {
    already_set()
}

pub fn MPI_Abi_get_fortran_booleans(
    size: i32,
    yes: *mut u8,
    no: *mut u8,
    is_set: Out<i32>,
) -> Result<()> {
    ensure!([1, 2, 4, 8, 16].contains(&size), MPI_ERR_ARG, "no LOGICAL has {size} bytes");
    for (out, name, value) in [(yes, "logical_true", 1u128), (no, "logical_false", 0)] {
        // SAFETY: the program passes room for one LOGICAL of this size.
        unsafe { ArrayMut::new(out, name) }.write(&value.to_le_bytes()[..size as usize])?;
    }
    is_set.set(1);
    Ok(())
}

pub fn MPI_Abi_set_fortran_booleans(_: i32, _: *mut u8, _: *mut u8) -> Result<()> {
    already_set()
}

pub fn MPI_Status_c2f(from: &dyn StatusFields, to: Out<MPI_Status>) -> Result<()> {
    to.set(MPI_Status {
        source: from.get(Field::Source) as i32,
        tag: from.get(Field::Tag) as i32,
        error: Some(from.get(Field::Error) as i32),
        cancelled: from.get(Field::Cancelled) != 0,
        bytes: from.get(Field::Bytes) as usize,
    });
    Ok(())
}

pub use MPI_Status_c2f as MPI_Status_f2c;
pub use {MPI_Status_c2f as MPI_Status_c2f08, MPI_Status_c2f as MPI_Status_f082c};
pub use {MPI_Status_c2f as MPI_Status_f2f08, MPI_Status_c2f as MPI_Status_f082f};

pub use crate::handle::{from_int as MPI_Comm_f2c, to_int as MPI_Comm_c2f};
pub use crate::handle::{from_int as MPI_Errhandler_f2c, to_int as MPI_Errhandler_c2f};
pub use crate::handle::{from_int as MPI_File_f2c, to_int as MPI_File_c2f};
pub use crate::handle::{from_int as MPI_Group_f2c, to_int as MPI_Group_c2f};
pub use crate::handle::{from_int as MPI_Info_f2c, to_int as MPI_Info_c2f};
pub use crate::handle::{from_int as MPI_Message_f2c, to_int as MPI_Message_c2f};
pub use crate::handle::{from_int as MPI_Op_f2c, to_int as MPI_Op_c2f};
pub use crate::handle::{from_int as MPI_Request_f2c, to_int as MPI_Request_c2f};
pub use crate::handle::{from_int as MPI_Session_f2c, to_int as MPI_Session_c2f};
pub use crate::handle::{from_int as MPI_Type_f2c, to_int as MPI_Type_c2f};
pub use crate::handle::{from_int as MPI_Win_f2c, to_int as MPI_Win_c2f};

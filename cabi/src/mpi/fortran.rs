//! What the library assumes of a Fortran compiler, for bindings that are layered on the C ABI.
//!
//! The Fortran datatypes are fixed as gfortran lays them out, so both properties count as already
//! set, which the standard lets a library answer with `MPI_ERR_ABI`.

use super::info::Info;
use super::prelude::*;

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
    size: c_int,
    yes: *mut u8,
    no: *mut u8,
    is_set: Out<c_int>,
) -> Result<()> {
    ensure!([1, 2, 4, 8, 16].contains(&size), MPI_ERR_ARG, "no LOGICAL has {size} bytes");
    for (out, name, value) in [(yes, "logical_true", 1u128), (no, "logical_false", 0)] {
        // SAFETY: the program passes room for one LOGICAL of this size.
        unsafe { ArrayMut::new(out, name) }.write(&value.to_le_bytes()[..size as usize])?;
    }
    is_set.set(1);
    Ok(())
}

pub fn MPI_Abi_set_fortran_booleans(_: c_int, _: *mut u8, _: *mut u8) -> Result<()> {
    already_set()
}

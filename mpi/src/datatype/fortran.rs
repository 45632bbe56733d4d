//! Datatypes chosen by a Fortran kind's precision, range or size.

use farside_core::arch::LONG_DOUBLE_BYTES;
use parking_lot::Mutex;

use super::{Contents, MPI_Datatype, Type};
use crate::datatype::predefined::*;
use crate::prelude::*;

/// Decimal precision and range, and the real and complex types that have them, smallest first.
const REALS: [(i32, i32, MPI_Datatype, MPI_Datatype); 4] = [
    (6, 37, MPI_REAL4, MPI_COMPLEX8),
    (15, 307, MPI_REAL8, MPI_COMPLEX16),
    (
        if LONG_DOUBLE_BYTES == 10 { 18 } else { 33 },
        4931,
        MPI_LONG_DOUBLE,
        MPI_C_LONG_DOUBLE_COMPLEX,
    ),
    (33, 4931, MPI_REAL16, MPI_COMPLEX32),
];

/// Decimal range and type, smallest first.
const INTEGERS: [(i32, MPI_Datatype); 5] = [
    (2, MPI_INTEGER1),
    (4, MPI_INTEGER2),
    (9, MPI_INTEGER4),
    (18, MPI_INTEGER8),
    (38, MPI_INTEGER16),
];

/// The one handle for these arguments, which behaves as `like`. It is predefined, but has no name.
fn unnamed(combiner: i32, arguments: &[i32], like: MPI_Datatype) -> Result<MPI_Datatype> {
    static MADE: Mutex<Vec<(i32, Vec<i32>)>> = Mutex::new(Vec::new());
    let (mut made, key) = (MADE.lock(), (combiner, arguments.to_vec()));
    let index = made.iter().position(|earlier| *earlier == key).unwrap_or(made.len());
    let handle = MPI_Datatype::from_raw(crate::handle::NAMED + index);
    if index == made.len() {
        // The last predefined handle is a request.
        ensure!(
            handle.raw() < crate::handle::PREDEFINED - 1,
            MPI_ERR_NO_MEM,
            "{index} Fortran kinds are in use already"
        );
        let contents = Contents::new(combiner, false).integers(arguments);
        handle.install(Arc::new(Type::new(like.committed()?.clone(), contents, true)));
        made.push(key);
    }
    Ok(handle)
}

/// The real and the complex type. `MPI_UNDEFINED` is negative, so every kind meets it.
fn real_kind(precision: i32, range: i32) -> Result<(MPI_Datatype, MPI_Datatype)> {
    ensure!(
        (precision, range) != (MPI_UNDEFINED, MPI_UNDEFINED),
        MPI_ERR_ARG,
        "the precision and the range are both undefined"
    );
    let kind = REALS.iter().find(|kind| precision <= kind.0 && range <= kind.1);
    kind.map(|kind| (kind.2, kind.3)).ok_or_else(|| {
        let (precision, range) = (shown(precision), shown(range));
        error!(MPI_ERR_ARG, "no real type has a precision of {precision} and a range of {range}")
    })
}

pub fn MPI_Type_create_f90_real(precision: i32, range: i32, new: Out<MPI_Datatype>) -> Result<()> {
    new.set(unnamed(MPI_COMBINER_F90_REAL, &[precision, range], real_kind(precision, range)?.0)?);
    Ok(())
}

pub fn MPI_Type_create_f90_complex(
    precision: i32,
    range: i32,
    new: Out<MPI_Datatype>,
) -> Result<()> {
    new.set(unnamed(
        MPI_COMBINER_F90_COMPLEX,
        &[precision, range],
        real_kind(precision, range)?.1,
    )?);
    Ok(())
}

pub fn MPI_Type_create_f90_integer(range: i32, new: Out<MPI_Datatype>) -> Result<()> {
    let kind = INTEGERS.iter().find(|kind| range <= kind.0);
    let kind = kind.ok_or_else(|| error!(MPI_ERR_ARG, "no integer type has a range of {range}"))?;
    new.set(unnamed(MPI_COMBINER_F90_INTEGER, &[range], kind.1)?);
    Ok(())
}

pub fn MPI_Type_match_size(class: i32, size: i32, datatype: Out<MPI_Datatype>) -> Result<()> {
    let candidates: &[_] = match class {
        MPI_TYPECLASS_INTEGER => &INTEGERS.map(|kind| kind.1),
        MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        MPIX_TYPECLASS_LOGICAL => {
            &[MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8, MPI_LOGICAL16]
        }
        _ => return Err(error!(MPI_ERR_ARG, "{class} is not a type class")),
    };
    let fits =
        |handle: &&MPI_Datatype| handle.committed().is_ok_and(|it| it.size() == size as usize);
    let found = candidates.iter().find(fits);
    datatype
        .set(*found.ok_or_else(|| error!(MPI_ERR_ARG, "no type of the class has {size} bytes"))?);
    Ok(())
}

//! The named datatypes. Fortran's have the sizes that gfortran and its peers use by default.

use std::ffi::c_char;

use farside_core::datatype::{Datatype, Element};

use super::MPI_Datatype;
use crate::handle::NAMED_PER_KIND;
use crate::prelude::*;

/// A `char` counts as an integer, and its sign is the platform's.
const CHAR: Element = if c_char::MIN == 0 { Element::U8 } else { Element::I8 };

macro_rules! named {
    ($($datatype:expr => $($handle:ident)+;)*) => {
        predefined! { MPI_Datatype: MPI_DATATYPE_NULL $($($handle)+)* }

        const NAMED: &[(MPI_Datatype, &str, &Datatype)] = {
            use Element::*;
            &[$($(($handle, stringify!($handle), $datatype),)+)*]
        };
    };
}

const fn of(element: Element) -> &'static Datatype {
    Datatype::of(element)
}

named! {
    of(CHAR) => MPI_CHAR MPI_CHARACTER;
    of(I8) => MPI_SIGNED_CHAR MPI_INT8_T MPI_INTEGER1;
    of(I16) => MPI_SHORT MPI_INT16_T MPI_INTEGER2;
    of(I32) => MPI_INT MPI_INT32_T MPI_INTEGER MPI_INTEGER4;
    of(I64) => MPI_LONG_LONG_INT MPI_INT64_T MPI_INTEGER8 MPI_AINT MPI_COUNT MPI_OFFSET;
    of(I128) => MPI_INTEGER16;
    of(U8) => MPI_UNSIGNED_CHAR MPI_UINT8_T;
    of(U16) => MPI_UNSIGNED_SHORT MPI_UINT16_T;
    of(U32) => MPI_UNSIGNED MPI_UINT32_T;
    of(U64) => MPI_UNSIGNED_LONG_LONG MPI_UINT64_T;
    Datatype::C_LONG => MPI_LONG;
    Datatype::C_UNSIGNED_LONG => MPI_UNSIGNED_LONG;
    Datatype::C_WCHAR => MPI_WCHAR;
    of(F16) => MPI_REAL2 MPIX_C_FLOAT16;
    of(F32) => MPI_FLOAT MPI_REAL MPI_REAL4;
    of(F64) => MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8;
    of(LongDouble) => MPI_LONG_DOUBLE;
    of(F128) => MPI_REAL16;
    of(ComplexF16) => MPI_COMPLEX4;
    of(ComplexF32) => MPI_C_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8;
    of(ComplexF64) => MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16;
    of(ComplexLongDouble) => MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX;
    of(ComplexF128) => MPI_COMPLEX32;
    of(Bool) => MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL1;
    of(Logical16) => MPI_LOGICAL2;
    of(Logical32) => MPI_LOGICAL MPI_LOGICAL4;
    of(Logical64) => MPI_LOGICAL8;
    of(Logical128) => MPI_LOGICAL16;
    of(Byte) => MPI_BYTE;
    of(Opaque) => MPI_PACKED;
    of(ShortInt) => MPI_SHORT_INT;
    of(IntInt) => MPI_2INT MPI_2INTEGER;
    Datatype::C_LONG_INT => MPI_LONG_INT;
    of(FloatInt) => MPI_FLOAT_INT;
    of(DoubleInt) => MPI_DOUBLE_INT;
    of(LongDoubleInt) => MPI_LONG_DOUBLE_INT;
    of(FloatFloat) => MPI_2REAL;
    of(DoubleDouble) => MPI_2DOUBLE_PRECISION;
}

// A handle with two names goes by the one that other MPIs report.
pub use {MPI_C_COMPLEX as MPI_C_FLOAT_COMPLEX, MPI_LONG_LONG_INT as MPI_LONG_LONG};

/// By the handle's position.
static BY_HANDLE: [Option<&Datatype>; NAMED_PER_KIND] = {
    let (mut table, mut index) = ([None; _], 0);
    while index < NAMED.len() {
        let (handle, _, datatype) = NAMED[index];
        table[handle.position()] = Some(datatype);
        index += 1;
    }
    table
};

#[inline(always)]
pub(super) fn find(handle: MPI_Datatype) -> Option<&'static Datatype> {
    *BY_HANDLE.get(handle.position())?
}

/// The element of a named datatype, and its size, if an array of them has no gaps.
#[inline(always)]
pub(crate) fn dense(handle: MPI_Datatype) -> Option<(Element, usize)> {
    static BY_HANDLE: [Option<(Element, u8)>; NAMED_PER_KIND] = {
        let (mut table, mut index) = ([None; _], 0);
        while index < NAMED.len() {
            let (handle, _, datatype) = NAMED[index];
            if let Some(element) = datatype.predefined_element()
                && element.size() == element.width().next_multiple_of(element.alignment())
            {
                table[handle.position()] = Some((element, element.size() as u8));
            }
            index += 1;
        }
        table
    };
    BY_HANDLE.get(handle.position())?.map(|(element, size)| (element, size.into()))
}

pub(super) fn name(handle: MPI_Datatype) -> Option<&'static str> {
    NAMED.iter().find(|named| named.0 == handle).map(|named| named.1)
}

/// Only the named pairs exist. For any other the answer is the null handle, as the standard allows.
pub fn MPI_Type_get_value_index(
    value: MPI_Datatype,
    index: MPI_Datatype,
    pair: Out<MPI_Datatype>,
) -> Result<()> {
    const PAIRS: [(MPI_Datatype, MPI_Datatype, MPI_Datatype); 9] = [
        (MPI_SHORT, MPI_INT, MPI_SHORT_INT),
        (MPI_INT, MPI_INT, MPI_2INT),
        (MPI_LONG, MPI_INT, MPI_LONG_INT),
        (MPI_FLOAT, MPI_INT, MPI_FLOAT_INT),
        (MPI_DOUBLE, MPI_INT, MPI_DOUBLE_INT),
        (MPI_LONG_DOUBLE, MPI_INT, MPI_LONG_DOUBLE_INT),
        (MPI_INTEGER, MPI_INTEGER, MPI_2INTEGER),
        (MPI_REAL, MPI_REAL, MPI_2REAL),
        (MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, MPI_2DOUBLE_PRECISION),
    ];
    value.get()?;
    index.get()?;
    let found = PAIRS.iter().find(|row| (row.0, row.1) == (value, index));
    pair.set(found.map_or(MPI_DATATYPE_NULL, |row| row.2));
    Ok(())
}

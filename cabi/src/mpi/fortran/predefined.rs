//! The procedures that only Fortran has. An ABI exports them under their names.
//!
//! `I` is the type of an attribute: a default integer in MPI-1's callbacks, and otherwise an address.

use super::descriptor::Descriptor;
use super::{FortranAbi, Word, answer};

type Ierror<'a> = &'a mut i32;

/// `MPI_COMM_DUP_FN` and its like.
pub extern "C" fn duplicate<I: Copy>(
    _object: Word,
    _keyval: Word,
    _extra_state: Word,
    value: &I,
    copy: &mut I,
    flag: &mut i32,
    ierror: Ierror,
) {
    (*copy, *flag, *ierror) = (*value, 1, 0);
}

/// `MPI_COMM_NULL_COPY_FN` and its like.
pub extern "C" fn no_copy(
    _object: Word,
    _keyval: Word,
    _extra_state: Word,
    _value: Word,
    _copy: Word,
    flag: &mut i32,
    ierror: Ierror,
) {
    (*flag, *ierror) = (0, 0);
}

/// `MPI_COMM_NULL_DELETE_FN` and its like.
pub extern "C" fn no_delete(
    _object: Word,
    _keyval: Word,
    _value: Word,
    _extra_state: Word,
    ierror: Ierror,
) {
    *ierror = 0;
}

/// `MPI_F_sync_reg`, whose effect is on the caller's compiler, and the sentinel
/// `MPI_CONVERSION_FN_NULL`.
pub extern "C" fn nothing() {}

/// `MPI_Sizeof`.
///
/// # Safety
/// `variable` is a descriptor, and `ierror` is null or an integer's address.
pub unsafe extern "C" fn size_of_element(variable: Word, size: &mut i32, ierror: Word) {
    // SAFETY: the caller's promise.
    unsafe {
        *size = Descriptor::new(variable).element_size() as i32;
        answer(ierror, 0);
    }
}

/// `MPI_Status_f2f08` and `MPI_Status_f082f`.
///
/// # Safety
/// `ierror` is null or an integer's address.
pub unsafe extern "C" fn copy_status<A: FortranAbi>(
    from: &A::FortranStatus,
    to: &mut A::FortranStatus,
    ierror: Word,
) {
    *to = *from;
    // SAFETY: the caller's promise.
    unsafe { answer(ierror, 0) };
}

//! The procedures that MPI 3.0 removed, as Fortran had them.

use crate::datatype::MPI_Datatype;
use crate::prelude::*;

/// A default integer keeps the low bits, so the difference of two near addresses is right.
pub fn MPI_Address(location: *const u8, address: Out<i64>) -> Result<()> {
    address.set((location.addr() as i32).into());
    Ok(())
}

pub fn MPI_Type_extent(datatype: MPI_Datatype, extent: Out<i64>) -> Result<()> {
    extent.set(datatype.get()?.datatype.extent() as i64);
    Ok(())
}

pub fn MPI_Type_lb(datatype: MPI_Datatype, lower: Out<i64>) -> Result<()> {
    lower.set(datatype.get()?.datatype.lower_bound() as i64);
    Ok(())
}

pub fn MPI_Type_ub(datatype: MPI_Datatype, upper: Out<i64>) -> Result<()> {
    let datatype = &datatype.get()?.datatype;
    upper.set((datatype.lower_bound() + datatype.extent()) as i64);
    Ok(())
}

pub use crate::datatype::construct::{
    MPI_Type_create_hindexed as MPI_Type_hindexed, MPI_Type_create_hvector as MPI_Type_hvector,
    MPI_Type_create_struct as MPI_Type_struct,
};
pub use crate::errhandler::{
    MPI_Comm_create_errhandler as MPI_Errhandler_create,
    MPI_Comm_get_errhandler as MPI_Errhandler_get, MPI_Comm_set_errhandler as MPI_Errhandler_set,
};

//! The generated parts of the Fortran bindings.

mod bodies;
mod declarations;
pub mod entry;
mod procedure;
mod sources;

use super::table::{Constant, Tables};

/// What the generator needs to know of an ABI. The rest is its `FortranAbi`, in `src/mpi`.
pub struct Description<'a> {
    pub constants: &'a [Constant],
    /// Whether `mpi_f08` passes array descriptors, to `mpi_send_f08ts_`, or addresses, to
    /// `mpi_send_f08_`.
    pub has_subarrays: bool,
}

/// The files that all ABIs share, and those of the standard ABI, which has these constants.
pub fn generate(tables: &Tables, constants: &[Constant]) -> [(String, String); 4] {
    let standard = Description { constants, has_subarrays: true };
    [
        ("fortran_bodies.rs", bodies::generate(&Tables::read_with_removed())),
        ("standard_fortran.rs", entry::generate(&Tables::read_with_removed(), &standard)),
        ("include/mpif.h", sources::header(constants)),
        ("mpi_modules.F90", sources::modules(tables, constants)),
    ]
    .map(|(name, text)| (name.into(), text))
}

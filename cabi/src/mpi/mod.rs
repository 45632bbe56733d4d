//! MPI's C bindings. They only translate: MPI's rules are in `farside_mpi`.
//!
//! An ABI is a table of constants in `table/`, and a module like [`standard`] with its layouts. That
//! includes the entry points, which the build script writes from `table/mpi_functions.txt`.

/// Includes the constants and the entry points of the ABI of this name.
macro_rules! generated {
    ($abi:literal) => {
        use values::*;

        #[allow(dead_code, unreachable_patterns, clippy::all, reason = "it mirrors a header")]
        mod values {
            use crate::mpi::prelude::*;

            include!(concat!(env!("OUT_DIR"), "/", $abi, "_values.rs"));
        }

        // SAFETY, for every entry point: the arguments are what the standard requires of a C caller.
        #[allow(non_snake_case, unused_unsafe, unused_variables, reason = "it is generated")]
        #[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "it is generated")]
        mod entry {
            use super::*;

            include!(concat!(env!("OUT_DIR"), "/", $abi, "_entry.rs"));
        }
    };
}

pub(crate) mod callback;
pub(crate) mod foreign;
mod fortran;
mod mpich;
mod numbering;
mod openmpi;
mod repr;
mod sentinels;
mod standard;

/// What the generated code uses, besides the types of its ABI.
mod prelude {
    pub use farside_mpi::args::{Array, ArrayMut, Out, Repr, Text, c_str, null};
    pub use farside_mpi::dispatch::{Scope, guard, unsupported};
    pub use farside_mpi::handle::Kind;
    pub use farside_mpi::runtime::{check_is_rank, enter_messaging};
    pub use farside_mpi::{api, constants, fast};

    pub use super::repr::*;
    pub(crate) use super::{callback, foreign};
}

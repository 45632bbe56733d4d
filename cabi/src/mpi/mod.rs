//! The MPI 5.0 standard ABI.
//!
//! To implement a row of `table/mpi_functions.txt`, define a public function with its C name in any
//! public module below this one, or re-export one under that name. The build script finds it and
//! generates the shims for all of the row's forms. [`args`] lists the types that arguments get.

#![allow(non_snake_case, reason = "implementations have their C names")]
#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameters")]

mod abi;
mod args;
pub mod attribute;
mod buffer;
pub mod collective;
pub mod comm;
pub mod datatype;
mod entry;
pub mod environment;
pub mod errors;
pub mod fortran;
pub mod group;
pub mod handle;
mod hints;
pub mod info;
pub mod message;
pub mod op;
pub mod request;
pub mod session;
pub mod tools;
pub mod topology;
pub mod window;
pub mod world;

/// What nearly every implementation needs.
mod prelude {
    pub use std::ffi::{CStr, c_int};
    pub use std::sync::Arc;

    pub use super::abi::*;
    pub use super::args::{Array, ArrayMut, Callback, Counts, Out, OutCount, Text, length};
    pub use super::errors::{Error, Result};
    pub(crate) use super::errors::{ensure, error};
    pub use super::handle::{Handle, Kind, Object};
}

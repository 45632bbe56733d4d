//! Farside's C library, `libmpi_abi.so.1`: handles, argument checks and error handlers.
//!
//! It has no Rust interface. The build script leaves its headers in `OUT_DIR/include`.

mod mpi;
mod runtime;
mod shmem;

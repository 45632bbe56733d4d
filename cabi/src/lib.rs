//! Farside's C library, `libmpi_abi.so.1`: the C bindings of MPI, and OpenSHMEM.
//!
//! It has no Rust interface. The build script leaves its headers in `OUT_DIR/include`.

mod check;
mod exit;
mod mpi;
mod shmem;

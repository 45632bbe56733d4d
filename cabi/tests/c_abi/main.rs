//! C programs that check their own answers, run as real processes on the shared object.
//!
//! The ranks inherit the environment, so `FARSIDE_FABRIC` and `FARSIDE_RANKS_PER_NODE` rerun
//! everything on another fabric.

mod abi;
mod exit;
mod files;
mod growth;
mod harness;
mod mpi;
mod peers;
mod remapping;
mod shmem;
mod stalls;
mod survival;

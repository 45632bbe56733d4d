//! OpenSHMEM 1.6.
//!
//! `table/shmem_functions.txt` names the implementation of each function. Those are thin: typed
//! ones pass a size or an element on to one body, and only single elements get a body per type.
//!
//! Every `unsafe fn` here has one condition: its pointers are what the standard requires of a C
//! caller. Symmetric addresses and PEs are checked, and are not part of that promise.

#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameters")]

mod active_set;
mod atomic;
mod call;
mod collective;
mod context;
mod environment;
mod handle;
mod library;
mod lock;
mod long_double;
mod memory;
mod rma;
mod scalar;
mod setup;
mod team;
mod watch;

pub use setup::finalize_at_exit;

#[allow(dead_code, reason = "the header has them all, and the library needs only some")]
mod constants {
    use std::ffi::c_int;

    include!(concat!(env!("OUT_DIR"), "/shmem_constants.rs"));
}

/// What nearly every implementation needs.
mod prelude {
    pub use std::ffi::{c_int, c_long};

    pub use farside_core::{Rank, Result};
    pub use farside_rma::Finish;

    pub use super::call::Call;
    pub use super::handle::{Context, Handle, Team};
    pub use super::scalar::Scalar;
}

/// A panic in a shim aborts the process, as in any `extern "C"` function.
#[allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]
mod shims {
    use std::ffi::{c_char, c_void};

    use farside_core::reduce::Op;
    use farside_rma::Finish::{ByQuiet, Now};
    use farside_rma::SignalOp;

    use super::atomic::{ADD, AND, OR, SWAP, XOR};
    use super::collective::Kind;
    use super::prelude::*;
    use super::rma::Way;
    use super::scalar::{ComplexF32, ComplexF64, LongDouble};
    use super::team::TeamConfig;
    use super::watch::Mode;
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/shmem_entry.rs"));
}

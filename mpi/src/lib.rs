//! MPI's objects and semantics: handles, attributes, error handlers, requests and argument checks.
//!
//! A *binding* gives them to programs of one ABI and language. This crate knows no binding's layouts
//! or values. It numbers its own [`constants`] and [`handle`]s, reaches the caller's memory through
//! [`args`], and takes callbacks as closures.
//!
//! Each MPI function is a function of that name in [`api`], which serves all its forms: large-count,
//! nonblocking and persistent. A binding runs it under [`dispatch::guard`]. Pointers to buffers come
//! with the promises that the standard asks of a program, so only bindings may call these.

#![allow(non_snake_case, non_camel_case_types, reason = "items have the standard's names")]
#![allow(missing_docs, reason = "the standard documents the items that have its names")]
#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameters")]
#![allow(clippy::not_unsafe_ptr_arg_deref, reason = "the program's promise; see above")]

pub mod args;
mod attribute;
mod collective;
mod comm;
pub mod constants;
mod datatype;
pub mod dispatch;
mod environment;
mod errhandler;
pub mod error;
mod error_codes;
mod failure;
mod file;
mod fortran;
mod group;
pub mod handle;
mod hints;
mod info;
mod memory;
mod message;
mod op;
mod process;
mod removed;
mod request;
pub mod runtime;
mod session;
mod status;
mod tools;
mod window;
mod world;

pub use window::fast;

/// Every function, handle type, predefined handle and callback type, under the standard's name.
pub mod api {
    pub use crate::collective::{Form, movement::*, neighbour::*, reduction::*};
    pub use crate::comm::topology::{
        MPI_Topo_test, cartesian::*, dims::*, distributed::*, graph::*,
    };
    pub use crate::comm::{create::*, *};
    pub use crate::datatype::{construct::*, external::*, fortran::*, pack::*};
    pub use crate::datatype::{contents::*, predefined::*, *};
    pub use crate::file::{manage::*, position::*, read_write::*, representation::*, *};
    pub use crate::message::{buffered::*, partitioned::*, receive::*, send::*, *};
    pub use crate::process::{MPI_Comm_join, names::*, port::*, spawn::*};
    pub use crate::request::{completion::*, generalized::*, *};
    pub use crate::tools::{category::*, control::*, event::*, performance::*, *};
    pub use crate::window::{access::*, epoch::*, signal::*, *};
    pub use crate::{attribute::*, environment::*, errhandler::*, error_codes::*};
    pub use crate::{datatype::section::*, removed::*, request::staging::stage};
    pub use crate::{failure::*, status::*, world::*};
    pub use crate::{fortran::*, group::*, handle::*, info::*, memory::*, op::*, session::*};
}

/// What nearly every function needs. It holds no MPI object, so that no import forms a circle.
mod prelude {
    pub use std::ffi::CStr;
    pub use std::sync::Arc;

    pub use crate::args::{Array, ArrayMut, Out, Text, length};
    pub use crate::constants::*;
    pub use crate::error::{Error, Result};
    pub(crate) use crate::error::{ensure, error};
    pub(crate) use crate::handle::predefined;
    pub use crate::handle::{Handle, Kind, Object};
}

//! The standard's types and constants, under their C names.

#![allow(non_camel_case_types, dead_code, reason = "this mirrors mpi.h")]

use std::ffi::c_int;

use super::handle::Handle;

pub type MPI_Comm = Handle<super::comm::Comm>;
pub type MPI_Datatype = Handle<super::datatype::Type>;
pub type MPI_Errhandler = Handle<super::errors::handler::Errhandler>;
pub type MPI_File = Handle<super::errors::file::File>;
pub type MPI_Group = Handle<super::group::ProcessGroup>;
pub type MPI_Info = Handle<super::info::Info>;
pub type MPI_Message = Handle<super::message::Message>;
pub type MPI_Op = Handle<super::op::Operation>;
pub type MPI_Request = Handle<super::request::Request>;
pub type MPI_Session = Handle<super::session::Session>;
pub type MPI_Win = Handle<super::window::Win>;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MPI_Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    pub cancelled: c_int,
    /// In halves, because C aligns a status only as an int.
    bytes: [u32; 2],
    unused: [c_int; 2],
}

impl MPI_Status {
    /// The status of a null or inactive request.
    pub const EMPTY: Self = Self {
        source: MPI_ANY_SOURCE,
        tag: MPI_ANY_TAG,
        error: MPI_SUCCESS,
        cancelled: 0,
        bytes: [0; 2],
        unused: [0; 2],
    };

    /// How many bytes of data arrived.
    pub fn bytes(&self) -> usize {
        self.bytes[0] as usize | (self.bytes[1] as usize) << 32
    }

    pub fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes: [bytes as u32, (bytes >> 32) as u32], ..self }
    }
}

include!(concat!(env!("OUT_DIR"), "/mpi_abi.rs"));

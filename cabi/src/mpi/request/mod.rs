//! The object behind `MPI_Request`.

use super::prelude::*;

pub struct Request {}

impl Object for Request {
    const KIND: Kind = Kind::Request;
}

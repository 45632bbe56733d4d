//! The object behind `MPI_Op`.

use super::prelude::*;

pub struct Operation {}

impl Object for Operation {
    const KIND: Kind = Kind::Op;
}

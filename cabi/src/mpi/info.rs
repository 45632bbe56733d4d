//! The object behind `MPI_Info`.

use super::prelude::*;

pub struct Info {}

impl Object for Info {
    const KIND: Kind = Kind::Info;
}

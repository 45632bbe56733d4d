//! The object behind `MPI_Group`.

use super::prelude::*;

pub struct ProcessGroup {}

impl Object for ProcessGroup {
    const KIND: Kind = Kind::Group;
}

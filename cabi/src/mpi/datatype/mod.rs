//! The object behind `MPI_Datatype`.

use super::attribute::{Attributes, HasAttributes};
use super::prelude::*;

pub struct Type {
    attributes: Attributes<Self>,
}

impl Object for Type {
    const KIND: Kind = Kind::Datatype;
}

impl HasAttributes for Type {
    fn attributes(&self) -> &Attributes<Self> {
        &self.attributes
    }
}

pub fn MPI_Aint_add(base: isize, displacement: isize) -> isize {
    base.wrapping_add(displacement)
}

pub fn MPI_Aint_diff(address: isize, other: isize) -> isize {
    address.wrapping_sub(other)
}

//! The object behind `MPI_Message`.

use super::prelude::*;

pub struct Message {}

impl Object for Message {
    const KIND: Kind = Kind::Message;
}

//! The object behind `MPI_Comm`.

use super::attribute::{Attributes, HasAttributes};
use super::errors::handler::{HandlerCell, HasHandler};
use super::prelude::*;

pub struct Comm {
    attributes: Attributes<Self>,
    handler: HandlerCell,
}

impl Object for Comm {
    const KIND: Kind = Kind::Comm;
}

impl HasAttributes for Comm {
    fn attributes(&self) -> &Attributes<Self> {
        &self.attributes
    }
}

impl HasHandler for Comm {
    fn handler(&self) -> &HandlerCell {
        &self.handler
    }
}

//! The object behind `MPI_Win`.

use super::attribute::{Attributes, HasAttributes};
use super::errors::handler::{HandlerCell, HasHandler};
use super::prelude::*;

pub struct Win {
    attributes: Attributes<Self>,
    handler: HandlerCell,
}

impl Object for Win {
    const KIND: Kind = Kind::Win;
}

impl HasAttributes for Win {
    fn attributes(&self) -> &Attributes<Self> {
        &self.attributes
    }
}

impl HasHandler for Win {
    fn handler(&self) -> &HandlerCell {
        &self.handler
    }
}

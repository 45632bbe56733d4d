//! The object behind `MPI_Session`.

use super::errors::handler::{HandlerCell, HasHandler};
use super::prelude::*;

pub struct Session {
    handler: HandlerCell,
}

impl Object for Session {
    const KIND: Kind = Kind::Session;
}

impl HasHandler for Session {
    fn handler(&self) -> &HandlerCell {
        &self.handler
    }
}

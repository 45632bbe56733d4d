//! Point-to-point messages.

pub mod buffered;
pub mod partitioned;
pub mod receive;
pub mod send;

use farside_collectives::{self as collectives, Address, Pattern, Source};

use crate::comm;
use crate::prelude::*;
use crate::request::Owner;

pub type MPI_Message = Handle<Message>;

predefined! { MPI_Message: MPI_MESSAGE_NULL MPI_MESSAGE_NO_PROC }

/// A message that a matched probe has claimed.
pub struct Message {
    owner: Owner,
    core: collectives::Message,
}

impl Object for Message {
    const KIND: Kind = Kind::Message;
}

fn address(destination: i32, tag: i32) -> Result<Address> {
    Ok(Address { rank: comm::peer(destination)?, tag })
}

fn pattern(source: i32, tag: i32) -> Result<Pattern> {
    let source = match source {
        MPI_ANY_SOURCE => Source::Any,
        MPI_PROC_NULL => Source::Null,
        _ => Source::Rank(comm::rank(source)?),
    };
    Ok(Pattern { source, tag: (tag != MPI_ANY_TAG).then_some(tag) })
}

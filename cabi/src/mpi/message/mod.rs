//! Point-to-point messages.

pub mod buffered;
pub mod receive;
pub mod send;

use farside_collectives::{self as collectives, Address, Pattern, Source};

use super::comm;
use super::prelude::*;
use super::request::Owner;

/// A message that a matched probe has claimed.
pub struct Message {
    owner: Owner,
    core: collectives::Message,
}

impl Object for Message {
    const KIND: Kind = Kind::Message;
}

fn address(destination: c_int, tag: c_int) -> Result<Address> {
    Ok(Address { rank: comm::peer(destination)?, tag })
}

fn pattern(source: c_int, tag: c_int) -> Result<Pattern> {
    let source = match source {
        MPI_ANY_SOURCE => Source::Any,
        MPI_PROC_NULL => Source::Null,
        _ => Source::Rank(comm::rank(source)?),
    };
    Ok(Pattern { source, tag: (tag != MPI_ANY_TAG).then_some(tag) })
}

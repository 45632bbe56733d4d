//! Communicators, messages and collectives, built on RMA.
//!
//! An [`Engine`] moves one rank's messages, and a [`Comm`] is the way to it. Every type here may be
//! used from many threads at once.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

mod buffer;
mod collective;
mod comm;
mod engine;
mod message;
mod operator;
mod report;
mod request;
mod send_buffer;
mod task;

pub use buffer::Buffer;
pub use collective::{ALGORITHMS, Blocks, Collective, Edge, Reduction, Root};
pub use comm::{Comm, Message, Mode, Session};
pub use engine::Engine;
pub use message::{Address, HOME_LEN, Pattern, Source, Status, Tag};
pub use operator::{Operator, UserFunction};
pub use request::{Persistent, Request};
pub use send_buffer::{Attachment, SendBuffer};

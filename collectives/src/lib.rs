//! Communicators, messages and collectives, built on RMA.
//!
//! An [`Engine`] moves one rank's messages, and a [`Comm`] is the way to it. Every type here may be
//! used from many threads at once.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

mod algorithms;
mod biased_lock;
mod buffer;
mod collective;
mod comm;
mod engine;
mod message;
mod operator;
mod task;

pub use algorithms::ALGORITHMS;
pub use biased_lock::BiasedLock;
pub use collective::{Blocks, Collective, Edge, Reduction, Root};
pub use comm::{Comm, Message, Mode, Partitions, Persistent, Request, Session, Watchdog};
pub use engine::{Attachment, Engine, SendBuffer};
pub use farside_rma::Buffer;
pub use message::{Address, BOOTSTRAP_LEN, Pattern, Source, Status, Tag};
pub use operator::{Operator, UserFunction};

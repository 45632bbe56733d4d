//! Farside's vocabulary. Nothing here does I/O or knows of other processes.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

mod error;
pub mod host;
mod lock;
mod peer_table;
pub mod progress;
pub mod settings;

pub use error::{Error, ErrorClass, Result};
pub use lock::Lock;
pub use peer_table::PeerTable;
pub use settings::Settings;

/// A process's index in the job, or in a group where the context says so.
pub type Rank = usize;

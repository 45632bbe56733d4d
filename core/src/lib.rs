//! Farside's vocabulary. Nothing here does I/O or knows of other processes.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

pub mod arch;
pub mod datatype;
mod error;
pub mod fields;
mod free_list;
mod group;
pub mod host;
mod lock;
pub mod memcheck;
mod peer_table;
pub mod progress;
pub mod reduce;
pub mod settings;
pub mod words;
mod yields;

pub use error::{Error, ErrorClass, Result};
pub use free_list::FreeList;
pub use group::{Group, IndexRange, Similarity};
pub use lock::{Guard, Lock};
pub use peer_table::PeerTable;
pub use settings::Settings;

/// A process's index in the job, or in a group where the context says so. Processes of other jobs
/// are numbered after the job's own, by each rank in the order in which it meets them.
pub type Rank = usize;

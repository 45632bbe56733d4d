//! Moving bytes between ranks: start-up, one contract, and the fabrics behind it.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

pub mod contract;
pub mod endpoint;
mod job;
pub mod launch;
mod library;
mod log;
pub mod net;
pub mod port;
mod port_name;
pub mod shm;
mod signals;

pub use job::roster::ProcessName;
pub use job::{Job, Secret, Start};
pub use log::say;

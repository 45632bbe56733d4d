//! Moving bytes between ranks: start-up, one contract, and the fabrics behind it.
//!
//! This crate is internal: it changes without notice. Depend on `farside` instead.

pub mod contract;
pub mod endpoint;
mod job;
pub mod launch;
pub mod net;
pub mod shm;
#[cfg(feature = "sim")]
pub mod sim;

pub use job::{Job, Secret};

/// Prints a message for the user in one write, so that those of several ranks do not mingle.
pub fn say(message: &str) {
    // A closed stream is no reason to disturb the program.
    _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("farside: {message}\n").as_bytes(),
    );
}

//! Moving bytes between ranks.

pub mod launch;

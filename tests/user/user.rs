//! The Rust API as a user's crate sees it.

#![deny(unsafe_code)]

mod buffers;
mod errors;
mod features;
mod testing;

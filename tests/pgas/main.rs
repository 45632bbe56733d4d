//! The Rust API's arrays, signals and exchanges, and the examples.

#[path = "../harness/mod.rs"]
mod harness;

mod arrays;
mod batches;
mod blocks;
mod checker;
mod events;
mod examples;
mod exchange;
mod halos;
mod signals;

use farside::{Communicator, Result};

#[track_caller]
fn run(matrix: harness::Matrix, body: impl Fn(&Communicator) -> Result<()>) {
    matrix.run(|job, network| farside::run_on(job, network, &body).unwrap());
}

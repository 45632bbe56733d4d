//! What only the simulator can show: random programs against a sequential model, and large jobs.

#[path = "../harness/mod.rs"]
mod harness;

mod deaths;
mod faults;
mod heap;
mod ledger;
mod model;
mod origin;
mod plan;
mod programs;
mod rounds;
mod scale;
mod shape;
mod stage;

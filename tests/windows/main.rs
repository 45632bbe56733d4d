//! Windows of every flavour, on every fabric.

#[path = "../harness/mod.rs"]
mod harness;

mod atomics;
mod bed;
mod costs;
mod creation;
mod datatypes;
mod dynamic;
mod epochs;
mod misuse;
mod order;
mod progress;
mod requests;
mod safe_api;
mod soundness;

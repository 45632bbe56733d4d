//! The conformance suite: every promise of the fabric contract, on every fabric, and what an
//! endpoint builds on them.

#[path = "../harness/mod.rs"]
mod harness;

mod atomics;
mod confinement;
mod endpoint;
mod progress;
mod registration;
mod requests;
mod rig;
mod transfers;

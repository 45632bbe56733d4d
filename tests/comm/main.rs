//! Messages, communicators and collectives, on the simulator and on real processes.

#[path = "../harness/mod.rs"]
mod harness;

mod api;
mod collectives;
mod communicators;
mod lifetimes;
mod messages;
mod reference;
mod rig;
mod scale;

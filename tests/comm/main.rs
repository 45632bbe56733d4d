//! Messages, communicators and collectives, on the simulator and on real processes.

#[path = "../harness/mod.rs"]
mod harness;

mod api;
mod collectives;
mod communicators;
mod endings;
mod lifetimes;
mod messages;
mod reference;
mod rig;
mod scale;
mod unequal;

//! Real jobs that die, run in containers, grow large and have unfriendly neighbours.

#[path = "../cli/support.rs"]
mod support;

mod containers;
mod isolation;
mod kills;
mod limits;
mod networks;
mod processes;
mod providers;
mod survivors;
mod unreachable;

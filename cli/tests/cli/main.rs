//! The `farside` command, its installations and other launchers, driven as a user would.

mod bench;
mod death;
mod install;
mod launchers;
mod mpiexec;
mod packaging;
mod run;
mod store;
mod support;

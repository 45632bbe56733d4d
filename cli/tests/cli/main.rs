//! The `farside` command, its installations and other launchers, driven as a user would.

mod bench;
mod death;
mod docs;
mod doctor;
mod existing;
mod fortran;
mod handover;
mod install;
mod launchers;
mod mpiexec;
mod packaging;
mod run;
mod seeing;
mod store;
mod support;

//! Signals and the symmetric heap, above all on simulated fabrics that reorder what they may.

#[path = "../harness/mod.rs"]
mod harness;
mod heap;
mod signals;

use farside_collectives::{BOOTSTRAP_LEN, Comm, Engine};
use farside_fabrics::Job;
use farside_fabrics::net::Network;
use farside_rma::Runtime;

/// Runs `body` between the start and the end of one rank.
fn as_rank(job: Job, network: Option<Network>, body: impl FnOnce(&Comm)) {
    let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
    let engine = Engine::new(runtime.clone()).unwrap();
    body(&engine.world());
    engine.finish().unwrap();
    runtime.finish().unwrap();
}

/// A copy of memory that other ranks write.
fn snapshot(start: *const u8, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    // SAFETY: every caller passes memory of a live window or heap.
    unsafe { farside_core::arch::copy_racy(bytes.as_mut_ptr(), start, len) };
    bytes
}

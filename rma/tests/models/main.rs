//! Checks the gate, a lease's states, the window lock and the end of a get under every schedule and
//! every reordering that loom knows. The production files are compiled here against loom's atomics.

#[path = "../../../core/src/arch/acquire.rs"]
mod acquire;
#[allow(dead_code, reason = "the simulator tests what follows a death")]
#[path = "../../src/atomics/gate.rs"]
mod gate;
#[path = "../../src/atomics/lease_state.rs"]
mod lease_state;
#[allow(dead_code, reason = "the limit on ranks is for windows")]
#[path = "../../src/rwlock.rs"]
mod rwlock;

mod gate_model;
mod get_model;
mod lease_model;
mod rwlock_model;
mod sync;

use std::sync::Arc;

use loom::sync::atomic::fence;

/// Runs each of `threads` on one shared state under every schedule with a few preemptions, and
/// then `check`. A schedule that spins for ever fails.
fn explore<S: Default + Send + Sync + 'static>(threads: &'static [fn(&S)], check: fn(&S)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if threads.len() > 2 { 2 } else { 4 });
    model.check(move || {
        let state = Arc::<S>::default();
        let spawn = |&work: &fn(&S)| {
            let state = Arc::clone(&state);
            loom::thread::spawn(move || work(&state))
        };
        let others = Vec::from_iter(threads[1..].iter().map(spawn));
        threads[0](&state);
        others.into_iter().for_each(|thread| thread.join().unwrap());
        check(&state);
    });
}

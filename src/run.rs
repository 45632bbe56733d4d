//! The start and the end of a rank's part in its job.

use std::sync::Arc;

use farside_collectives::{BOOTSTRAP_LEN, Engine};
use farside_core::{Error, Result};
use farside_rma::wait::Threads;
use farside_rma::{Job, Network, Runtime};

use crate::Communicator;

use crate::universe::Universe;

/// Joins the job, runs `body` with the communicator of all ranks, and leaves the job. Collective.
///
/// If `body` returns an error or panics, this rank does not wait for the others. Let the process
/// exit then, and the launcher ends the job. What outlives `body` refuses any call that
/// would need another rank's help.
///
/// Once `body` has returned `Ok`, a rank that waits for this one to send, receive, join a
/// collective or open an epoch gets an error.
///
/// # Errors
/// If the job cannot start, or if this process has joined its launcher's job before.
pub fn run<T, E: From<Error>>(body: impl FnOnce(&Communicator) -> Result<T, E>) -> Result<T, E> {
    let own_threads = Threads::all();
    run_in(Runtime::start(BOOTSTRAP_LEN)?, &own_threads, body)
}

/// [`run`] for Farside's own tests, which simulate jobs. It is not part of the stable interface.
#[doc(hidden)]
pub fn run_on<T>(
    job: Job,
    network: Option<Network>,
    body: impl FnOnce(&Communicator) -> Result<T>,
) -> Result<T> {
    run_in(Runtime::start_with(job, network, BOOTSTRAP_LEN)?, &Threads::caller(), body)
}

fn run_in<T, E: From<Error>>(
    runtime: Arc<Runtime>,
    own_threads: &Threads,
    body: impl FnOnce(&Communicator) -> Result<T, E>,
) -> Result<T, E> {
    let engine = Engine::new(Arc::clone(&runtime))?;
    let deadlocks = engine.find_deadlocks(Threads::all().without(own_threads));
    let universe = Arc::new(Universe::new(Arc::clone(&runtime), deadlocks));
    let world = engine.world();
    // The application's collectives, if they do not match, must not match those of the ending.
    let private = world.duplicate_privately()?;
    private.set_purpose("the end of the job".into());
    engine.watch_departures();
    let outcome = body(&Communicator::new(world, &universe));
    universe.end(outcome.is_err());
    let value = outcome?;
    runtime.endpoint().check_health()?;
    engine.leave();
    universe.finish_all_deferred()?;
    universe.retired.release_all(&private, || universe.watch_for_deadlock())?;
    engine.finish()?;
    runtime.finish()?;
    Ok(value)
}

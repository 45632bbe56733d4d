//! The start and the end of a rank's part in its job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_collectives::{Engine, HOME_LEN};
use farside_core::{Error, Result, ensure};
use farside_rma::Runtime;
use farside_rma::raw::{Job, Network, say};

use crate::Communicator;
use crate::window::Retirees;

/// Joins the job, runs `body` with the communicator of all ranks, and leaves the job. Collective.
///
/// If `body` returns an error or panics, this rank does not wait for the others. Let the process
/// exit then, and the launcher ends the job. What outlives `body` refuses any call that
/// would need another rank's help.
///
/// # Errors
/// If the job cannot start, or if this process has joined its launcher's job before.
pub fn run<T, E: From<Error>>(body: impl FnOnce(&Communicator) -> Result<T, E>) -> Result<T, E> {
    run_in(Runtime::start(HOME_LEN)?, body)
}

/// [`run`] for Farside's own tests, which simulate jobs. It is not part of the stable interface.
#[doc(hidden)]
pub fn run_on<T>(
    job: Job,
    network: Option<Network>,
    body: impl FnOnce(&Communicator) -> Result<T>,
) -> Result<T> {
    run_in(Runtime::start_with(job, network, HOME_LEN)?, body)
}

fn run_in<T, E: From<Error>>(
    runtime: Arc<Runtime>,
    body: impl FnOnce(&Communicator) -> Result<T, E>,
) -> Result<T, E> {
    let engine = Engine::new(Arc::clone(&runtime))?;
    let universe = Arc::new(Universe {
        runtime,
        retirees: Retirees::default(),
        has_ended: AtomicBool::new(false),
    });
    let world = engine.world();
    // The application's collectives, if they do not match, must not match those of the ending.
    let private = world.duplicate_privately()?;
    private.dedicate_to("the end of the job".into());
    let outcome = body(&Communicator::new(world, &universe));
    universe.has_ended.store(true, Ordering::Relaxed);
    let value = outcome?;
    universe.retirees.release_all(&private)?;
    engine.finish()?;
    universe.runtime.finish()?;
    Ok(value)
}

/// What all of one rank's communicators and windows share.
pub(crate) struct Universe {
    runtime: Arc<Runtime>,
    pub(crate) retirees: Retirees,
    /// Relaxed: it guards no data, and a thread that misses it merely waits for ranks that are gone.
    has_ended: AtomicBool,
}

impl Universe {
    /// Fails once the body of [`run`] has returned.
    #[inline]
    pub(crate) fn check_running(&self) -> Result<()> {
        ensure!(!self.has_ended.load(Ordering::Relaxed), Other, "this rank has left its job");
        Ok(())
    }

    /// Ends the job with this exit status, or 1 in place of 0.
    pub(crate) fn abort(&self, status: i32) -> ! {
        // There is nobody left to tell if this fails.
        let _ = std::io::Write::flush(&mut std::io::stdout());
        self.runtime.abort(status)
    }

    /// Ends the job, because returning would give the caller memory that may still be written to.
    #[cold]
    pub(crate) fn abort_while_lent(&self, cause: &Error) -> ! {
        let rank = self.runtime.endpoint().job().rank;
        say(&format!("rank {rank} cannot take back memory that it lent: {cause}"));
        self.abort(1)
    }
}

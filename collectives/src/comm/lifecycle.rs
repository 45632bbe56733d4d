//! The communicators that a rank starts with, and the end of its messaging.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use farside_core::{Group, Result, error};
use farside_rma::say;
use farside_rma::wait::Stall;

use super::{Comm, Session, report};
use crate::Engine;
use crate::engine::{Reserved, id};

impl Engine {
    /// The communicator of all ranks. Call this once, and clone the result.
    pub fn world(self: &Arc<Self>) -> Comm {
        self.of_all_ranks(Reserved::World)
    }

    /// The communicator of this rank alone. Call this once, and clone the result.
    pub fn comm_self(self: &Arc<Self>) -> Comm {
        let rank = self.messaging.rank();
        let group = Group::from_ranks(vec![rank]);
        Comm::new(self, None, id(rank, Reserved::Alone as u64), group, None)
    }

    /// Begins a session.
    pub fn session(self: &Arc<Self>) -> Session {
        Session::new(self)
    }

    /// Completes every send and receive that has a match, including freed and buffered ones. The
    /// persistent requests of communicators without a session can no longer be started, but
    /// sessions go on. Collective over the job, and a barrier.
    pub fn finish_world(self: &Arc<Self>) -> Result<()> {
        self.world_finished.store(true, Ordering::Relaxed);
        self.drain(Reserved::FinishWorld)
    }

    /// [`Self::finish_world`], and then abandons every operation that has no match.
    pub fn finish(self: &Arc<Self>) -> Result<()> {
        self.world_finished.store(true, Ordering::Relaxed);
        let is_loose = self.endpoint().job().is_loose();
        if let Some(recorder) = self.runtime().recorder().filter(|_| !is_loose) {
            match report::publish(&self.of_all_ranks(Reserved::Report), recorder) {
                Err(why) if why.class().is_recoverable() => {
                    say(&format!("no statistics or trace: {why}"))
                }
                published => published?,
            }
        }
        if self.endpoint().job().settings.survive {
            // Slower ranks may write to its rings until this process exits.
            self.keep_forever();
        }
        self.messaging.stop_offering_rings();
        self.endpoint().stop_background();
        let describe = || Stall::new("its last messages to be received");
        let sent = self.endpoint().wait(|| !self.messaging.awaits_independent_peer(), describe);
        let outcome = sent
            .and_then(|()| if is_loose { self.take_in() } else { self.drain(Reserved::Finish) });
        self.messaging.fail_all(&error!(Request, "the job ended before the operation was matched"));
        // A task keeps its communicator, and so this engine, alive. No transfer is lent any more.
        self.tasks.clear();
        self.foreground_tasks.clear();
        outcome
    }

    fn drain(self: &Arc<Self>, serial: Reserved) -> Result<()> {
        let all = self.of_all_ranks(serial);
        all.set_purpose("the end of the job (finalize)".into());
        let meet = || match self.endpoint().job().settings.survive {
            false => all.barrier(),
            // Nobody leaves an agreement before all survivors have entered it.
            true => all.agree(0).1.or_else(|_| self.endpoint().check_health()),
        };
        // After the first barrier every envelope has landed, and after the second all data has.
        (0..2).try_for_each(|_| self.take_in().and_then(|()| meet()))?;
        self.take_in()
    }

    /// Handles all that has landed, and waits until all that this rank has sent has.
    fn take_in(&self) -> Result<()> {
        let has_arrived = self.messaging.watch_arrivals();
        let describe = || Stall::new("its last messages to be delivered");
        self.endpoint().wait(|| has_arrived() && self.messaging.is_idle(), describe)?;
        self.messaging.flush()
    }

    fn of_all_ranks(self: &Arc<Self>, serial: Reserved) -> Comm {
        let group = Group::world(self.endpoint().job().size);
        Comm::new(self, None, id(0, serial as u64), group, None)
    }
}

//! The words that all ranks of a file update. They lie in its first rank's memory, so they need no
//! file lock, no hidden file, and no help from that rank's program.

use farside_rma::wait::{Awaiting, Stall};

use super::team::Team;
use super::window::Window;
use crate::prelude::*;

const SHARED_POINTER: usize = 0;
/// The ticket lock of atomic mode.
const NEXT_TICKET: usize = 1;
const NOW_SERVING: usize = 2;
const LOSSES: usize = 3;

pub struct Control(Window);

impl Control {
    pub async fn create(team: Team<'_>, shared_pointer: u64) -> Result<Self> {
        let words = [shared_pointer, 0, 0, 0];
        Window::create(team, &[0], size_of_val(&words), &words).await.map(Self)
    }

    /// Moves the shared pointer on, and returns where it was.
    pub fn advance(&self, bytes: u64) -> Result<u64> {
        self.0.fetch_add(0, SHARED_POINTER, bytes)
    }

    /// Sets the shared pointer while no other rank uses it, and returns where it was.
    pub fn seek(&self, position: u64) -> Result<u64> {
        self.0.replace(0, SHARED_POINTER, position)
    }

    /// Runs `access`, which must wait for no other rank, while no other such access runs.
    pub fn exclusively<T>(&self, access: impl FnOnce() -> Result<T>) -> Result<T> {
        let ticket = self.0.fetch_add(0, NEXT_TICKET, 1)?;
        // No hook may run, since one that queued behind this ticket would wait for ever.
        let mut waiter = self.0.endpoint().waiter(Awaiting::Fabric);
        while self.0.fetch_add(0, NOW_SERVING, 0)? != ticket {
            // A dead rank may hold an earlier ticket.
            self.0.check_whole()?;
            waiter.pause(|| Stall::new("its turn at a file in atomic mode"))?;
        }
        drop(waiter);
        let result = access();
        self.0.fetch_add(0, NOW_SERVING, 1)?;
        result
    }

    /// Counts a failure to store data, and says whether no rank is known to have had one before.
    pub fn is_first_loss(&self) -> bool {
        self.0.fetch_add(0, LOSSES, 1).unwrap_or(0) == 0
    }
}

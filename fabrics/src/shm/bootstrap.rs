//! How the ranks of a node come to map each other's arenas.
//!
//! Usually a rank opens a neighbour's arena in `/proc` when it first needs it. That fails between
//! user or PID namespaces, among others. So at start-up each rank tries it on the next rank and on
//! the first, and counts its success in the first rank's header. Unless all succeed, they pass
//! their descriptors round the node and map every arena at once.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_core::{Error, Rank, Result, error};
use rustix::process::{Resource, getrlimit};

use super::Shm;
use super::fd_socket::{self, FdSocket};

use super::neighbour::{Address, Neighbour};
use crate::log;

/// How often a rank that waits for a descriptor checks that its sender is alive.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

impl Shm {
    /// Makes sure that all ranks of this node can reach each other, and starts this rank's monitor
    /// if it has neighbours in other processes. Says whether it has. It follows a fence of the launcher.
    /// Collective.
    pub(crate) fn connect(&self, start_monitor: impl FnOnce() -> Result<()>) -> Result<bool> {
        let (job, mut socket) = (&self.job, self.socket.lock().take());
        if job.node_count() == job.size || job.is_loose() {
            return Ok(false);
        }
        let reached = [self.next_rank(), job.neighbours().job_rank(0)].map(|it| self.neighbour(it));
        if reached[0].as_ref().is_ok_and(|next| next.is_in_this_process) {
            return job.launcher.fence().map(|()| false);
        }
        if let [Ok(_), Ok(first)] = &reached {
            // Relaxed, here and below: the launcher's fence orders them.
            first.header().ranks_using_proc.fetch_add(1, Ordering::Relaxed);
        }
        let previous = self.address_of(self.rank_before(1))?.socket;
        if let Some(Ok(socket)) = socket.as_mut().filter(|_| !previous.is_visible()) {
            // If this fails and the socket is needed, the sender says so.
            _ = socket.move_to_file_system();
        }
        start_monitor()?;
        job.launcher.fence()?;

        let count = |first: &&Neighbour| first.header().ranks_using_proc.load(Ordering::Relaxed);
        if reached[1].as_ref().map_or(0, count) as usize != job.neighbours().size() {
            log!(job, Warn, Fallback, "ranks are closed to each other in /proc, so agents copy");
            // Between PID namespaces, a neighbour's process id would name some other process.
            self.cross_memory.deny();
            let socket = socket.expect("a rank with neighbours has tried to bind a socket");
            self.pass_descriptors(&socket.map_err(|cause| unreachable(self.next_rank(), cause))?)?;
        } else if getrlimit(Resource::As).current.is_some() || job.settings.survive {
            // The program may use up its addresses later, and a dead rank cannot be opened.
            job.neighbours().iter().try_for_each(|rank| self.neighbour(rank).map(drop))?;
        }
        Ok(true)
    }

    /// Sends each arena round the ring of neighbours, so that a rank holds one at a time.
    fn pass_descriptors(&self, socket: &FdSocket) -> Result<()> {
        let (next, previous) = (self.next_rank(), self.rank_before(1));
        let to_next =
            self.address_of(next)?.socket.connect().map_err(|it| unreachable(next, it))?;
        let (sender, mut held) = (self.address_of(previous)?, None::<OwnedFd>);
        for distance in 1..self.job.neighbours().size() {
            let file = held.as_ref().map_or(self.arena.file(), AsFd::as_fd);
            fd_socket::send(&to_next, file).map_err(|cause| unreachable(next, cause))?;
            let owner = self.rank_before(distance);
            let address = self.address_of(owner)?;
            let file = receive(socket, address, sender).map_err(|it| unreachable(previous, it))?;
            self.neighbours.get_or_try_insert(owner, || Neighbour::map(owner, address, &file))?;
            held = Some(file);
        }
        Ok(())
    }
}

/// Waits for the arena of `owner`, and drops whatever else arrives.
fn receive(socket: &FdSocket, owner: Address, sender: Address) -> io::Result<OwnedFd> {
    // A sender that has finished closes its socket too, but its descriptors are queued by then.
    let mut has_gone = false;
    loop {
        match socket.receive(PROBE_INTERVAL)? {
            Some(file) if owner.is_arena(&rustix::fs::fstat(&file)?) => return Ok(file),
            Some(_) => {}
            None if has_gone => return Err(io::Error::other("it has ended")),
            None => has_gone = sender.socket.connect().is_err(),
        }
    }
}

fn unreachable(rank: Rank, cause: io::Error) -> Error {
    error!(
        Other,
        "cannot share memory with rank {rank}: it is closed to this rank in /proc, and passing a \
         descriptor failed ({cause}). Let the ranks share their network namespace or /dev/shm, or \
         set FARSIDE_RANKS_PER_NODE=1"
    )
}

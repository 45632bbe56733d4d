//! Sleeping on a library's descriptors until another thread calls.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use farside_core::{Result, error};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use smallvec::SmallVec;

/// The two halves of `Fabric::sleep` and `Fabric::wake`.
pub(super) struct Sleeper(OwnedFd);

impl Sleeper {
    pub(super) fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Self)
            .map_err(|cause| error!(Other, "cannot make an eventfd: {cause}"))
    }

    /// Blocks until one of `sources`, which the caller keeps open, is readable, [`Self::wake`] is
    /// called or `limit` passes. Returns those that are readable.
    pub(super) fn sleep(&self, sources: &[RawFd], limit: Duration) -> SmallVec<[RawFd; 4]> {
        // SAFETY: the caller keeps them open, and polling one that is not only reports so.
        let sources = sources.iter().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let mut watched: SmallVec<[PollFd; 4]> = std::iter::once(self.0.as_fd())
            .chain(sources)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // A signal and a time-out mean the same to the caller: look again.
        let _ = poll(&mut watched, Timespec::try_from(limit).ok().as_ref());
        if !watched[0].revents().is_empty() {
            // Only an empty counter fails to be read, and empty is what we want.
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        let readable = watched[1..].iter().filter(|source| !source.revents().is_empty());
        readable.map(|source| source.as_fd().as_raw_fd()).collect()
    }

    /// Ends the current sleep, or else the next one.
    pub(super) fn wake(&self) {
        // Only a full counter fails to be written, and that wakes the sleeper as well.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

//! A descriptor in reserve, for files that are open only for a moment.
//!
//! Neighbours' memory is mapped on first touch, which may be in the middle of a collective. An
//! application that has used up its descriptors by then must not leave the other ranks waiting.

use std::io;
use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

/// Like the table of descriptors, it belongs to the process and not to a rank.
static SPARE: Mutex<Option<OwnedFd>> = Mutex::new(None);

/// Sets the descriptor aside, if there is one to be had.
pub(super) fn reserve() {
    refill(&mut SPARE.lock());
}

/// Runs `work`, which closes what it opens. If it finds no descriptor, it runs again with ours.
pub(super) fn lend<T>(work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match work() {
        Err(cause) if is_shortage(&cause) => {
            let mut spare = SPARE.lock();
            *spare = None;
            let outcome = work();
            refill(&mut spare);
            outcome
        }
        outcome => outcome,
    }
}

pub(super) fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn refill(spare: &mut Option<OwnedFd>) {
    *spare = spare.take().or_else(|| eventfd(0, EventfdFlags::CLOEXEC).ok());
}

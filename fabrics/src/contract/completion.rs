//! Counting operations until they have finished.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use farside_core::{Error, Result};

/// A count of unfinished operations, and the first error among the finished ones.
#[derive(Debug, Default)]
pub struct Completion {
    pending: AtomicUsize,
    error: OnceLock<Error>,
}

impl Completion {
    /// A completion with nothing pending.
    pub const fn new() -> Self {
        Self { pending: AtomicUsize::new(0), error: OnceLock::new() }
    }

    /// Counts one more operation.
    ///
    /// # Safety
    /// `self` neither moves nor drops until the ticket is finished or dropped.
    #[inline]
    pub unsafe fn ticket(&self) -> Ticket {
        // Relaxed: whoever hands the ticket to another thread orders this before its finish.
        self.pending.fetch_add(1, Ordering::Relaxed);
        Ticket(NonNull::from(self))
    }

    /// Whether every ticket has finished.
    #[inline]
    pub fn is_done(&self) -> bool {
        // Acquire: pairs with `Ticket::finish`, so fetched data and the error are visible.
        self.pending.load(Ordering::Acquire) == 0
    }

    /// The first error so far.
    #[inline]
    pub fn result(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }
}

/// One unfinished operation of a [`Completion`]. Dropping it leaves the operation pending for ever.
#[derive(Debug)]
#[must_use]
pub struct Ticket(NonNull<Completion>);

// SAFETY: a ticket is a shared reference to a `Completion`, which is `Sync`.
unsafe impl Send for Ticket {}
// SAFETY: `&Ticket` gives access to nothing.
unsafe impl Sync for Ticket {}

impl Ticket {
    /// Ends the operation. Its buffers and its completion may be gone as soon as this has run.
    #[inline]
    pub fn finish(self, result: Result<()>) {
        let completion = self.0.as_ptr();
        if let Err(error) = result {
            // SAFETY: the completion outlives its tickets, as `Completion::ticket` demands.
            unsafe { &(*completion).error }.get_or_init(|| error);
        }
        // SAFETY: as above; nothing touches the completion after this decrement.
        let pending = unsafe { &(*completion).pending };
        // Release: publishes what the operation wrote; see `is_done`.
        pending.fetch_sub(1, Ordering::Release);
    }
}

//! How a rank's threads and its agent share one lease. Exactly one of them gives it back, and only
//! when none is using it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::sync::AtomicU32;

/// The rest of the word counts the threads that are using the lease, or taking it.
const HELD: u32 = 1 << 31;
const RECALLED: u32 = 1 << 30;

/// Acquire and Release throughout: whoever gives the lease back flushes after every atomic that
/// was posted under it, and whoever takes it again does so after that.
#[derive(Default)]
pub(crate) struct LeaseState(AtomicU32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// Use it, then [`LeaseState::leave`].
    Held,
    /// Try to take it; then [`LeaseState::granted`] and use it, or [`LeaseState::vacate`].
    Vacant,
    /// It is being taken or given back.
    Unavailable,
}

impl LeaseState {
    pub(crate) fn enter(&self) -> Entry {
        let usable = |state| (state == 0 || state & (HELD | RECALLED) == HELD).then_some(state + 1);
        match self.0.fetch_update(AcqRel, Acquire, usable) {
            Ok(0) => Entry::Vacant,
            Ok(_) => Entry::Held,
            Err(_) => Entry::Unavailable,
        }
    }

    pub(crate) fn granted(&self) {
        self.0.fetch_or(HELD, AcqRel);
    }

    /// Says whether the caller must now give the lease back.
    #[must_use]
    pub(crate) fn leave(&self) -> bool {
        self.0.fetch_sub(1, AcqRel) - 1 == HELD | RECALLED
    }

    /// Asks for the lease, even one that is still being taken. Says whether the caller must now
    /// give it back; if it is in use, its last user will.
    #[must_use]
    pub(crate) fn recall(&self) -> bool {
        let recalled = |state| (state != 0 && state & RECALLED == 0).then_some(state | RECALLED);
        self.0.fetch_update(AcqRel, Acquire, recalled) == Ok(HELD)
    }

    /// The lease has been given back, or was refused.
    pub(crate) fn vacate(&self) {
        self.0.store(0, Release);
    }

    pub(crate) fn is_vacant(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}

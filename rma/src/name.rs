//! What a window is called: by other ranks, and in messages.

use std::fmt;

use farside_core::Rank;
use parking_lot::Mutex;

/// Names a window in the whole job: the rank that made the id up, and its count of ids. Never 0.
/// A window of several jobs has a random one.
pub(crate) type WindowId = u64;

const SERIAL_BITS: u32 = 40;

/// `serial` counts from 1.
pub(crate) fn window_id(maker: Rank, serial: u64) -> WindowId {
    (maker as u64) << SERIAL_BITS | serial
}

/// The inverse of [`window_id`].
pub(crate) fn parts_of(window: WindowId) -> (u64, u64) {
    (window >> SERIAL_BITS, window % (1 << SERIAL_BITS))
}

pub(crate) struct WindowName {
    pub(crate) id: WindowId,
    /// What the user calls it on this rank. Empty unless set.
    pub(crate) given: Mutex<String>,
}

/// `window "halo"`, or without a name `window 3` for the third whose first rank is the job's, and
/// `window 5.3` for the third whose first rank is rank 5.
impl fmt::Display for WindowName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&*self.given.lock(), parts_of(self.id)) {
            (name, _) if !name.is_empty() => write!(out, "window {name:?}"),
            (_, (0, serial)) => write!(out, "window {serial}"),
            (_, (maker, serial)) => write!(out, "window {maker}.{serial}"),
        }
    }
}

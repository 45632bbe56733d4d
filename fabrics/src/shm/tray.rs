//! Where a neighbour leaves the answer to the one errand that this rank is waiting for.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::arch::copy_racy;

/// Lies in the asker's shared memory. All zeros holds no answer.
#[repr(C, align(128))]
pub(crate) struct Tray {
    /// The errand's serial number in the high half, and the answer's length or [`DECLINED`] in the
    /// low. Release and Acquire: it publishes the bytes, and what serving the errand wrote.
    label: AtomicU64,
    bytes: UnsafeCell<[u8; Tray::ROOM]>,
}

const DECLINED: u32 = u32::MAX;

// SAFETY: the bytes are only ever reached by racy copies.
unsafe impl Sync for Tray {}

impl Tray {
    /// The longest answer.
    pub(crate) const ROOM: usize = 8 << 10;

    /// Answers the errand `serial`. With `None`, or too much, it declines.
    #[inline]
    pub(crate) fn fill(&self, serial: u16, answer: Option<&[u8]>) {
        let len = answer.filter(|answer| answer.len() <= Self::ROOM).map_or(DECLINED, |answer| {
            // SAFETY: the tray has room for the answer.
            unsafe { copy_racy(self.bytes.get().cast(), answer.as_ptr(), answer.len()) };
            answer.len() as u32
        });
        self.label.store(label(serial, len), Ordering::Release);
    }

    /// Whether the errand `serial`, which is not the one before, has been answered or declined.
    #[inline]
    pub(crate) fn holds(&self, serial: u16) -> bool {
        self.label.load(Ordering::Acquire) >> 32 == u64::from(serial)
    }

    /// Copies out the answer to `serial` if it has `len` bytes, and says whether it has.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes, at most [`Self::ROOM`].
    #[inline]
    pub(crate) unsafe fn take(&self, serial: u16, to: *mut u8, len: usize) -> bool {
        let fits = self.label.load(Ordering::Acquire) == label(serial, len as u32);
        if fits {
            // SAFETY: the tray has that many bytes, and the caller vouches for `to`.
            unsafe { copy_racy(to, self.bytes.get().cast(), len) };
        }
        fits
    }
}

fn label(serial: u16, len: u32) -> u64 {
    u64::from(serial) << 32 | u64::from(len)
}

//! Where a neighbour stores its reply to the one synchronous request that this rank waits for.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::arch::copy_racy;

/// Lies in the requester's shared memory. All zeros holds no reply.
#[repr(C, align(128))]
pub(crate) struct ReplySlot {
    /// The request's serial number in the high half, and the reply's length or [`DECLINED`] in the
    /// low. Release and Acquire: it publishes the bytes, and what serving the request wrote.
    header: AtomicU64,
    bytes: UnsafeCell<[u8; ReplySlot::CAPACITY]>,
}

const DECLINED: u32 = u32::MAX;

// SAFETY: the bytes are only ever reached by racy copies.
unsafe impl Sync for ReplySlot {}

impl ReplySlot {
    /// The longest reply.
    pub(crate) const CAPACITY: usize = 8 << 10;

    /// Replies to the request `serial`. With `None`, or too much, it declines the request.
    #[inline]
    pub(crate) fn fill(&self, serial: u16, reply: Option<&[u8]>) {
        let len = reply.filter(|reply| reply.len() <= Self::CAPACITY).map_or(DECLINED, |reply| {
            // SAFETY: the slot has room for the reply.
            unsafe { copy_racy(self.bytes.get().cast(), reply.as_ptr(), reply.len()) };
            reply.len() as u32
        });
        self.header.store(header(serial, len), Ordering::Release);
    }

    /// Whether the request `serial`, which is not the one before, has been served or declined.
    #[inline]
    pub(crate) fn holds(&self, serial: u16) -> bool {
        self.header.load(Ordering::Acquire) >> 32 == u64::from(serial)
    }

    /// Copies out the reply to `serial` if it has `len` bytes, and says whether it has.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes, at most [`Self::CAPACITY`].
    #[inline]
    pub(crate) unsafe fn take(&self, serial: u16, to: *mut u8, len: usize) -> bool {
        let fits = self.header.load(Ordering::Acquire) == header(serial, len as u32);
        if fits {
            // SAFETY: the slot has that many bytes, and the caller vouches for `to`.
            unsafe { copy_racy(to, self.bytes.get().cast(), len) };
        }
        fits
    }
}

fn header(serial: u16, len: u32) -> u64 {
    u64::from(serial) << 32 | u64::from(len)
}

//! The memory of finished requests, which each thread keeps for its next ones.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::Request;
use crate::error::Result;

const MOST: usize = 256;

thread_local! {
    /// Each is the only reference to its memory.
    static POOL: RefCell<Vec<Arc<MaybeUninit<Request>>>> = const { RefCell::new(Vec::new()) };
}

/// As `Arc::new`. The memory is found first, so that the request need not be moved.
#[inline(always)]
pub(super) fn allocate(make: impl FnOnce() -> Result<Request>) -> Result<Arc<Request>> {
    let room = POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten();
    let room = room.unwrap_or_else(Arc::new_uninit);
    // SAFETY: it is the only reference.
    unsafe {
        Arc::as_ptr(&room).cast_mut().cast::<Request>().write(make()?);
        Ok(room.assume_init())
    }
}

/// As `drop`, but with no atomic update.
#[inline(always)]
pub(super) fn recycle(request: Arc<Request>) {
    if Arc::strong_count(&request) != 1 {
        return;
    }
    // Pairs with the release of the last other reference.
    fence(Ordering::Acquire);
    let request = Arc::into_raw(request).cast_mut();
    // SAFETY: it is the only reference, since no request has a weak one, and the two types have the
    // same layout.
    let room = unsafe {
        request.drop_in_place();
        Arc::from_raw(request.cast::<MaybeUninit<Request>>())
    };
    _ = POOL.try_with(|pool| {
        let mut pool = pool.borrow_mut();
        if pool.len() < MOST {
            pool.push(room);
        }
    });
}

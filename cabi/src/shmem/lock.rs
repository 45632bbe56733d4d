//! Distributed locks.

use farside_rma::QueueLock;

use super::prelude::*;

fn queue(call: Call, lock: *mut c_long) -> QueueLock<'static> {
    call.check(call.library().heap.queue_lock(lock.cast()))
}

pub fn set(call: Call, lock: *mut c_long) {
    call.check(queue(call, lock).lock());
}

pub fn test(call: Call, lock: *mut c_long) -> c_int {
    (!call.check(queue(call, lock).try_lock())).into()
}

pub fn clear(call: Call, lock: *mut c_long) {
    call.check(queue(call, lock).unlock());
}

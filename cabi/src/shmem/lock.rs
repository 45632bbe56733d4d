//! Locks: a queue of PEs, each of which waits on its own copy of the lock.
//!
//! Each copy holds its PE's successor and whether the lock has been handed to it. The copy on the
//! lock's home also holds the tail of the queue. PEs are stored plus 1, so that zeros are a free
//! lock. Every change is an 8-byte add or compare-and-swap, which any NIC has.

use std::sync::atomic::{AtomicU64, Ordering};

use farside_rma::raw::{Awaiting, SignalOp, Stall};

use super::atomic::{self, ADD};
use super::prelude::*;
use super::{context, rma};

const SUCCESSOR: u64 = HANDED_OVER - 1;
const HANDED_OVER: u64 = 1 << 31;
const TAIL_SHIFT: u32 = 32;

struct Lock {
    call: Call,
    word: *mut u64,
    pe: c_int,
    home: c_int,
}

impl Lock {
    fn new(call: Call, lock: *mut c_long) -> Self {
        let library = call.library();
        if !lock.is_aligned() || !library.heap.contains(lock.cast(), 8) {
            call.fail(format_args!("{lock:p} is not an aligned symmetric address"));
        }
        // All copies have one offset in their page, and an array of locks gets many homes.
        let home = (lock.addr() % 4096 / 8 % library.size) as c_int;
        Self { call, word: lock.cast(), pe: library.world.rank() as c_int, home }
    }

    fn name(&self) -> u64 {
        self.pe as u64 + 1
    }

    /// Makes `new` the tail if `allows` the old one, which it returns. `likely` is a guess at that.
    fn replace_tail(&self, likely: u64, new: u64, allows: impl Fn(u64) -> bool) -> u64 {
        let mut guess = likely << TAIL_SHIFT;
        loop {
            let replacement = new << TAIL_SHIFT | guess & (HANDED_OVER | SUCCESSOR);
            let found = atomic::compare_swap(self.call, self.word, guess, replacement, self.home);
            if found == guess || !allows(found >> TAIL_SHIFT) {
                return found >> TAIL_SHIFT;
            }
            guess = found;
        }
    }

    fn field(&self, mask: u64) -> u64 {
        // SAFETY: `new` found the word aligned and symmetric. Acquire: pairs with `tell`.
        unsafe { AtomicU64::from_ptr(self.word) }.load(Ordering::Acquire) & mask
    }

    /// Waits until a field of our copy is set, then clears it and returns what it was.
    fn take(&self, mask: u64, awaited: impl Fn() -> String) -> u64 {
        let waiter = self.call.library().endpoint().waiter(Awaiting::Memory);
        let describe = || {
            Stall::new(format!("the lock at {:p} in {}: {}", self.word, self.call.name, awaited()))
        };
        self.call.check(waiter.until(|| self.field(mask) != 0, describe));
        let value = self.field(mask);
        atomic::fetch_op::<_, ADD>(self.call, self.word, value.wrapping_neg(), self.pe);
        value
    }

    /// Sets a field in the copy of the PE with this name.
    fn tell(&self, name: u64, value: u64) {
        rma::signal(self.call, self.word, value, name as c_int - 1, SignalOp::Add);
    }
}

pub fn set(call: Call, lock: *mut c_long) {
    let lock = Lock::new(call, lock);
    let predecessor = lock.replace_tail(0, lock.name(), |_| true);
    if predecessor != 0 {
        lock.tell(predecessor, lock.name());
        lock.take(HANDED_OVER, || {
            format!("rank {} holds it or is ahead in its queue", predecessor - 1)
        });
    }
}

pub fn test(call: Call, lock: *mut c_long) -> c_int {
    let lock = Lock::new(call, lock);
    let is_taken = lock.replace_tail(0, lock.name(), |tail| tail == 0) != 0;
    if is_taken {
        call.library().endpoint().progress_or_yield();
    }
    is_taken.into()
}

pub fn clear(call: Call, lock: *mut c_long) {
    let lock = Lock::new(call, lock);
    context::quiet(call);
    if lock.field(SUCCESSOR) == 0 {
        match lock.replace_tail(lock.name(), 0, |tail| tail == lock.name()) {
            0 => call.fail("the lock is not held"),
            tail if tail == lock.name() => return,
            // A successor has joined the queue, and is about to say so.
            _ => {}
        }
    }
    let successor =
        lock.take(SUCCESSOR, || "the next in its queue has yet to say who it is".into());
    lock.tell(successor, HANDED_OVER);
}

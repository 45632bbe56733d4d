//! Fair locks: a queue of ranks, each of which waits on its own copy of a symmetric word.
//!
//! Each copy holds its rank's successor and whether the lock has been handed to it. The copy on the
//! lock's home also holds the tail of the queue. Ranks are stored plus 1, so that zeros are a free
//! lock. Every change is an 8-byte add or compare-and-swap, which any NIC has.

use std::sync::atomic::{AtomicU64, Ordering};

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_core::{Rank, Result, ensure, error};
use farside_fabrics::endpoint::{Awaiting, SignalOp, Stall};

use super::{Finish, Heap, HeapSignal};
use crate::atomics::update::{Operands, Update};

const SUCCESSOR: u64 = HANDED_OVER - 1;
const HANDED_OVER: u64 = 1 << 31;
const TAIL_SHIFT: u32 = 32;

/// One rank's view of a lock in a symmetric word, which starts as zero on every rank.
pub struct QueueLock<'a> {
    heap: &'a Heap,
    word: *mut u64,
    home: Rank,
}

impl Heap {
    /// The lock in `word`.
    pub fn queue_lock(&self, word: *mut u64) -> Result<QueueLock<'_>> {
        let is_valid = word.is_aligned() && self.contains(word.cast(), 8);
        ensure!(is_valid, Arg, "{word:p} is not an aligned symmetric address");
        // All copies have one offset in their page, and an array of locks gets many homes.
        let home = word.addr() % 4096 / 8 % self.window.group().size();
        Ok(QueueLock { heap: self, word, home })
    }
}

impl QueueLock<'_> {
    /// Waits for this rank's turn.
    pub fn lock(&self) -> Result<()> {
        let predecessor = self.replace_tail(0, self.name(), |_| true)?;
        if predecessor != 0 {
            self.tell(predecessor, self.name())?;
            let ahead = predecessor - 1;
            self.take(HANDED_OVER, || format!("rank {ahead} holds it or is ahead in its queue"))?;
        }
        Ok(())
    }

    /// Takes the lock if it is free. If not, this makes progress, so a loop of tries ends.
    pub fn try_lock(&self) -> Result<bool> {
        let was_free = self.replace_tail(0, self.name(), |tail| tail == 0)? == 0;
        if !was_free {
            self.heap.endpoint().progress_or_yield();
        }
        Ok(was_free)
    }

    /// Completes this rank's operations, and hands the lock on.
    pub fn unlock(&self) -> Result<()> {
        self.heap.quiet()?;
        if self.field(SUCCESSOR) == 0 {
            match self.replace_tail(self.name(), 0, |tail| tail == self.name())? {
                0 => return Err(error!(RmaSync, "the lock is not held")),
                tail if tail == self.name() => return Ok(()),
                // A successor has joined the queue, and is about to say so.
                _ => {}
            }
        }
        let next = self.take(SUCCESSOR, || "the next in its queue has yet to say who it is".into());
        self.tell(next?, HANDED_OVER)
    }

    fn name(&self) -> u64 {
        self.heap.rank as u64 + 1
    }

    /// Updates the copy of `rank`, and returns what it held.
    fn fetch(&self, update: &Update, operands: [u64; 2], rank: Rank) -> Result<u64> {
        let mut old = 0_u64;
        let operands =
            Operands { operand: operands.as_ptr().cast(), result: (&raw mut old).cast() };
        // SAFETY: any update of a word has its operands there, and fills `old` before it returns.
        unsafe { self.heap.update(update, self.word.cast(), operands, rank, Finish::Now) }?;
        Ok(old)
    }

    /// Makes `new` the tail if `allows` the old one, which it returns. `likely` is a guess at that.
    fn replace_tail(&self, likely: u64, new: u64, allows: impl Fn(u64) -> bool) -> Result<u64> {
        let (swap, mut guess) = (Update::compare_swap(Element::U64)?, likely << TAIL_SHIFT);
        loop {
            let replacement = new << TAIL_SHIFT | guess & (HANDED_OVER | SUCCESSOR);
            let found = self.fetch(swap, [replacement, guess], self.home)?;
            if found == guess || !allows(found >> TAIL_SHIFT) {
                return Ok(found >> TAIL_SHIFT);
            }
            guess = found;
        }
    }

    fn field(&self, mask: u64) -> u64 {
        // SAFETY: `queue_lock` found the word aligned and symmetric. Acquire: pairs with `tell`.
        unsafe { AtomicU64::from_ptr(self.word) }.load(Ordering::Acquire) & mask
    }

    /// Waits until a field of our copy is set, then clears it and returns what it was.
    fn take(&self, mask: u64, awaited: impl Fn() -> String) -> Result<u64> {
        let describe = || Stall::new(format!("the lock at {:p}: {}", self.word, awaited()));
        let (endpoint, is_set) = (self.heap.endpoint(), || self.field(mask) != 0);
        endpoint.waiter(Awaiting::Memory).until_checked(
            is_set,
            || endpoint.check_job(),
            describe,
        )?;
        let (add, value) = (Update::reduce(Op::Sum, Element::U64)?, self.field(mask));
        self.fetch(add, [value.wrapping_neg(), 0], self.heap.rank).map(|_| value)
    }

    /// Sets a field in the copy of the rank with this name.
    fn tell(&self, name: u64, value: u64) -> Result<()> {
        let signal = HeapSignal { word: self.word, op: SignalOp::Add, value };
        self.heap.signal(signal, name as Rank - 1)
    }
}

//! A reader-writer lock in one remote word, from fetch-add and compare-and-swap alone.
//!
//! Writers queue by ticket, so one behind a slow network waits no longer than a neighbour.
//! Readers give way to a waiting writer, but not for ever: the writer may be waiting for a reader
//! who is waiting for them. So they wait out a grace period, then pass freely for as long again.
//! The period doubles each time, until it outlasts the readers that keep the writer out.

use std::time::Duration;

use farside_core::Result;

const READERS: u64 = (1 << 23) - 1;
const WRITER: u64 = 1 << 23;
const TICKETS: u64 = (1 << 20) - 1;
const SERVING_SHIFT: u32 = 24;
/// So many writers can queue, and more readers than that can hold the lock.
pub(crate) const MOST_RANKS: usize = TICKETS as usize;
/// The top field, so that its carry falls off the word.
const NEXT_SHIFT: u32 = 44;

/// The lock's word, as one rank reaches it.
pub(crate) trait Word {
    /// Adds, wrapping, and returns the former value.
    fn fetch_add(&mut self, value: u64) -> Result<u64>;
    /// Returns the former value.
    fn compare_swap(&mut self, expected: u64, new: u64) -> Result<u64>;
    /// Pauses, and then reads.
    fn look_again(&mut self) -> Result<u64>;
    /// Adds without waiting for the outcome.
    fn add(&mut self, value: u64) -> Result<()>;
    /// Monotonic time.
    fn now(&mut self) -> Duration;
}

/// One reader's memory of how long it has been giving way.
#[derive(Debug, Default)]
pub(crate) struct Grace {
    doublings: u32,
    passing_until: Duration,
}

impl Grace {
    const FIRST: Duration = Duration::from_millis(1);

    /// Whether a reader that comes at this time need not give way.
    pub(crate) fn lets_pass(&self, arrival: Duration) -> bool {
        arrival < self.passing_until
    }

    /// For how long it gives way otherwise.
    pub(crate) fn period(&self) -> Duration {
        Self::FIRST * (1 << self.doublings)
    }

    /// Notes that a period has run out `now`, while readers kept a writer waiting or not.
    pub(crate) fn expire(&mut self, now: Duration, readers_hold_it: bool) {
        *self = match readers_hold_it {
            true => {
                Self { doublings: (self.doublings + 1).min(24), passing_until: now + self.period() }
            }
            false => Self::default(),
        };
    }
}

/// The word of a lock that has just this one holder, and nobody waiting.
pub(crate) const fn held_alone(exclusive: bool) -> u64 {
    if exclusive { WRITER } else { 1 }
}

#[inline(always)]
pub(crate) fn lock_exclusive(word: &mut impl Word) -> Result<()> {
    if word.compare_swap(0, held_alone(true))? == 0 { Ok(()) } else { queue(word) }
}

#[cold]
fn queue(word: &mut impl Word) -> Result<()> {
    let before = word.fetch_add(1 << NEXT_SHIFT)?;
    let ticket = before >> NEXT_SHIFT;
    let successor = (ticket + 1) & TICKETS;
    let mut seen = before.wrapping_add(1 << NEXT_SHIFT);
    loop {
        if seen >> SERVING_SHIFT & TICKETS != ticket || seen & (WRITER | READERS) != 0 {
            seen = word.look_again()?;
            continue;
        }
        // An empty queue goes back to zero, which is what the fast path compares with.
        let queue = match seen >> NEXT_SHIFT {
            next if next == successor => 0,
            next => next << NEXT_SHIFT | successor << SERVING_SHIFT,
        };
        match word.compare_swap(seen, queue | WRITER)? {
            found if found == seen => return Ok(()),
            found => seen = found,
        }
    }
}

#[inline(always)]
pub(crate) fn unlock_exclusive(word: &mut impl Word) -> Result<()> {
    word.add(WRITER.wrapping_neg())
}

/// Takes the lock if no writer holds it or waits for it. Otherwise [`lock_shared`] must follow.
#[inline(always)]
pub(crate) fn try_lock_shared(word: &mut impl Word) -> Result<bool> {
    Ok(word.fetch_add(1)? & !READERS == 0)
}

/// Finishes what a failed [`try_lock_shared`] began.
#[cold]
pub(crate) fn lock_shared(word: &mut impl Word, grace: &mut Grace) -> Result<()> {
    let arrival = word.now();
    if !grace.lets_pass(arrival) {
        word.fetch_add(1u64.wrapping_neg())?;
        give_way(word, grace, arrival)?;
        word.fetch_add(1)?;
    }
    // Our count keeps the next writer out, so only the present one is left to wait for.
    while word.look_again()? & WRITER != 0 {}
    Ok(())
}

fn give_way(word: &mut impl Word, grace: &mut Grace, arrival: Duration) -> Result<()> {
    let period = grace.period();
    loop {
        let seen = word.look_again()?;
        if seen & !READERS == 0 {
            *grace = Grace::default();
            return Ok(());
        }
        let now = word.now();
        if now >= arrival + period {
            grace.expire(now, seen & WRITER == 0 && seen & READERS != 0);
            return Ok(());
        }
    }
}

#[inline(always)]
pub(crate) fn unlock_shared(word: &mut impl Word) -> Result<()> {
    word.add(1u64.wrapping_neg())
}

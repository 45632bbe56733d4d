//! Which operations are in flight, and which flushes wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;

use farside_core::{Error, Rank, Result};
use smallvec::SmallVec;

use super::driver::SLOTS;
use crate::contract::{Completion, Ticket};

/// The operations in flight. `H` is what one keeps alive until the library is done with it.
pub(super) struct Ledger<H> {
    slots: Vec<Option<Entry<H>>>,
    free: Vec<usize>,
    accounts: BTreeMap<Rank, Account>,
}

/// What a finished operation means to its caller.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// Nothing: a request is neither waited for nor flushed.
    Sent,
    /// It is complete, and never touched the caller's memory.
    Landed,
    /// It is complete, and the library has let go of the caller's memory.
    Returned,
    /// It is complete once these bytes of ours have been copied to the caller.
    Fetched { from: *const u8, to: *mut u8, len: usize },
}

// SAFETY: the contract lets any thread finish an operation, and so write to its buffer.
unsafe impl Send for Outcome {}

struct Entry<H> {
    peer: Rank,
    outcome: Outcome,
    batch: u64,
    ticket: Option<Ticket>,
    _held: H,
}

/// One peer's operations, in batches that each flush closes.
#[derive(Default)]
struct Account {
    closed: VecDeque<Batch>,
    /// The number of the batch at the front of `closed`.
    oldest: u64,
    /// Unfinished operations since the last flush.
    open: usize,
    failure: Option<Error>,
}

struct Batch {
    unfinished: usize,
    flushes: SmallVec<[Ticket; 1]>,
}

impl<H> Ledger<H> {
    pub(super) fn new() -> Self {
        let slots = (0..SLOTS).map(|_| None).collect();
        Self { slots, free: (0..SLOTS).rev().collect(), accounts: BTreeMap::new() }
    }

    /// The slot that [`Self::record`] will use next.
    pub(super) fn next_slot(&self) -> Option<usize> {
        self.free.last().copied()
    }

    pub(super) fn in_flight(&self) -> usize {
        SLOTS - self.free.len()
    }

    /// If callers have lent memory to operations, and the peers of all those are lost, why one is.
    pub(super) fn stranded(&self) -> Option<Error> {
        let lent = self.slots.iter().flatten().filter(|it| matches!(it.outcome, Outcome::Returned));
        lent.map(|entry| self.check(entry.peer).err()).reduce(Option::and)?
    }

    /// Whether anything is in flight to a peer that may still be there.
    pub(super) fn has_unsent(&self) -> bool {
        self.slots.iter().flatten().any(|entry| self.check(entry.peer).is_ok())
    }

    /// The peer of the operation in `slot`.
    pub(super) fn peer_of(&self, slot: usize) -> Option<Rank> {
        self.slots[slot].as_ref().map(|entry| entry.peer)
    }

    /// The error that ended the connection to `peer`, if one has.
    pub(super) fn check(&self, peer: Rank) -> Result<()> {
        self.accounts.get(&peer).and_then(|account| account.failure.clone()).map_or(Ok(()), Err)
    }

    /// Notes that an operation has started in [`Self::next_slot`].
    ///
    /// # Safety
    /// `done`, and the memory that `outcome` names, stay valid until the operation finishes.
    pub(super) unsafe fn record(
        &mut self,
        peer: Rank,
        outcome: Outcome,
        held: H,
        done: Option<&Completion>,
    ) {
        let slot = self.free.pop().expect("the caller was given a slot");
        let account = self.accounts.entry(peer).or_default();
        account.open += usize::from(!matches!(outcome, Outcome::Sent));
        let batch = account.oldest + account.closed.len() as u64;
        // SAFETY: the caller keeps `done` alive.
        let ticket = done.map(|done| unsafe { done.ticket() });
        self.slots[slot] = Some(Entry { peer, outcome, batch, ticket, _held: held });
    }

    /// Makes `done` wait for the operations that are in flight to `peer`.
    ///
    /// # Safety
    /// `done` stays alive until they have finished.
    pub(super) unsafe fn flush(&mut self, peer: Rank, done: &Completion) {
        let Some(account) = self.accounts.get_mut(&peer) else { return };
        if account.open > 0 {
            let unfinished = std::mem::take(&mut account.open);
            account.closed.push_back(Batch { unfinished, flushes: SmallVec::new() });
        }
        if let Some(batch) = account.closed.back_mut() {
            // SAFETY: the caller keeps `done` alive.
            batch.flushes.push(unsafe { done.ticket() });
        }
    }

    /// Ends the operation in `slot`: with its peer's failure, if there is one.
    pub(super) fn finish(&mut self, slot: usize) {
        let Some(Entry { peer, outcome, batch, ticket, _held: held }) = self.slots[slot].take()
        else {
            return;
        };
        self.free.push(slot);
        let account = self.accounts.get_mut(&peer).expect("recording opens the account");
        if let (Outcome::Fetched { from, to, len }, None) = (outcome, &account.failure) {
            // SAFETY: `record`'s caller keeps both valid until the ticket finishes, below.
            unsafe { ptr::copy_nonoverlapping(from, to, len) };
        }
        // Before the ticket: it may be a registration of memory that the caller then frees.
        drop(held);
        if !matches!(outcome, Outcome::Sent) {
            account.settle(batch, ticket);
        }
    }

    /// Notes that the connection to `peer` has ended. Says whether that is news, and cuts short any
    /// operation.
    pub(super) fn fail(&mut self, peer: Rank, failure: &Error) -> bool {
        let account = self.accounts.entry(peer).or_default();
        if account.failure.is_some() {
            return false;
        }
        account.failure = Some(failure.clone());
        let mut any = false;
        for entry in self.slots.iter_mut().flatten().filter(|entry| entry.peer == peer) {
            any = true;
            // A library may wait for ever for a reply. The caller need not, unless it lent memory.
            if matches!(entry.outcome, Outcome::Landed | Outcome::Fetched { .. }) {
                entry.outcome = Outcome::Sent;
                account.settle(entry.batch, entry.ticket.take());
            }
        }
        any
    }
}

impl Account {
    /// Finishes one operation's ticket, and then those of the flushes that waited only for it.
    fn settle(&mut self, batch: u64, ticket: Option<Ticket>) {
        let finish = |ticket: Ticket| ticket.finish(self.failure.clone().map_or(Ok(()), Err));
        ticket.into_iter().for_each(finish);
        match self.closed.get_mut((batch - self.oldest) as usize) {
            Some(batch) => batch.unfinished -= 1,
            None => self.open -= 1,
        }
        while let Some(batch) = self.closed.pop_front_if(|batch| batch.unfinished == 0) {
            self.oldest += 1;
            batch.flushes.into_iter().for_each(finish);
        }
    }
}

#[cfg(test)]
mod tests {
    use farside_core::error;

    use super::*;

    fn start(ledger: &mut Ledger<()>, peer: Rank, outcome: Outcome) -> usize {
        let slot = ledger.next_slot().unwrap();
        // SAFETY: there is no completion, and the tests' outcomes name no memory.
        unsafe { ledger.record(peer, outcome, (), None) };
        slot
    }

    fn flush(ledger: &mut Ledger<()>, peer: Rank) -> Box<Completion> {
        let done = Box::new(Completion::new());
        // SAFETY: each test keeps the box until it is done.
        unsafe { ledger.flush(peer, &done) };
        done
    }

    #[test]
    fn a_flush_waits_for_earlier_operations_to_its_peer_and_no_others() {
        let ledger = &mut Ledger::new();
        start(ledger, 1, Outcome::Sent);
        start(ledger, 2, Outcome::Landed);
        assert!(flush(ledger, 1).is_done());

        let first = start(ledger, 1, Outcome::Landed);
        let (early, repeated) = (flush(ledger, 1), flush(ledger, 1));
        let second = start(ledger, 1, Outcome::Landed);
        let late = flush(ledger, 1);
        start(ledger, 1, Outcome::Landed);
        ledger.finish(second);
        assert!(!early.is_done() && !repeated.is_done() && !late.is_done());
        ledger.finish(first);
        assert!(early.is_done() && repeated.is_done() && late.is_done());
    }

    #[test]
    fn a_failure_ends_a_flush_once_the_callers_memory_is_back() {
        let ledger = &mut Ledger::new();
        start(ledger, 1, Outcome::Landed);
        let lent = start(ledger, 1, Outcome::Returned);
        let done = flush(ledger, 1);
        let failure = error!(ProcAborted, "rank 1 is gone");
        assert!(ledger.fail(1, &failure) && !ledger.fail(1, &failure));
        assert!(!done.is_done());
        ledger.finish(lent);
        assert!(done.is_done() && done.result().is_err());
        assert!(ledger.check(1).is_err() && ledger.check(2).is_ok());
    }
}

//! Which operations are in flight, and which flushes wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::ptr;

use farside_core::{Error, Rank, Result};
use smallvec::SmallVec;

use super::driver::SLOTS;
use crate::contract::{Completion, Ticket};

/// The operations in flight. `H` is what one keeps alive until the library is done with it.
pub(super) struct Outstanding<H> {
    slots: Vec<Option<Entry<H>>>,
    free: Vec<usize>,
    peers: BTreeMap<Rank, PeerOperations>,
}

/// What a finished operation means to its caller.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// Nothing: a request is neither waited for nor flushed.
    Sent,
    /// Nothing, and nobody is waiting for what follows it.
    Keepalive,
    /// It is complete, and never touched the caller's memory.
    Buffered,
    /// It is complete, and the library has let go of the caller's memory.
    ZeroCopy,
    /// It is complete once these bytes of ours have been copied to the caller.
    Fetched { from: *const u8, to: *mut u8, len: usize },
}

impl Outcome {
    /// Whether it is a put, a get, an atomic or a flush, which a later flush waits for.
    pub(super) fn is_access(self) -> bool {
        !matches!(self, Self::Sent | Self::Keepalive)
    }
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
struct PeerOperations {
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

impl<H> Outstanding<H> {
    pub(super) fn new() -> Self {
        let slots = (0..SLOTS).map(|_| None).collect();
        Self { slots, free: (0..SLOTS).rev().collect(), peers: BTreeMap::new() }
    }

    /// The slot that [`Self::record`] will use next.
    pub(super) fn next_slot(&self) -> Option<usize> {
        self.free.last().copied()
    }

    pub(super) fn in_flight(&self) -> usize {
        SLOTS - self.free.len()
    }

    /// If callers have lent memory to operations, and the peers of all those are lost, why one is.
    pub(super) fn loss_holding_buffers(&self) -> Option<Error> {
        let lent = self.slots.iter().flatten().filter(|it| matches!(it.outcome, Outcome::ZeroCopy));
        lent.map(|entry| self.check(entry.peer).err()).reduce(Option::and)?
    }

    /// Whether anything is in flight to a peer that may still be there.
    pub(super) fn has_unsent(&self) -> bool {
        let is_wanted = |entry: &&Entry<H>| !matches!(entry.outcome, Outcome::Keepalive);
        self.slots.iter().flatten().filter(is_wanted).any(|entry| self.check(entry.peer).is_ok())
    }

    /// The peer of each operation in flight.
    pub(super) fn busy_peers(&self) -> impl Iterator<Item = Rank> {
        self.slots.iter().flatten().map(|entry| entry.peer)
    }

    /// The peer and the outcome of the operation in `slot`.
    pub(super) fn get(&self, slot: usize) -> Option<(Rank, Outcome)> {
        self.slots[slot].as_ref().map(|entry| (entry.peer, entry.outcome))
    }

    /// The error that ended the connection to `peer`, if one has.
    pub(super) fn check(&self, peer: Rank) -> Result<()> {
        self.peers.get(&peer).and_then(|operations| operations.failure.clone()).map_or(Ok(()), Err)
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
        let operations = self.peers.entry(peer).or_default();
        operations.open += usize::from(outcome.is_access());
        let batch = operations.oldest + operations.closed.len() as u64;
        // SAFETY: the caller keeps `done` alive.
        let ticket = done.map(|done| unsafe { done.ticket() });
        self.slots[slot] = Some(Entry { peer, outcome, batch, ticket, _held: held });
    }

    /// Makes `done` wait for the operations that are in flight to `peer`.
    ///
    /// # Safety
    /// `done` stays alive until they have finished.
    pub(super) unsafe fn flush(&mut self, peer: Rank, done: &Completion) {
        let Some(operations) = self.peers.get_mut(&peer) else { return };
        if operations.open > 0 {
            let unfinished = std::mem::take(&mut operations.open);
            operations.closed.push_back(Batch { unfinished, flushes: SmallVec::new() });
        }
        if let Some(batch) = operations.closed.back_mut() {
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
        let operations = self.peers.get_mut(&peer).expect("recording adds the peer");
        if let (Outcome::Fetched { from, to, len }, None) = (outcome, &operations.failure) {
            // SAFETY: `record`'s caller keeps both valid until the ticket finishes, below.
            unsafe { ptr::copy_nonoverlapping(from, to, len) };
        }
        // Before the ticket: it may be a registration of memory that the caller then frees.
        drop(held);
        if outcome.is_access() {
            operations.complete(batch, ticket);
        }
    }

    /// Notes that the connection to `peer` has ended. Says whether that is new, and cuts short any
    /// operation.
    pub(super) fn fail(&mut self, peer: Rank, failure: &Error) -> bool {
        let operations = self.peers.entry(peer).or_default();
        if operations.failure.is_some() {
            return false;
        }
        operations.failure = Some(failure.clone());
        let mut any = false;
        for entry in self.slots.iter_mut().flatten().filter(|entry| entry.peer == peer) {
            any |= !matches!(entry.outcome, Outcome::Keepalive);
            // A library may wait for ever for a reply. The caller need not, unless it lent memory.
            if matches!(entry.outcome, Outcome::Buffered | Outcome::Fetched { .. }) {
                entry.outcome = Outcome::Sent;
                operations.complete(entry.batch, entry.ticket.take());
            }
        }
        any
    }
}

impl PeerOperations {
    /// Finishes one operation's ticket, and then those of the flushes that waited only for it.
    fn complete(&mut self, batch: u64, ticket: Option<Ticket>) {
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

    fn start(outstanding: &mut Outstanding<()>, peer: Rank, outcome: Outcome) -> usize {
        let slot = outstanding.next_slot().unwrap();
        // SAFETY: there is no completion, and the tests' outcomes name no memory.
        unsafe { outstanding.record(peer, outcome, (), None) };
        slot
    }

    fn flush(outstanding: &mut Outstanding<()>, peer: Rank) -> Box<Completion> {
        let done = Box::new(Completion::new());
        // SAFETY: each test keeps the box until it is done.
        unsafe { outstanding.flush(peer, &done) };
        done
    }

    #[test]
    fn a_flush_waits_for_earlier_operations_to_its_peer_and_no_others() {
        let outstanding = &mut Outstanding::new();
        start(outstanding, 1, Outcome::Sent);
        start(outstanding, 2, Outcome::Buffered);
        assert!(flush(outstanding, 1).is_done());

        let first = start(outstanding, 1, Outcome::Buffered);
        let (early, repeated) = (flush(outstanding, 1), flush(outstanding, 1));
        let second = start(outstanding, 1, Outcome::Buffered);
        let late = flush(outstanding, 1);
        start(outstanding, 1, Outcome::Buffered);
        outstanding.finish(second);
        assert!(!early.is_done() && !repeated.is_done() && !late.is_done());
        outstanding.finish(first);
        assert!(early.is_done() && repeated.is_done() && late.is_done());
    }

    #[test]
    fn a_failure_ends_a_flush_once_the_callers_memory_is_back() {
        let outstanding = &mut Outstanding::new();
        start(outstanding, 1, Outcome::Buffered);
        let lent = start(outstanding, 1, Outcome::ZeroCopy);
        let done = flush(outstanding, 1);
        let failure = error!(ProcAborted, "rank 1 is gone");
        assert!(outstanding.fail(1, &failure) && !outstanding.fail(1, &failure));
        assert!(!done.is_done());
        outstanding.finish(lent);
        assert!(done.is_done() && done.result().is_err());
        assert!(outstanding.check(1).is_err() && outstanding.check(2).is_ok());
    }
}

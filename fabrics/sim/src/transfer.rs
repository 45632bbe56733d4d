//! The course of each accepted operation, with every liberty that the contract leaves.

use std::ops::Range;
use std::ptr::{self, with_exposed_provenance_mut};

use farside_core::Rank;

use crate::scheduler::{self, Time, below, chance, delay};
use crate::wire::{Arrival, LATENCY, Operation, Wire, at, one_trip_from_now};
use farside_fabrics::contract::{ALWAYS_COPIED, Atomic, AtomicOp, Piece, Ticket, Urgency};

/// The usual bound on the time between an atomic's read and its write.
const ATOMIC_GAP: Time = 1_000;

/// A part of a transfer, and when it touches the target's memory.
type Fragment = (Time, Range<usize>);

/// Cuts a transfer at random bytes into fragments that land, in a random order, after `start`.
fn fragment(address: u64, len: usize, start: Time) -> Vec<Fragment> {
    let is_word = len == 8 && address.is_multiple_of(8);
    if is_word || chance(40) {
        return vec![(start + delay(LATENCY), 0..len)];
    }
    let mut cuts = vec![0, below(len), below(len), len];
    cuts.sort_unstable();
    cuts.dedup();
    let mut fragments =
        Vec::from_iter(cuts.windows(2).map(|cut| (start + delay(LATENCY), cut[0]..cut[1])));
    fragments.sort_by_key(|(time, _)| *time);
    fragments
}

/// # Safety
/// The pieces are readable.
pub unsafe fn gather(pieces: &[Piece]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for piece in pieces {
        // SAFETY: the caller vouches for it, and no other thread runs meanwhile.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(piece.start, piece.len) });
    }
    bytes
}

impl Wire {
    /// Runs `work` on the target's side: at `time`, or at its next poll if its CPU does the work.
    fn at_target(&self, peer: Rank, time: Time, work: impl FnOnce(&mut Wire) + 'static) {
        if self.device.capabilities.hardware {
            at(time, work);
        } else {
            at(time, move |wire| wire.ports[peer].when_polled(work));
        }
    }

    /// Sends the answer to an operation back, for the origin's poll to `on_arrival` and complete.
    fn answer(
        operation: Operation,
        ticket: Option<Ticket>,
        on_arrival: impl FnOnce(&mut Wire) + 'static,
    ) {
        at(one_trip_from_now(), move |wire| {
            wire.ports[operation.origin].when_polled(move |wire| {
                on_arrival(wire);
                wire.complete(operation, ticket);
            });
        });
    }

    fn count_round_trip(&mut self, operation: Operation) {
        let count = &mut self.ports[operation.origin].counts.round_trips;
        *count = operation.round_trip.max(*count);
    }

    /// The time after which something may land that leaves at `start`, and perhaps `follows` puts.
    fn after_puts(&mut self, origin: Rank, peer: Rank, follows: bool, start: Time) -> Time {
        if follows { start.max(self.link(origin, peer).last_put_lands + 1) } else { start }
    }

    /// `posted` is what the pieces held when the put was accepted.
    ///
    /// # Safety
    /// As for `Fabric::put`.
    pub unsafe fn put(
        &mut self,
        op: Operation,
        to: u64,
        from: Vec<Piece>,
        posted: Vec<u8>,
        ticket: Option<Ticket>,
    ) {
        let counts = &mut self.ports[op.origin].counts;
        counts.puts += 1;
        counts.bytes += posted.len() as u64;

        let is_copied = posted.len() <= ALWAYS_COPIED;
        let leaves = scheduler::now() + if is_copied { 0 } else { delay(LATENCY) };
        let in_order = self.device.capabilities.writes_in_order;
        let fragments =
            fragment(to, posted.len(), self.after_puts(op.origin, op.peer, in_order, leaves));
        let last = &mut self.link(op.origin, op.peer).last_put_lands;
        *last = fragments[fragments.len() - 1].0.max(*last);
        if is_copied {
            return self.deliver_put(op, to, posted, fragments, ticket);
        }
        at(leaves, move |wire| {
            if wire.link(op.origin, op.peer).broken {
                return wire.deliver_put(op, to, posted, fragments, ticket);
            }
            // SAFETY: neither the ticket nor a later flush has finished.
            let bytes = unsafe { gather(&from) };
            // Peers may write to registered memory at any time.
            let is_exposed = |piece: &Piece| {
                let start = piece.start.addr() as u64;
                wire.ports[op.origin].regions.values().any(|region| region.contains(&start))
            };
            assert!(
                bytes == posted || from.iter().any(is_exposed),
                "rank {} reused the source of a put of {} bytes before it had finished",
                op.origin,
                bytes.len()
            );
            wire.deliver_put(op, to, bytes, fragments, ticket);
        });
    }

    /// The rest of a put, once its source has been read.
    fn deliver_put(
        &mut self,
        op: Operation,
        to: u64,
        bytes: Vec<u8>,
        fragments: Vec<Fragment>,
        mut ticket: Option<Ticket>,
    ) {
        if let Some(early) = ticket.take_if(|_| chance(70)) {
            self.ports[op.origin].when_polled(move |_| early.finish(Ok(())));
        }
        let (from, to) = (bytes.as_ptr(), with_exposed_provenance_mut::<u8>(to as usize));
        let last = self.copy_fragments(op, from, to, fragments);
        self.at_target(op.peer, last, move |_| {
            drop(bytes);
            Self::answer(op, ticket, |_| ());
        });
    }

    /// Copies each fragment at its time, and returns the last of the times.
    fn copy_fragments(
        &self,
        op: Operation,
        from: *const u8,
        to: *mut u8,
        fragments: Vec<Fragment>,
    ) -> Time {
        let last = fragments[fragments.len() - 1].0;
        for (time, part) in fragments {
            self.at_target(op.peer, time, move |wire| {
                if wire.reaches(op) {
                    // SAFETY: one side is still registered. The other belongs to the operation,
                    // which is answered only after its last fragment.
                    unsafe { ptr::copy(from.add(part.start), to.add(part.start), part.len()) };
                }
            });
        }
        last
    }

    /// # Safety
    /// As for `Fabric::get`.
    pub unsafe fn get(
        &mut self,
        op: Operation,
        from: u64,
        to: *mut u8,
        len: usize,
        ticket: Option<Ticket>,
    ) {
        let counts = &mut self.ports[op.origin].counts;
        counts.gets += 1;
        counts.bytes += len as u64;

        // Mostly the result appears at the last moment, but sometimes at the first.
        let mut staged = chance(80).then(|| vec![0; len]);
        let landing = staged.as_mut().map_or(to, Vec::as_mut_ptr);
        let fragments = fragment(from, len, scheduler::now());
        let from = with_exposed_provenance_mut::<u8>(from as usize);
        let last = self.copy_fragments(op, from, landing, fragments);
        self.at_target(op.peer, last, move |_| {
            Self::answer(op, ticket, move |wire| {
                wire.count_round_trip(op);
                if let Some(bytes) = staged.filter(|_| !wire.link(op.origin, op.peer).broken) {
                    // SAFETY: neither the ticket nor a later flush has finished.
                    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, len) };
                }
            });
        });
    }

    /// # Safety
    /// As for `Fabric::atomic`.
    pub unsafe fn atomic(
        &mut self,
        op: Operation,
        address: u64,
        atomic: Atomic,
        old: *mut u8,
        mut ticket: Option<Ticket>,
    ) {
        self.ports[op.origin].counts.atomics += 1;
        if let Some(early) = ticket.take_if(|_| old.is_null() && chance(70)) {
            early.finish(Ok(()));
        }
        let follows = self.device.capabilities.orders_atomics_after_writes();
        let mut arrives =
            self.after_puts(op.origin, op.peer, follows, scheduler::now()) + delay(LATENCY);
        if self.device.capabilities.atomics_in_order {
            let last = &mut self.link(op.origin, op.peer).last_atomic_lands;
            arrives = arrives.max(*last);
            *last = arrives;
        }
        let word = with_exposed_provenance_mut(address as usize);
        self.at_target(op.peer, arrives, move |wire| {
            wire.read_modify_write(op, word, atomic, move |value| {
                Self::answer(op, ticket, move |wire| {
                    if !old.is_null() {
                        wire.count_round_trip(op);
                    }
                    if !wire.link(op.origin, op.peer).broken {
                        // SAFETY: neither the ticket nor a later flush has finished.
                        unsafe { Atomic::store_value(old, atomic.width, value) };
                    }
                });
            });
        });
    }

    /// A NIC does one atomic at a time, but lets the CPU and puts in between its read and its
    /// write. Like a real one, it writes even a value that it has not changed.
    fn read_modify_write(
        &mut self,
        op: Operation,
        word: *mut u8,
        atomic: Atomic,
        then: impl FnOnce(u64) + 'static,
    ) {
        let free_at = &mut self.ports[op.peer].atomics_free_at;
        let reads = scheduler::now().max(*free_at);
        let writes = reads + delay(ATOMIC_GAP);
        *free_at = writes + 1;
        at(reads, move |wire| {
            let mut copy = 0_u64;
            let width = atomic.width.into();
            if wire.reaches(op) {
                // SAFETY: the word is still registered, and no wider than the copy.
                unsafe { ptr::copy_nonoverlapping(word, (&raw mut copy).cast(), width) };
            }
            // SAFETY: the copy is aligned for every width.
            let old = unsafe { atomic.execute((&raw mut copy).cast()) };
            at(writes, move |wire| {
                if wire.reaches(op) && atomic.op != AtomicOp::Read {
                    // SAFETY: as for the read.
                    unsafe { ptr::copy_nonoverlapping((&raw const copy).cast(), word, width) };
                }
                then(old);
            });
        });
    }

    pub fn send(&mut self, from: Rank, peer: Rank, bytes: Vec<u8>, urgency: Urgency) {
        self.note_posting(from, peer);
        self.link(from, peer).requests_under_way += 1;
        let counts = &mut self.ports[from].counts;
        counts.requests += 1;
        counts.bytes += bytes.len() as u64;
        let arrive = move |wire: &mut Wire| {
            if !wire.link(from, peer).broken {
                wire.ports[peer].receive(Arrival::Request { from, bytes }, urgency == Urgency::Now);
            }
        };
        self.after_fence(from, peer, move |wire| {
            let follows = wire.device.capabilities.signals_follow_writes;
            at(wire.after_puts(from, peer, follows, one_trip_from_now()), arrive);
        });
    }
}

//! What every fabric offers, written for the least that an RDMA network promises.
//!
//! - Operations are asynchronous, and **unordered** unless [`Capabilities`] says otherwise.
//! - A put of one aligned 8-byte word lands whole, if the fabric has atomics or direct transfers. Any
//!   other may land in pieces, in any order.
//! - Atomics are atomic with each other, but not with the target's CPU.
//! - Remote memory must be registered. Local buffers need not be: the fabric stages them, or
//!   registers them for the transfer.
//! - Any thread may call any method, and none waits for another rank. One that would have to
//!   returns [`Posted::Again`]; the caller polls and tries again.
//! - Connections are made on first use, without the target's application calling in. A rank may be
//!   its own peer.
//! - What was accepted finishes without the application's help. A thread of the library calls
//!   [`Fabric::poll`] and [`Fabric::sleep`] in turn whenever the application does not poll.

mod atomic;
mod completion;

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use farside_core::{Error, Rank, Result};

pub use atomic::{Atomic, AtomicOp, AtomicSet, Domain};
pub use completion::{Completion, Ticket};

/// Every fabric copies a put of up to this many bytes before it returns.
pub const ALWAYS_COPIED: usize = 64;

/// What a fabric can do beyond the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Puts, gets and atomics all run without the target's CPU.
    pub hardware: bool,
    /// Puts and gets do, at least. Otherwise a request costs the target no more than they do.
    pub direct_transfers: bool,
    /// The atomics it has.
    pub atomics: AtomicSet,
    /// A put or an atomic lands only after all earlier puts to the same peer have, whole.
    pub writes_in_order: bool,
    /// An atomic takes effect, and a request arrives, only after all earlier puts to the same peer
    /// have landed.
    pub signals_follow_writes: bool,
    /// Atomics to one peer take effect in the order they were posted.
    pub atomics_in_order: bool,
    /// An operation that arrives after its [`Registration`] has dropped changes nothing.
    pub checks_keys: bool,
    /// The most bytes in one put or get.
    pub max_transfer: usize,
    /// The most local pieces in one put: 1 or more.
    pub max_pieces: usize,
    /// The most bytes in one request: 4,096 or more.
    pub max_request: usize,
}

impl Capabilities {
    /// Whether an atomic takes effect only after all earlier puts to the same peer have landed.
    pub fn orders_atomics_after_writes(&self) -> bool {
        self.writes_in_order || self.signals_follow_writes
    }

    /// What both can do.
    pub fn intersect(self, other: Self) -> Self {
        Self {
            hardware: self.hardware && other.hardware,
            direct_transfers: self.direct_transfers && other.direct_transfers,
            atomics: self.atomics.intersect(other.atomics),
            writes_in_order: self.writes_in_order && other.writes_in_order,
            signals_follow_writes: self.signals_follow_writes && other.signals_follow_writes,
            atomics_in_order: self.atomics_in_order && other.atomics_in_order,
            checks_keys: self.checks_keys && other.checks_keys,
            max_transfer: self.max_transfer.min(other.max_transfer),
            max_pieces: self.max_pieces.min(other.max_pieces),
            max_request: self.max_request.min(other.max_request),
        }
    }
}

/// The key to a registration, in the form that travels to peers. Only its fabric reads it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PackedKey(pub [u64; 16]);

/// A peer's key, ready for use. Only its fabric reads it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Key(pub [u64; 2]);

/// Registered memory. Dropping it revokes the key if the fabric [`Capabilities::checks_keys`], though
/// a put that has begun to land may go on. So drop it only once peers have flushed.
pub struct Registration {
    /// What a peer needs to reach the memory.
    pub key: PackedKey,
    /// Whatever the fabric must drop to deregister.
    pub guard: Box<dyn Send + Sync>,
}

/// A byte in a peer's registered memory.
#[derive(Clone, Copy, Debug)]
pub struct RemoteAddress {
    /// The owner.
    pub peer: Rank,
    /// The key to the registration.
    pub key: Key,
    /// The byte's virtual address in the owner's process.
    pub address: u64,
}

/// Local bytes to put.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Piece {
    /// The first byte.
    pub start: *const u8,
    /// How many.
    pub len: usize,
}

impl From<&[u8]> for Piece {
    fn from(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }
}

/// Whether a fabric took an operation. Unless it did, nothing happened and no ticket was drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// It is under way or done.
    Accepted,
    /// A queue is full or the connection is not up yet: poll and try again.
    Again,
    /// Ask the target's agent to do it instead. Never the answer to a send or a flush, nor a
    /// network's answer to an atomic that its capabilities list.
    Unsupported,
}

/// Whether a request must be served while the target computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Wake the target's agent if nobody else is polling.
    Now,
    /// It may wait until the target next polls. A fabric may treat this as `Now`.
    WhenPolled,
}

/// One rank's access to one way of moving bytes.
///
/// An accepted operation that was given a [`Completion`] draws one [`Ticket`] from it and always
/// finishes that ticket, with an error if the connection fails. After a failure, calls that
/// concern that peer return an error that names it. A network reports a peer that it cannot reach
/// within 30 s, even with nothing in flight, but not one that is only slow or stopped.
pub trait Fabric: Send + Sync {
    /// The name, with the provider or device: `verbs (mlx5_0:1)`.
    fn name(&self) -> &str;

    /// More about the device and why it was chosen, for people.
    fn details(&self) -> &str {
        ""
    }

    /// What this rank's device can do.
    fn capabilities(&self) -> Capabilities;

    /// Lets peers reach `len` bytes, more than 0, at any alignment. Registrations may overlap.
    /// Memory that is mapped read-only is registered for gets alone, or refused as unsupported.
    /// So is memory that the kernel will not pin.
    ///
    /// # Safety
    /// The memory stays mapped, and may be read and written by peers, until the registration drops.
    unsafe fn register(&self, start: *mut u8, len: usize) -> Result<Registration>;

    /// [`Self::register`] for memory that peers will only get. The result may share its key with
    /// another registration or keep it for the next, so dropping it need not revoke the key.
    ///
    /// # Safety
    /// As for [`Self::register`].
    unsafe fn register_for_gets(&self, start: *mut u8, len: usize) -> Result<Registration> {
        // SAFETY: passed on from the caller.
        unsafe { self.register(start, len) }
    }

    /// Makes a peer's key usable. `None` means busy: poll and try again.
    fn import(&self, peer: Rank, key: &PackedKey) -> Result<Option<Key>>;

    /// Frees an imported key. Operations that were accepted with it still finish.
    fn forget(&self, peer: Rank, key: Key);

    /// Writes the pieces, none empty, one after another at `to`. The ticket finishes when they may
    /// be reused; only [`Self::flush`] tells that they have landed.
    ///
    /// # Safety
    /// The pieces stay readable, and `done` alive, until the ticket or a later flush finishes.
    unsafe fn put(
        &self,
        to: RemoteAddress,
        from: &[Piece],
        done: Option<&Completion>,
    ) -> Result<Posted>;

    /// Reads `len` bytes, more than 0. The ticket finishes when they are at `to`.
    ///
    /// # Safety
    /// `to` stays writable, and `done` alive, until the ticket or a later flush finishes.
    unsafe fn get(
        &self,
        from: RemoteAddress,
        to: *mut u8,
        len: usize,
        done: Option<&Completion>,
    ) -> Result<Posted>;

    /// Applies an atomic to an aligned word. Unless `old` is null, the word's former `width` bytes
    /// are stored there, at any alignment. The ticket finishes when that is done, or, if `old` is
    /// null, at any time.
    ///
    /// # Safety
    /// `old` stays writable, and `done` alive, until the ticket or a later flush finishes.
    unsafe fn atomic(
        &self,
        at: RemoteAddress,
        atomic: Atomic,
        old: *mut u8,
        done: Option<&Completion>,
    ) -> Result<Posted>;

    /// The ticket finishes when every put, get and atomic accepted for `peer` so far, from any
    /// thread, is complete at both ends and has finished its own ticket. Later ones do not delay
    /// it. With nothing outstanding it touches no network and makes no connection.
    ///
    /// # Safety
    /// `done` stays alive until the ticket finishes.
    unsafe fn flush(&self, peer: Rank, done: &Completion) -> Result<Posted>;

    /// Makes whatever is accepted for `peer` from now on, requests too, take effect after every put,
    /// get and atomic accepted for it so far. The caller waits for nothing, unlike with a flush,
    /// which it must use if the answer is [`Posted::Unsupported`].
    fn fence(&self, _peer: Rank) -> Result<Posted> {
        Ok(Posted::Unsupported)
    }

    /// Copies the parts, joined, into one request for the peer's [`Self::poll`]. Requests arrive
    /// once each, in any order.
    fn send(&self, peer: Rank, parts: &[&[u8]], urgency: Urgency) -> Result<Posted>;

    /// Finishes tickets, advances connections and hands over requests that have arrived. Says
    /// whether anything happened. One thread calls it at a time, and `deliver` does not call the
    /// fabric. An error tells of a lost connection, once, and names the peer in [`Error::lost_rank`].
    fn poll(&self, deliver: &mut dyn FnMut(&[u8])) -> Result<bool>;

    /// Gives up on `peer`, which has died: what is in flight to it ends with this error, and touches no
    /// more memory.
    fn disconnect(&self, peer: Rank, why: &Error);

    /// Blocks, using no CPU, until [`Self::poll`] may have work, [`Self::wake`] is called or
    /// `limit` passes. One thread calls it at a time, while others may post and poll.
    fn sleep(&self, limit: Duration);

    /// Ends the current [`Self::sleep`], or else the next one.
    fn wake(&self);
}

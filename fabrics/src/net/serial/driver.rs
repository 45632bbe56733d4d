//! What a library must do to become a fabric.

use std::ffi::c_void;
use std::os::fd::RawFd;

use farside_core::{Rank, Result};

use crate::Secret;
use crate::contract::{AtomicOp, Key, PackedKey, Piece, RemoteAddress};

/// How many operations may be in flight. Each is known by the number of its slot.
pub(in crate::net) const SLOTS: usize = 512;

/// The usual longest message: the job's secret and one request. `ofi_rxm` sends this much in one piece.
pub(in crate::net) const MESSAGE: usize = 16 << 10;

/// A communication library that one thread enters at a time.
pub(in crate::net) trait Driver: Send + 'static {
    /// How the library addresses a peer.
    type Route: Copy + Send;
    /// Registered memory, deregistered by dropping it.
    type Region: Send + Sync;

    /// The longest message that it takes.
    fn longest_message(&self) -> usize {
        MESSAGE
    }

    /// Learns a peer's address. It need not connect yet.
    fn route(&mut self, peer: Rank, address: &[u8]) -> Result<Self::Route>;

    /// Registers memory for peers.
    ///
    /// # Safety
    /// The memory stays mapped until the region drops.
    unsafe fn expose(&mut self, memory: Piece, writable: bool)
    -> Result<(Self::Region, PackedKey)>;

    /// Registers a local buffer, if [`Modes::pins_buffers`].
    ///
    /// # Safety
    /// As for [`Self::expose`].
    unsafe fn pin(&mut self, memory: Piece, writable: bool) -> Result<Pin<Self::Region>>;

    /// Makes a peer's key usable.
    fn import(&mut self, route: Self::Route, key: &PackedKey) -> Result<Key>;

    /// Frees a key once the operations that use it have finished.
    fn forget(&mut self, key: Key);

    /// Starts an operation, or says why the library will not.
    ///
    /// # Safety
    /// `slot` is not in use. The local memory is covered by the [`Pin`] that gave `descriptor`, and
    /// stays valid until the slot appears in [`Events::finished`] or the driver drops.
    unsafe fn start(
        &mut self,
        slot: usize,
        route: Self::Route,
        work: Work,
        descriptor: *mut c_void,
    ) -> Result<Started, String>;

    /// Lets the library work, and says whether it did any.
    fn progress(&mut self) -> bool;

    /// What has happened and not been collected yet.
    fn events(&mut self) -> &mut Events;

    /// Prepares for a sleep, which any later call may spoil.
    fn arm(&mut self) -> Wakeup;

    /// Makes sure that the library touches no buffer again, if [`Modes::keeps_buffers`]. No
    /// operation or progress follows, which is enough for a library without threads of its own.
    fn halt(&mut self) {}
}

/// What a library leaves to its user.
#[derive(Clone, Copy)]
pub(in crate::net) struct Modes {
    /// Local buffers must be registered.
    pub pins_buffers: bool,
    /// A put finishes before it has landed, which only [`Work::Flush`] tells.
    pub flushes: bool,
    /// The target's CPU copies puts out of a stream, so a word is stored by an atomic instead.
    pub tears_words: bool,
    /// A transfer whose peer is lost may never finish.
    pub keeps_buffers: bool,
}

/// A local buffer's registration, if it needs one.
pub(in crate::net) struct Pin<R> {
    pub _region: Option<R>,
    pub descriptor: *mut c_void,
}

// SAFETY: the descriptor is a token that we only hand back to the library, under its lock.
unsafe impl<R: Send> Send for Pin<R> {}
// SAFETY: as above.
unsafe impl<R: Sync> Sync for Pin<R> {}

impl<R> Pin<R> {
    pub(in crate::net) const NONE: Self = Self { _region: None, descriptor: std::ptr::null_mut() };
}

/// One operation.
#[derive(Clone, Copy)]
pub(in crate::net) enum Work<'a> {
    Put { to: RemoteAddress, from: &'a [Piece] },
    Get { from: RemoteAddress, to: Piece },
    Atomic { at: RemoteAddress, op: AtomicOp, width: usize, words: *mut Words },
    Flush,
    Send(Piece),
}

/// An atomic's values, each in the first `width` bytes of its field.
#[repr(C)]
pub(in crate::net) struct Words {
    pub old: u64,
    pub operand: u64,
    pub expected: u64,
}

/// What became of an operation that the library found no fault with.
pub(in crate::net) enum Started {
    /// Its slot will appear in [`Events::finished`].
    Pending,
    /// It has finished already.
    Finished,
    /// A queue is full, or the connection is not up.
    Refused,
}

/// How to wait for the library's next piece of work.
pub(in crate::net) enum Wakeup {
    /// There is work already.
    Now,
    /// This descriptor will become readable.
    Descriptor(RawFd),
    /// Only polling finds it.
    Unsupported,
}

/// What the library has reported.
pub(in crate::net) struct Events {
    /// Slots whose operation has ended, and how.
    pub finished: Vec<(usize, Result<(), String>)>,
    /// Peers whose connection has ended, and why.
    pub lost: Vec<(Rank, String)>,
    pub(super) inbox: Inbox,
    secret: Secret,
}

impl Events {
    pub(in crate::net) fn new(secret: Secret) -> Self {
        let finished = Vec::with_capacity(SLOTS);
        Self { finished, lost: Vec::new(), inbox: Inbox::default(), secret }
    }

    /// Keeps the request in a message, unless it comes from outside the job.
    pub(in crate::net) fn receive(&mut self, message: &[u8]) {
        // Comparing one integer takes the same time wherever the bytes differ.
        if let Some((&shown, request)) = message.split_first_chunk()
            && u128::from_ne_bytes(shown) == u128::from_ne_bytes(self.secret)
        {
            self.inbox.bytes.extend_from_slice(request);
            self.inbox.ends.push(self.inbox.bytes.len());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.finished.is_empty() && self.lost.is_empty() && self.inbox.ends.is_empty()
    }
}

/// Requests that have arrived, end to end.
#[derive(Default)]
pub(super) struct Inbox {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Inbox {
    /// Hands over every request, and says whether there was any.
    pub(super) fn drain(&mut self, deliver: &mut dyn FnMut(&[u8])) -> bool {
        let any = !self.ends.is_empty();
        let mut start = 0;
        for end in self.ends.drain(..) {
            deliver(&self.bytes[start..end]);
            start = end;
        }
        self.bytes.clear();
        any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_messages_that_begin_with_the_secret_are_delivered() {
        let secret = *b"sixteen bytes ..";
        let mut events = Events::new(secret);
        events.receive(b"sixteen bytes ..first");
        events.receive(b"sixteen bytes .!forged");
        events.receive(b"sixteen");
        events.receive(b"sixteen bytes ..");
        let mut requests = Vec::new();
        assert!(events.inbox.drain(&mut |request| requests.push(request.to_vec())));
        assert_eq!(requests, [&b"first"[..], b""]);
        assert!(events.is_empty());
    }
}

//! One send or receive in progress.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use farside_core::{Error, Rank};
use farside_rma::Checker;

use super::{Key, Pattern, Status};
use crate::Buffer;
use crate::biased_lock::BiasedLock;
use crate::buffer::OwnedBuffer;

const ANYBODY: u32 = u32::MAX;

/// One send or receive. Its starter watches it, and hands the [`super::Messaging`] one [`Active`] for it.
pub(crate) struct Transfer {
    items: OwnedBuffer,
    /// The envelope of a send, or the pattern of a receive.
    pub key: Key,
    /// The job rank that a send goes to.
    pub(super) to: Option<Rank>,
    /// The job rank that a receive expects its message from, or [`ANYBODY`]. That of a collective names
    /// one even if it takes any.
    expected_sender: u32,
    /// Whether a send must wait for its match.
    pub(super) synchronous: bool,
    /// For the checker, where the program posted a receive.
    pub(super) site: u16,
    /// A send's number among those to its peer, or a receive's among those that were posted. It is
    /// set before the call that starts the transfer returns, unless a receive is matched at once.
    serial: AtomicU64,
    /// The digest in the message's header. Relaxed: a receive's is published by `done`.
    digest: AtomicU32,
    /// The memory behind `items`, if the data was copied.
    _copy: Vec<u8>,
    status: UnsafeCell<Status>,
    done: AtomicBool,
}

// SAFETY: only the one `Active` writes the status, before `done`, and it is read only after `done`.
unsafe impl Sync for Transfer {}

impl Transfer {
    #[inline(always)]
    pub fn receive(room: Buffer, pattern: Key) -> Self {
        Self {
            items: OwnedBuffer::new(room),
            key: pattern,
            to: None,
            expected_sender: ANYBODY,
            synchronous: false,
            site: 0,
            serial: AtomicU64::new(u64::MAX),
            digest: AtomicU32::new(0),
            _copy: Vec::new(),
            status: UnsafeCell::new(Status::EMPTY),
            done: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn send(data: Buffer, to: Rank, key: Key) -> Self {
        Self { to: Some(to), ..Self::receive(data, key) }
    }

    /// A transfer that had nothing to do.
    pub fn finished(status: Status) -> Self {
        let (status, done) = (UnsafeCell::new(status), AtomicBool::new(true));
        Self { status, done, ..Self::receive(Buffer::EMPTY, bytemuck::Zeroable::zeroed()) }
    }

    #[inline]
    pub fn with_handshake(self, synchronous: bool) -> Self {
        Self { synchronous, ..self }
    }

    #[inline]
    pub fn with_digest(self, digest: u32) -> Self {
        Self { digest: digest.into(), ..self }
    }

    /// A receive of the program's own, from `sender` or else anybody.
    #[inline(always)]
    pub fn posted(
        room: Buffer,
        pattern: Key,
        sender: Option<Rank>,
        checker: Option<&Checker>,
    ) -> Self {
        // Asked first, since a call in between would have the transfer built on the stack and copied.
        let site = checker.map_or(0, |it| it.here() as u16);
        let expected_sender = sender.map_or(ANYBODY, |it| it as u32);
        Self { site, expected_sender, ..Self::receive(room, pattern) }
    }

    #[inline]
    pub fn expecting(self, sender: Rank) -> Self {
        Self { expected_sender: sender as u32, ..self }
    }

    /// The same send, from a copy of its data.
    ///
    /// # Safety
    /// The data is readable.
    pub unsafe fn copied(self) -> Self {
        let len = self.buffer().len();
        let mut copy = Vec::with_capacity(len);
        // SAFETY: the caller vouches for the data, and the copy has room for it.
        unsafe { self.buffer().pack(0, copy.as_mut_ptr(), len) };
        let items = OwnedBuffer::new(Buffer::bytes(copy.as_mut_ptr(), len));
        Self { items, _copy: copy, ..self }
    }

    /// # Safety
    /// This or [`Self::share`] is called once, and the transfer stays in place until it is done.
    #[inline]
    pub unsafe fn lend(&self) -> Active {
        Active { transfer: NonNull::from(self), _owner: None }
    }

    /// # Safety
    /// This or [`Self::lend`] is called once.
    #[inline]
    pub unsafe fn share(self: &Arc<Self>) -> Active {
        Active { transfer: NonNull::from(&**self), _owner: Some(self.clone()) }
    }

    #[inline]
    pub fn buffer(&self) -> Buffer<'_> {
        self.items.buffer()
    }

    /// The job rank that a send goes to.
    pub fn receiver(&self) -> Option<Rank> {
        self.to
    }

    /// The job rank that a receive expects its message from.
    pub fn sender(&self) -> Option<Rank> {
        (self.expected_sender != ANYBODY).then_some(self.expected_sender as Rank)
    }

    /// What a receive takes, or a send's own source and tag.
    pub fn pattern(&self) -> Pattern {
        self.key.into()
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        // Acquire: pairs with `finish`, so that the data and the status are visible.
        self.done.load(Ordering::Acquire)
    }

    /// How it ended, once it has.
    #[inline]
    pub fn status(&self) -> Option<&Status> {
        // SAFETY: nothing writes the status after `done`.
        self.is_done().then(|| unsafe { &*self.status.get() })
    }

    #[inline]
    pub fn error(&self) -> Option<Error> {
        self.status()?.error.clone()
    }

    #[inline]
    pub fn digest(&self) -> u32 {
        self.digest.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn set_digest(&self, digest: u32) {
        self.digest.store(digest, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn serial(&self) -> u64 {
        // Relaxed: whoever passed the request to this thread ordered the store before.
        self.serial.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn set_serial(&self, serial: u64) {
        // Relaxed: see `serial`.
        self.serial.store(serial, Ordering::Relaxed);
    }
}

/// The memory of finished receives. They come in bursts, which the C allocator serves slowly.
#[derive(Default)]
pub(crate) struct TransferPool {
    spare: BiasedLock<Vec<Arc<Transfer>>>,
    /// Lent transfers whose requests were dropped early.
    orphans: BiasedLock<Vec<Arc<Transfer>>>,
}

impl TransferPool {
    const MOST: usize = 256;

    /// As `Arc::new`, but with no atomic update.
    #[inline(always)]
    pub fn allocate(&self, transfer: Transfer) -> Arc<Transfer> {
        let Some(spare) = self.spare.try_lock().and_then(|mut pool| pool.pop()) else {
            return Arc::new(transfer);
        };
        // SAFETY: `recycle` was promised that it is the only reference.
        unsafe { *Arc::as_ptr(&spare).cast_mut() = transfer };
        spare
    }

    /// Keeps a lent transfer in place for a starter that will not wait for it.
    pub fn keep_until_done(&self, transfer: Arc<Transfer>) {
        let mut orphans = self.orphans.lock();
        if orphans.len() == orphans.capacity() {
            orphans.retain(|it| !it.is_done());
            // Room for as many again keeps the sweeps rare.
            let len = orphans.len();
            orphans.reserve(len);
        }
        orphans.push(transfer);
    }

    /// Keeps the memory, unless that would keep an intricate datatype alive too.
    ///
    /// # Safety
    /// The transfer is done, and this has always been the only reference to it.
    #[inline]
    pub unsafe fn recycle(&self, finished: Arc<Transfer>) {
        if finished.buffer().contiguous().is_some()
            && let Some(mut pool) = self.spare.try_lock().filter(|pool| pool.len() < Self::MOST)
        {
            pool.push(finished);
        }
    }
}

/// The right to use a transfer's buffer, until [`Self::finish`] gives it up.
pub(crate) struct Active {
    transfer: NonNull<Transfer>,
    _owner: Option<Arc<Transfer>>,
}

// SAFETY: it is a shared reference to a `Transfer`, which is `Sync`.
unsafe impl Send for Active {}

impl Deref for Active {
    type Target = Transfer;

    #[inline]
    fn deref(&self) -> &Transfer {
        // SAFETY: the transfer is owned, or lent until it is done, which takes `self`.
        unsafe { self.transfer.as_ref() }
    }
}

impl Active {
    /// Ends the transfer. A lent one may be gone as soon as this has run.
    #[inline]
    pub(super) fn finish(self, status: Status) {
        // SAFETY: this is the only writer, and nobody reads before `done`. What it replaces is the
        // empty status, which needs no drop.
        unsafe { self.status.get().write(status) };
        // Release: see `is_done`.
        self.done.store(true, Ordering::Release);
    }

    #[cold]
    pub(super) fn fail(self, error: &Error) {
        self.finish(Err(error.clone()).into());
    }
}

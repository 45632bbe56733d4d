//! One send or receive in progress.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use farside_core::{Error, Rank};

use super::biased_lock::BiasedLock;
use super::{Key, Pattern, Status};
use crate::Buffer;
use crate::buffer::Items;

/// What a sender does until its send is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    /// It waits for nothing else, so it can share the work of a long copy.
    Waiting,
    /// It has other things to do.
    Detached,
}

/// One send or receive. Its starter watches it, and hands the [`super::Post`] one [`Active`] for it.
pub(crate) struct Transfer {
    items: Items,
    /// The envelope of a send, or the pattern of a receive.
    pub(super) key: Key,
    /// The job rank that a send goes to.
    pub(super) to: Option<Rank>,
    pub(super) manner: Manner,
    /// Whether a send must wait for its match.
    pub(super) synchronous: bool,
    /// A send's number among those to its peer, or a receive's among those that were posted. It is
    /// set before the call that starts the transfer returns, unless a receive is matched at once.
    serial: AtomicU64,
    /// The memory behind `items`, if the data was copied.
    _copy: Vec<u8>,
    status: UnsafeCell<Status>,
    done: AtomicBool,
}

// SAFETY: only the one `Active` writes the status, before `done`, and it is read only after `done`.
unsafe impl Sync for Transfer {}

impl Transfer {
    #[inline]
    pub fn receive(room: Buffer, pattern: Key) -> Self {
        Self {
            items: Items::new(room),
            key: pattern,
            to: None,
            manner: Manner::Detached,
            synchronous: false,
            serial: AtomicU64::new(u64::MAX),
            _copy: Vec::new(),
            status: UnsafeCell::new(Status::EMPTY),
            done: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn send(data: Buffer, to: Rank, key: Key, manner: Manner) -> Self {
        Self { to: Some(to), manner, ..Self::receive(data, key) }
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

    /// The same send, from a copy of its data.
    ///
    /// # Safety
    /// The data is readable.
    pub unsafe fn copied(self) -> Self {
        let len = self.buffer().len();
        let mut copy = Vec::with_capacity(len);
        // SAFETY: the caller vouches for the data, and the copy has room for it.
        unsafe { self.buffer().pack(0, copy.as_mut_ptr(), len) };
        let items = Items::new(Buffer::bytes(copy.as_mut_ptr(), len));
        Self { items, manner: Manner::Detached, _copy: copy, ..self }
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

    /// Whether it is a receive that has ended without filling its buffer.
    #[inline]
    pub fn fell_short(&self) -> bool {
        self.to.is_none() && self.status().is_some_and(|it| it.bytes < self.buffer().len())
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
pub(crate) struct Spares(BiasedLock<Vec<Arc<Transfer>>>);

impl Spares {
    const MOST: usize = 256;

    /// As `Arc::new`.
    #[inline]
    pub fn house(&self, transfer: Transfer) -> Arc<Transfer> {
        // The thread that finished a transfer may not have let go of it yet.
        if let Some(mut spare) = self.0.try_lock().and_then(|mut spares| spares.pop())
            && let Some(room) = Arc::get_mut(&mut spare)
        {
            *room = transfer;
            return spare;
        }
        Arc::new(transfer)
    }

    /// Keeps the memory, unless that would keep an intricate datatype alive too.
    #[inline]
    pub fn keep(&self, finished: Arc<Transfer>) {
        if finished.buffer().contiguous().is_some()
            && let Some(mut spares) = self.0.try_lock().filter(|spares| spares.len() < Self::MOST)
        {
            spares.push(finished);
        }
    }
}

/// The right to use a transfer's buffer, and the duty to finish it.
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

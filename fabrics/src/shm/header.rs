//! The first bytes of every rank's arena: all that its neighbours need to send it requests.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crossbeam_utils::CachePadded;
use farside_core::host;
use farside_core::progress::Doorbell;

use super::accessors::Accessors;
use super::liveness::Liveness;
use super::mailbox::Mailbox;
use super::reply_slot::ReplySlot;
use super::split::Split;

/// How long a sender gives an application that polls often. About what waking its agent would cost.
const SPINS_BEFORE_WAKING: usize = 64;

/// All zeros is its first state.
#[repr(C)]
pub(crate) struct Header {
    /// Where the application's threads sleep.
    pub(crate) application: Doorbell,
    /// Where the agent sleeps.
    pub(super) agent: Doorbell,
    /// Whether the agent is to look for work before it sleeps.
    pub(super) is_woken: AtomicBool,
    /// Where the background thread sleeps while it is not wanted.
    pub(crate) background: Doorbell,
    pub(super) liveness: Liveness,
    /// In the node's first rank, how many ranks can open their neighbours' arenas in `/proc`.
    pub(super) ranks_using_proc: AtomicU32,
    /// Padded, since every sender reads the doorbells and few write them.
    polling: CachePadded<Polling>,
    pub(super) accessors: CachePadded<Accessors>,
    pub(crate) split: Split,
    pub(crate) reply_slot: ReplySlot,
    pub(crate) mailbox: Mailbox,
}

/// Whether the application serves the mailbox, so that a sender need not wake the agent.
struct Polling {
    /// How many of its threads are waiting in the library.
    waiters: AtomicU32,
    /// Whether it has lately served requests from calls that wait for nothing. Relaxed: the flag
    /// only chooses between two ways that both work.
    is_frequent: AtomicBool,
}

impl Header {
    /// Promises to poll until [`Self::stop_polling`].
    pub(crate) fn start_polling(&self) {
        // Relaxed: a sender that misses this only wakes the agent for nothing.
        self.polling.waiters.fetch_add(1, Ordering::Relaxed);
    }

    /// Says whether a request is left whose sender counted on the caller to serve it.
    pub(crate) fn stop_polling(&self) -> bool {
        let others = self.polling.waiters.fetch_sub(1, Ordering::Relaxed) > 1;
        // Pairs with the fence of the doorbell that a sender rings: we see the request, or its
        // sender sees us gone.
        std::sync::atomic::fence(Ordering::SeqCst);
        !others && self.mailbox.has_mail()
    }

    /// Tells senders that the application has just found a request by itself.
    #[inline]
    pub(crate) fn note_frequent_polling(&self) {
        if !self.polling.is_frequent.load(Ordering::Relaxed) {
            self.polling.is_frequent.store(true, Ordering::Relaxed);
        }
    }

    /// Whether a thread of the application is waiting in the library.
    #[inline]
    pub(crate) fn has_waiter(&self) -> bool {
        // Relaxed: a caller that needs order brings its own fence.
        self.polling.waiters.load(Ordering::Relaxed) != 0
    }

    /// Whether the application is likely to serve a request at once.
    #[inline]
    pub(crate) fn is_polling(&self) -> bool {
        self.has_waiter() || self.polling.is_frequent.load(Ordering::Relaxed)
    }

    /// Makes sure that somebody serves the mailbox, up to `request` if that is given.
    #[inline]
    pub(super) fn wake_server(&self, request: Option<u64>) {
        if self.has_waiter() {
            return;
        }
        if let Some(request) = request.filter(|_| self.is_polling()) {
            for _ in 0..SPINS_BEFORE_WAKING {
                host::spin();
                if self.mailbox.has_served(request) || self.has_waiter() {
                    return;
                }
            }
            self.polling.is_frequent.store(false, Ordering::Relaxed);
        }
        self.agent.ring();
    }
}

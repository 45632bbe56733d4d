//! Finding the routes to peers, on a thread that lasts while there are any to find.
//!
//! On RoCE the kernel asks the network for the peer's link address and blocks for up to a second. That
//! must not hold up polling. When a whole job connects at once it often times out, and works later.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, thread};

use farside_core::Rank;
use parking_lot::Mutex;

use super::sys::{AddressHandle, Domain, ibv_ah_attr};

/// How often the kernel may time out on one peer.
pub(super) const TRIES: u32 = 10;

pub(super) type Route = io::Result<AddressHandle>;

pub(super) struct Resolver(Arc<Shared>);

struct Shared {
    domain: Domain,
    queues: Mutex<Queues>,
    /// Has the answers collected.
    announce: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Queues {
    /// Each with the number of its try.
    asked: VecDeque<(Rank, ibv_ah_attr, u32)>,
    answered: Vec<(Rank, Route)>,
    has_thread: bool,
}

impl Resolver {
    pub(super) fn new(domain: Domain, announce: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { domain, queues: Mutex::default(), announce: Box::new(announce) }))
    }

    pub(super) fn ask(&self, peer: Rank, attr: ibv_ah_attr) -> io::Result<()> {
        let (shared, mut queues) = (Arc::clone(&self.0), self.0.queues.lock());
        if !queues.has_thread {
            thread::Builder::new().name("farside-routes".into()).spawn(move || shared.resolve())?;
            queues.has_thread = true;
        }
        queues.asked.push_back((peer, attr, 1));
        Ok(())
    }

    pub(super) fn answers(&self) -> Vec<(Rank, Route)> {
        std::mem::take(&mut self.0.queues.lock().answered)
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.0.queues.lock().asked.clear();
    }
}

impl Shared {
    fn resolve(&self) {
        leave_signals_to_the_application();
        while let Some((peer, attr, tries)) = self.next() {
            match self.domain.address_handle(attr) {
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut && tries < TRIES => {
                    self.queues.lock().asked.push_back((peer, attr, tries + 1));
                }
                route => {
                    self.queues.lock().answered.push((peer, route));
                    (self.announce)();
                }
            }
        }
    }

    fn next(&self) -> Option<(Rank, ibv_ah_attr, u32)> {
        let mut queues = self.queues.lock();
        queues.has_thread = !queues.asked.is_empty();
        queues.asked.pop_front()
    }
}

fn leave_signals_to_the_application() {
    // SAFETY: the set is plain data, and is filled before it is read.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
    }
}

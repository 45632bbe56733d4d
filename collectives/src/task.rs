//! Work that goes on whenever the rank makes progress.
//!
//! A *schedule* is a collective's steps, written as a future that is polled with no waker.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use farside_core::Lock;

use crate::Status;

/// What became of an item in one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Advance {
    None,
    Some,
    Finished,
}

impl Advance {
    pub fn new(advanced: bool, finished: bool) -> Self {
        match (advanced, finished) {
            (_, true) => Self::Finished,
            (true, _) => Self::Some,
            _ => Self::None,
        }
    }
}

/// Unfinished work, which costs one load to look at while there is none.
pub(crate) struct WorkList<T> {
    /// Relaxed throughout: the lock guards the list, and whoever adds to it polls later.
    count: AtomicUsize,
    list: Lock<Vec<T>>,
}

impl<T> Default for WorkList<T> {
    fn default() -> Self {
        Self { count: AtomicUsize::new(0), list: Lock::default() }
    }
}

impl<T> WorkList<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) == 0
    }

    pub fn add(&self, item: T) {
        let mut list = self.list.lock();
        list.push(item);
        self.count.store(list.len(), Ordering::Relaxed);
    }

    /// Gives each item a turn, unless another thread is doing so. Says whether any advanced.
    #[inline]
    pub fn advance(&self, turn: impl FnMut(&mut T) -> Advance) -> bool {
        !self.is_empty() && self.advance_each(turn)
    }

    #[inline(never)]
    fn advance_each(&self, mut turn: impl FnMut(&mut T) -> Advance) -> bool {
        let Some(mut list) = self.list.try_lock() else { return false };
        let mut active = false;
        list.retain_mut(|item| {
            let advance = turn(item);
            active |= advance != Advance::None;
            advance != Advance::Finished
        });
        self.count.store(list.len(), Ordering::Relaxed);
        active
    }
}

/// A nonblocking collective under way.
pub(crate) struct Task {
    schedule: Pin<Box<dyn Future<Output = Status>>>,
    outcome: Arc<OnceLock<Status>>,
}

// SAFETY: `Task::new` demands it.
unsafe impl Send for Task {}

impl Task {
    /// # Safety
    /// The schedule may move between threads, one at a time.
    pub unsafe fn new(schedule: impl Future<Output = Status> + 'static) -> Self {
        Self { schedule: Box::pin(schedule), outcome: Arc::default() }
    }

    /// Where its status will be.
    pub fn outcome(&self) -> Arc<OnceLock<Status>> {
        self.outcome.clone()
    }

    pub fn advance(&mut self) -> Advance {
        let Poll::Ready(status) = poll(self.schedule.as_mut()) else { return Advance::None };
        self.outcome.get_or_init(|| status);
        Advance::Finished
    }
}

/// Takes a schedule as far as it can go.
#[inline]
pub(crate) fn poll<F: Future + ?Sized>(schedule: Pin<&mut F>) -> Poll<F::Output> {
    schedule.poll(&mut Context::from_waker(Waker::noop()))
}

/// Holds a schedule up until `ready`.
#[inline]
pub(crate) fn until(ready: impl Fn() -> bool) -> impl Future<Output = ()> {
    poll_fn(move |_| if ready() { Poll::Ready(()) } else { Poll::Pending })
}

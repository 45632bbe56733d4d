//! Work that goes on whenever the rank makes progress.
//!
//! A *schedule* is a collective's steps, written as a future that is polled with no waker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use farside_core::host;

use crate::{BiasedLock, Status};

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
    list: BiasedLock<Vec<T>>,
}

impl<T> Default for WorkList<T> {
    fn default() -> Self {
        Self { count: AtomicUsize::new(0), list: BiasedLock::default() }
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

/// Tasks, which cost a poll little however many there are.
///
/// They mostly end in the order in which they began. So each poll gives a turn to the oldest few, and
/// the others get theirs at intervals that grow with their number.
#[derive(Default)]
pub(crate) struct TaskList {
    /// Relaxed, as in [`WorkList`].
    count: AtomicUsize,
    /// With the time at which all are next due.
    tasks: BiasedLock<(VecDeque<Task>, Duration)>,
}

impl TaskList {
    const OLDEST: usize = 4;
    const INTERVAL_PER_TASK: Duration = Duration::from_nanos(200);

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) == 0
    }

    pub fn add(&self, task: Task) {
        let tasks = &mut self.tasks.lock().0;
        tasks.push_back(task);
        self.count.store(tasks.len(), Ordering::Relaxed);
    }

    /// Drops them all.
    pub fn clear(&self) {
        self.tasks.lock().0.clear();
        self.count.store(0, Ordering::Relaxed);
    }

    /// Gives tasks a turn, unless another thread is doing so. Says whether any has finished.
    #[inline]
    pub fn advance(&self) -> bool {
        !self.is_empty() && self.advance_some()
    }

    #[inline(never)]
    fn advance_some(&self) -> bool {
        let Some(mut guard) = self.tasks.try_lock() else { return false };
        let ((tasks, due), mut index) = (&mut *guard, 0);
        let before = tasks.len();
        if before > Self::OLDEST
            && let now = host::now()
            && now >= *due
        {
            tasks.retain_mut(|task| !task.advance());
            *due = now + Self::INTERVAL_PER_TASK * tasks.len() as u32;
        } else {
            while index < Self::OLDEST
                && let Some(task) = tasks.get_mut(index)
            {
                match task.advance() {
                    true => drop(tasks.remove(index)),
                    false => index += 1,
                }
            }
        }
        self.count.store(tasks.len(), Ordering::Relaxed);
        tasks.len() != before
    }
}

/// A nonblocking collective under way.
pub(crate) struct Task {
    schedule: Pin<Box<dyn Future<Output = Status>>>,
    outcome: Arc<OnceLock<Status>>,
    /// Whether it calls the program's own code, and so may run only on the program's threads.
    pub calls_program: bool,
}

// SAFETY: `Task::new` demands it.
unsafe impl Send for Task {}

impl Task {
    /// # Safety
    /// The schedule may move between threads, one at a time.
    pub unsafe fn new(schedule: impl Future<Output = Status> + 'static) -> Self {
        Self { schedule: Box::pin(schedule), outcome: Arc::default(), calls_program: false }
    }

    /// Where its status will be.
    pub fn outcome(&self) -> Arc<OnceLock<Status>> {
        self.outcome.clone()
    }

    /// Takes it as far as it can go, and says whether it has finished.
    pub fn advance(&mut self) -> bool {
        let Poll::Ready(status) = poll(self.schedule.as_mut()) else { return false };
        self.outcome.get_or_init(|| status);
        true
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

//! What all of one rank's communicators and windows share.
//!
//! A guard's drop cannot tell whether its function is returning an error. If it is, the other ranks
//! may never do what the drop waits for. So a drop waits for about a second, and then *defers* the
//! rest: the thread's next call finishes it first, and so does a `run` that succeeds. A `run` that
//! fails never does.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farside_collectives::Request;
use farside_core::arch::thread_token;
use farside_core::{Error, Lock, Result, ensure};
use farside_rma::Runtime;
use farside_rma::one_sided::Endpoint;
use farside_rma::wait::{Deadlocks, Watch};
use farside_rma::{ignoring_loss, say};

use crate::retired::RetiredWindows;

/// The rest of a drop. Unless it runs it is leaked, since it may own memory that is in use.
struct Deferred {
    thread: usize,
    finish: ManuallyDrop<Box<Finish>>,
}

type Finish = dyn FnOnce(&Universe) -> Result<()> + Send;
/// A request that nobody will wait for, and the owner of its buffer.
type Abandoned = ManuallyDrop<(Request, Box<dyn Send>)>;

/// The flags are Relaxed: they guard no data, and a thread always sees its own changes.
pub(crate) struct Universe {
    runtime: Arc<Runtime>,
    deadlocks: Arc<Deadlocks>,
    pub(crate) retired: RetiredWindows,
    deferred: Lock<Vec<Deferred>>,
    abandoned: Lock<Vec<Abandoned>>,
    /// Whether the body of `run` is running and nothing is deferred. It changes under `deferred`.
    is_ready: AtomicBool,
    has_ended: AtomicBool,
    has_failed: AtomicBool,
}

impl Universe {
    pub(crate) fn new(runtime: Arc<Runtime>, deadlocks: Arc<Deadlocks>) -> Self {
        let (retired, deferred, abandoned, has_ended, has_failed) = Default::default();
        let is_ready = true.into();
        Self { runtime, deadlocks, retired, deferred, abandoned, is_ready, has_ended, has_failed }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.runtime.endpoint()
    }

    pub(crate) fn watch_for_deadlock(&self) -> Watch {
        Watch::new(&self.deadlocks)
    }

    /// Whether [`Self::enter`] would do nothing and succeed.
    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    /// Begins a call that involves other ranks. It fails once the body of `run` has returned.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<()> {
        if !self.is_ready() {
            self.enter_undeferred()?;
            self.finish_deferred_by(Some(thread_token()))?;
        }
        Ok(())
    }

    /// [`Self::enter`] for a call that a deferred drop may be waiting for.
    pub(crate) fn enter_undeferred(&self) -> Result<()> {
        ensure!(!self.has_ended(), Other, "this rank has left its job");
        Ok(())
    }

    /// [`Self::enter`] for a call that still works once the body of `run` has returned.
    #[inline(always)]
    pub(crate) fn enter_locally(&self) -> Result<()> {
        if self.is_ready() || self.has_ended() { Ok(()) } else { self.enter() }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    /// Whether the body of `run` has returned an error.
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub(crate) fn end(&self, has_failed: bool) {
        let _deferred = self.deferred.lock();
        self.has_failed.store(has_failed, Ordering::Relaxed);
        self.has_ended.store(true, Ordering::Relaxed);
        self.is_ready.store(false, Ordering::Relaxed);
    }

    /// Whether this thread has deferred a drop, so that a further one need not wait its second.
    pub(crate) fn is_deferring(&self) -> bool {
        !self.is_ready() && self.deferred.lock().iter().any(|it| it.thread == thread_token())
    }

    #[cold]
    pub(crate) fn defer(&self, finish: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        let mut deferred = self.deferred.lock();
        deferred
            .push(Deferred { thread: thread_token(), finish: ManuallyDrop::new(Box::new(finish)) });
        self.is_ready.store(false, Ordering::Relaxed);
    }

    pub(crate) fn finish_all_deferred(&self) -> Result<()> {
        self.finish_deferred_by(None)
    }

    #[cold]
    fn finish_deferred_by(&self, thread: Option<usize>) -> Result<()> {
        let mut deferred = self.deferred.lock();
        let due =
            Vec::from_iter(deferred.extract_if(.., |it| thread.is_none_or(|own| own == it.thread)));
        self.is_ready.store(deferred.is_empty() && !self.has_ended(), Ordering::Relaxed);
        drop(deferred);
        // A loss is no error of the call that happens to come next, which may be the recovery.
        due.into_iter().try_for_each(|it| ignoring_loss(ManuallyDrop::into_inner(it.finish)(self)))
    }

    /// Keeps a request's buffer while it is in use, and frees those of earlier ones that have ended.
    #[cold]
    pub(crate) fn abandon(&self, request: Request, buffer: Box<dyn Send>) {
        let mut abandoned = self.abandoned.lock();
        let ended = abandoned.extract_if(.., |it| it.0.is_complete());
        ended.for_each(|it| drop(ManuallyDrop::into_inner(it)));
        abandoned.push(ManuallyDrop::new((request, buffer)));
    }

    /// Ends the job with this exit status, or 1 in place of 0.
    pub(crate) fn abort(&self, status: i32) -> ! {
        // There is nobody left to tell if this fails.
        let _ = std::io::Write::flush(&mut std::io::stdout());
        self.runtime.abort(status)
    }

    /// Ends the job, because returning would give the caller memory that may still be written to.
    #[cold]
    pub(crate) fn abort_while_lent(&self, cause: &Error) -> ! {
        let rank = self.runtime.endpoint().job().rank;
        say(&format!("rank {rank} cannot take back memory that it lent: {cause}"));
        self.abort(1)
    }
}

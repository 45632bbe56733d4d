//! Local completion that a caller can test and wait for.

use std::sync::Arc;

use farside_core::{Rank, Result};
use farside_fabrics::contract::Completion;
use farside_fabrics::endpoint::Endpoint;

use crate::check::{self, WindowCheck};
use crate::members::Members;

/// The completion of operations that have been started. Dropping it waits for them.
#[must_use]
pub struct Request {
    pending: Option<Box<(Completion, Arc<Endpoint>)>>,
    /// What a wait tells the checker.
    checked: Option<Box<(Arc<WindowCheck>, Rank, check::Completion)>>,
}

impl Request {
    /// A request with nothing to wait for.
    pub const DONE: Self = Self { pending: None, checked: None };

    /// Completes when the buffers of all operations on `rank` so far are free again.
    #[inline]
    pub(crate) fn new(members: &Members, rank: Rank) -> Result<Self> {
        let Some(target) = members.targets.get(rank) else { return Ok(Self::DONE) };
        let checked =
            members.check.as_ref().map(|it| Box::new((it.clone(), target.peer(), it.so_far())));
        if target.borrowing.is_empty() {
            return Ok(Self { pending: None, checked });
        }
        let pending = Box::new((Completion::new(), Arc::clone(members.runtime.endpoint())));
        // SAFETY: the completion is boxed, and the request waits for it before dropping it.
        let started = unsafe { pending.1.start_flush(target.peer(), &pending.0) };
        let request = Self { pending: Some(pending), checked };
        started.map(|()| request)
    }

    /// Whether even a wait has nothing to do.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_none() && self.checked.is_none()
    }

    /// Whether the operations are complete. It makes no progress.
    pub fn is_complete(&self) -> bool {
        self.pending.as_ref().is_none_or(|pending| pending.0.is_done())
    }

    /// Waits until they are.
    pub fn wait(&self) -> Result<()> {
        self.pending.as_ref().map_or(Ok(()), |pending| pending.1.complete(&pending.0))?;
        let Some((check, target, completion)) = self.checked.as_deref() else { return Ok(()) };
        check.complete(*target, completion.clone())
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        // The fabric holds a pointer to the completion. An error shows again at the next flush.
        if !self.is_empty() {
            let _ = self.wait();
        }
    }
}

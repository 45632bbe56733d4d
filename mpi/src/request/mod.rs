//! Requests: one object for every kind of operation that completes later.

pub mod completion;
pub mod generalized;
mod pool;
pub mod staging;

use std::sync::OnceLock;

use farside_collectives::{self as collectives, BiasedLock, Partitions, Persistent};
use farside_rma::wait::Stall;

use crate::comm::held::Held;
use crate::errhandler::HasHandler;
use crate::prelude::*;
use crate::runtime;
use crate::status::{self, MPI_Status, Outcome, StatusOut};
use generalized::Generalized;

pub type MPI_Request = Handle<Request>;

predefined! { MPI_Request: MPI_REQUEST_NULL }

/// The one request for all one-sided operations that were complete from the start.
const COMPLETE: MPI_Request = Handle::from_raw(crate::handle::PREDEFINED - 1);

pub struct Request {
    /// Before the owner, whose communicator it may borrow.
    work: Work,
    owner: Owner,
    staging: staging::Staging,
}

impl Object for Request {
    const KIND: Kind = Kind::Request;

    fn predefined(handle: MPI_Request) -> Option<Self> {
        (handle == COMPLETE).then(|| Self::new(Owner::Process, Work::Done(MPI_Status::EMPTY)))
    }
}

/// Whose handler hears of a request's failure, even if its handle is freed by then.
pub enum Owner {
    /// The request belongs to no object.
    Process,
    Comm(Held),
    Other(usize, Arc<dyn HasHandler>),
}

impl From<Held> for Owner {
    #[inline(always)]
    fn from(comm: Held) -> Self {
        Self::Comm(comm)
    }
}

impl Owner {
    #[inline]
    pub fn new<T: HasHandler>(handle: Handle<T>, object: Arc<T>) -> Self {
        Self::Other(handle.raw(), object)
    }

    /// Sends the error to the owner's handler.
    #[cold]
    pub fn route(&self, error: Error) -> Error {
        match self {
            Self::Process => error,
            Self::Comm(comm) => error.to(comm.handler().recipient(comm.handle.raw())),
            Self::Other(handle, object) => error.to(object.handler().recipient(*handle)),
        }
    }
}

pub enum Work {
    /// It was complete from the start.
    Done(MPI_Status),
    Once(collectives::Request),
    /// The box keeps every other request small. The run drops before what it was started from.
    Persistent(Box<Run>, Persistent),
    File(Arc<OnceLock<Outcome>>),
    OneSided(farside_rma::Request),
    Generalized(Generalized),
}

/// The latest start of a persistent request.
#[derive(Default)]
pub struct Run {
    /// `None` while it is inactive.
    request: BiasedLock<Option<collectives::Request>>,
    partitions: Option<Partitions>,
}

impl From<(Persistent, Partitions)> for Work {
    fn from((prepared, partitions): (Persistent, Partitions)) -> Self {
        Self::Persistent(Box::new(Run { partitions: Some(partitions), ..Run::default() }), prepared)
    }
}

impl From<collectives::Request> for Work {
    fn from(request: collectives::Request) -> Self {
        Self::Once(request)
    }
}

impl From<Persistent> for Work {
    fn from(prepared: Persistent) -> Self {
        Self::Persistent(Box::default(), prepared)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Inactive,
    Pending,
    /// Or else it has a [`Request::hindrance`] to report.
    Complete,
}

impl Request {
    #[inline(always)]
    fn new(owner: Owner, work: Work) -> Self {
        Self { work, owner, staging: Default::default() }
    }

    /// Stores the handle of a new request in `out`.
    #[inline(always)]
    pub fn deliver(owner: Owner, work: impl Into<Work>, out: Out<MPI_Request>) -> Result<()> {
        out.set(Handle::from_shared(pool::allocate(|| Ok(Self::new(owner, work.into())))?)?);
        Ok(())
    }

    /// [`Self::deliver`] for a message, whose request is written straight to its place.
    #[inline(always)]
    pub fn deliver_started(
        comm: Held,
        start: impl FnOnce(&collectives::Comm) -> farside_core::Result<collectives::Request>,
        out: Out<MPI_Request>,
    ) -> Result<()> {
        let request = pool::allocate(
            #[inline(always)]
            || {
                let work = Work::Once(start(&comm.core)?);
                Ok(Self::new(Owner::Comm(comm), work))
            },
        );
        Handle::from_shared(request?).map(|handle| out.set(handle))
    }

    /// [`Self::deliver`] for an operation that has nothing left to do or to report.
    #[inline(always)]
    pub fn deliver_complete(out: Out<MPI_Request>) -> Result<()> {
        COMPLETE.get().map(|_| out.set(COMPLETE))
    }

    /// It makes no progress.
    #[inline(always)]
    fn phase(&self) -> Phase {
        match &self.work {
            Work::Once(request) if has_answer(request) => Phase::Complete,
            Work::Once(_) => Phase::Pending,
            _ => self.phase_of_any(),
        }
    }

    #[inline(never)]
    fn phase_of_any(&self) -> Phase {
        let is_complete = match &self.work {
            Work::Done(_) => true,
            Work::Once(request) => has_answer(request),
            Work::Persistent(run, _) => match &*run.request.lock() {
                Some(request) => has_answer(request),
                None => return Phase::Inactive,
            },
            Work::File(outcome) => outcome.get().is_some(),
            Work::OneSided(request) => request.is_complete(),
            Work::Generalized(request) => request.is_complete(),
        };
        if is_complete { Phase::Complete } else { Phase::Pending }
    }

    /// Why a wait ends though the request stays active: it receives from any source, and one has died.
    fn hindrance(&self) -> Option<Error> {
        let why = match &self.work {
            Work::Once(request) => request.unacknowledged_failure(),
            Work::Persistent(run, _) => run.request.lock().as_ref()?.unacknowledged_failure(),
            _ => None,
        };
        Some(self.owner.route(Error::new(MPIX_ERR_PROC_FAILED_PENDING, why?)))
    }

    /// What a wait for it is for, if it is active.
    fn stall(&self) -> Option<Stall> {
        match &self.work {
            Work::Done(_) => None,
            Work::Once(request) => Some(request.stall()),
            Work::Persistent(run, _) => {
                run.request.lock().as_ref().map(collectives::Request::stall)
            }
            Work::File(_) => Some(Stall::new("a nonblocking collective call on a file")),
            Work::OneSided(_) => Some(Stall::new("a one-sided request")),
            Work::Generalized(_) => Some(Stall::new("a generalized request")),
        }
    }

    /// How a complete request ended.
    #[inline(always)]
    fn outcome(&self) -> Outcome {
        let (status, result) = match &self.work {
            Work::Done(status) => (*status, Ok(())),
            Work::Once(request) => status::convert(request.wait()),
            Work::Persistent(run, _) => {
                let status = run.request.lock().as_ref().and_then(collectives::Request::status);
                status.map_or((MPI_Status::EMPTY, Ok(())), status::convert)
            }
            Work::File(outcome) => outcome.wait().clone(),
            Work::OneSided(request) => (MPI_Status::EMPTY, request.wait().map_err(Error::from)),
            Work::Generalized(request) => request.query(),
        };
        self.staging.after_completion();
        (status, result.map_err(|error| self.owner.route(error)))
    }

    /// The usual end of a request: it is a message or a collective that has succeeded, and nothing but
    /// its status remains. Then this frees it or makes it inactive, and otherwise does nothing.
    #[inline(always)]
    fn finish_quickly(
        stored: Out<MPI_Request>,
        handle: MPI_Request,
        status: StatusOut,
    ) -> Option<()> {
        let report = |it: &collectives::Request| {
            let found = it.peek().filter(|it| it.error.is_none())?;
            status.inspect(|out| out.set(status::of(found)));
            Some(())
        };
        if handle == COMPLETE {
            status.inspect(|out| out.set(MPI_Status { error: None, ..MPI_Status::EMPTY }));
            stored.set(MPI_REQUEST_NULL);
            return Some(());
        }
        match &handle.find().filter(|it| it.staging.is_empty())?.work {
            Work::Once(request) => {
                report(request)?;
                stored.set(MPI_REQUEST_NULL);
                // SAFETY: a program may not complete one request from two threads.
                unsafe { handle.remove_alone() }.map(pool::recycle).ok()
            }
            Work::Persistent(run, _) if run.partitions.is_none() => {
                let mut request = run.request.lock();
                report(request.as_ref()?).map(|()| *request = None)
            }
            _ => None,
        }
    }

    /// Frees a complete request, or makes a persistent one inactive.
    #[inline(always)]
    fn retire(handle: &mut MPI_Request) -> Result<()> {
        if let Work::Persistent(run, _) = &handle.get()?.work {
            *run.request.lock() = None;
            return Ok(());
        }
        let handle = std::mem::replace(handle, MPI_REQUEST_NULL);
        if handle == COMPLETE {
            return Ok(());
        }
        match &handle.remove()?.work {
            Work::Generalized(request) => request.free(),
            _ => Ok(()),
        }
    }

    fn start(&self) -> Result<()> {
        let Work::Persistent(run, prepared) = &self.work else {
            return Err(error!(MPI_ERR_REQUEST, "the request is not persistent"));
        };
        ensure!(run.request.lock().is_none(), MPI_ERR_REQUEST, "the request is already active");
        self.staging.before_start();
        // SAFETY: the program keeps the buffers valid until the request completes.
        let started = unsafe { prepared.start()? };
        *run.request.lock() = Some(started);
        Ok(())
    }

    fn partitions(&self) -> Option<(&Partitions, &Run)> {
        let Work::Persistent(run, _) = &self.work else { return None };
        Some((run.partitions.as_ref()?, run))
    }

    /// Runs `action` on its partitions and whether it is active. Its owner hears if that fails.
    pub fn with_partitions<T>(
        &self,
        action: impl FnOnce(&Partitions, bool) -> Result<T>,
    ) -> Result<T> {
        let result = match self.partitions() {
            Some((partitions, run)) => {
                let is_active = run.request.lock().is_some();
                action(partitions, is_active)
            }
            None => Err(error!(MPI_ERR_REQUEST, "the request is not partitioned")),
        };
        result.map_err(|error| self.owner.route(error))
    }

    fn cancel(&self) -> Result<()> {
        match &self.work {
            Work::Done(_) | Work::File(_) | Work::OneSided(_) => Ok(()),
            Work::Once(request) => Ok(request.cancel()?),
            Work::Persistent(run, _) => match &*run.request.lock() {
                Some(request) => Ok(request.cancel()?),
                None => Err(error!(MPI_ERR_REQUEST, "the request is not active")),
            },
            Work::Generalized(request) => request.cancel(),
        }
    }
}

#[inline(always)]
fn has_answer(request: &collectives::Request) -> bool {
    request.is_complete() || request.unacknowledged_failure().is_some()
}

/// Runs `action` on a request, whose owner hears if it fails.
fn act(request: &Request, action: fn(&Request) -> Result<()>) -> Result<()> {
    action(request).map_err(|error| request.owner.route(error))
}

pub fn MPI_Start(request: Out<MPI_Request>) -> Result<()> {
    act(request.get().get()?, Request::start)
}

pub fn MPI_Startall(count: i32, requests: ArrayMut<MPI_Request>) -> Result<()> {
    requests.iter(length(count)?)?.try_for_each(|request| act(request.get()?, Request::start))
}

pub fn MPI_Cancel(request: Out<MPI_Request>) -> Result<()> {
    // Another thread may be waiting for it, and free it as soon as it is cancelled.
    act(&*request.get().share()?, Request::cancel)
}

/// An active operation goes on, and disconnecting or finalizing completes it.
pub fn MPI_Request_free(request: Out<MPI_Request>) -> Result<()> {
    if runtime::is_forked() {
        return request.abandon();
    }
    let handle = request.get();
    let object = handle.share()?;
    request.set(MPI_REQUEST_NULL);
    match &object.work {
        Work::Generalized(request) => request.abandon(handle),
        _ if handle == COMPLETE => Ok(()),
        _ => handle.remove().map(drop),
    }
}

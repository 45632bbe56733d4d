//! Requests: one object for every kind of operation that completes later.

pub mod completion;
pub mod generalized;
pub mod staging;

use std::sync::OnceLock;

use farside_collectives::{self as collectives, Partitions, Persistent};
use farside_rma::wait::Stall;
use parking_lot::Mutex;

use crate::errhandler::HasHandler;
use crate::prelude::*;
use crate::runtime;
use crate::status::{self, MPI_Status, Outcome};
use generalized::Generalized;

pub type MPI_Request = Handle<Request>;

predefined! { MPI_Request: MPI_REQUEST_NULL }

pub struct Request {
    owner: Owner,
    work: Work,
    staging: staging::Staging,
}

impl Object for Request {
    const KIND: Kind = Kind::Request;
}

/// Whose handler hears of a request's failure, even if its handle is freed by then.
pub struct Owner(Option<(usize, Arc<dyn HasHandler>)>);

impl Owner {
    /// For a request that belongs to no object.
    pub const PROCESS: Self = Self(None);

    #[inline]
    pub fn new<T: HasHandler>(handle: Handle<T>, object: Arc<T>) -> Self {
        Self(Some((handle.raw(), object)))
    }

    #[inline]
    pub fn of<T: Object + HasHandler>(handle: Handle<T>) -> Result<Self> {
        Ok(Self::new(handle, handle.share()?))
    }

    /// Sends the error to the owner's handler.
    #[cold]
    pub fn route(&self, error: Error) -> Error {
        match &self.0 {
            Some((handle, object)) => error.to(object.handler().recipient(*handle)),
            None => error,
        }
    }
}

pub enum Work {
    /// It was complete from the start.
    Done(MPI_Status),
    Once(collectives::Request),
    /// The box keeps every other request among the allocator's quickest sizes.
    Persistent(Persistent, Box<Run>),
    File(Arc<OnceLock<Outcome>>),
    OneSided(farside_rma::Request),
    Generalized(Generalized),
}

/// The latest start of a persistent request.
#[derive(Default)]
pub struct Run {
    /// `None` while it is inactive.
    request: Mutex<Option<collectives::Request>>,
    partitions: Option<Partitions>,
}

impl From<(Persistent, Partitions)> for Work {
    fn from((prepared, partitions): (Persistent, Partitions)) -> Self {
        Self::Persistent(prepared, Box::new(Run { partitions: Some(partitions), ..Run::default() }))
    }
}

impl From<collectives::Request> for Work {
    fn from(request: collectives::Request) -> Self {
        Self::Once(request)
    }
}

impl From<Persistent> for Work {
    fn from(prepared: Persistent) -> Self {
        Self::Persistent(prepared, Box::default())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Inactive,
    Pending,
    Complete,
}

impl Request {
    /// Stores the handle of a new request in `out`.
    #[inline(always)]
    pub fn deliver(owner: Owner, work: impl Into<Work>, out: Out<MPI_Request>) -> Result<()> {
        out.set(Handle::new(Self { owner, work: work.into(), staging: Default::default() })?);
        Ok(())
    }

    /// It makes no progress.
    #[inline]
    fn phase(&self) -> Phase {
        let is_complete = match &self.work {
            Work::Done(_) => true,
            Work::Once(request) => request.is_complete(),
            Work::Persistent(_, run) => match &*run.request.lock() {
                Some(request) => request.is_complete(),
                None => return Phase::Inactive,
            },
            Work::File(outcome) => outcome.get().is_some(),
            Work::OneSided(request) => request.is_complete(),
            Work::Generalized(request) => request.is_complete(),
        };
        if is_complete { Phase::Complete } else { Phase::Pending }
    }

    /// What a wait for it is for, if it is active.
    fn stall(&self) -> Option<Stall> {
        match &self.work {
            Work::Done(_) => None,
            Work::Once(request) => Some(request.stall()),
            Work::Persistent(_, run) => {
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
            Work::Persistent(_, run) => {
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

    /// Frees a complete request, or makes a persistent one inactive.
    #[inline(always)]
    fn retire(handle: &mut MPI_Request) -> Result<()> {
        if let Work::Persistent(_, run) = &handle.get()?.work {
            *run.request.lock() = None;
            return Ok(());
        }
        match &std::mem::replace(handle, MPI_REQUEST_NULL).remove()?.work {
            Work::Generalized(request) => request.free(),
            _ => Ok(()),
        }
    }

    fn start(&self) -> Result<()> {
        let Work::Persistent(prepared, run) = &self.work else {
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
        let Work::Persistent(_, run) = &self.work else { return None };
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
            Work::Persistent(_, run) => match &*run.request.lock() {
                Some(request) => Ok(request.cancel()?),
                None => Err(error!(MPI_ERR_REQUEST, "the request is not active")),
            },
            Work::Generalized(request) => request.cancel(),
        }
    }
}

/// Runs `action` on a request, whose owner hears if it fails.
fn act(request: MPI_Request, action: fn(&Request) -> Result<()>) -> Result<()> {
    let request = request.share()?;
    action(&request).map_err(|error| request.owner.route(error))
}

pub fn MPI_Start(request: Out<MPI_Request>) -> Result<()> {
    act(request.get(), Request::start)
}

pub fn MPI_Startall(count: i32, requests: ArrayMut<MPI_Request>) -> Result<()> {
    requests.read(length(count)?)?.iter().try_for_each(|&request| act(request, Request::start))
}

pub fn MPI_Cancel(request: Out<MPI_Request>) -> Result<()> {
    act(request.get(), Request::cancel)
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
        _ => handle.remove().map(drop),
    }
}

//! Requests: one object for every kind of operation that completes later.

pub mod completion;
pub mod generalized;
pub mod status;

use farside_collectives::{self as collectives, Persistent};
use farside_rma::raw::Stall;
use parking_lot::Mutex;

use super::comm::Comm;
use super::errors::handler::HasHandler;
use super::prelude::*;
use super::window::Win;
use generalized::Generalized;

pub struct Request {
    owner: Owner,
    work: Work,
}

impl Object for Request {
    const KIND: Kind = Kind::Request;
}

/// Whose handler hears of a request's failure, even if its handle is freed by then.
pub enum Owner {
    Comm(MPI_Comm, Arc<Comm>),
    Win(MPI_Win, Arc<Win>),
    Process,
}

impl Owner {
    #[inline]
    pub fn comm(comm: MPI_Comm) -> Result<Self> {
        Ok(Self::Comm(comm, comm.share()?))
    }

    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::Comm(handle, comm) => error.to(comm.handler().recipient(*handle)),
            Self::Win(handle, win) => error.to(win.handler().recipient(*handle)),
            Self::Process => error,
        }
    }
}

pub enum Work {
    /// It was complete from the start.
    Done(MPI_Status),
    Once(collectives::Request),
    /// The recipe, and its current run. The box keeps every other request among the allocator's
    /// quickest sizes.
    Persistent(Persistent, Box<Mutex<Option<collectives::Request>>>),
    OneSided(farside_rma::Request),
    Generalized(Generalized),
}

impl From<collectives::Request> for Work {
    fn from(request: collectives::Request) -> Self {
        Self::Once(request)
    }
}

impl From<Persistent> for Work {
    fn from(recipe: Persistent) -> Self {
        Self::Persistent(recipe, Box::default())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Inactive,
    Pending,
    Complete,
}

/// How an operation ended. A truncated receive has both a status and an error.
pub type Outcome = (MPI_Status, Result<()>);

impl Request {
    /// Stores the handle of a new request in `out`.
    #[inline(always)]
    pub fn deliver(owner: Owner, work: impl Into<Work>, out: Out<MPI_Request>) -> Result<()> {
        out.set(Handle::new(Self { owner, work: work.into() })?);
        Ok(())
    }

    /// It makes no progress.
    #[inline]
    fn phase(&self) -> Phase {
        let is_complete = match &self.work {
            Work::Done(_) => true,
            Work::Once(request) => request.is_complete(),
            Work::Persistent(_, run) => match &*run.lock() {
                Some(request) => request.is_complete(),
                None => return Phase::Inactive,
            },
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
            Work::Persistent(_, run) => run.lock().as_ref().map(collectives::Request::stall),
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
                let status = run.lock().as_ref().and_then(collectives::Request::status);
                status.map_or((MPI_Status::EMPTY, Ok(())), status::convert)
            }
            Work::OneSided(request) => (MPI_Status::EMPTY, request.wait().map_err(Error::from)),
            Work::Generalized(request) => request.query(),
        };
        (status, result.map_err(|error| self.owner.blame(error)))
    }

    /// Frees a complete request, or makes a persistent one inactive.
    #[inline(always)]
    fn retire(handle: &mut MPI_Request) -> Result<()> {
        if let Work::Persistent(_, run) = &handle.get()?.work {
            *run.lock() = None;
            return Ok(());
        }
        match &std::mem::replace(handle, MPI_REQUEST_NULL).remove()?.work {
            Work::Generalized(request) => request.free(),
            _ => Ok(()),
        }
    }

    fn start(&self) -> Result<()> {
        let Work::Persistent(recipe, run) = &self.work else {
            return Err(error!(MPI_ERR_REQUEST, "the request is not persistent"));
        };
        ensure!(run.lock().is_none(), MPI_ERR_REQUEST, "the request is already active");
        // SAFETY: the program keeps the buffers valid until the request completes.
        let started = unsafe { recipe.start()? };
        *run.lock() = Some(started);
        Ok(())
    }

    fn cancel(&self) -> Result<()> {
        match &self.work {
            Work::Done(_) | Work::OneSided(_) => Ok(()),
            Work::Once(request) => Ok(request.cancel()?),
            Work::Persistent(_, run) => match &*run.lock() {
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
    action(&request).map_err(|error| request.owner.blame(error))
}

pub fn MPI_Start(request: Out<MPI_Request>) -> Result<()> {
    act(request.get(), Request::start)
}

pub fn MPI_Startall(count: c_int, mut requests: ArrayMut<MPI_Request>) -> Result<()> {
    requests.slice(length(count)?)?.iter().try_for_each(|&request| act(request, Request::start))
}

pub fn MPI_Cancel(request: Out<MPI_Request>) -> Result<()> {
    act(request.get(), Request::cancel)
}

/// An active operation goes on, and disconnecting or finalizing completes it.
pub fn MPI_Request_free(request: Out<MPI_Request>) -> Result<()> {
    let handle = request.get();
    let object = handle.share()?;
    request.set(MPI_REQUEST_NULL);
    match &object.work {
        Work::Generalized(request) => request.abandon(handle),
        _ => handle.remove().map(drop),
    }
}

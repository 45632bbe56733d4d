//! Generalized requests, whose work the program does itself.

use std::sync::atomic::{AtomicU8, Ordering};

use super::{MPI_Request, Owner, Request, Work};
use crate::prelude::*;
use crate::runtime;
use crate::status::{MPI_Status, Outcome};

const COMPLETE: u8 = 1;
const ABANDONED: u8 = 2;

/// The program's callbacks. Each takes the request's extra state, and returns an error code.
pub type QueryFn = Box<dyn Fn(usize, &mut MPI_Status) -> i32 + Send + Sync>;
pub type FreeFn = Box<dyn Fn(usize) -> i32 + Send + Sync>;
/// It is also told whether the request is complete.
pub type CancelFn = Box<dyn Fn(usize, bool) -> i32 + Send + Sync>;

pub struct Generalized {
    query: Option<QueryFn>,
    free: Option<FreeFn>,
    cancel: Option<CancelFn>,
    extra_state: usize,
    events: AtomicU8,
}

impl Generalized {
    pub fn is_complete(&self) -> bool {
        // Acquire: the waiter sees the work that the completing thread did.
        self.events.load(Ordering::Acquire) & COMPLETE != 0
    }

    pub fn query(&self) -> Outcome {
        let mut status = MPI_Status::EMPTY;
        let code = self.query.as_ref().map(|it| it(self.extra_state, &mut status));
        (status, Error::check_callback(code.unwrap_or(MPI_SUCCESS), "query"))
    }

    pub fn free(&self) -> Result<()> {
        let code = self.free.as_ref().map(|it| it(self.extra_state));
        Error::check_callback(code.unwrap_or(MPI_SUCCESS), "free")
    }

    pub fn cancel(&self) -> Result<()> {
        let is_complete = self.is_complete();
        let code = self.cancel.as_ref().map(|it| it(self.extra_state, is_complete));
        Error::check_callback(code.unwrap_or(MPI_SUCCESS), "cancel")
    }

    /// The program freed it, but still needs the handle to complete it.
    pub fn abandon(&self, handle: MPI_Request) -> Result<()> {
        self.record(ABANDONED, handle)
    }

    /// The later of completing and abandoning frees the request.
    fn record(&self, event: u8, handle: MPI_Request) -> Result<()> {
        // AcqRel: whoever comes second, or waits, sees what the first did.
        let earlier = self.events.fetch_or(event, Ordering::AcqRel);
        ensure!(earlier & event == 0, MPI_ERR_REQUEST, "this was already done to the request");
        if earlier == 0 { Ok(()) } else { handle.remove().and_then(|_| self.free()) }
    }
}

pub fn MPI_Grequest_start(
    query: Option<QueryFn>,
    free: Option<FreeFn>,
    cancel: Option<CancelFn>,
    extra_state: usize,
    request: Out<MPI_Request>,
) -> Result<()> {
    let work = Work::Generalized(Generalized {
        query,
        free,
        cancel,
        extra_state,
        events: AtomicU8::new(0),
    });
    Request::deliver(Owner::Process, work, request)
}

pub fn MPI_Grequest_complete(request: MPI_Request) -> Result<()> {
    let Work::Generalized(generalized) = &request.share()?.work else {
        return Err(error!(MPI_ERR_REQUEST, "the request is not a generalized one"));
    };
    generalized.record(COMPLETE, request)?;
    // Another thread may be asleep in a wait for it.
    let process = runtime::get()?;
    Ok(process.endpoint().ring(process.world.rank())?)
}

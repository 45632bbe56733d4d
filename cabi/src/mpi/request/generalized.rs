//! Generalized requests, whose work the program does itself.

use std::sync::atomic::{AtomicU8, Ordering};

use super::{Outcome, Owner, Request, Work};
use crate::mpi::prelude::*;
use crate::runtime;

const COMPLETE: u8 = 1;
const ABANDONED: u8 = 2;

pub struct Generalized {
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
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
        // SAFETY: the program registered a function of this type.
        let code = self.query.map(|it| unsafe { it(self.extra_state as *mut u8, &mut status) });
        (status, Error::check_callback(code.unwrap_or(MPI_SUCCESS), "query"))
    }

    pub fn free(&self) -> Result<()> {
        // SAFETY: as in `query`.
        let code = self.free.map(|it| unsafe { it(self.extra_state as *mut u8) });
        Error::check_callback(code.unwrap_or(MPI_SUCCESS), "free")
    }

    pub fn cancel(&self) -> Result<()> {
        let is_complete = self.is_complete().into();
        // SAFETY: as in `query`.
        let code = self.cancel.map(|it| unsafe { it(self.extra_state as *mut u8, is_complete) });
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
    query: Callback<MPI_Grequest_query_function>,
    free: Callback<MPI_Grequest_free_function>,
    cancel: Callback<MPI_Grequest_cancel_function>,
    extra_state: *mut u8,
    request: Out<MPI_Request>,
) -> Result<()> {
    let work = Work::Generalized(Generalized {
        query: query.function(),
        free: free.function(),
        cancel: cancel.function(),
        extra_state: extra_state as usize,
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

//! The wait, test and get-status families: three manners of the same three questions.

use farside_rma::raw::Stall;

use super::{Outcome, Phase, Request, status};
use crate::mpi::prelude::*;
use crate::runtime;

type StatusOut = Option<Out<MPI_Status>>;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Wait,
    Test,
    /// As `Test`, but the requests stay as they are.
    Peek,
}

/// The requests of one call, each of them null or valid.
struct Batch<'a> {
    handles: &'a mut [MPI_Request],
    manner: Manner,
}

impl<'a> Batch<'a> {
    fn new(handles: &'a mut [MPI_Request], manner: Manner) -> Result<Self> {
        for handle in handles.iter().filter(|&&handle| handle != MPI_REQUEST_NULL) {
            handle.get()?;
        }
        Ok(Self { handles, manner })
    }

    #[inline]
    fn phase(&self, index: usize) -> Phase {
        let handle = Some(self.handles[index]).filter(|&handle| handle != MPI_REQUEST_NULL);
        handle.and_then(|handle| handle.get().ok()).map_or(Phase::Inactive, Request::phase)
    }

    fn indices_in(&self, phase: Phase) -> impl Iterator<Item = usize> {
        (0..self.handles.len()).filter(move |&index| self.phase(index) == phase)
    }

    /// Makes progress, until `is_ready` if this is a wait, and says whether it is.
    fn advance(&self, mut is_ready: impl FnMut() -> bool) -> Result<bool> {
        if self.manner == Manner::Wait {
            runtime::get()?.endpoint().wait(is_ready, || {
                let pending = self.indices_in(Phase::Pending).next();
                let request = pending.and_then(|index| self.handles[index].get().ok());
                request.and_then(Request::stall).unwrap_or_else(|| Stall::new("a request"))
            })?;
            return Ok(true);
        }
        if is_ready() {
            return Ok(true);
        }
        let endpoint = runtime::get()?.endpoint();
        endpoint.progress_or_yield();
        Ok(is_ready() || endpoint.check_health().map(|()| false)?)
    }

    /// Whether a request is complete or none can ever be.
    fn has_answer(&self) -> bool {
        let mut is_idle = true;
        for index in 0..self.handles.len() {
            match self.phase(index) {
                Phase::Complete => return true,
                Phase::Pending => is_idle = false,
                Phase::Inactive => {}
            }
        }
        is_idle
    }

    #[inline(always)]
    fn conclude(&mut self, index: usize) -> Outcome {
        let handle = &mut self.handles[index];
        match handle.get() {
            Ok(request) if self.manner == Manner::Peek => request.outcome(),
            Ok(request) => {
                let (status, result) = request.outcome();
                (status, result.and(Request::retire(handle)))
            }
            Err(error) => (MPI_Status::EMPTY, Err(error)),
        }
    }

    /// Concludes the requests at `indices`, none of them pending, with one status for each.
    fn conclude_each(
        &mut self,
        indices: impl ExactSizeIterator<Item = usize>,
        mut statuses: ArrayMut<MPI_Status>,
    ) -> Result<()> {
        let statuses = statuses.slice(if statuses.address() == 0 { 0 } else { indices.len() })?;
        let mut first_error = None;
        for (position, index) in indices.enumerate() {
            let is_active = self.phase(index) != Phase::Inactive;
            let (mut status, result) =
                if is_active { self.conclude(index) } else { (MPI_Status::EMPTY, Ok(())) };
            status.error = result.as_ref().map_or_else(Error::code, |()| MPI_SUCCESS);
            // The error fields change only if a request failed, and then all of them do.
            if let (Err(error), None) = (result, &first_error) {
                first_error = Some(error);
                statuses.iter_mut().take(position).for_each(|earlier| earlier.error = MPI_SUCCESS);
            }
            if let Some(stored) = statuses.get_mut(position) {
                if is_active && first_error.is_none() {
                    status.error = stored.error;
                }
                *stored = status;
            }
        }
        first_error.map_or(Ok(()), |error| Err(error.with_code(MPI_ERR_IN_STATUS)))
    }

    /// `answer` gets the flag and the index, also if the request failed.
    fn any(mut self, status: StatusOut, answer: impl FnOnce(bool, c_int)) -> Result<()> {
        let has_answer = self.advance(|| self.has_answer())?;
        let complete = self.indices_in(Phase::Complete).next().filter(|_| has_answer);
        answer(has_answer, complete.map_or(MPI_UNDEFINED, |index| index as c_int));
        match (complete, status) {
            (Some(index), _) => return status::report(self.conclude(index), status),
            (None, Some(status)) if has_answer => status.set(MPI_Status::EMPTY),
            _ => {}
        }
        Ok(())
    }

    fn all(mut self, flag: Option<Out<c_int>>, statuses: ArrayMut<MPI_Status>) -> Result<()> {
        let (mut done, count) = (0, self.handles.len());
        let are_done = self.advance(|| {
            done += (done..count).take_while(|&index| self.phase(index) != Phase::Pending).count();
            done == count
        })?;
        flag.into_iter().for_each(|flag| flag.set(are_done.into()));
        if are_done { self.conclude_each(0..count, statuses) } else { Ok(()) }
    }

    fn some(
        mut self,
        count: Out<c_int>,
        mut indices: ArrayMut<c_int>,
        statuses: ArrayMut<MPI_Status>,
    ) -> Result<()> {
        let has_answer = self.advance(|| self.has_answer())?;
        let complete: Vec<_> = self.indices_in(Phase::Complete).map(|it| it as c_int).collect();
        indices.write(&complete)?;
        count.set(if has_answer && complete.is_empty() {
            MPI_UNDEFINED
        } else {
            complete.len() as _
        });
        self.conclude_each(complete.iter().map(|&index| index as usize), statuses)
    }
}

fn batch(count: c_int, requests: &mut ArrayMut<MPI_Request>, manner: Manner) -> Result<Batch<'_>> {
    Batch::new(requests.slice(length(count)?)?, manner)
}

fn one(
    request: Out<MPI_Request>,
    manner: Manner,
    flag: Option<Out<c_int>>,
    status: StatusOut,
) -> Result<()> {
    let mut handles = [request.get()];
    let answer = |done: bool, _| flag.into_iter().for_each(|flag| flag.set(done.into()));
    let result = Batch::new(&mut handles, manner)?.any(status, answer);
    request.set(handles[0]);
    result
}

fn flag_and_index(flag: Out<c_int>, index: Out<c_int>) -> impl FnOnce(bool, c_int) {
    move |done, which| {
        flag.set(done.into());
        index.set(which);
    }
}

pub fn MPI_Wait(request: Out<MPI_Request>, status: StatusOut) -> Result<()> {
    one(request, Manner::Wait, None, status)
}

pub fn MPI_Test(request: Out<MPI_Request>, flag: Out<c_int>, status: StatusOut) -> Result<()> {
    one(request, Manner::Test, Some(flag), status)
}

pub fn MPI_Request_get_status(
    request: MPI_Request,
    flag: Out<c_int>,
    status: StatusOut,
) -> Result<()> {
    Batch::new(&mut [request], Manner::Peek)?.any(status, |done, _| flag.set(done.into()))
}

pub fn MPI_Waitany(
    count: c_int,
    mut requests: ArrayMut<MPI_Request>,
    index: Out<c_int>,
    status: StatusOut,
) -> Result<()> {
    batch(count, &mut requests, Manner::Wait)?.any(status, |_, which| index.set(which))
}

pub fn MPI_Testany(
    count: c_int,
    mut requests: ArrayMut<MPI_Request>,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: StatusOut,
) -> Result<()> {
    batch(count, &mut requests, Manner::Test)?.any(status, flag_and_index(flag, index))
}

pub fn MPI_Request_get_status_any(
    count: c_int,
    requests: Array<MPI_Request>,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: StatusOut,
) -> Result<()> {
    let mut handles = requests.read(length(count)?)?.to_vec();
    Batch::new(&mut handles, Manner::Peek)?.any(status, flag_and_index(flag, index))
}

pub fn MPI_Waitall(
    count: c_int,
    mut requests: ArrayMut<MPI_Request>,
    statuses: ArrayMut<MPI_Status>,
) -> Result<()> {
    batch(count, &mut requests, Manner::Wait)?.all(None, statuses)
}

pub fn MPI_Testall(
    count: c_int,
    mut requests: ArrayMut<MPI_Request>,
    flag: Out<c_int>,
    statuses: ArrayMut<MPI_Status>,
) -> Result<()> {
    batch(count, &mut requests, Manner::Test)?.all(Some(flag), statuses)
}

pub fn MPI_Request_get_status_all(
    count: c_int,
    requests: Array<MPI_Request>,
    flag: Out<c_int>,
    statuses: ArrayMut<MPI_Status>,
) -> Result<()> {
    let mut handles = requests.read(length(count)?)?.to_vec();
    Batch::new(&mut handles, Manner::Peek)?.all(Some(flag), statuses)
}

pub fn MPI_Waitsome(
    count: c_int,
    mut requests: ArrayMut<MPI_Request>,
    complete: Out<c_int>,
    indices: ArrayMut<c_int>,
    statuses: ArrayMut<MPI_Status>,
) -> Result<()> {
    batch(count, &mut requests, Manner::Wait)?.some(complete, indices, statuses)
}

pub fn MPI_Testsome(
    count: c_int,
    mut requests: ArrayMut<MPI_Request>,
    complete: Out<c_int>,
    indices: ArrayMut<c_int>,
    statuses: ArrayMut<MPI_Status>,
) -> Result<()> {
    batch(count, &mut requests, Manner::Test)?.some(complete, indices, statuses)
}

pub fn MPI_Request_get_status_some(
    count: c_int,
    requests: Array<MPI_Request>,
    complete: Out<c_int>,
    indices: ArrayMut<c_int>,
    statuses: ArrayMut<MPI_Status>,
) -> Result<()> {
    let mut handles = requests.read(length(count)?)?.to_vec();
    Batch::new(&mut handles, Manner::Peek)?.some(complete, indices, statuses)
}

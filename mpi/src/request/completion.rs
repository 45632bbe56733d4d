//! The wait, test and get-status families: three ways to ask about any, all or some requests.

use farside_rma::wait::Stall;
use smallvec::SmallVec;

use super::{MPI_REQUEST_NULL, MPI_Request, Phase, Request};
use crate::prelude::*;
use crate::runtime;
use crate::status::{self, MPI_Status, Outcome, StatusOut};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Wait,
    Test,
    /// As `Test`, but the requests stay as they are.
    Peek,
}

/// The requests of one call, each of them null or valid.
struct Batch<'a> {
    handles: &'a [MPI_Request],
    /// The program's array, in which a request that is freed becomes the null handle.
    stored: Option<ArrayMut<MPI_Request>>,
    mode: Mode,
}

impl<'a> Batch<'a> {
    fn new(
        handles: &'a [MPI_Request],
        stored: Option<ArrayMut<MPI_Request>>,
        mode: Mode,
    ) -> Result<Self> {
        for handle in handles.iter().filter(|&&handle| handle != MPI_REQUEST_NULL) {
            handle.get()?;
        }
        Ok(Self { handles, stored, mode })
    }

    #[inline(always)]
    fn phase(&self, index: usize) -> Phase {
        self.handles[index].find().map_or(Phase::Inactive, Request::phase)
    }

    fn indices_in(&self, phase: Phase) -> impl Iterator<Item = usize> {
        (0..self.handles.len()).filter(move |&index| self.phase(index) == phase)
    }

    /// Makes progress, until `is_ready` if this is a wait, and says whether it is.
    fn advance(&self, mut is_ready: impl FnMut() -> bool) -> Result<bool> {
        if self.mode == Mode::Wait {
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
    fn conclude(&self, index: usize) -> Outcome {
        let mut handle = self.handles[index];
        match handle.get() {
            Ok(request) if self.mode == Mode::Peek => request.outcome(),
            Ok(request) => {
                let (status, result) = request.outcome();
                let result = result.and(Request::retire(&mut handle));
                let stored = self.stored.map_or(Ok(()), |it| it.at(index).map(|it| it.set(handle)));
                (status, result.and(stored))
            }
            Err(error) => (MPI_Status::EMPTY, Err(error)),
        }
    }

    /// Concludes the requests at `indices`, none of them pending, with one status for each.
    fn conclude_each(
        &self,
        indices: impl ExactSizeIterator<Item = usize>,
        statuses: Option<ArrayMut<MPI_Status>>,
    ) -> Result<()> {
        if let Some(statuses) = statuses.filter(|_| indices.len() > 0) {
            statuses.at(0)?;
        }
        // The error fields change only if a request failed, and then all of them do.
        let mut all =
            SmallVec::<[MPI_Status; 16]>::with_capacity(statuses.map_or(0, |_| indices.len()));
        let mut first_error = None;
        for index in indices {
            let is_active = self.phase(index) != Phase::Inactive;
            let (status, result) =
                if is_active { self.conclude(index) } else { (MPI_Status::EMPTY, Ok(())) };
            if statuses.is_some() {
                let error = result.as_ref().err().map(Error::code);
                // Programs that use partitions read the field after a success, as MPICH lets them.
                let is_partitioned =
                    || self.handles[index].find().and_then(Request::partitions).is_some();
                all.push(MPI_Status {
                    error: error.or((!is_active || is_partitioned()).then_some(MPI_SUCCESS)),
                    ..status
                });
            }
            first_error = first_error.or(result.err());
        }
        if first_error.is_some() {
            all.iter_mut().for_each(|status| _ = status.error.get_or_insert(MPI_SUCCESS));
        }
        statuses.map_or(Ok(()), |statuses| statuses.write(&all))?;
        first_error.map_or(Ok(()), |error| Err(error.with_code(MPI_ERR_IN_STATUS)))
    }

    /// `answer` gets the flag and the index, also if the request failed.
    fn any(self, status: StatusOut, answer: impl FnOnce(bool, i32)) -> Result<()> {
        let has_answer = self.advance(|| self.has_answer())?;
        let complete = self.indices_in(Phase::Complete).next().filter(|_| has_answer);
        answer(has_answer, complete.map_or(MPI_UNDEFINED, |index| index as i32));
        match (complete, status) {
            (Some(index), _) => return status::report(self.conclude(index), status),
            (None, Some(status)) if has_answer => status.set(MPI_Status::EMPTY),
            _ => {}
        }
        Ok(())
    }

    fn all(self, flag: Option<Out<i32>>, statuses: Option<ArrayMut<MPI_Status>>) -> Result<()> {
        let (mut done, count) = (0, self.handles.len());
        let are_done = self.advance(|| {
            done += (done..count).take_while(|&index| self.phase(index) != Phase::Pending).count();
            done == count
        })?;
        flag.into_iter().for_each(|flag| flag.set(are_done.into()));
        if are_done { self.conclude_each(0..count, statuses) } else { Ok(()) }
    }

    fn some(
        self,
        count: Out<i32>,
        indices: ArrayMut<i32>,
        statuses: Option<ArrayMut<MPI_Status>>,
    ) -> Result<()> {
        let has_answer = self.advance(|| self.has_answer())?;
        let complete: Vec<_> = self.indices_in(Phase::Complete).map(|it| it as i32).collect();
        indices.write(&complete)?;
        count.set(if has_answer && complete.is_empty() {
            MPI_UNDEFINED
        } else {
            complete.len() as _
        });
        self.conclude_each(complete.iter().map(|&index| index as usize), statuses)
    }
}

/// The handles in an array. A few need no allocation.
#[inline(always)]
fn load(count: i32, requests: &Array<MPI_Request>) -> Result<SmallVec<[MPI_Request; 16]>> {
    let (len, mut few) = (length(count)?, [MPI_REQUEST_NULL; 16]);
    let Some(handles) = few.get_mut(..len) else {
        return requests.read(len).map(SmallVec::from_vec);
    };
    for (index, handle) in handles.iter_mut().enumerate() {
        *handle = requests.get(index)?;
    }
    Ok(SmallVec::from_buf_and_len(few, len))
}

fn one(
    request: Out<MPI_Request>,
    mode: Mode,
    flag: Option<Out<i32>>,
    status: StatusOut,
) -> Result<()> {
    let answer = |done: bool, _| flag.into_iter().for_each(|flag| flag.set(done.into()));
    Batch::new(&[request.get()], Some(request.into()), mode)?.any(status, answer)
}

fn flag_and_index(flag: Out<i32>, index: Out<i32>) -> impl FnOnce(bool, i32) {
    move |done, which| {
        flag.set(done.into());
        index.set(which);
    }
}

pub fn MPI_Wait(request: Out<MPI_Request>, status: StatusOut) -> Result<()> {
    one(request, Mode::Wait, None, status)
}

pub fn MPI_Test(request: Out<MPI_Request>, flag: Out<i32>, status: StatusOut) -> Result<()> {
    one(request, Mode::Test, Some(flag), status)
}

pub fn MPI_Request_get_status(
    request: MPI_Request,
    flag: Out<i32>,
    status: StatusOut,
) -> Result<()> {
    Batch::new(&[request], None, Mode::Peek)?.any(status, |done, _| flag.set(done.into()))
}

pub fn MPI_Waitany(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    index: Out<i32>,
    status: StatusOut,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, Some(requests), Mode::Wait)?
        .any(status, |_, which| index.set(which))
}

pub fn MPI_Testany(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    index: Out<i32>,
    flag: Out<i32>,
    status: StatusOut,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, Some(requests), Mode::Test)?
        .any(status, flag_and_index(flag, index))
}

pub fn MPI_Request_get_status_any(
    count: i32,
    requests: Array<MPI_Request>,
    index: Out<i32>,
    flag: Out<i32>,
    status: StatusOut,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, None, Mode::Peek)?.any(status, flag_and_index(flag, index))
}

pub fn MPI_Waitall(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, Some(requests), Mode::Wait)?.all(None, statuses)
}

pub fn MPI_Testall(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    flag: Out<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, Some(requests), Mode::Test)?.all(Some(flag), statuses)
}

pub fn MPI_Request_get_status_all(
    count: i32,
    requests: Array<MPI_Request>,
    flag: Out<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, None, Mode::Peek)?.all(Some(flag), statuses)
}

pub fn MPI_Waitsome(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    complete: Out<i32>,
    indices: ArrayMut<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, Some(requests), Mode::Wait)?
        .some(complete, indices, statuses)
}

pub fn MPI_Testsome(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    complete: Out<i32>,
    indices: ArrayMut<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, Some(requests), Mode::Test)?
        .some(complete, indices, statuses)
}

pub fn MPI_Request_get_status_some(
    count: i32,
    requests: Array<MPI_Request>,
    complete: Out<i32>,
    indices: ArrayMut<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::new(&load(count, &requests)?, None, Mode::Peek)?.some(complete, indices, statuses)
}

//! The wait, test and get-status families: three ways to ask about any, all or some requests.

use std::cell::Cell;

use farside_rma::wait::Stall;
use smallvec::SmallVec;

use super::{MPI_REQUEST_NULL, MPI_Request, Phase, Request};
use crate::prelude::*;
use crate::runtime;
use crate::status::{self, MPI_Status, Outcome, StatusOut};

/// An array of more requests than this is long.
const LONG: usize = 64;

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
        match self.handles[index] {
            handle if handle == MPI_REQUEST_NULL => Phase::Inactive,
            handle => handle.find().map_or(Phase::Inactive, Request::phase),
        }
    }

    fn is_hindered(&self, index: usize) -> bool {
        self.handles[index].find().is_some_and(|it| it.hindrance().is_some())
    }

    fn indices_in(&self, phase: Phase) -> impl Iterator<Item = usize> {
        (0..self.handles.len()).filter(move |&index| self.phase(index) == phase)
    }

    /// Makes progress, until `is_ready` if this is a wait, and says whether it is.
    fn advance(&self, mut is_ready: impl FnMut() -> bool) -> Result<bool> {
        // A test of many requests would cost more to repeat than the progress does.
        if (self.mode == Mode::Wait || self.handles.len() <= LONG) && is_ready() {
            return Ok(true);
        }
        if self.mode == Mode::Wait {
            runtime::get()?.endpoint().wait(is_ready, || {
                let pending = self.indices_in(Phase::Pending).next();
                let request = pending.and_then(|index| self.handles[index].get().ok());
                request.and_then(Request::stall).unwrap_or_else(|| Stall::new("a request"))
            })?;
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
    fn conclude(&self, index: usize, request: &Request) -> Outcome {
        if let Some(why) = request.hindrance() {
            return (MPI_Status::EMPTY, Err(why));
        }
        let ((status, result), mut handle) = (request.outcome(), self.handles[index]);
        let Some(stored) = self.stored else { return (status, result) };
        let result = result.and(Request::retire(&mut handle));
        (status, result.and(stored.at(index).map(|it| it.set(handle))))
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
        let mut first_error = None;
        for (done, index) in indices.enumerate() {
            if let Some(stored) = self.stored.filter(|_| first_error.is_none()) {
                let status = statuses.map(|it| it.at(done)).transpose()?;
                if Request::finish_quickly(stored.at(index)?, self.handles[index], status).is_some()
                {
                    continue;
                }
            }
            let request = self.handles[index].find().filter(|it| it.phase() != Phase::Inactive);
            // Programs that use partitions read the field after a success, as MPICH lets them.
            let sets_error = request.is_none_or(|it| it.partitions().is_some());
            let (status, result) =
                request.map_or((MPI_Status::EMPTY, Ok(())), |it| self.conclude(index, it));
            if let Some(statuses) = statuses {
                // The error fields change only if a request failed, and then all of them do.
                if result.is_err() && first_error.is_none() {
                    for earlier in (0..done).map(|it| statuses.at(it)) {
                        earlier.map(|it| {
                            it.set(MPI_Status { error: Some(MPI_SUCCESS), ..it.get() })
                        })?;
                    }
                }
                let success = (sets_error || first_error.is_some()).then_some(MPI_SUCCESS);
                statuses.at(done)?.set(MPI_Status {
                    error: result.as_ref().err().map(Error::code).or(success),
                    ..status
                });
            }
            if let Err(error) = result {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), |error| Err(error.with_code(MPI_ERR_IN_STATUS)))
    }

    /// `answer` gets the flag and the index, also if the request failed.
    #[inline(never)]
    fn any(self, status: StatusOut, answer: impl FnOnce(bool, i32)) -> Result<()> {
        let has_answer = self.advance(|| self.has_answer())?;
        let complete = has_answer.then(|| self.indices_in(Phase::Complete).next()).flatten();
        answer(
            has_answer && !complete.is_some_and(|it| self.is_hindered(it)),
            complete.map_or(MPI_UNDEFINED, |index| index as i32),
        );
        match (complete, status) {
            (Some(index), _) => {
                let (handle, stored) =
                    (self.handles[index], self.stored.map(|it| it.at(index)).transpose()?);
                if stored.and_then(|it| Request::finish_quickly(it, handle, status)).is_none() {
                    return status::report(self.conclude(index, handle.get()?), status);
                }
            }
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
        flag.inspect(|flag| {
            flag.set((are_done && !(0..count).any(|it| self.is_hindered(it))).into())
        });
        if are_done { self.conclude_each(0..count, statuses) } else { Ok(()) }
    }

    /// It looks at every request anyway, so it checks their handles in the same pass.
    fn some(
        handles: &'a [MPI_Request],
        stored: Option<ArrayMut<MPI_Request>>,
        mode: Mode,
        count: Out<i32>,
        indices: ArrayMut<i32>,
        statuses: Option<ArrayMut<MPI_Status>>,
    ) -> Result<()> {
        let batch = Self { handles, stored, mode };
        let (mut complete, mut invalid) = (SmallVec::<[i32; 16]>::new(), None);
        let has_answer = batch.advance(|| {
            let mut is_idle = true;
            for (index, handle) in handles.iter().enumerate() {
                match (*handle != MPI_REQUEST_NULL).then(|| handle.get().map(Request::phase)) {
                    Some(Ok(Phase::Complete)) => complete.push(index as i32),
                    Some(Ok(Phase::Pending)) => is_idle = false,
                    Some(Ok(Phase::Inactive)) | None => {}
                    Some(Err(error)) => _ = invalid.get_or_insert(error),
                }
            }
            is_idle || !complete.is_empty() || invalid.is_some()
        })?;
        invalid.map_or(Ok(()), Err)?;
        indices.write(&complete)?;
        count.set(if has_answer && complete.is_empty() {
            MPI_UNDEFINED
        } else {
            complete.len() as _
        });
        batch.conclude_each(complete.iter().map(|&index| index as usize), statuses)
    }
}

/// The handles in an array. A few need no allocation.
#[inline(always)]
fn load(count: i32, requests: &Array<MPI_Request>) -> Result<SmallVec<[MPI_Request; 16]>> {
    let (len, mut few) = (length(count)?, [MPI_REQUEST_NULL; 16]);
    let Some(handles) = few.get_mut(..len) else {
        return requests.read(len).map(SmallVec::from_vec);
    };
    handles.iter_mut().zip(requests.iter(len)?).for_each(|(to, handle)| *to = handle);
    Ok(SmallVec::from_buf_and_len(few, len))
}

/// The usual outcome of a test in a loop, found in one pass: some requests are pending, none is
/// complete or invalid, and progress finds nothing to do.
#[inline(always)]
fn tests_in_vain(handles: impl Iterator<Item = MPI_Request>) -> bool {
    let mut is_any_pending = false;
    for handle in handles.filter(|&handle| handle != MPI_REQUEST_NULL) {
        match handle.find().map(Request::phase) {
            Some(Phase::Pending) => is_any_pending = true,
            Some(Phase::Inactive) => {}
            Some(Phase::Complete) | None => return false,
        }
    }
    is_any_pending
        && runtime::get().is_ok_and(|runtime| {
            !runtime.endpoint().progress_or_yield() && runtime.endpoint().check_health().is_ok()
        })
}

#[inline(always)]
fn one(
    request: Out<MPI_Request>,
    mode: Mode,
    flag: Option<Out<i32>>,
    status: StatusOut,
) -> Result<()> {
    let answer = |done: bool, _| flag.into_iter().for_each(|flag| flag.set(done.into()));
    let handle = request.get();
    match Request::finish_quickly(request, handle, status) {
        Some(()) => answer(true, 0),
        None if mode == Mode::Test && tests_in_vain([handle].into_iter()) => answer(false, 0),
        None => Batch::new(&[handle], Some(request.into()), mode)?.any(status, answer)?,
    }
    Ok(())
}

/// Waits for or tests any of the requests.
///
/// A loop that takes them one by one would look at a long array again and again. So the requests
/// that follow this thread's last answer are tried first.
fn any(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    mode: Mode,
    status: StatusOut,
    answer: impl FnOnce(bool, i32),
) -> Result<()> {
    thread_local!(static NEXT: Cell<usize> = const { Cell::new(0) });
    let answer = |done, index: i32| {
        NEXT.set(if index < 0 { 0 } else { index as usize + 1 });
        answer(done, index);
    };
    let len = length(count)?;
    let is_complete = |&index: &usize| {
        requests
            .get(index)
            .is_ok_and(|it| it.find().is_some_and(|it| it.phase() == Phase::Complete))
    };
    let next = || (NEXT.get()..len).take(LONG).find(is_complete);
    let after_progress = || runtime::get().ok()?.endpoint().progress().then(next)?;
    if len > LONG
        && let Some(index) = next().or_else(after_progress)
    {
        answer(true, index as i32);
        return one(requests.at(index)?, mode, None, status);
    }
    if mode == Mode::Test && len <= LONG && tests_in_vain(requests.iter(len)?) {
        answer(false, MPI_UNDEFINED);
        return Ok(());
    }
    Batch::new(&load(count, &requests)?, Some(requests), mode)?.any(status, answer)
}

fn flag_and_index(flag: Out<i32>, index: Out<i32>) -> impl FnOnce(bool, i32) {
    move |done, which| {
        flag.set(done.into());
        index.set(which);
    }
}

#[inline]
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
    any(count, requests, Mode::Wait, status, |_, which| index.set(which))
}

pub fn MPI_Testany(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    index: Out<i32>,
    flag: Out<i32>,
    status: StatusOut,
) -> Result<()> {
    any(count, requests, Mode::Test, status, flag_and_index(flag, index))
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
    Batch::some(&load(count, &requests)?, Some(requests), Mode::Wait, complete, indices, statuses)
}

pub fn MPI_Testsome(
    count: i32,
    requests: ArrayMut<MPI_Request>,
    complete: Out<i32>,
    indices: ArrayMut<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::some(&load(count, &requests)?, Some(requests), Mode::Test, complete, indices, statuses)
}

pub fn MPI_Request_get_status_some(
    count: i32,
    requests: Array<MPI_Request>,
    complete: Out<i32>,
    indices: ArrayMut<i32>,
    statuses: Option<ArrayMut<MPI_Status>>,
) -> Result<()> {
    Batch::some(&load(count, &requests)?, None, Mode::Peek, complete, indices, statuses)
}

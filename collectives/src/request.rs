//! Operations that go on after the call that began them.

use std::sync::{Arc, OnceLock};

use farside_core::{Result, ensure, error};
use farside_rma::raw::Stall;
use parking_lot::Mutex;

use crate::comm::Occasion;
use crate::message::{Sent, Transfer};
use crate::{Comm, Engine, Status};

/// An operation under way. If it is dropped it goes on, and a disconnect or a finish completes it.
#[must_use]
pub struct Request {
    work: Work,
    owner: Owner,
}

enum Owner {
    Comm(Comm),
    Engine(Arc<Engine>),
}

pub(crate) enum Work {
    /// Nothing had to be done.
    Done(&'static Status),
    Receive(Arc<Transfer>),
    Send {
        sent: Sent,
        /// `None` if the data has gone or was copied.
        transfer: Option<Arc<Transfer>>,
        /// The receiver's answer, once the message has been recalled.
        recall: OnceLock<Arc<OnceLock<Status>>>,
    },
    /// The last transfer gives the status.
    All(Vec<Arc<Transfer>>),
    Task(Arc<OnceLock<Status>>, Occasion),
}

impl Work {
    pub const NOTHING: Self = Self::Done(&Status::EMPTY);

    #[inline]
    pub fn send(sent: Sent, transfer: Option<Arc<Transfer>>) -> Self {
        Self::Send { sent, transfer, recall: OnceLock::new() }
    }

    #[inline]
    fn status(&self) -> Option<&Status> {
        match self {
            Self::Done(status) => Some(status),
            Self::Receive(transfer) => transfer.status(),
            Self::Send { transfer, recall, .. } => {
                let own = transfer.as_deref().map_or(Some(&Status::EMPTY), Transfer::status)?;
                let Some(answer) = recall.get() else { return Some(own) };
                answer.get().map(|answer| if answer.cancelled { answer } else { own })
            }
            Self::All(transfers) => {
                let mut status = &Status::EMPTY;
                for transfer in transfers {
                    status = transfer
                        .status()
                        .map(|it| if status.error.is_some() { status } else { it })?;
                }
                Some(status)
            }
            Self::Task(outcome, _) => outcome.get(),
        }
    }
}

impl Request {
    #[inline]
    pub(crate) fn new(comm: &Comm, work: Work) -> Self {
        Self { work, owner: Owner::Comm(comm.clone()) }
    }

    pub(crate) fn of_engine(engine: Arc<Engine>, work: Work) -> Self {
        Self { work, owner: Owner::Engine(engine) }
    }

    /// Whether it has ended. This makes no progress.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.work.status().is_some()
    }

    /// How it ended, once it has. This makes no progress.
    #[inline]
    pub fn status(&self) -> Option<Status> {
        self.work.status().cloned()
    }

    /// Makes progress until it has ended.
    #[inline]
    pub fn wait(&self) -> Status {
        self.status().unwrap_or_else(|| self.wait_for_status())
    }

    fn wait_for_status(&self) -> Status {
        let mut status = None;
        let has_ended = || {
            status = self.status();
            status.is_some()
        };
        self.engine().wait(has_ended, || self.stall());
        status.expect("the wait ended")
    }

    /// What a wait for it is for.
    pub fn stall(&self) -> Stall {
        let Owner::Comm(comm) = &self.owner else {
            return Stall::new("its buffered sends to be received");
        };
        let transfers = match &self.work {
            Work::Task(_, occasion) => return comm.stalled_collective(*occasion),
            Work::Receive(transfer) => std::slice::from_ref(transfer),
            Work::Send { transfer, .. } => transfer.as_slice(),
            Work::All(transfers) => transfers,
            Work::Done(_) => &[],
        };
        let pending = transfers.iter().find(|transfer| !transfer.is_done());
        pending
            .map_or_else(|| Stall::new("the cancelling of a send"), |it| comm.stalled_transfer(it))
    }

    /// Withdraws a send or a receive unless it has been matched. The status tells which, and for a
    /// send that takes an answer from the receiver.
    pub fn cancel(&self) -> Result<()> {
        match &self.work {
            Work::Done(_) => {}
            Work::Receive(transfer) => self.engine().post.withdraw(transfer),
            Work::Send { sent, recall, .. } => {
                let answer = Arc::default();
                if recall.set(Arc::clone(&answer)).is_ok() {
                    self.engine().post.recall(*sent, answer);
                }
            }
            _ => return Err(error!(Request, "only a single send or receive can be cancelled")),
        }
        Ok(())
    }

    #[inline]
    fn engine(&self) -> &Engine {
        match &self.owner {
            Owner::Comm(comm) => comm.engine(),
            Owner::Engine(engine) => engine,
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        let Owner::Comm(comm) = &self.owner else { return };
        if !self.is_complete() {
            comm.adopt(std::mem::replace(&mut self.work, Work::NOTHING));
        } else if matches!(self.work, Work::Receive(_))
            && let Work::Receive(transfer) = std::mem::replace(&mut self.work, Work::NOTHING)
        {
            comm.engine().post.spares.keep(transfer);
        }
    }
}

/// Work that no request waits for.
#[derive(Default)]
pub(crate) struct Orphans(Mutex<Vec<Arc<Work>>>);

impl Orphans {
    pub fn add(&self, work: Arc<Work>) {
        let mut list = self.0.lock();
        if list.len() == list.capacity() {
            list.retain(|work| work.status().is_none());
            // Room for as many again keeps the sweeps rare.
            let len = list.len();
            list.reserve(len);
        }
        list.push(work);
    }

    /// Waits for all of it.
    pub fn complete(&self, engine: &Engine) {
        let list = std::mem::take(&mut *self.0.lock());
        let describe = || Stall::new("its freed requests and buffered sends to complete");
        list.iter().for_each(|work| engine.wait(|| work.status().is_some(), describe));
    }
}

type Start = dyn Fn(&Comm) -> Result<Request> + Send + Sync;

/// An operation that can be started many times. It holds up nothing while it is not active.
pub struct Persistent {
    comm: Comm,
    start: Box<Start>,
}

impl Persistent {
    pub(crate) fn new(
        comm: &Comm,
        start: impl Fn(&Comm) -> Result<Request> + Send + Sync + 'static,
    ) -> Self {
        Self { comm: comm.clone(), start: Box::new(start) }
    }

    /// Starts it once more.
    ///
    /// # Safety
    /// Its buffers are valid as its nonblocking form demands, and its last start has completed.
    pub unsafe fn start(&self) -> Result<Request> {
        ensure!(self.comm.is_connected(), Request, "the request's communicator is disconnected");
        (self.start)(&self.comm)
    }
}

//! Operations that go on after the call that began them.

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use farside_core::{Error, Result, ensure, error};
use farside_rma::wait::Stall;
use parking_lot::Mutex;

use super::{Awaited, CollectiveId, Comm, Watchdog};
use crate::message::{Sent, Transfer};
use crate::{Attachment, Engine, SendBuffer, Status};

/// An operation under way. If it is dropped it goes on, and a disconnect or a finish completes it.
#[must_use]
pub struct Request {
    work: Work,
    owner: Owner,
}

enum Owner {
    Comm(Comm),
    /// A communicator that the request's holder keeps alive. Counting a reference would wait for the
    /// stores of the last message to arrive.
    Borrowed(ManuallyDrop<Comm>),
    Engine(Arc<Engine>),
}

impl Owner {
    #[inline]
    fn comm(&self) -> Option<&Comm> {
        match self {
            Self::Comm(comm) => Some(comm),
            Self::Borrowed(comm) => Some(comm),
            Self::Engine(_) => None,
        }
    }
}

pub(crate) enum Work {
    /// Nothing had to be done.
    Done(&'static Status),
    /// The only reference, and the transfer is lent.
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
    Task(Arc<OnceLock<Status>>, CollectiveId),
}

impl Work {
    pub const NOTHING: Self = Self::Done(&Status::EMPTY);

    #[inline]
    pub fn send(sent: Sent, transfer: Option<Arc<Transfer>>) -> Self {
        Self::Send { sent, transfer, recall: OnceLock::new() }
    }

    #[inline(always)]
    fn status(&self) -> Option<&Status> {
        match self {
            Self::Receive(transfer) => transfer.status(),
            Self::Send { transfer: None, recall, .. } if recall.get().is_none() => {
                Some(&Status::EMPTY)
            }
            _ => self.status_of_any(),
        }
    }

    #[inline(never)]
    fn status_of_any(&self) -> Option<&Status> {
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

    /// # Safety
    /// The communicator outlives the request, or the call of [`Self::keeping_comm`].
    #[inline(always)]
    pub(crate) unsafe fn borrowing(comm: &Comm, work: Work) -> Self {
        // SAFETY: the copy is never dropped, and the caller keeps what it refers to alive.
        Self { work, owner: Owner::Borrowed(ManuallyDrop::new(unsafe { std::ptr::read(comm) })) }
    }

    /// The same request, which keeps its communicator alive.
    #[inline]
    pub(crate) fn keeping_comm(mut self) -> Self {
        if let Owner::Borrowed(comm) = &self.owner {
            self.owner = Owner::Comm(Comm::clone(comm));
        }
        self
    }

    /// Whether it has ended. This makes no progress.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.work.status().is_some()
    }

    /// How it ended, once it has. This makes no progress.
    #[inline]
    pub fn status(&self) -> Option<Status> {
        self.work.status().cloned()
    }

    /// [`Self::status`] by reference.
    #[inline(always)]
    pub fn peek(&self) -> Option<&Status> {
        self.work.status()
    }

    /// Makes progress until it has ended.
    #[inline]
    pub fn wait(&self) -> Status {
        self.status().unwrap_or_else(|| self.wait_for_status())
    }

    fn wait_for_status(&self) -> Status {
        let mut watchdog = Watchdog::default();
        self.engine().wait(|| self.is_complete_watched(&mut watchdog), || self.stall());
        self.status().expect("the wait ended")
    }

    /// [`Self::is_complete`] as one turn of a wait, which fails if it depends on a rank that has left.
    #[inline]
    pub fn is_complete_watched(&self, watchdog: &mut Watchdog) -> bool {
        self.fail_if_unacknowledged();
        let is_complete = self.is_complete();
        if !is_complete
            && watchdog.is_due()
            && let (Some(comm), Some(awaited)) = (self.owner.comm(), self.awaited())
        {
            comm.check_departures(awaited);
        }
        is_complete
    }

    /// If it is an unmatched receive from any source, a death that has not been acknowledged.
    #[inline(always)]
    pub fn unacknowledged_failure(&self) -> Option<Error> {
        self.engine().messaging.has_interruptions().then(|| self.find_unacknowledged())?
    }

    #[cold]
    #[inline(never)]
    fn find_unacknowledged(&self) -> Option<Error> {
        let (Work::Receive(receive), Some(comm)) = (&self.work, self.owner.comm()) else {
            return None;
        };
        let why = comm.check_acknowledged().err().filter(|_| receive.sender().is_none())?;
        (!receive.is_done() && comm.engine().messaging.is_unmatched(receive.key)).then_some(why)
    }

    /// Ends such a receive with that error, for a caller that cannot leave it pending.
    #[inline]
    fn fail_if_unacknowledged(&self) {
        if let (Work::Receive(receive), Some(why)) = (&self.work, self.unacknowledged_failure()) {
            self.engine().messaging.withdraw(receive, Err(why).into());
        }
    }

    /// What a wait for it is for.
    pub fn stall(&self) -> Stall {
        match (self.owner.comm(), self.awaited()) {
            (None, _) => Stall::new("its buffered sends to be received"),
            (Some(comm), Some(awaited)) => comm.stalled(awaited),
            (_, None) => Stall::new("the cancelling of a send"),
        }
    }

    fn awaited(&self) -> Option<Awaited<'_>> {
        let transfers = match &self.work {
            Work::Task(_, id) => return Some(Awaited::Collective(*id)),
            Work::Receive(transfer) => std::slice::from_ref(transfer),
            Work::Send { transfer, .. } => transfer.as_slice(),
            Work::All(transfers) => transfers,
            Work::Done(_) => &[],
        };
        transfers.iter().find(|it| !it.is_done()).map(|it| Awaited::Transfer(it))
    }

    /// Withdraws a send or a receive unless it has been matched. The status tells which, and for a
    /// send that takes an answer from the receiver.
    pub fn cancel(&self) -> Result<()> {
        match &self.work {
            Work::Done(_) => {}
            Work::Receive(transfer) => {
                self.engine().messaging.withdraw(transfer, Status::CANCELLED)
            }
            Work::Send { sent, recall, .. } => {
                let answer = Arc::default();
                if recall.set(Arc::clone(&answer)).is_ok() {
                    self.engine().messaging.recall(*sent, answer);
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
            Owner::Borrowed(comm) => comm.engine(),
            Owner::Engine(engine) => engine,
        }
    }
}

impl SendBuffer {
    /// Waits until the buffer's messages have gone, and returns what was attached.
    pub fn detach(&self) -> Result<Option<Attachment>> {
        let flushed = self.start_flush().wait().checked();
        let attachment = self.take_attachment();
        flushed.map(|_| attachment)
    }

    /// Completes when the messages that are in the buffer now have gone.
    pub fn start_flush(&self) -> Request {
        let (engine, mut sends) = self.pending();
        // A send that has failed for a fatal cause may have left the buffer already.
        let failure = engine.endpoint().check_health().err();
        sends.extend(failure.map(|error| Arc::new(Transfer::finished(Err(error).into()))));
        Request { work: Work::All(sends), owner: Owner::Engine(engine) }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        let Some(comm) = self.owner.comm() else { return };
        if !self.is_complete() {
            comm.track_freed(std::mem::replace(&mut self.work, Work::NOTHING));
        } else if matches!(self.work, Work::Receive(_))
            && let Work::Receive(transfer) = std::mem::replace(&mut self.work, Work::NOTHING)
        {
            // SAFETY: it is done, and the variant holds the only reference.
            unsafe { comm.engine().messaging.pool.recycle(transfer) };
        }
    }
}

/// The work of freed requests and buffered sends, which no request waits for.
#[derive(Default)]
pub(crate) struct FreedRequests(Mutex<Vec<Arc<Work>>>);

impl FreedRequests {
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
    pub fn complete(&self, engine: &Engine) -> Result<()> {
        let list = std::mem::take(&mut *self.0.lock());
        let describe = || Stall::new("its freed requests and buffered sends to complete");
        list.iter().for_each(|work| engine.wait(|| work.status().is_some(), describe));
        // A send that has failed for a fatal cause may no longer be in the list.
        engine.endpoint().check_health()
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
    /// Its buffers are valid as its nonblocking form demands, and its last start has completed. It
    /// outlives the request.
    pub unsafe fn start(&self) -> Result<Request> {
        ensure!(self.comm.is_connected(), Request, "the request's communicator is disconnected");
        (self.start)(&self.comm)
    }
}

//! One rank's messaging, from start to finish.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use farside_core::progress::{Backoff, Hook};
use farside_core::{Error, Group, Rank, Result, ensure, error};
use farside_rma::Runtime;
use farside_rma::raw::{Endpoint, Stall};

use crate::collective::Forced;
use crate::comm::Roster;
use crate::message::{Context, Post};
use crate::task::{self, Advance, Chores, Task};
use crate::{Comm, HOME_LEN, SendBuffer, Session, report};

/// A communicator's id is the job rank that made it up, followed by that rank's count of them, so
/// no two ranks or threads ever have to agree on a free one. The top bit marks ids that are hashes.
const SERIAL_BITS: u32 = 36;
pub(crate) const HASHED_ID: u64 = 1 << (Context::ID_BITS - 1);

/// The serial numbers that need no message.
enum Reserved {
    World,
    Alone,
    FinishWorld,
    Finish,
    Report,
    FirstFree,
}

fn id(maker: Rank, serial: u64) -> u64 {
    (maker as u64) << SERIAL_BITS | serial
}

pub(crate) fn is_for_finishing(comm_id: u64) -> bool {
    [Reserved::FinishWorld, Reserved::Finish].map(|it| id(0, it as u64)).contains(&comm_id)
}

/// One rank's messages and collectives.
pub struct Engine {
    tasks: Chores<Task>,
    pub(crate) forced: Forced,
    pub(crate) roster: Arc<Roster>,
    next_serial: AtomicU64,
    buffer: SendBuffer,
    /// Relaxed throughout: the flag guards no other memory.
    world_finished: AtomicBool,
    pub(crate) post: Post,
}

impl Engine {
    /// Takes over the home of a runtime that started with [`HOME_LEN`]. Each runtime has one engine.
    pub fn new(runtime: Arc<Runtime>) -> Result<Arc<Self>> {
        let endpoint = runtime.endpoint();
        let job = endpoint.job();
        let most_ranks = HASHED_ID >> SERIAL_BITS;
        ensure!(job.size as u64 <= most_ranks, Other, "a job has at most {most_ranks} ranks");
        ensure!(endpoint.home_of(job.rank)?.size() >= HOME_LEN, Intern, "the home is too small");
        let forced = Forced::parse(job.settings.algorithms.as_deref().unwrap_or(""))?;
        let engine = Arc::new_cyclic(|engine| Self {
            tasks: Chores::default(),
            forced,
            roster: Arc::default(),
            next_serial: AtomicU64::new(Reserved::FirstFree as u64),
            buffer: SendBuffer::new(engine.clone()),
            world_finished: AtomicBool::new(false),
            // SAFETY: the home is long enough, and the runtime leaves it to us.
            post: unsafe { Post::new(runtime.clone()) },
        });
        endpoint.hooks().register(Arc::downgrade(&engine) as Weak<dyn Hook>);
        endpoint.swear_in(engine.roster.clone());
        Ok(engine)
    }

    /// What it runs on.
    pub fn runtime(&self) -> &Arc<Runtime> {
        self.post.runtime()
    }

    /// The communicator of all ranks. Call this once, and clone the result.
    pub fn world(self: &Arc<Self>) -> Comm {
        self.of_all_ranks(Reserved::World)
    }

    /// The communicator of this rank alone. Call this once, and clone the result.
    pub fn alone(self: &Arc<Self>) -> Comm {
        let rank = self.post.rank();
        let group = Group::from_ranks(vec![rank]);
        Comm::new(self, None, id(rank, Reserved::Alone as u64), group, None)
    }

    /// Where buffered sends go unless their communicator or session has a buffer.
    pub fn buffer(&self) -> &SendBuffer {
        &self.buffer
    }

    /// Begins a session.
    pub fn session(self: &Arc<Self>) -> Session {
        Session::new(self)
    }

    /// Completes every send and receive that has a match, including freed and buffered ones. The
    /// persistent requests of communicators without a session can no longer be started, but
    /// sessions go on. Collective over the job, and a barrier.
    pub fn finish_world(self: &Arc<Self>) -> Result<()> {
        self.world_finished.store(true, Ordering::Relaxed);
        self.settle(Reserved::FinishWorld)
    }

    /// [`Self::finish_world`], and then abandons every operation that has no match.
    pub fn finish(self: &Arc<Self>) -> Result<()> {
        self.world_finished.store(true, Ordering::Relaxed);
        if let Some(recorder) = self.runtime().recorder() {
            report::publish(&self.of_all_ranks(Reserved::Report), recorder)?;
        }
        self.post.wind_down();
        let outcome = self.settle(Reserved::Finish);
        self.post.fail_all(&error!(Request, "the job ended before the operation was matched"));
        // A task keeps its communicator, and so this engine, alive. No transfer is lent any more.
        self.tasks.advance(|_| Advance::Finished);
        outcome
    }

    pub(crate) fn is_world_open(&self) -> bool {
        !self.world_finished.load(Ordering::Relaxed)
    }

    fn settle(self: &Arc<Self>, serial: Reserved) -> Result<()> {
        let all = self.of_all_ranks(serial);
        all.dedicate_to("the end of the job (finalize)".into());
        let take_in = || {
            let has_arrived = self.post.watch_arrivals();
            let describe = || Stall::new("its last messages to be delivered");
            self.endpoint().wait(|| has_arrived() && self.post.is_idle(), describe)?;
            self.post.flush()
        };
        // After the first barrier every envelope has landed, and after the second all data has.
        (0..2).try_for_each(|_| take_in().and_then(|()| all.barrier()))?;
        take_in()
    }

    fn of_all_ranks(self: &Arc<Self>, serial: Reserved) -> Comm {
        let group = Group::world(self.endpoint().job().size);
        Comm::new(self, None, id(0, serial as u64), group, None)
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.post.endpoint()
    }

    /// An id that no communicator of the job has had.
    pub(crate) fn fresh_id(&self) -> u64 {
        // Relaxed: the number only has to be unique.
        id(self.post.rank(), self.next_serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Makes progress until `done`, which depends only on this rank's transfers and tasks. If a
    /// connection is lost, they end with that error.
    #[inline]
    pub(crate) fn wait(&self, mut done: impl FnMut() -> bool, describe: impl Fn() -> Stall) {
        if let Err(lost) = self.endpoint().wait(&mut done, describe) {
            self.give_up(&lost, &mut done);
        }
    }

    #[cold]
    fn give_up(&self, lost: &Error, done: &mut dyn FnMut() -> bool) {
        let mut backoff = Backoff::brief();
        while !done() {
            self.post.fail_all(lost);
            self.endpoint().progress();
            backoff.pause();
        }
    }

    /// Runs a schedule to its end.
    #[inline]
    pub(crate) fn block_on(
        &self,
        mut schedule: Pin<&mut impl Future<Output = ()>>,
        describe: impl Fn() -> Stall,
    ) {
        self.wait(|| task::poll(schedule.as_mut()).is_ready(), describe);
    }

    /// Takes a task as far as it goes now, and leaves the rest to the hook.
    pub(crate) fn launch(&self, mut task: Task) {
        if task.advance() != Advance::Finished {
            self.tasks.add(task);
        }
    }
}

impl Hook for Engine {
    fn poll(&self) -> bool {
        self.post.poll() | self.tasks.advance(Task::advance)
    }
}

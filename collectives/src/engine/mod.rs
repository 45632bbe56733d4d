//! One rank's messaging state, and the progress that drives it.

mod agreement;
mod idle;
mod recovery;
mod registry;
mod send_buffer;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use farside_core::progress::{Backoff, Hook};
use farside_core::{Error, Result, ensure, host};
use farside_rma::Runtime;
use farside_rma::one_sided::Endpoint;
use farside_rma::say;
use farside_rma::wait::{Deadlocks, Stall, Threads};

pub(crate) use agreement::Ballot;
use recovery::Recovery;
pub(crate) use registry::{COLLECTIVE, CommState, HASHED_ID, NONBLOCKING, Reserved, id};
use registry::{Registry, SERIAL_BITS};
pub use send_buffer::{Attachment, SendBuffer};

use crate::algorithms::Forced;
use crate::collective::Quota;
use crate::message::{BOOTSTRAP_LEN, Messaging};
use crate::task::{Task, TaskList};

/// After a failure, how long a peer gets to stop writing to a buffer of this rank.
const FAILURE_GRACE: Duration = Duration::from_secs(10);

/// One rank's messages and collectives.
pub struct Engine {
    pub(crate) tasks: TaskList,
    /// The tasks that only the program's threads may run.
    pub(crate) foreground_tasks: TaskList,
    pub(crate) forced: Forced,
    pub(crate) registry: Arc<Registry>,
    pub(crate) shared_blocks: Arc<Quota>,
    next_serial: AtomicU64,
    recovery: Recovery,
    buffer: SendBuffer,
    /// Relaxed throughout: the flag guards no other memory.
    pub(crate) world_finished: AtomicBool,
    /// Whether long waits ask if their peers have left. Relaxed: it is set before any wait.
    pub(crate) watches_departures: AtomicBool,
    pub(crate) messaging: Messaging,
}

impl Engine {
    /// Takes over the bootstrap segment of a runtime that started with [`BOOTSTRAP_LEN`]. Each runtime has one engine.
    pub fn new(runtime: Arc<Runtime>) -> Result<Arc<Self>> {
        let endpoint = runtime.endpoint();
        let job = endpoint.job();
        let most_ranks = HASHED_ID >> SERIAL_BITS;
        ensure!(job.size as u64 <= most_ranks, Other, "a job has at most {most_ranks} ranks");
        ensure!(
            endpoint.bootstrap_of(job.rank)?.size() >= BOOTSTRAP_LEN,
            Intern,
            "the bootstrap segment is too small"
        );
        let forced = Forced::parse(job.settings.algorithms.as_deref().unwrap_or(""))?;
        let engine = Arc::new_cyclic(|engine| Self {
            tasks: TaskList::default(),
            foreground_tasks: TaskList::default(),
            forced,
            registry: Arc::default(),
            shared_blocks: Arc::default(),
            next_serial: AtomicU64::new(Reserved::FirstFree as u64),
            recovery: Recovery::default(),
            buffer: SendBuffer::new(engine.clone()),
            world_finished: AtomicBool::new(false),
            watches_departures: AtomicBool::new(false),
            // SAFETY: the bootstrap segment is long enough, and the runtime leaves it to us.
            messaging: unsafe { Messaging::new(runtime.clone()) },
        });
        endpoint.hooks().register(Arc::downgrade(&engine) as Weak<dyn Hook>);
        endpoint.add_stall_handler(engine.registry.clone());
        Ok(engine)
    }

    /// What it runs on.
    pub fn runtime(&self) -> &Arc<Runtime> {
        self.messaging.runtime()
    }

    /// Where buffered sends go unless their communicator or session has a buffer.
    pub fn buffer(&self) -> &SendBuffer {
        &self.buffer
    }

    /// Says that this rank's program will begin no more operations. Those under way go on.
    pub fn leave(&self) {
        let registry = Arc::clone(&self.registry);
        self.messaging
            .leave(move |asker, context, tag| registry.has_abandoned(asker, context, tag));
    }

    pub(crate) fn is_world_open(&self) -> bool {
        !self.world_finished.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.messaging.endpoint()
    }

    /// An id that no communicator of the processes known to this rank has had.
    pub(crate) fn fresh_id(&self) -> u64 {
        match self.endpoint().job().foreigners().is_empty() {
            true => id(self.messaging.rank(), self.next_serial()),
            false => self.random_id(),
        }
    }

    /// The same for processes of any job.
    pub(crate) fn random_id(&self) -> u64 {
        self.endpoint().job().random_id(!self.next_serial()) % HASHED_ID + HASHED_ID
    }

    pub(crate) fn next_serial(&self) -> u64 {
        // Relaxed: the number only has to be unique.
        self.next_serial.fetch_add(1, Ordering::Relaxed)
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
        let (mut backoff, deadline) = (Backoff::brief(), host::now() + FAILURE_GRACE);
        while !done() {
            if host::now() > deadline {
                // Returning would hand back a buffer that a peer may still write to.
                say(&format!("rank {} cannot complete a message: {lost}", self.messaging.rank()));
                self.runtime().abort(1);
            }
            // The hook fails every transfer that waits for another rank.
            self.endpoint().progress();
            backoff.pause();
        }
    }

    /// Takes a task as far as it goes now, and leaves the rest to the hook.
    pub(crate) fn launch(&self, mut task: Task) {
        if task.advance() {
            return;
        }
        if task.calls_program { &self.foreground_tasks } else { &self.tasks }.add(task);
        self.messaging.continue_in_background();
    }

    /// Lets waits find out that the whole job is blocked, and the checker report it.
    pub fn find_deadlocks(self: &Arc<Self>, library_threads: Threads) -> Arc<Deadlocks> {
        let engine = Arc::downgrade(self);
        let is_busy = move || engine.upgrade().is_some_and(|it| !it.is_idle());
        let deadlocks = Deadlocks::new(self.endpoint(), library_threads, is_busy);
        self.runtime().checker().inspect(|checker| checker.watch_for(Arc::clone(&deadlocks)));
        deadlocks
    }

    /// Keeps the engine for as long as the process lives, which spares each wait a reference count.
    pub fn keep_forever(self: &Arc<Self>) {
        self.endpoint().hooks().keep(self.clone());
    }
}

impl Hook for Engine {
    fn poll(&self) -> bool {
        self.messaging.poll()
            | self.recover_if_due()
            | self.tasks.advance()
            | self.foreground_tasks.advance()
    }

    fn poll_in_background(&self) -> bool {
        if self.runtime().checker().is_some() {
            return false;
        }
        let active = self.messaging.poll() | self.recover_if_due() | self.tasks.advance();
        if !active {
            self.messaging.prompt(true);
        }
        active
    }

    fn has_background_work(&self) -> bool {
        self.runtime().checker().is_none()
            && (!self.tasks.is_empty() || self.messaging.has_work() || self.has_recovery_work())
    }
}

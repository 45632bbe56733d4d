//! Time, waiting and threads: the one interface that a simulator replaces.
//!
//! Protocol code calls these functions and never `std::thread` or `Instant`, so the same code runs
//! on the operating system and under a seeded scheduler.

use std::cell::Cell;
use std::fs;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use rustix::thread::futex;

use crate::yields::YieldHistory;
use crate::{Result, error};

/// Work for another thread, or the act of joining it.
pub type Task = Box<dyn FnOnce() + Send>;

/// What runs a rank's threads. The free functions of this module document each method.
pub trait Host {
    /// See [`now`].
    fn now(&self) -> Duration;
    /// See [`spin`].
    fn spin(&self);
    /// See [`spin_tightly`].
    fn spin_tightly(&self) {
        self.spin();
    }
    /// See [`yield_now`].
    fn yield_now(&self);
    /// See [`offer_cpu`].
    fn offer_cpu(&self) -> bool {
        self.yield_now();
        true
    }
    /// See [`sleep_while`].
    fn sleep_while(&self, word: &AtomicU32, value: u32, limit: Duration);
    /// See [`wake_all`].
    fn wake_all(&self, word: &AtomicU32);
    /// Starts `work` and returns the task that joins it.
    fn spawn(&self, name: &str, work: Task) -> Result<Task>;
}

thread_local! {
    static CURRENT: Cell<&'static dyn Host> = const { Cell::new(&OperatingSystem) };
}

/// Makes `host` run this thread's waits, and returns the one that did.
pub fn replace(host: &'static dyn Host) -> &'static dyn Host {
    CURRENT.replace(host)
}

/// Monotonic time since an arbitrary start.
pub fn now() -> Duration {
    CURRENT.get().now()
}

/// One turn of a busy wait.
pub fn spin() {
    CURRENT.get().spin();
}

/// One turn of a busy wait that is about to end, so that a pause instruction would delay it.
pub fn spin_tightly() {
    CURRENT.get().spin_tightly();
}

/// Lets another thread have the CPU.
pub fn yield_now() {
    CURRENT.get().yield_now();
}

/// [`yield_now`], unless that has lately cost whole time slices, as it does beside a process that
/// computes. Says whether it yielded.
pub fn offer_cpu() -> bool {
    CURRENT.get().offer_cpu()
}

/// Sleeps while `word` holds `value`, for at most `limit`. It may return early. The word may be in
/// memory that other processes map.
pub fn sleep_while(word: &AtomicU32, value: u32, limit: Duration) {
    CURRENT.get().sleep_while(word, value, limit);
}

/// Wakes every thread, of any process, that sleeps on `word`.
pub fn wake_all(word: &AtomicU32) {
    CURRENT.get().wake_all(word);
}

/// Starts a thread.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    CURRENT.get().spawn(name, Box::new(work)).map(Thread)
}

/// The name of the library's thread that starts only when it is first wanted.
pub const PROGRESS_THREAD: &str = "farside-hooks";

/// The ids of this process's threads, without [`PROGRESS_THREAD`]. There are none without `/proc`.
pub fn thread_ids() -> impl Iterator<Item = String> {
    let is_counted = |entry: &fs::DirEntry| {
        !fs::read_to_string(entry.path().join("comm"))
            .is_ok_and(|name| name.trim_end() == PROGRESS_THREAD)
    };
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter(is_counted).filter_map(|entry| entry.file_name().into_string().ok())
}

/// A thread started by [`spawn`].
pub struct Thread(Task);

impl Thread {
    /// Waits for the thread to end, and resumes its panic if it had one.
    pub fn join(self) {
        (self.0)();
    }
}

struct OperatingSystem;

impl Host for OperatingSystem {
    fn now(&self) -> Duration {
        static START: OnceLock<Instant> = OnceLock::new();
        START.get_or_init(Instant::now).elapsed()
    }

    fn spin(&self) {
        std::hint::spin_loop();
    }

    fn spin_tightly(&self) {}

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn offer_cpu(&self) -> bool {
        thread_local!(static HISTORY: Cell<YieldHistory> = const { Cell::new(YieldHistory::EMPTY) });
        let (history, start) = (HISTORY.get(), self.now());
        if history.is_paused(start) {
            return false;
        }
        self.yield_now();
        HISTORY.set(history.after(start, self.now()));
        true
    }

    fn sleep_while(&self, word: &AtomicU32, value: u32, limit: Duration) {
        let limit = futex::Timespec::try_from(limit).ok();
        // A changed word, a signal and a time-out all mean the same to the caller: look again.
        let _ = futex::wait(word, futex::Flags::empty(), value, limit.as_ref());
    }

    fn wake_all(&self, word: &AtomicU32) {
        // Waking fails only for a bad address, which a reference is not.
        let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
    }

    fn spawn(&self, name: &str, work: Task) -> Result<Task> {
        let thread = std::thread::Builder::new()
            .name(name.into())
            .spawn(work)
            .map_err(|cause| error!(Other, "cannot start the thread {name}: {cause}"))?;
        Ok(Box::new(|| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    }
}

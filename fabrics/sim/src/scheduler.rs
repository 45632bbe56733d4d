//! Threads as coroutines, taking turns in virtual time.

use std::any::Any;
use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use farside_core::host::{self, Host, Task};
use farside_core::{Rank, Result};

/// Virtual nanoseconds.
pub type Time = u64;

const STACK_BYTES: usize = 1 << 20;
/// How many stacks are kept for later threads, since mapping one costs more than a short run.
const SPARE_STACKS: usize = 64;
const SPIN: Time = 1_000;
const YIELD: Time = 4_000;
const WAKE_UP: Time = 4_000;
/// How many threads the report of a hang describes.
const REPORTED_THREADS: usize = 12;

thread_local! {
    static SCHEDULER: RefCell<Option<Scheduler>> = const { RefCell::new(None) };
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

struct Scheduler {
    now: Time,
    limit: Time,
    random: fastrand::Rng,
    /// One delay in this many is a long one. It differs from seed to seed.
    long_delay_odds: u64,
    events: BinaryHeap<Entry>,
    entries_made: u64,
    /// The number of events at which cancelled wake-ups are next removed.
    prune_at: usize,
    threads: Vec<Thread>,
    /// How many ranks have neither returned nor died.
    running: usize,
    current: Option<usize>,
    /// The threads that sleep on each address.
    sleepers: BTreeMap<usize, Vec<usize>>,
}

struct Thread {
    rank: Rank,
    name: String,
    /// Absent while it runs and once it has ended.
    coroutine: Option<Coroutine<Order, Option<Backtrace>, ()>>,
    yielder: *const Yielder<Order, Option<Backtrace>>,
    /// The number of the one event that may resume it.
    wakeup: u64,
    /// Pauses since it last did anything. They lengthen, so that long waits take few turns.
    idle_turns: u64,
    is_dead: bool,
}

enum Order {
    Run,
    Backtrace,
}

struct Entry {
    time: Time,
    number: u64,
    event: Event,
}

enum Event {
    Resume(usize),
    Call(Box<dyn FnOnce()>),
}

fn with<T>(access: impl FnOnce(&mut Scheduler) -> T) -> T {
    SCHEDULER.with_borrow_mut(|slot| access(slot.as_mut().expect("no simulation is running")))
}

/// Runs `main` once for each rank, until all have returned. An error says what failed.
pub fn run(seed: u64, limit: Duration, ranks: usize, main: &dyn Fn(Rank)) -> Result<(), String> {
    let mut random = fastrand::Rng::with_seed(seed);
    SCHEDULER.set(Some(Scheduler {
        now: 0,
        limit: nanoseconds(limit),
        long_delay_odds: 8 << random.u32(0..4),
        random,
        events: BinaryHeap::new(),
        entries_made: 0,
        prune_at: 0,
        threads: Vec::new(),
        running: ranks,
        current: None,
        sleepers: BTreeMap::new(),
    }));
    let outer = host::replace(&Simulator);
    // SAFETY: only coroutines hold the reference, and none is resumed or dropped after this call.
    let main: &'static dyn Fn(Rank) = unsafe { std::mem::transmute(main) };
    for rank in 0..ranks {
        with(|scheduler| scheduler.start(rank, "main", Box::new(move || main(rank))));
    }
    let outcome = catch_unwind(|| take_turns(ranks)).unwrap_or_else(|panic| {
        let culprit = with(|scheduler| scheduler.current.map(|id| scheduler.threads[id].title()));
        Err(format!("{} panicked: {}", culprit.as_deref().unwrap_or("the network"), text(&*panic)))
    });
    host::replace(outer);
    // Unwinding a suspended thread would run destructors that wait for ranks that no longer run.
    for thread in SCHEDULER.take().into_iter().flat_map(|scheduler| scheduler.threads) {
        std::mem::forget(thread.coroutine);
    }
    outcome
}

/// The first `ranks` threads are the ranks' own.
fn take_turns(ranks: usize) -> Result<(), String> {
    while with(|scheduler| scheduler.running) > 0 {
        match with(Scheduler::next_event) {
            Some(Event::Call(action)) => action(),
            Some(Event::Resume(id)) => {
                let ended = matches!(resume(id, Order::Run), CoroutineResult::Return(()));
                with(|scheduler| scheduler.running -= usize::from(ended && id < ranks));
            }
            None => return Err(describe_hang()),
        }
    }
    Ok(())
}

fn resume(id: usize, order: Order) -> CoroutineResult<Option<Backtrace>, ()> {
    let mut coroutine = with(|scheduler| {
        scheduler.current = Some(id);
        scheduler.threads[id].coroutine.take().expect("only a live thread has a wake-up")
    });
    let result = coroutine.resume(order);
    with(|scheduler| {
        scheduler.current = None;
        if !coroutine.done() {
            scheduler.threads[id].coroutine = Some(coroutine);
        } else if STACKS.with_borrow(Vec::len) < SPARE_STACKS {
            STACKS.with_borrow_mut(|spare| spare.push(coroutine.into_stack()));
        }
    });
    result
}

fn describe_hang() -> String {
    let (now, waiting) = with(|scheduler| {
        let waits = |thread: &Thread| {
            !thread.is_dead && thread.coroutine.as_ref().is_some_and(Coroutine::started)
        };
        let threads = scheduler.threads.iter().enumerate().filter(|(_, thread)| waits(thread));
        (scheduler.now, Vec::from_iter(threads.map(|(id, thread)| (id, thread.title()))))
    });
    let mut report =
        format!("hung at {:?} with {} threads left", Duration::from_nanos(now), waiting.len());
    for (id, title) in waiting.into_iter().take(REPORTED_THREADS) {
        report += &format!("\n{title} waits");
        if let CoroutineResult::Yield(Some(backtrace)) = resume(id, Order::Backtrace) {
            let frames = backtrace.to_string();
            let places = frames.lines().filter_map(|line| line.trim().strip_prefix("at "));
            let is_foreign = |place: &str| {
                ["/rustc/", "/rustlib/", "/registry/", "/sim/scheduler.rs", "./nptl/", "/sysdeps/"]
                    .iter()
                    .any(|part| place.contains(part))
            };
            report.extend(places.filter(|place| !is_foreign(place)).flat_map(|at| ["\n    ", at]));
        }
    }
    report
}

fn text(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}

fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

impl Scheduler {
    fn start(&mut self, rank: Rank, name: &str, work: Box<dyn FnOnce()>) {
        let id = self.threads.len();
        let stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
            DefaultStack::new(STACK_BYTES).expect("there is room for another stack")
        });
        let coroutine = Coroutine::with_stack(stack, move |yielder, _| {
            with(|scheduler| scheduler.threads[id].yielder = yielder);
            work();
        });
        self.threads.push(Thread {
            rank,
            name: name.into(),
            coroutine: Some(coroutine),
            yielder: std::ptr::null(),
            wakeup: 0,
            idle_turns: 0,
            is_dead: false,
        });
        let delay = self.delay(WAKE_UP);
        self.schedule(id, delay);
    }

    fn add(&mut self, time: Time, event: Event) -> u64 {
        if self.events.len() >= self.prune_at {
            self.events.retain(|entry| entry.is_wanted(&self.threads));
            self.prune_at = 2 * self.events.len() + 16;
        }
        self.entries_made += 1;
        self.events.push(Entry { time, number: self.entries_made, event });
        self.entries_made
    }

    fn schedule(&mut self, id: usize, delay: Time) {
        self.threads[id].wakeup = self.add(self.now.saturating_add(delay), Event::Resume(id));
    }

    fn next_event(&mut self) -> Option<Event> {
        loop {
            let entry = self.events.pop()?;
            if entry.time > self.limit {
                return None;
            }
            if entry.is_wanted(&self.threads) {
                self.now = entry.time;
                return Some(entry.event);
            }
        }
    }

    /// Mostly up to `usual`, but with a long tail, which is what reorders distant events.
    fn delay(&mut self, usual: Time) -> Time {
        let bits = self.random.u64(..);
        let (stretch, roll) = (bits >> 32, bits & 0xffff_ffff);
        let scale = match (roll % self.long_delay_odds, roll / self.long_delay_odds % 16) {
            (0, 0) => 100,
            (0, _) => 10,
            _ => 1,
        };
        1 + stretch % (usual * scale)
    }

    fn running(&mut self) -> (usize, &mut Thread) {
        let id = self.current.expect("only a simulated thread can wait");
        (id, &mut self.threads[id])
    }
}

impl Thread {
    fn title(&self) -> String {
        format!("rank {} ({})", self.rank, self.name)
    }
}

impl Entry {
    fn is_wanted(&self, threads: &[Thread]) -> bool {
        !matches!(self.event, Event::Resume(id) if threads[id].wakeup != self.number || threads[id].is_dead)
    }
}

impl Ord for Entry {
    /// The earliest is the greatest, and so the top of the heap.
    fn cmp(&self, other: &Self) -> Ordering {
        if self.time == other.time {
            other.number.cmp(&self.number)
        } else {
            other.time.cmp(&self.time)
        }
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Entry {}

/// Suspends the running thread for the time that `how_long` returns, or until it is woken.
fn suspend(how_long: impl FnOnce(&mut Scheduler) -> Time) {
    let yielder = with(|scheduler| {
        let delay = how_long(scheduler);
        let (id, &mut Thread { yielder, .. }) = scheduler.running();
        scheduler.schedule(id, delay);
        yielder
    });
    let mut answer = None;
    // SAFETY: the yielder lies at the base of the running coroutine's own stack.
    while let Order::Backtrace = unsafe { &*yielder }.suspend(answer) {
        answer = Some(Backtrace::capture());
    }
}

fn idle(usual: Time) {
    suspend(|scheduler| {
        let thread = scheduler.running().1;
        thread.idle_turns += 1;
        let stretch = (1 + thread.idle_turns / 4).min(16);
        scheduler.delay(usual * stretch)
    });
}

/// The virtual time.
pub fn now() -> Time {
    with(|scheduler| scheduler.now)
}

/// A random time that is mostly, but not always, below `usual`.
pub fn delay(usual: Time) -> Time {
    with(|scheduler| scheduler.delay(usual))
}

/// A random number below `bound`.
pub fn below(bound: usize) -> usize {
    with(|scheduler| scheduler.random.u64(..bound as u64) as usize)
}

/// True in this many cases of a hundred.
pub fn chance(percent: u32) -> bool {
    below(100) < percent as usize
}

/// Calls `action`, which must not wait, at `time`. Equal times keep the order of these calls.
pub fn at(time: Time, action: impl FnOnce() + 'static) {
    with(|scheduler| scheduler.add(time, Event::Call(Box::new(action))));
}

/// Never resumes a thread of `rank` again. No thread is running.
pub fn kill(rank: Rank) {
    with(|scheduler| {
        scheduler.running -= usize::from(scheduler.threads[rank].coroutine.is_some());
        scheduler.threads.iter_mut().filter(|it| it.rank == rank).for_each(|it| it.is_dead = true);
    });
}

/// Tells the running thread from all others.
pub fn thread_id() -> usize {
    with(|scheduler| scheduler.running().0)
}

/// The rank of the running thread, unless the scheduler itself is at work.
pub fn running_rank() -> Option<Rank> {
    let look = |slot: &RefCell<Option<Scheduler>>| {
        let slot = slot.try_borrow().ok()?;
        let scheduler = slot.as_ref()?;
        Some(scheduler.threads[scheduler.current?].rank)
    };
    SCHEDULER.try_with(look).ok().flatten()
}

/// Notes that the running thread is not idle.
pub fn note_work() {
    with(|scheduler| scheduler.running().1.idle_turns = 0);
}

/// Now and then takes the CPU from the running thread, as an operating system may.
pub fn maybe_preempt() {
    if chance(12) {
        suspend(|scheduler| scheduler.delay(SPIN));
    }
}

struct Simulator;

impl Host for Simulator {
    fn now(&self) -> Duration {
        Duration::from_nanos(now())
    }

    fn spin(&self) {
        idle(SPIN);
    }

    fn yield_now(&self) {
        idle(YIELD);
    }

    fn offer_cpu(&self) -> bool {
        // As beside a process that computes, where a wait goes from its spins straight to sleep.
        if chance(10) {
            return false;
        }
        self.yield_now();
        true
    }

    fn sleep_while(&self, word: &AtomicU32, value: u32, limit: Duration) {
        // Sleeps may end early for no reason. Relaxed: there is only one real thread.
        if word.load(Relaxed) != value || chance(2) {
            return self.spin();
        }
        let (id, address) = (thread_id(), word.as_ptr().addr());
        suspend(|scheduler| {
            scheduler.sleepers.entry(address).or_default().push(id);
            nanoseconds(limit).saturating_add(scheduler.delay(WAKE_UP))
        });
        with(|scheduler| {
            if let Some(sleepers) = scheduler.sleepers.get_mut(&address) {
                sleepers.retain(|&sleeper| sleeper != id);
                if sleepers.is_empty() {
                    scheduler.sleepers.remove(&address);
                }
            }
        });
    }

    fn wake_all(&self, word: &AtomicU32) {
        with(|scheduler| {
            for id in scheduler.sleepers.remove(&word.as_ptr().addr()).unwrap_or_default() {
                let delay = scheduler.delay(WAKE_UP);
                scheduler.threads[id].idle_turns = 0;
                scheduler.schedule(id, delay);
            }
        });
    }

    fn spawn(&self, name: &str, work: Task) -> Result<Task> {
        let ended = Arc::new(AtomicU32::new(0));
        let signal = ended.clone();
        let work = Box::new(move || {
            // A panic here ends the whole simulation, so there is none for `join` to resume.
            work();
            signal.store(1, Relaxed);
            host::wake_all(&signal);
        });
        with(|scheduler| {
            let rank = scheduler.running().1.rank;
            scheduler.start(rank, name, work);
        });
        Ok(Box::new(move || {
            while ended.load(Relaxed) == 0 {
                host::sleep_while(&ended, 0, Duration::MAX);
            }
        }))
    }
}

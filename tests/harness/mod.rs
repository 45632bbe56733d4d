//! Runs one test body as every rank of a job: on the simulator, and as real processes.
//!
//! | Variable | Effect |
//! |---|---|
//! | `FARSIDE_FABRIC` | Runs only real processes, with the environment's settings |
//! | `FULL_MATRIX=1` | Runs every device and node size, with more seeds |
//! | `TEST_ONLY=text` | Runs the configurations, of ten seeds' worth, whose names contain `text` |
//! | `TEST_SLOWDOWN=n` | For slow machines: `n` times the time limit, and an `n`th of the rounds |

#![allow(dead_code, reason = "each test binary uses its own part")]

mod processes;

use std::cell::Cell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use farside_core::host;
use farside_core::progress::Backoff;
use farside_core::settings::{AtomicsChoice, FabricChoice};
use farside_fabrics::Job;
use farside_fabrics::net::Network;
use farside_sim::{Device, Simulation};
use processes::Processes;

/// The configurations that a body runs in.
#[must_use]
pub struct Matrix {
    ranks: usize,
    simulated: bool,
    real: bool,
    over_ofi: bool,
}

/// A job of this size, on the simulator and over shared memory.
pub fn ranks(ranks: usize) -> Matrix {
    Matrix { ranks, simulated: true, real: true, over_ofi: false }
}

impl Matrix {
    /// Runs over libfabric too. That is slow to start, so only a sample of tests asks for it.
    pub fn also_over_ofi(self) -> Self {
        Self { over_ofi: true, ..self }
    }

    /// For a body that needs the simulator's counts or faults.
    pub fn only_simulated(self) -> Self {
        Self { real: false, ..self }
    }

    /// For a body that needs real time or real processes.
    pub fn only_real(self) -> Self {
        Self { simulated: false, ..self }
    }

    /// Runs `body` as each rank, in each configuration. Call it on the test's own thread. Real
    /// ranks run the test from its start, passing over earlier calls, so keep those cheap.
    #[track_caller]
    pub fn run(self, body: impl Fn(Job, Option<Network>)) {
        let Some(call) = processes::enter(&body) else { return };
        let only = variable("TEST_ONLY").unwrap_or_default();
        let is_full = !only.is_empty() || is_full_matrix();
        let is_given = is_fabric_given();
        if self.simulated && !is_given {
            let simulations = self.simulations(is_full).into_iter();
            simulations
                .filter(|it| it.to_string().contains(&only))
                .for_each(|it| simulate(&it, &body));
        }
        if self.real {
            let jobs =
                if is_given { vec![Processes::given(self.ranks)] } else { self.jobs(is_full) };
            jobs.iter().filter(|it| it.to_string().contains(&only)).for_each(|it| it.run(call));
        }
    }

    fn simulations(&self, is_full: bool) -> Vec<Simulation> {
        let new = |device, ranks_per_node: usize, seed| Simulation {
            ranks_per_node: ranks_per_node.min(self.ranks),
            ..Simulation::new(device, self.ranks, seed)
        };
        // In a job of two, nodes of two would leave the network out.
        let mixed = if self.ranks > 2 { 2 } else { 1 };
        let mut all = vec![new(Device::VERBS, self.ranks, 0)];
        if self.ranks > 1 {
            all.extend([
                new(Device::VERBS, 1, 1),
                new(Device::UNORDERED, mixed, 2),
                new(Device::SOFTWARE, mixed, 3),
            ]);
        }
        // A sweep for one test, or a replay, can afford more seeds than the whole matrix.
        let seeds = if variable("TEST_ONLY").is_some() { 10..20 } else { 10..12 };
        for seed in seeds.filter(|_| is_full) {
            all.push(new(Device::VERBS, self.ranks, seed));
            for per_node in (1..=mixed).filter(|_| self.ranks > 1) {
                all.extend(Device::ALL.map(|device| new(device, per_node, seed)));
            }
            let mut by_cpu = new(Device::UNORDERED, mixed, seed + 10);
            by_cpu.settings.atomics = AtomicsChoice::Cpu;
            all.push(by_cpu);
        }
        all
    }

    fn jobs(&self, is_full: bool) -> Vec<Processes> {
        let mut all = vec![Processes::shm(self.ranks)];
        if self.over_ofi {
            let mixed = if self.ranks > 2 { 2 } else { 1 };
            let sizes = if is_full { 1 } else { mixed }..=mixed;
            all.extend(sizes.map(|per_node| Processes::ofi(self.ranks, per_node)));
        }
        all
    }
}

thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });

/// Runs one simulation, with a limit in real time.
#[track_caller]
pub fn simulate(simulation: &Simulation, body: &dyn Fn(Job, Option<Network>)) {
    SEED.set(simulation.seed);
    // Virtual time stands still while a rank spins without giving way, so real time needs a limit too.
    let (_running, ended) = mpsc::channel::<()>();
    let what = format!("{}: {simulation}", thread::current().name().unwrap_or_default());
    thread::spawn(move || {
        if ended.recv_timeout(2 * time_limit()) == Err(mpsc::RecvTimeoutError::Timeout) {
            announce(format_args!("{what}: out of time; does a loop never call `host`?"));
            std::process::exit(101);
        }
    });
    simulation.run(body);
}

/// The seed of the simulation that the calling body runs in, or else 0.
pub fn seed() -> u64 {
    SEED.get()
}

/// Unlike `eprintln!`, this is neither held back nor hidden by the test runner.
fn announce(line: std::fmt::Arguments) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether the environment asks for one real configuration, and so for no simulation.
pub fn is_fabric_given() -> bool {
    variable("FARSIDE_FABRIC").is_some()
}

/// Whether long sweeps are wanted.
pub fn is_full_matrix() -> bool {
    variable("FULL_MATRIX").is_some_and(|it| it == "1")
}

/// How many times slower than usual this machine is said to be.
pub fn slowdown() -> u32 {
    variable("TEST_SLOWDOWN").map_or(1, |it| it.parse().expect("TEST_SLOWDOWN is a whole number"))
}

/// The real time that one job may take.
fn time_limit() -> Duration {
    Duration::from_secs(if is_full_matrix() { 300 } else { 90 }) * slowdown()
}

/// Whether the calling body runs on the simulator.
pub fn is_simulated() -> bool {
    !processes::is_rank()
}

/// How often to repeat something that the simulator would repeat `usual` times. Real races are far
/// rarer than simulated ones, and over shared memory far cheaper to run.
pub fn rounds(job: &Job, usual: usize) -> usize {
    let on_one_node = if is_full_matrix() { 20 } else { 4 };
    let has_network = !matches!(job.settings.fabric, FabricChoice::Auto | FabricChoice::Shm);
    let factor =
        if is_simulated() || has_network || job.node_count() > 1 { 1 } else { on_one_node };
    (usual * factor).div_ceil(slowdown() as usize)
}

/// Keeps the calling thread out of the library until `done`, as an application that computes does.
pub fn compute_until(mut done: impl FnMut() -> bool) {
    // Brief sleeps leave the CPU to ranks that have work, as tests run many to a core.
    let mut backoff = Backoff::brief();
    while !done() {
        backoff.pause();
    }
}

/// Like [`compute_until`], but never sleeps, so as to see the first moment at which `done` holds.
pub fn watch_until(mut done: impl FnMut() -> bool) {
    while !done() {
        host::yield_now();
    }
}

/// Sleeps outside the library.
pub fn sleep(time: Duration) {
    let end = host::now() + time;
    while let Some(left) = end.checked_sub(host::now()) {
        host::sleep_while(&0.into(), 0, left);
    }
}

/// Runs `work` on `count` threads of the calling rank, each with its index, and waits for them.
pub fn threads(count: usize, work: impl Fn(usize) + Sync) {
    let work: &(dyn Fn(usize) + Sync) = &work;
    // SAFETY: this returns or unwinds only when every thread has been joined.
    let work: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(work) };
    let threads = Vec::from_iter((0..count).map(|index| host::spawn("test", move || work(index))));
    let join = |thread: farside_core::Result<host::Thread>| {
        catch_unwind(AssertUnwindSafe(|| thread.expect("a thread starts").join()))
    };
    let outcomes = Vec::from_iter(threads.into_iter().map(join));
    if let Some(panic) = outcomes.into_iter().find_map(Result::err) {
        resume_unwind(panic);
    }
}

/// `len` bytes that differ from place to place and from seed to seed.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    // A block of prime length, repeated, is quick to make even without optimisation.
    let mut block = vec![0; len.min(1021)];
    fastrand::Rng::with_seed(seed as u64).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(1021));
    bytes.truncate(len);
    bytes
}

/// Like `assert_eq!`, but reports only the first difference.
#[track_caller]
pub fn assert_same_bytes(found: &[u8], expected: &[u8], what: impl std::fmt::Display) {
    assert_eq!(found.len(), expected.len(), "{what}: the lengths differ");
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let [found, expected] = [found, expected].map(|it| &it[at..it.len().min(at + 16)]);
        panic!("{what}: from byte {at} on, found {found:02x?} instead of {expected:02x?}");
    }
}

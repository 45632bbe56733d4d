//! Random programs in which one or two ranks die at any step, recovery included.
//!
//! A program runs in *generations*. Each makes a window, updates it in passive epochs, runs collective
//! steps, audits, frees the window and shrinks. `SEEDS` chooses the seeds, as in [`crate::programs`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use farside_collectives::{
    self as collectives, Address, BOOTSTRAP_LEN, Collective, Comm, Engine, Mode, Pattern, Root,
    Source,
};
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_core::settings::AtomicsChoice;
use farside_core::{Error, ErrorClass, Rank, Result, host};
use farside_rma::one_sided::Endpoint;
use farside_rma::{Buffer, FenceHints, Freed, Hints, LockKind, Place, Runtime, Team, Window};
use farside_sim::{self as sim, Device, Simulation};
use fastrand::Rng;

use crate::harness;
use crate::plan::{one_in, pick};
use crate::programs::parse_seeds;

/// The dead leak their descriptors and stacks, so one process runs only so many seeds.
const BATCH: u64 = 50;
const PASSIVE_STEPS: usize = 6;
const COLLECTIVE_STEPS: usize = 4;
/// With the window's creation, two agreements, the freeing and the shrink.
const STEPS: usize = PASSIVE_STEPS + COLLECTIVE_STEPS + 5;

/// Words that ranks add 1 to. Their counts stay below 256, so that a torn write shows no other value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Counter {
    /// A network atomic.
    Integer,
    /// A CAS loop.
    Float,
    /// A locked read-modify-write.
    Array,
    /// A get and a put, under the exclusive lock.
    Guarded,
}

impl Counter {
    const ALL: [Self; 4] = [Self::Integer, Self::Float, Self::Array, Self::Guarded];
    /// The word that active epochs write.
    const MAILBOX: usize = 2;
    const WORDS: usize = 128;

    fn words(self) -> std::ops::Range<usize> {
        [0..1, 1..2, 4..100, 100..Self::WORDS][self as usize].clone()
    }
}

/// What the ranks of one program share behind the library's back.
#[derive(Default)]
struct Ledger {
    /// For each generation, job rank and counter: the updates that were flushed, and those begun.
    counts: BTreeMap<(usize, Rank, Counter), [u64; 2]>,
    /// For each job rank, the results of its agreements and shrinks.
    decisions: BTreeMap<Rank, Vec<String>>,
}

struct Player<'a> {
    ledger: &'a RefCell<Ledger>,
    comm: Comm,
    own: Rank,
    generation: usize,
    step: usize,
    /// The step, counted over all generations, during or after which this rank dies.
    last_step: Option<usize>,
    random: Rng,
}

#[test]
fn survivors_agree_and_keep_every_flushed_update() {
    let given = std::env::var("SEEDS").ok().map(|text| parse_seeds(&text));
    let seeds = given.unwrap_or(0..if harness::is_full_matrix() { 20_000 } else { 400 });
    if seeds.end - seeds.start <= BATCH {
        return seeds.for_each(run);
    }
    for first in seeds.clone().step_by(BATCH as usize) {
        let batch = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env("SEEDS", format!("{first}..{}", seeds.end.min(first + BATCH)))
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&[batch.stdout, batch.stderr].concat()).into_owned();
        assert!(batch.status.success() && report.contains("1 passed"), "{report}");
    }
}

#[test]
fn rust_programs_shrink_and_keep_their_windows() {
    for seed in 0..12 {
        let mut simulation = Simulation::new(Device::ALL[seed as usize % 3], 3, seed);
        simulation.settings.survive = true;
        let results =
            simulation.run(|job, network| farside::run_on(job, network, outlive_rank_2).unwrap());
        assert_eq!(results, [[7, 2], [0, 0]], "{simulation}");
    }
}

fn outlive_rank_2(world: &farside::Communicator) -> Result<Vec<u64>> {
    let mut window = farside::Window::from_vec(world, vec![0_u64; 2])?;
    if world.rank() == 2 {
        let epoch = window.lock(0)?;
        epoch.put(&[7], (0, 0)).and_then(|()| epoch.flush(0))?;
        (0..2).try_for_each(|rank| world.send(&[0_u8], rank, 0))?;
        sim::die_after(Duration::from_millis(1));
        harness::sleep(Duration::MAX / 2);
    }
    world.receive(&mut [0_u8], 2, 0)?;
    let class = |outcome: Result<()>| outcome.unwrap_err().class();
    assert_eq!(class(window.lock(0).map(drop)), ErrorClass::ProcFailed);
    assert_eq!(class(window.lock(2).map(drop)), ErrorClass::ProcFailed);
    window.lock_shared(0)?.accumulate(&[1], (0, 1), farside::Op::Sum)?;
    assert_eq!(class(window.fence().map(drop)), ErrorClass::ProcFailed);
    assert_eq!(class(world.agree(true).map(drop)), ErrorClass::ProcFailed);
    assert!(
        window.failed() == [2] && world.acknowledge() == [2] && !world.agree(world.rank() == 0)?
    );
    world.revoke().and_then(|()| window.revoke())?;
    assert!(class(world.barrier()) == ErrorClass::Revoked && world.is_revoked());
    let survivors = world.shrink()?;
    assert_eq!(farside::Window::<u8>::allocate(&survivors, 1)?.ranks(), 2);
    window.into_vec()
}

/// A survivor clears a dead neighbour's words in its targets' control blocks, but not in those that have
/// been released and hold something else by now.
#[test]
fn a_death_leaves_the_memory_of_a_freed_window_alone() {
    let mut simulation = Simulation::new(Device::SOFTWARE, 3, 0);
    (simulation.ranks_per_node, simulation.settings.survive) = (3, true);
    harness::simulate(&simulation, &|job, network| {
        let (rank, launcher) = (job.rank, job.launcher.clone());
        let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
        let (engine, endpoint) = (Engine::new(runtime.clone()).unwrap(), runtime.endpoint());
        let stop_detecting = detect_deaths(endpoint);
        let window = Window::allocate(&engine.world(), 8, 8, Hints::default()).unwrap();
        window.lock(0, LockKind::Shared).and_then(|()| window.unlock(0)).unwrap();
        assert_eq!(window.free().unwrap(), Freed::Wholly);

        let lingering = (rank == 1).then_some(window);
        let sizes = (1..=128).map(|lines| 64 * lines);
        let blocks = Vec::from_iter(sizes.map(|size| endpoint.allocate(size).unwrap()));
        // SAFETY: the blocks are this rank's alone.
        blocks.iter().for_each(|it| unsafe { it.start().write_bytes(0xff, it.size()) });
        launcher.fence().unwrap();
        if rank == 2 {
            sim::die_after(Duration::ZERO);
        }
        harness::sleep(Duration::from_millis(5));

        assert!(endpoint.has_failed(2));
        for block in &blocks {
            // SAFETY: as above.
            let bytes = unsafe { std::slice::from_raw_parts(block.start(), block.size()) };
            assert!(bytes.iter().all(|&it| it == 0xff), "rank {rank}'s memory has changed");
        }
        drop((lingering, blocks));
        engine.finish().unwrap();
        stop_detecting();
        runtime.finish().unwrap();
    });
}

fn run(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let devices = [Device::VERBS, Device::CARD, Device::UNORDERED, Device::SOFTWARE];
    let ranks = random.usize(3..=6);
    let mut simulation = Simulation::new(pick(random, &devices), ranks, seed);
    simulation.ranks_per_node = pick(random, &[1, 1, 2, 3, ranks]);
    simulation.settings.survive = true;
    if one_in(random, 4) {
        simulation.settings.atomics = AtomicsChoice::Cpu;
    }
    let first = random.usize(..STEPS);
    let mut last_steps = vec![None; ranks];
    last_steps[0] = Some(first);
    last_steps[1] = random.bool().then(|| random.usize(first..2 * STEPS));
    random.shuffle(&mut last_steps);
    let victim = last_steps.iter().position(|&it| it == Some(first)).unwrap();

    let ledger = RefCell::new(Ledger::default());

    harness::simulate(&simulation, &|job, network| {
        let own = job.rank;
        let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
        let engine = Engine::new(runtime.clone()).unwrap();
        let stop_detecting = detect_deaths(runtime.endpoint());
        let random = Rng::with_seed(seed ^ (1 + own as u64) << 32);
        let (comm, last_step) = (engine.world(), last_steps[own]);
        let mut player =
            Player { ledger: &ledger, comm, own, generation: 0, step: 0, last_step, random };
        let mut lingering = Vec::new();
        while !player.play_generation(seed, &mut lingering)
            || player.generation < 2
            || player.comm.group().contains(victim)
        {}
        lingering.iter().for_each(|window: &Window| window.await_release().unwrap());
        drop((lingering, player));
        engine.finish().unwrap();
        stop_detecting();
        runtime.finish().unwrap();
    });

    let (decisions, survivors) =
        (ledger.into_inner().decisions, (0..ranks).filter(|&it| last_steps[it].is_none()));
    let all = Vec::from_iter(survivors.map(|rank| &decisions[&rank]));
    assert!(all.iter().all(|it| it == &all[0]), "{simulation}: {all:#?}");
}

/// Stands in for the thread that watches a real rank's neighbours and the next living rank. Returns
/// what stops it.
fn detect_deaths(endpoint: &Arc<Endpoint>) -> impl FnOnce() + use<> {
    let (endpoint, is_over) = (endpoint.clone(), Arc::new(AtomicBool::new(false)));
    let stop = is_over.clone();
    let watch = move || {
        let job = endpoint.job();
        while !is_over.load(Relaxed) {
            let next = (1..job.size)
                .map(|it| (job.rank + it) % job.size)
                .find(|&it| !endpoint.has_ended(it));
            let watched = job.neighbours().iter().chain(next);
            watched.filter(|&it| sim::is_dead(it)).for_each(|it| endpoint.declare_dead(it));
            harness::sleep(Duration::from_micros(200));
        }
    };
    let thread = host::spawn("detector", watch).unwrap();
    move || {
        stop.store(true, Relaxed);
        thread.join();
    }
}

impl Player<'_> {
    /// Says whether nothing has disturbed it.
    fn play_generation(&mut self, seed: u64, lingering: &mut Vec<Window>) -> bool {
        let common = &mut Rng::with_seed(seed << 8 | self.generation as u64);
        let memory = vec![0_u64; Counter::WORDS].leak();
        let is_allocated = common.bool();
        self.next_step();
        let window =
            self.create(is_allocated, memory).inspect_err(|why| self.expect_loss(why)).ok();
        if window.is_none() {
            self.comm.revoke();
        }
        self.next_step();
        if self.agree(window.is_some().into()) == 1 {
            self.use_window(window.as_ref().unwrap(), common);
        } else {
            window.iter().for_each(Window::revoke);
        }
        // A rank that has no window cannot retire it, but is taken to have.
        self.next_step();
        lingering.extend(window.filter(|it| it.free().unwrap() == Freed::HereOnly));
        self.next_step();
        let shrunk = self.comm.shrink().unwrap();
        self.decide(format!("{:?}", Vec::from_iter(shrunk.group().iter())));
        let is_undisturbed = shrunk.size() == self.comm.size();
        (self.comm, self.generation) = (shrunk, self.generation + 1);
        is_undisturbed
    }

    fn create(&self, is_allocated: bool, memory: &'static mut [u64]) -> Result<Window> {
        let (bytes, hints) = (size_of_val(memory), Hints::default());
        // SAFETY: the memory lives for ever, and no rank touches the window before the next agreement.
        unsafe {
            let window = match is_allocated {
                true => Window::allocate(&self.comm, bytes, 8, hints)?,
                false => Window::create(&self.comm, memory.as_mut_ptr().cast(), bytes, 8, hints)?,
            };
            window.local().base.write_bytes(0, bytes);
            Ok(window)
        }
    }

    fn use_window(&mut self, window: &Window, common: &mut Rng) {
        for _ in 0..PASSIVE_STEPS {
            self.next_step();
            self.update(window);
        }
        self.next_step();
        self.agree(0);
        self.audit(window);
        for _ in 0..COLLECTIVE_STEPS {
            self.next_step();
            if let Err(why) = self.collective_step(window, common) {
                self.expect_loss(&why);
                self.comm.revoke();
                return window.revoke();
            }
        }
    }

    /// It may fail only for a dead target, or once at a lock that the dead have held.
    fn update(&mut self, window: &Window) {
        let rank = if self.random.bool() { 0 } else { self.random.usize(..self.comm.size()) };
        let (counter, peer) =
            (pick(&mut self.random, &Counter::ALL), self.comm.group().job_rank(rank));
        let kind = if counter == Counter::Guarded { LockKind::Exclusive } else { LockKind::Shared };
        let count = |which: usize| {
            self.ledger.borrow_mut().counts.entry((self.generation, peer, counter)).or_default()
                [which] += 1;
        };
        let lock = || window.lock(rank, kind);
        let relock =
            |why: Error| if why.to_string().contains("half written") { lock() } else { Err(why) };
        let updated = lock().or_else(relock).or_else(relock).and_then(|()| {
            count(1);
            let added = add_one(window, rank, counter).inspect(|()| count(0));
            added.and(window.unlock(rank))
        });
        if let Err(why) = updated {
            assert!(
                why.class() == ErrorClass::ProcFailed && sim::is_dead(peer),
                "{counter:?} at {peer}: {why}"
            );
        }
    }

    fn audit(&self, window: &Window) {
        window.sync();
        for counter in Counter::ALL {
            let key = (self.generation, self.own, counter);
            let [flushed, begun] =
                self.ledger.borrow().counts.get(&key).copied().unwrap_or_default();
            for index in counter.words() {
                // SAFETY: it is this rank's memory.
                let word = unsafe { window.local().base.cast::<u64>().add(index).read() };
                let value =
                    if counter == Counter::Float { f64::from_bits(word) as u64 } else { word };
                assert!(
                    (flushed..=begun).contains(&value),
                    "{key:?}: {value}, not {flushed} to {begun}"
                );
            }
        }
    }

    /// Checks the result, if there is one.
    fn collective_step(&self, window: &Window, common: &mut Rng) -> Result<()> {
        let (comm, rank, size) = (&self.comm, self.comm.rank(), self.comm.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        let (len, stamp) = (pick(common, &[1, 200, 6000]), common.u64(..1 << 40));
        let (mut ours, mut theirs) = (vec![stamp + rank as u64; len], vec![0; len]);
        let [out, into] = [&mut ours, &mut theirs].map(|it| collectives::Buffer::words(it));
        let datatype = Datatype::of(Element::U64);
        let mailbox =
            Place { rank: next, displacement: Counter::MAILBOX as isize, count: 1, datatype };
        let word = Buffer { base: Box::leak(Box::new(stamp)) as *mut u64 as _, count: 1, datatype };
        // SAFETY: the vectors are used only during the calls, and the word lives for ever.
        unsafe {
            let received = || window.local().base.cast::<u64>().add(Counter::MAILBOX).read();
            match common.usize(..6) {
                0 => {
                    let mut bits = [1 << rank];
                    comm.combine(&mut bits)?;
                    assert_eq!(bits, [(1 << size) - 1]);
                }
                1 => {
                    comm.run(&Collective::Broadcast { buffer: out, root: Root::Rank(0) })?;
                    assert_eq!(ours, vec![stamp; len]);
                }
                choice @ (2 | 3) => {
                    let source = if choice == 2 { Source::Rank(previous) } else { Source::Any };
                    let tag = (stamp >> 20) as _;
                    let receive = comm.start_receive(into, Pattern { source, tag: Some(tag) })?;
                    let sent = comm.send(out, Address { rank: Some(next), tag }, Mode::Standard);
                    sent.as_ref().inspect_err(|_| comm.revoke()).ok();
                    receive.wait().checked().and(sent)?;
                    assert_eq!(theirs, vec![stamp + previous as u64; len]);
                }
                4 => {
                    window.fence(FenceHints::default())?;
                    window.put(word, mailbox)?;
                    window.fence(FenceHints { no_succeed: true })?;
                    assert_eq!(received(), stamp);
                }
                _ => {
                    window.post(&window.group().incl(&[previous])?)?;
                    window.start(&window.group().incl(&[next])?)?;
                    window.put(word, mailbox)?;
                    window.complete().and_then(|()| window.wait())?;
                    assert_eq!(received(), stamp);
                }
            }
        }
        Ok(())
    }

    fn agree(&self, flag: u32) -> u32 {
        let (flag, outcome) = self.comm.agree(flag);
        self.decide(format!(
            "{flag} {:?}",
            outcome.inspect_err(|why| self.expect_loss(why)).is_ok()
        ));
        flag
    }

    fn decide(&self, decision: String) {
        self.ledger.borrow_mut().decisions.entry(self.own).or_default().push(decision);
    }

    fn expect_loss(&self, why: &Error) {
        let is_explained = self.comm.group().iter().any(sim::is_dead);
        assert!(why.class().is_recoverable() && is_explained, "{:?}: {why}", why.class());
    }

    fn next_step(&mut self) {
        // A generation may skip steps, so each begins its own count.
        self.step = self.step.max(self.generation * STEPS) + 1;

        if self.last_step.take_if(|last| *last < self.step).is_some() {
            let most = pick(&mut self.random, &[3_000, 30_000, 150_000]);
            sim::die_after(Duration::from_nanos(self.random.u64(..most)));
        }
    }
}

/// Completes the update at the target.
fn add_one(window: &Window, rank: Rank, counter: Counter) -> Result<()> {
    let (element, one) = match counter {
        Counter::Float => (Element::F64, 1_f64.to_bits()),
        _ => (Element::U64, 1),
    };
    let (count, datatype) = (counter.words().len(), Datatype::of(element));
    // A call that fails may leave them in use until the unlock.
    let words = vec![one; count].leak();
    let origin = Buffer { base: words.as_mut_ptr().cast(), count, datatype };
    let place = Place { rank, displacement: counter.words().start as isize, count, datatype };
    // SAFETY: the words live for ever, and are touched only after a flush.
    unsafe {
        if counter == Counter::Guarded {
            window.get(origin, place).and_then(|()| window.flush(rank))?;
            (0..count).for_each(|at| *origin.base.cast::<u64>().add(at) += 1);
            window.put(origin, place)?;
        } else {
            window.accumulate(origin, place, Op::Sum)?;
        }
    }
    window.flush(rank)
}

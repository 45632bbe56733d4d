//! Random RMA programs, each from one seed. `.ci/mutants` plants faults that they must find.
//!
//! `SEEDS=7` runs one seed and prints its plan, and `SEEDS=0..100000` runs a range.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::time::Duration;

use farside_core::datatype::Element;
use farside_core::reduce::Op;
use farside_core::{ErrorClass, Group, Result, host};
use farside_rma::{Hints, Runtime, Team, Window};
use farside_rma::{Job, Network};
use farside_sim::{self as sim, Counts};
use fastrand::Rng;

use crate::harness;
use crate::ledger::Tally;
use crate::origin::{Origin, Taste};
use crate::plan::{Cut, Flavour, Plan, SIGNAL, Style, one_in};
use crate::stage::{Cast, Stage};

const PAGE: usize = 4096;
/// More small updates than it takes to open a gate in shared memory.
const GATE_OPENERS: usize = 520;

#[test]
fn random_programs_match_a_sequential_model() {
    let given = std::env::var("SEEDS").ok().map(|text| parse_seeds(&text));
    let seeds = given.unwrap_or(0..2000);
    let mut total = Tally::new();
    for seed in seeds.clone() {
        if seeds.end - seeds.start == 1 {
            println!("{:#?}", Plan::new(seed));
        }
        run(seed).0.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
    }
    println!("seeds {seeds:?}: {total:#?}");
    if seeds.end - seeds.start >= 500 {
        let kinds = |prefix| total.keys().filter(|what| what.starts_with(prefix)).count();
        let reached = ["route", "window", "round", "fault"].map(kinds);
        assert_eq!(reached, [6, 4, Style::ALL.len(), 2], "the programs have lost their variety");
    }
}

#[test]
fn a_program_replays_exactly_from_its_seed() {
    for seed in 0..20 {
        assert_eq!(run(seed), run(seed), "seed {seed}");
    }
}

pub fn parse_seeds(text: &str) -> Range<u64> {
    let number = |text: &str| text.parse().expect("SEEDS is a number, or a range such as 0..100");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(text)..number(text) + 1,
    }
}

/// Runs and checks one program. Returns what it did, and when and at what cost each rank ended.
fn run(seed: u64) -> (Tally, Vec<(Duration, Counts)>) {
    let stage = Stage::new(Plan::new(seed));
    let ends = std::cell::RefCell::new(Vec::new());
    stage.ledger().count(format!("window: {:?}", stage.plan.flavour));
    harness::simulate(&stage.plan.simulation, &|job, network| {
        let rank = job.rank;
        run_rank(&stage, job, network);
        ends.borrow_mut().push((host::now(), sim::counts(rank)));
    });
    let tally = std::mem::take(&mut stage.ledger().tally);
    (tally, ends.into_inner())
}

fn run_rank(stage: &Stage, job: Job, network: Option<Network>) {
    let (plan, rank, launcher) = (&stage.plan, job.rank, job.launcher.clone());
    let runtime = Runtime::start_with(job, network, 0).unwrap();
    // After a panic this stays, since dropping it waits.
    let cast = ManuallyDrop::new(Cast { stage, runtime, group: Group::world(plan.ranks()) });

    let room = plan.memories[rank].skew + plan.memories[rank].size;
    let mut heap = Vec::<u8>::with_capacity(room + PAGE);
    let block = plan.is_mappable.then(|| cast.runtime.endpoint().allocate(room.max(PAGE)).unwrap());
    let in_heap = heap.as_mut_ptr().map_addr(|address| address.next_multiple_of(PAGE));
    let page = block.as_ref().map_or(in_heap, |block| block.start());
    let brought = page.wrapping_add(plan.memories[rank].skew);

    if let Some(short) = plan.short_of_memory {
        sim::limit_registered_bytes(rank, if rank == short { 0 } else { usize::MAX });
        let refusal = create(&cast, brought).err().expect("no rank gets a window");
        assert_eq!(refusal.class(), ErrorClass::NoMem, "{refusal}");
        sim::limit_registered_bytes(rank, usize::MAX);
        stage
            .meet(&cast.runtime, || stage.ledger().count("fault: registration refused".into()))
            .unwrap();
    }
    let window = create(&cast, brought).unwrap();
    let base = if plan.flavour == Flavour::Dynamic { brought } else { window.local().base };
    // SAFETY: the memory is that long, and outlives the last audit.
    unsafe { stage.install(rank, base) };
    if let Some(Cut { origin, peer, after }) = plan.cut.filter(|cut| cut.origin == rank) {
        sim::cut_after(origin, peer, after);
    }

    let played = play(stage, &window);
    let has_audited_all = played.is_ok();
    if let Err(error) = played.and_then(|()| window.free()) {
        let is_explained = error.class() == ErrorClass::ProcAborted && plan.cut.is_some();
        assert!(is_explained, "{:?}: {error}", error.class());
        if !stage.has_failed() {
            assert!(error.to_string().contains("the connection to rank"), "{error}");
            stage.ledger().count("fault: connection lost".into());
        }
        // The rank leaves the job, which to the others is more lost connections.
        stage.fail();
        (0..plan.ranks()).for_each(|peer| sim::cut_after(rank, peer, 0));
    }
    // Without faults the window goes at once, so that any straggler finds its key stale.
    let window = plan.cut.map(|_| window);
    launcher.fence().unwrap();
    if rank == 0 && !has_audited_all {
        stage.audit();
    }
    if plan.cut.is_none() {
        cast.runtime.finish().unwrap();
    } else {
        // Finishing may report the loss once more, and a real job would then be aborted.
        cast.runtime.endpoint().stop_agents();
        launcher.fence().unwrap();
    }
    if let Some(window) = window {
        // SAFETY: every rank has retired, or else has no connection left.
        unsafe { window.release_on_drop() };
    }
    drop(ManuallyDrop::into_inner(cast));
}

fn create(cast: &Cast, brought: *mut u8) -> Result<Window> {
    let plan = &cast.stage.plan;
    let (size, unit) = (plan.memories[cast.rank()].size, plan.memories[cast.rank()].unit);
    let hints = Hints { unordered_accumulates: plan.unordered_accumulates, ..Hints::default() };
    match plan.flavour {
        Flavour::Allocated => Window::allocate(cast, size, unit, hints),
        Flavour::Shared => Window::allocate_shared(cast, size, unit, hints),
        // SAFETY: the caller keeps the memory until every rank has finished.
        Flavour::Created => unsafe { Window::create(cast, brought, size, unit, hints) },
        Flavour::Dynamic => Window::create_dynamic(cast, hints),
    }
}

fn play(stage: &Stage, window: &Window) -> Result<()> {
    let (plan, rank) = (&stage.plan, window.rank());
    let (base, mut regions) = (stage.base(rank), Vec::<Range<usize>>::new());
    for &(style, seed) in &plan.rounds {
        let common = &mut Rng::with_seed(seed);
        let taste = Taste::new(common, plan.ranks());
        let mut origin = Origin::new(stage, window, seed ^ (1 + rank as u64) << 32, taste);
        if plan.flavour == Flavour::Dynamic && (regions.is_empty() || origin.random.bool()) {
            // The same addresses come back under new keys, while origins remember the old ones.
            regions.iter().try_for_each(|region| window.detach(base.wrapping_add(region.start)))?;
            regions = plan.memories[rank].regions(&mut origin.random);
            for region in &regions {
                // SAFETY: the caller keeps the memory until every rank has finished.
                unsafe { window.attach(base.wrapping_add(region.start), region.len()) }?;
            }
        }
        if plan.simulation.ranks_per_node == plan.ranks() && one_in(&mut origin.random, 4) {
            open_gate(&origin)?;
        }
        stage.meet(window.runtime(), || stage.ledger().count(format!("round: {style:?}")))?;
        origin.play(style, common)?;
        stage.meet(window.runtime(), || stage.audit())?;
    }
    Ok(())
}

/// Reads this rank's signal word until small updates of its stripe no longer take the lock.
fn open_gate(origin: &Origin) -> Result<()> {
    let (window, rank, mut word) = (origin.window, origin.rank(), 0_u64);
    let (at, _) = origin.locate(rank, origin.stage.field(rank, SIGNAL).offset);
    let (none, result) = (std::ptr::null(), (&raw mut word).cast());
    window.lock_all(true)?;
    for _ in 0..GATE_OPENERS {
        // SAFETY: on one node, a call on the caller's own memory is complete when it returns.
        unsafe { window.fetch_and_op(none, result, Element::U64, rank, at, Op::NoOp) }?;
    }
    window.unlock_all()
}

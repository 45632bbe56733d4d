//! What a job costs its most burdened rank, as the job grows.
//!
//! `RANKS=64,4096` chooses the sizes, and `--nocapture` shows the figures.

use std::cell::RefCell;

use farside_collectives::{Address, Pattern, Source};
use farside_collectives::{BOOTSTRAP_LEN, Buffer, Collective, Comm, Engine, Operator, Reduction};
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_rma::{FenceHints, Hints, Place, Runtime, Window};
use farside_rma::{Job, Network};
use farside_sim::{self as sim, Device, Simulation};

use crate::{harness, heap};

const PHASES: [&str; 5] = ["start-up", "window creation", "fence", "barrier", "allreduce"];
/// The first four are totals so far, and the last three are the phase's own.
const MEASURES: [&str; 7] =
    ["heap", "peak heap", "registered", "connections", "look-ups", "messages", "bytes sent"];
const TOTALS: usize = 4;

type Costs = [[u64; MEASURES.len()]; PHASES.len()];

#[test]
fn with_a_rank_to_a_node_costs_grow_with_the_logarithm_of_the_job() {
    check_growth(Device::VERBS, 1);
}

#[test]
fn with_many_ranks_to_a_node_costs_grow_with_the_logarithm_of_the_job() {
    check_growth(Device::VERBS, 8);
}

#[test]
fn over_a_software_provider_costs_grow_with_the_logarithm_of_the_job() {
    check_growth(Device::SOFTWARE, 8);
}

/// Every rank meets only a sample, since all pairs of 4,096 ranks would not fit one process. The
/// sample bears what all ranks would in an all-to-all.
#[test]
fn ranks_that_talk_to_all_others_register_a_fixed_amount() {
    const SAMPLE: usize = 2;
    const MOST_REGISTERED: usize = 6 << 20;
    let (ranks, ranks_per_node) = if harness::is_full_matrix() { (4096, 128) } else { (128, 8) };
    let simulation = Simulation { ranks_per_node, ..Simulation::new(Device::CARD, ranks, 0) };
    allow_a_descriptor_for_each_rank();
    harness::simulate(&simulation, &|job, network| {
        let (rank, is_sampled) = (job.rank, |rank: usize| rank.is_multiple_of(ranks / SAMPLE));
        let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
        let engine = Engine::new(runtime.clone()).unwrap();
        let world = engine.world();
        // Each pair meets at once, in one order for all, and for long enough to earn a ring.
        for other in (0..ranks).filter(|&it| it != rank && (is_sampled(rank) || is_sampled(it))) {
            for round in 0..20 {
                let (mut sent, mut received) = ([(rank + round) as u64], [0]);
                let (to, source) = (Address { rank: Some(other), tag: 0 }, Source::Rank(other));
                let (send, room) = (Some(Buffer::words(&mut sent)), Buffer::words(&mut received));
                // SAFETY: both words outlive the call.
                unsafe { world.send_receive(send, to, room, Pattern { source, tag: None }) }
                    .unwrap();
                assert_eq!(received, [(other + round) as u64]);
            }
        }
        let registered = sim::registered_bytes(rank);
        if is_sampled(rank) {
            println!("{simulation}: rank {rank} has registered {} KiB", registered >> 10);
        }
        assert!(registered <= MOST_REGISTERED, "rank {rank} has registered {registered} bytes");
        world.barrier().and_then(|()| engine.finish()).and_then(|()| runtime.finish()).unwrap();
    });
}

#[test]
fn a_warm_barrier_costs_one_message_a_round() {
    const BARRIERS: u64 = 40;
    const ROUNDS: u64 = 4;
    harness::simulate(&Simulation::new(Device::CARD, 1 << ROUNDS, 0), &|job, network| {
        let rank = job.rank;
        let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
        let engine = Engine::new(runtime.clone()).unwrap();
        let [warm, after] = [(); 2].map(|()| {
            (0..BARRIERS).for_each(|_| engine.world().barrier().unwrap());
            messages(sim::counts(rank))
        });
        // Every eighth is acknowledged.
        let (sent, least) = (after - warm, BARRIERS * ROUNDS);
        assert!((least..least + least / 6).contains(&sent), "{sent} messages, not {least}");
        engine.finish().and_then(|()| runtime.finish()).unwrap();
    });
}

fn messages(counts: sim::Counts) -> u64 {
    counts.puts + counts.gets + counts.atomics + counts.requests
}

fn check_growth(device: Device, ranks_per_node: usize) {
    let usual = if harness::is_full_matrix() { "64,256,1024" } else { "64,256" };
    let sizes = std::env::var("RANKS").unwrap_or(usual.into());
    let sizes = sizes.split(',').map(|size| size.parse().expect("RANKS is a list of numbers"));
    allow_a_descriptor_for_each_rank();
    let mut smallest = None;
    for ranks in sizes {
        let simulation = Simulation { ranks_per_node, ..Simulation::new(device, ranks, 0) };
        let costs = measure(&simulation);
        println!("{simulation}: {MEASURES:?}");
        PHASES.iter().zip(costs).for_each(|(phase, costs)| println!("  {phase:16}{costs:7?}"));

        let steps = u64::from((ranks / ranks_per_node).ilog2());
        let (first_ranks, first_steps, first) = *smallest.get_or_insert((ranks, steps, costs));
        for (phase, (costs, first)) in PHASES.iter().zip(costs.into_iter().zip(first)) {
            for (measure, (cost, first)) in MEASURES.iter().zip(costs.into_iter().zip(first)) {
                // The half allows for chance, and for a logarithm less a constant. A cost that
                // follows the job is four times as large at the next size.
                assert!(
                    2 * cost * first_steps <= 3 * first * steps,
                    "{simulation}: {phase}: {measure} grew from {first} to {cost}"
                );
            }
        }
        // A table of all ranks could hide behind a logarithm, but start-up has none. Its heap does
        // include any node that a rank adds to the simulated launcher's store.
        let (heap, first, added) = (costs[0][1], first[0][1], (ranks - first_ranks) as u64);
        assert!(heap <= first + 2 * added, "{simulation}: start-up took {heap} bytes, not {first}");
    }
}

/// The most that any rank has spent.
fn measure(simulation: &Simulation) -> Costs {
    let most = RefCell::new(Costs::default());
    heap::watch(simulation.ranks, || {
        harness::simulate(simulation, &|job, network| {
            let (rank, launcher) = (job.rank, job.launcher.clone());
            let (mut phase, mut before) = (0, [0; MEASURES.len()]);
            run_phases(job, network, || {
                // The launcher's fence costs a rank nothing that is counted.
                launcher.fence().unwrap();
                let now = spent(rank);
                for (index, most) in most.borrow_mut()[phase].iter_mut().enumerate() {
                    *most =
                        (*most).max(now[index] - if index < TOTALS { 0 } else { before[index] });
                }
                (phase, before) = (phase + 1, now);
                launcher.fence().unwrap();
            });
        });
    });
    most.into_inner()
}

fn spent(rank: usize) -> [u64; MEASURES.len()] {
    let (heap, counts) = (heap::account(rank), sim::counts(rank));
    [
        heap.live as u64,
        heap.peak as u64,
        sim::registered_bytes(rank) as u64,
        counts.connections,
        sim::lookups(rank),
        messages(counts),
        counts.bytes,
    ]
}

fn run_phases(job: Job, network: Option<Network>, mut end_phase: impl FnMut()) {
    let (rank, ranks) = (job.rank, job.size);
    let runtime = Runtime::start_with(job, network, BOOTSTRAP_LEN).unwrap();
    let engine = Engine::new(runtime.clone()).unwrap();
    let world = engine.world();
    end_phase();

    let window = Window::allocate(&world, 16, 8, Hints::default()).unwrap();
    end_phase();

    let neighbours = [(rank + 1) % ranks, (rank + ranks - 1) % ranks];
    let (mut name, datatype) = (rank, Datatype::of(Element::U64));
    window.fence(FenceHints::default()).unwrap();
    for (displacement, rank) in (0..).zip(neighbours) {
        let origin = farside_rma::Buffer { base: (&raw mut name).cast(), count: 1, datatype };
        // SAFETY: the name outlives the next fence.
        unsafe { window.put(origin, Place { rank, displacement, count: 1, datatype }) }.unwrap();
    }
    window.fence(FenceHints { no_succeed: true }).unwrap();
    // SAFETY: the window holds two words, and no epoch is open.
    let [before, after] = unsafe { window.local().base.cast::<[usize; 2]>().read() };
    assert_eq!([after, before], neighbours);
    end_phase();

    world.barrier().unwrap();
    end_phase();

    assert_eq!(sum(&world, rank), ranks * (ranks - 1) / 2);
    end_phase();

    window.free().unwrap();
    drop(window);
    engine.finish().unwrap();
    runtime.finish().unwrap();
}

fn sum(world: &Comm, mut value: usize) -> usize {
    let (base, datatype) = ((&raw mut value).cast(), Datatype::of(Element::U64));
    let (receive, operator) = (Buffer { base, count: 1, datatype }, &Operator::Predefined(Op::Sum));
    // SAFETY: the value outlives the call.
    unsafe { world.run(&Collective::Allreduce(Reduction { send: None, receive, operator })) }
        .unwrap();
    value
}

fn allow_a_descriptor_for_each_rank() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
}

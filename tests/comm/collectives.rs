use std::cell::Cell;
use std::time::Duration;

use farside_collectives::{
    ALGORITHMS, Blocks, Buffer, Collective, Comm, Edge, Operator, Reduction, Root,
};
use farside_core::datatype::{Datatype, Element};
use farside_core::reduce::Op;
use farside_core::{ErrorClass, Settings, host};
use farside_model::Model;
use farside_sim::{Device, Simulation};

use crate::harness::{self, pattern, ranks};
use crate::reference::Trial;
use crate::rig::{Cells, data, displaced, is_full_matrix, room, world, world_with};

/// Between them, these force every algorithm.
pub const PROFILES: std::ops::Range<usize> = 0..3;

pub fn force(profile: usize) -> impl Fn(&mut Settings) {
    assert!(ALGORITHMS.iter().all(|(_, words)| words.len() <= PROFILES.len()));
    let entry =
        |(name, words): &(&str, &[&str])| format!("{name}={}", words[profile % words.len()]);
    let text = Vec::from_iter(ALGORITHMS.iter().map(entry)).join(",");
    move |settings| settings.algorithms = Some(text.clone())
}

/// Every collective at each of these counts, with a root that moves on each time.
fn sample(comm: &Comm, counts: &[usize]) {
    let (model, calls) = (&Model::of(Element::U32), &Cell::new(0));
    for (turn, &count) in counts.iter().enumerate() {
        let trial = Trial { comm, model, count, in_place: turn % 2 == 1, calls };
        trial.all_with_root((comm.size() - 1) * turn / (counts.len() - 1));
        trial.all_without_root();
    }
}

/// Runs `body` at every size up to 17 in the full matrix, and else at the `usual` sizes.
fn for_each_size_and_profile(usual: &[usize], body: impl Fn(usize, usize)) {
    let sizes = if is_full_matrix() { (1..=17).collect() } else { usual.to_vec() };
    sizes.into_iter().for_each(|size| PROFILES.for_each(|profile| body(size, profile)));
}

fn reordering(size: usize, profile: usize) -> Simulation {
    Simulation {
        ranks_per_node: [1, 2, 3][(size + profile) % 3],
        time_limit: Duration::from_secs(600),
        ..Simulation::new(Device::UNORDERED, size, (size * 10 + profile) as u64)
    }
}

#[test]
fn every_algorithm_matches_the_serial_reference_on_a_reordering_network() {
    for_each_size_and_profile(&[1, 2, 3, 7], |size, profile| {
        let body = world_with(force(profile), |comm| sample(comm, &[0, size - 1, size + 3]));
        reordering(size, profile).run(body);
    });
}

#[test]
fn every_algorithm_matches_the_serial_reference_on_real_processes() {
    for_each_size_and_profile(&[7], |size, profile| {
        let matrix = ranks(size).only_real();
        let matrix = if is_full_matrix() && size == 7 { matrix.also_over_ofi() } else { matrix };
        matrix.run(world_with(force(profile), |comm| sample(comm, &[0, size - 1, size + 3])));
    });
}

/// These are the algorithms in which a count is divided among the ranks.
#[test]
fn what_is_cut_into_shares_is_right_at_every_count() {
    for_each_size_and_profile(&[4], |size, profile| {
        let simulation = Simulation { ranks_per_node: size, ..reordering(size, profile) };
        simulation.run(world_with(force(profile), |comm| {
            let (model, calls) = (&Model::of(Element::U32), &Cell::new(0));
            for count in (0..=3 * size).filter(|_| profile != 0) {
                let trial = Trial { comm, model, count, in_place: count % 2 == 1, calls };
                trial.sum_to_all();
                (0..size).filter(|_| profile == 1).for_each(|root| trial.broadcast_and_sum(root));
            }
        }));
    });
}

#[test]
#[ignore = "too slow without optimisation: `.ci/run --full` runs it"]
fn every_algorithm_is_right_at_every_size_root_and_count() {
    let exhaust = |comm: &Comm| {
        let (model, calls) = (&Model::of(Element::U32), &Cell::new(0));
        for count in 0..=3 * comm.size() {
            let trial = |turn: usize| Trial { comm, model, count, in_place: turn % 2 == 1, calls };
            (0..comm.size()).for_each(|root| trial(root + count).all_with_root(root));
            (0..2).for_each(|turn| trial(turn).all_without_root());
        }
    };
    for (size, profile) in (1..=17).flat_map(|size| PROFILES.map(move |profile| (size, profile))) {
        if harness::is_simulated() {
            reordering(size, profile).run(world_with(force(profile), exhaust));
        }
        let matrix = ranks(size).only_real().also_over_ofi();
        matrix.run(world_with(force(profile), exhaust));
    }
}

#[test]
fn the_default_choices_are_right_on_many_ranks_and_for_long_data() {
    let trials = |count: usize| {
        world(move |comm| {
            let (model, calls) = (&Model::of(Element::U32), &Cell::new(0));
            let trial = Trial { comm, model, count, in_place: count % 2 == 1, calls };
            trial.all_with_root(comm.size() / 2);
            trial.all_without_root();
        })
    };
    let on_one_node =
        |size| Simulation { ranks_per_node: size, ..Simulation::new(Device::VERBS, size, 1) };
    on_one_node(14).run(trials(3));
    on_one_node(5).run(trials(if is_full_matrix() { 90_001 } else { 21_001 }));
}

#[test]
fn a_true_lower_bound_is_honoured_by_every_collective() {
    for profile in PROFILES.take(if is_full_matrix() { 3 } else { 1 }) {
        ranks(3).also_over_ofi().run(world_with(force((profile + 1) % 3), |comm| {
            let (model, calls) = (&displaced(), &Cell::new(0));
            for (count, in_place) in [(2, false), (5, true), (9_000, false)] {
                let trial = Trial { comm, model, count, in_place, calls };
                trial.all_with_root(1);
                trial.all_without_root();
            }
        }));
    }
}

#[test]
fn random_datatypes_go_through_every_collective() {
    let seeds = if is_full_matrix() { 30 } else { 4 };
    for profile in PROFILES {
        let simulation = Simulation { ranks_per_node: 2, ..Simulation::new(Device::VERBS, 3, 5) };
        simulation.run(world_with(force(profile), |comm| {
            for seed in (0..seeds).map(|seed| seed * 3 + profile) {
                let (model, calls) =
                    (&Model::writable(seed as u64, Some(Element::U32)), &Cell::new(seed));
                let trial =
                    Trial { comm, model, count: 1 + seed % 4, in_place: seed % 2 == 0, calls };
                trial.all_with_root(seed / 3 % 3);
                trial.all_without_root();
            }
        }));
    }
}

#[test]
fn ranks_may_describe_a_broadcast_differently() {
    for profile in 0..2 {
        ranks(3).only_simulated().run(world_with(force(profile), |comm| {
            let model = Model::writable(comm.rank() as u64, Some(Element::U32));
            let sizes =
                [0, 1, 2].map(|seed| Model::writable(seed, Some(Element::U32)).type_map.len());
            let message = pattern(1, 4 * sizes.iter().product::<usize>());
            let count = message.len() / model.datatype.size();
            let cells =
                Cells::holding(&model, count, if comm.rank() == 1 { &message } else { &[] });
            let broadcast = Collective::Broadcast { buffer: cells.all(), root: Root::Rank(1) };
            // SAFETY: the cells outlive the call.
            unsafe { comm.run(&broadcast) }.unwrap();
            cells.assert_holds(&message, "broadcast");
        }));
    }
}

#[test]
fn collectives_between_two_groups_match_the_serial_reference() {
    ranks(5).run(world(|world| {
        let is_low = world.rank() < 2;
        let half = world.split(Some(is_low.into()), 0).unwrap().unwrap();
        let comm = &half.create_intercomm(0, Some((world, if is_low { 2 } else { 0 })), 7).unwrap();
        let (model, calls) = (&displaced(), &Cell::new(0));
        let trial = Trial { comm, model, count: 3, in_place: false, calls };
        trial.all_between_groups(is_low, 1);
        trial.all_between_groups(!is_low, 0);
        trial.all_without_root();
    }));
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_entered() {
    for (profile, ranks_per_node) in [(0, 1), (0, 2), (1, 1)] {
        let simulation = Simulation { ranks_per_node, ..Simulation::new(Device::UNORDERED, 5, 3) };
        let entered = [const { Cell::new(0) }; 5];
        simulation.run(world_with(force(profile), |comm| {
            for (late, entered) in entered.iter().enumerate() {
                harness::sleep(Duration::from_millis((comm.rank() == late).into()));
                entered.set(entered.get() + 1);
                comm.barrier().unwrap();
                assert_eq!(entered.get(), comm.size());
            }
        }));
    }
}

#[test]
fn a_float_allreduce_gives_the_same_bits_on_every_rank_in_every_run() {
    for (profile, op) in PROFILES.flat_map(|profile| [(profile, Op::Sum), (profile, Op::Min)]) {
        let results = std::cell::RefCell::new(Vec::new());
        let body = world_with(force(profile), |comm| {
            let mut random = fastrand::Rng::with_seed(comm.rank() as u64);
            let mut values = [0; 20].map(|_| (random.f64() - 0.5) * 10f64.powi(random.i32(0..12)));
            // Which zero is the lesser, and which NaN survives, depends on the order of operands.
            values[0] = if comm.rank() % 2 == 0 { 0.0 } else { -0.0 };
            values[1] = f64::from_bits(f64::NAN.to_bits() + comm.rank() as u64);
            let datatype = Datatype::of(Element::F64);
            let receive = Buffer { base: values.as_mut_ptr().cast(), count: 20, datatype };
            let data = Reduction { send: None, receive, operator: &Operator::Predefined(op) };
            // SAFETY: the values outlive the call.
            unsafe { comm.run(&Collective::Allreduce(data)) }.unwrap();
            results.borrow_mut().push(values.map(f64::to_bits));
        });
        for seed in 0..2 {
            Simulation { ranks_per_node: 2, ..Simulation::new(Device::UNORDERED, 6, seed) }
                .run(&body);
        }
        let results = results.take();
        assert_eq!(results, [results[0]; 12], "{op:?} in profile {profile}");
    }
}

#[test]
fn persistent_collectives_restart_in_any_order_beside_nonblocking_ones() {
    ranks(3).run(world(|comm| {
        let mut values = [[0u8; 1]; 3];
        let buffers = values.each_mut().map(|value| room(value));
        let broadcast =
            |root: usize| Collective::Broadcast { buffer: buffers[root], root: Root::Rank(root) };
        let prepared = [0, 1, 2].map(|root| comm.prepare(&broadcast(root)).unwrap());
        for round in 1..4 {
            // SAFETY: the values outlive the requests, and are touched only between them.
            unsafe {
                buffers[comm.rank()].base.write(round * 10 + comm.rank() as u8);
                let barrier = comm.start(&Collective::Barrier).unwrap();
                let requests =
                    [0, 1, 2].map(|it| prepared[(it + comm.rank()) % 3].start().unwrap());
                for request in requests.iter().chain([&barrier]) {
                    request.wait().checked().unwrap();
                }
                assert_eq!(buffers.map(|it| it.base.read()), [0, 1, 2].map(|it| round * 10 + it));
            }
        }
    }));
}

#[test]
fn a_nonblocking_collective_advances_on_tests_alone() {
    ranks(4).run(world(|comm| {
        // SAFETY: a barrier has no buffers.
        let request = unsafe { comm.start(&Collective::Barrier) }.unwrap();
        while !request.is_complete() {
            comm.engine().runtime().endpoint().progress();
            host::yield_now();
        }
        assert_eq!(request.cancel().unwrap_err().class(), ErrorClass::Request);
    }));
}

#[test]
fn duplicate_edges_of_a_neighbourhood_match_in_order() {
    ranks(2).run(world(|comm| {
        let (me, other) = (comm.rank(), 1 - comm.rank());
        let ends = [Some(other), None, Some(other), Some(me)];
        let outgoing = [0, 1, 2, 3].map(|edge| pattern(me * 4 + edge, 10_000 * edge + 1));
        let mut incoming = outgoing.clone().map(|bytes| vec![0; bytes.len()]);
        let sends = &[0, 1, 2, 3].map(|at| Edge { rank: ends[at], buffer: data(&outgoing[at]) });
        let receives =
            &[0, 1, 2, 3].map(|at| Edge { rank: ends[at], buffer: room(&mut incoming[at]) });
        // SAFETY: the vectors outlive the call.
        unsafe { comm.run(&Collective::Exchange { sends, receives }) }.unwrap();
        for (edge, bytes) in incoming.iter().enumerate() {
            let expected = ends[edge].map(|rank| pattern(rank * 4 + edge, bytes.len()));
            assert_eq!(*bytes, expected.unwrap_or(vec![0; bytes.len()]), "edge {edge}");
        }
    }));
}

#[test]
fn a_bad_collective_is_refused_and_the_next_one_works() {
    ranks(2).run(world(|comm| {
        let mut bytes = [0; 16];
        let buffer = room(&mut bytes);
        // SAFETY: the bytes outlive each call, and the refused ones touch nothing.
        let class = |collective| unsafe { comm.run(&collective) }.err().map(|error| error.class());
        let broadcast = |buffer, root| Collective::Broadcast { buffer, root };
        assert_eq!(class(broadcast(buffer, Root::Rank(2))), Some(ErrorClass::Root));
        assert_eq!(class(broadcast(buffer, Root::Caller)), Some(ErrorClass::Root));
        let huge = Buffer { count: usize::MAX, ..buffer };
        assert_eq!(class(broadcast(huge, Root::Rank(0))), Some(ErrorClass::Count));
        let receive = Blocks::Each(std::slice::from_ref(&buffer));
        assert_eq!(class(Collective::Allgather { send: None, receive }), Some(ErrorClass::Arg));
        let receive = Buffer { count: 2, datatype: Datatype::of(Element::F64), ..buffer };
        let data = Reduction { send: None, receive, operator: &Operator::Predefined(Op::BitOr) };
        assert_eq!(class(Collective::Allreduce(data)), Some(ErrorClass::Op));
        let uneven = Buffer { count: 16 >> comm.rank(), ..buffer };
        let expected = (comm.rank() == 1).then_some(ErrorClass::Truncate);
        assert_eq!(class(broadcast(uneven, Root::Rank(0))), expected);
        let sum =
            Reduction { send: None, receive: uneven, operator: &Operator::Predefined(Op::Sum) };
        let expected = [ErrorClass::Count, ErrorClass::Truncate][comm.rank()];
        assert_eq!(class(Collective::Allreduce(sum)), Some(expected));
        assert_eq!(class(Collective::Barrier), None);
    }));
}

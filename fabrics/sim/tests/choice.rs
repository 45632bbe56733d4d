//! The choice of fabric among ranks on unlike machines.

use std::cell::RefCell;
use std::sync::Arc;

use FabricChoice::{Auto, Ofi, Shm, Ucx, Verbs};
use farside_core::settings::FabricChoice;
use farside_core::{Rank, Result, error};
use farside_fabrics::Job;
use farside_fabrics::contract::{Capabilities, Fabric};
use farside_fabrics::net::choice::{FAN_IN, open};
use farside_fabrics::net::{Backend, Need, Opened, address_of};
use farside_sim::{self as sim, Device, Simulation};

/// What a backend finds on a rank: its protocol, if it starts.
type Machines = fn(Rank, FabricChoice, Need) -> Option<&'static str>;

thread_local! {
    static MACHINES: RefCell<Option<(Machines, Arc<dyn Fabric>)>> = const { RefCell::new(None) };
}

fn find(job: &Job, backend: FabricChoice, need: Need) -> Result<Opened> {
    let (machines, fabric) = MACHINES.with_borrow(Clone::clone).unwrap();
    let protocol = machines(job.rank, backend, need).ok_or_else(|| error!(Other, "no device"))?;
    Ok(Opened {
        must_connect_early: false,
        fabric,
        address: backend.word().into(),
        contact: Default::default(),
        protocol: protocol.into(),
    })
}

/// The backend that four ranks agree on, or the error that they all get.
fn outcome(asked: FabricChoice, machines: Machines) -> Result<String, String> {
    outcome_among(4, asked, machines)
}

fn outcome_among(ranks: usize, asked: FabricChoice, machines: Machines) -> Result<String, String> {
    let list_devices = |_: &_| Ok(Vec::new());
    let backends = [
        Backend { fabric: Verbs, open: |job, need| find(job, Verbs, need), list_devices },
        Backend { fabric: Ofi, open: |job, need| find(job, Ofi, need), list_devices },
        Backend { fabric: Ucx, open: |job, need| find(job, Ucx, need), list_devices },
    ];
    let mut simulation = Simulation::new(Device::VERBS, ranks, 0);
    simulation.settings.fabric = asked;
    let mut outcomes = simulation.run(|job, network| {
        MACHINES.set(Some((machines, network.unwrap().fabric)));
        open(&job, &backends).map_err(|why| why.to_string())?;
        // Three rounds at most, of two levels.
        assert!(sim::lookups(job.rank) as usize <= 3 * (FAN_IN + ranks / FAN_IN + 1));
        Ok(String::from_utf8(address_of(&job, (job.rank + 1) % ranks).unwrap().0).unwrap())
    });
    MACHINES.take();
    outcomes.dedup();
    assert_eq!(outcomes.len(), 1, "{outcomes:?}");
    outcomes.remove(0)
}

#[test]
fn auto_takes_the_best_that_every_rank_has() {
    assert_eq!(outcome(Auto, |_, _, _| Some("")).unwrap(), "verbs");
    let staggered: Machines = |rank, backend, _| match (rank, backend) {
        (3, Verbs) | (1, Ofi) => None,
        _ => Some(""),
    };
    assert_eq!(outcome(Auto, staggered).unwrap(), "ucx");
    let hardware_in_ucx: Machines =
        |_, backend, need| (backend == Ucx || backend == Ofi && need == Need::Any).then_some("");
    assert_eq!(outcome(Auto, hardware_in_ucx).unwrap(), "ucx");
}

#[test]
fn networks_that_cannot_talk_are_passed_over_or_refused() {
    let split: Machines = |rank, backend, _| {
        Some(if (rank, backend) == (2, Verbs) { "RoCE v1" } else { "InfiniBand" })
    };
    assert_eq!(outcome(Auto, split).unwrap(), "ofi");
    let why = outcome(Verbs, split).unwrap_err();
    assert!(why.starts_with("rank 0 uses InfiniBand and rank 2 uses RoCE v1"), "{why}");
}

#[test]
fn one_rank_without_a_fabric_fails_every_rank_alike() {
    let bare: Machines = |rank, _, _| (rank != 2).then_some("");
    let why = outcome(Ofi, bare).unwrap_err();
    assert!(why.starts_with("FARSIDE_FABRIC=ofi cannot start on rank 2 ("), "{why}");
    let why = outcome(Auto, bare).unwrap_err();
    assert!(why.ends_with("\n  verbs: no device\n  ofi: no device\n  ucx: no device"), "{why}");
    assert!(outcome(Shm, bare).unwrap_err().contains("cannot join several nodes"));
}

#[test]
fn a_large_job_hears_every_rank_though_none_reads_every_offer() {
    const RANKS: usize = 5 * FAN_IN + 2;
    let staggered: Machines = |rank, backend, _| match (rank, backend) {
        (FAN_IN, Verbs) => None,
        (_, Ofi) if rank == RANKS - 1 => None,
        _ => Some(""),
    };
    assert_eq!(outcome_among(RANKS, Auto, staggered).unwrap(), "ucx");
    let split: Machines = |rank, _, _| Some(if rank < 2 * FAN_IN { "near" } else { "far" });
    let why = outcome_among(RANKS, Verbs, split).unwrap_err();
    assert!(why.starts_with("rank 0 uses near and rank 256 uses far"), "{why}");
}

#[test]
fn only_a_named_fabric_may_check_no_keys() {
    let backends = [Backend {
        fabric: Ucx,
        open: |job, need| find(job, Ucx, need),
        list_devices: |_| Ok(Vec::new()),
    }];
    let capabilities = Capabilities { checks_keys: false, ..Device::VERBS.capabilities };
    let mut simulation = Simulation::new(Device { capabilities, ..Device::VERBS }, 2, 0);
    for asked in [Auto, Ucx] {
        simulation.settings.fabric = asked;
        simulation.run(|job, network| {
            MACHINES.set(Some((|_, _, _| Some(""), network.unwrap().fabric)));
            let refusal = open(&job, &backends).err().map(|why| why.to_string());
            assert_eq!(
                refusal.map(|why| why.contains("libfabric1")),
                (asked == Auto).then_some(true)
            );
        });
    }
    MACHINES.take();
}

#[test]
fn one_node_starts_no_backend() {
    let backends = [Backend { fabric: Verbs, open: |_, _| panic!(), list_devices: |_| panic!() }];
    let simulation = Simulation { ranks_per_node: 2, ..Simulation::new(Device::VERBS, 2, 0) };
    simulation.run(|job, _| assert!(open(&job, &backends).unwrap().is_none()));
}

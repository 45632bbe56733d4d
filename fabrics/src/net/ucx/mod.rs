//! The UCX backend.

mod context;
mod offload;
mod sys;
mod worker;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use farside_core::{Result, Settings, ensure};

use super::serial::{Engine, Habits, MAX_REQUEST, Serial};
use super::{Device, Need, Opened};
use crate::contract::{Abilities, AtomicOp, AtomicSet};
use crate::shield::shielded;
use crate::{Job, Secret};
use context::Context;
use offload::Offload;
use sys::Api;
use worker::Worker;

/// UCX splits transfers itself. This only bounds what it pins at a time.
const MAX_TRANSFER: usize = 1 << 30;

pub(super) fn open(job: &Job, need: Need) -> Result<Opened> {
    let ports = rdma_ports();
    ensure!(need == Need::Any || !ports.is_empty(), Other, "no RDMA port is active");
    with_library(job.is_on_one_machine(), &ports, |api| {
        let context = Context::open(api, job.size, !ports.is_empty())?;
        let offload = measure(&context, &ports, job.secret)?;
        let worker = Worker::open(context, job.secret)?;
        let address = worker.address()?;
        let abilities = Abilities {
            hardware: offload.transfers && offload.atomics,
            atomics: atomics(),
            writes_in_order: false,
            atomics_in_order: false,
            // What UCX emulates names its target by address alone.
            checks_keys: offload.transfers && offload.atomics,
            max_transfer: MAX_TRANSFER,
            max_pieces: 1,
            max_request: MAX_REQUEST,
        };
        let name = format!("ucx ({}, {})", api.release(), describe(offload));
        let fabric = Serial::new(job, name, abilities, Engine::new(worker, habits(offload))?)?;
        Ok(Opened { fabric: Arc::new(fabric), address, dialect: "UCX".into() })
    })
}

/// UCX chooses among its devices for each peer, so they count as one.
pub(super) fn survey(_settings: &Settings) -> Result<Vec<Device>> {
    let ports = rdma_ports();
    with_library(true, &ports, |api| {
        let state = Context::open(api, 1, !ports.is_empty())
            .and_then(|context| measure(&context, &ports, Secret::default()))
            .map(|offload| format!("UCX {}, {}", api.release(), describe(offload)));
        let name = ports.iter().map(|port| format!("{port}, ")).collect::<String>() + "tcp";
        Ok(vec![Device { name, state }])
    })
}

fn measure(context: &Arc<Context>, ports: &[String], secret: Secret) -> Result<Offload> {
    if ports.is_empty() { Ok(Offload::default()) } else { offload::measure(context, secret) }
}

fn describe(offload: Offload) -> &'static str {
    match offload {
        Offload { transfers: true, atomics: true } => "transfers and atomics in hardware",
        Offload { transfers: true, .. } => "atomics in software",
        _ => "software",
    }
}

fn habits(offload: Offload) -> Habits {
    Habits { pins_buffers: false, flushes: true, tears_words: !offload.transfers }
}

fn atomics() -> AtomicSet {
    (AtomicOp::ALL.into_iter().filter(|&op| worker::operation(op).is_some()))
        .fold(AtomicSet::NONE, |set, op| set.with(op, 4).with(op, 8))
}

/// Runs `work` with the library loaded, and with the variables that it reads only as it starts.
fn with_library<T>(
    one_machine: bool,
    ports: &[String],
    work: impl FnOnce(&'static Api) -> Result<T>,
) -> Result<T> {
    // TCP listens on every interface that it is given.
    let devices = match one_machine {
        true => ports.iter().map(|port| format!("{port},")).collect::<String>() + "lo",
        false => "all".into(),
    };
    let is_soft_roce = ports.iter().any(|port| port.starts_with("rxe"));
    let defaults = [
        ("UCX_NET_DEVICES", &*devices),
        // On Soft-RoCE this check drops every datagram to an IPv4 address.
        ("UCX_UD_VERBS_ETH_DGID_CHECK", if is_soft_roce { "n" } else { "y" }),
        // Soft-RoCE takes the default of 7 to mean for ever, and so never reports a dead peer.
        ("UCX_RC_RETRY_COUNT", if is_soft_roce { "6" } else { "7" }),
        // An emulated put is acknowledged for each segment, which is 8 KiB by default.
        ("UCX_TCP_TX_SEG_SIZE", "64K"),
        // Neighbours have our own shared memory, and windows are in host memory.
        ("UCX_SHM_DEVICES", ""),
        ("UCX_SELF_DEVICES", ""),
        ("UCX_ACC_DEVICES", ""),
        // A registration cache hooks the allocator, and keeps a revoked key working.
        ("UCX_MEM_EVENTS", "no"),
        ("UCX_MEMTYPE_CACHE", "no"),
        // Its signal handlers.
        ("UCX_HANDLE_ERRORS", "none"),
        ("UCX_ERROR_SIGNALS", ""),
        ("UCX_DEBUG_SIGNO", "0"),
        // Not every release knows all of these.
        ("UCX_WARN_UNUSED_ENV_VARS", "no"),
    ];
    shielded(&defaults, || work(Api::get()?))
}

/// The active ports of this machine's RDMA devices, by UCX's names for them.
fn rdma_ports() -> Vec<String> {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names = Vec::new();
    // A container may see devices in /sys that it was not given.
    if Path::new("/dev/infiniband").exists() {
        for device in entries(Path::new("/sys/class/infiniband")) {
            for port in entries(&device.path().join("ports")) {
                if fs::read_to_string(port.path().join("state"))
                    .is_ok_and(|it| it.contains("ACTIVE"))
                {
                    names.push(format!(
                        "{}:{}",
                        device.file_name().display(),
                        port.file_name().display()
                    ));
                }
            }
        }
    }
    names.sort();
    names
}

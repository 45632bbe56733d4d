//! The UCX backend.

mod context;
mod offload;
mod sys;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use farside_core::{Result, Settings, ensure, error};

use super::interfaces::{self, Interface};
use super::liveness::Monitor;
use super::serial::{Engine, MAX_REQUEST, Modes, Serial};
use super::{Device, Need, Opened, choice};
use crate::contract::{AtomicOp, AtomicSet, Capabilities};
use crate::library::{preserving_signals, set_defaults};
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
    let transports = transports(env::var("UCX_TLS").ok(), !ports.is_empty());
    with_library(&ports, |api| {
        // Before anything listens.
        choice::ensure_safe_default(job, "UCX over TCP", !transports.has_tcp)?;
        let interface = transports.has_tcp.then(|| interface(job)).transpose()?;
        let monitor = monitor(&ports, interface.as_ref())?;
        let devices = ports.iter().chain(interface.as_ref().map(|it| &it.name));
        let context = open_context(api, &ports, &transports, devices, job.size)?;
        let offload = measure(&context, &ports, job.secret)?;
        let worker = Worker::open(context, job.secret)?;
        let address = worker.address()?;
        let capabilities = Capabilities {
            hardware: offload.transfers && offload.atomics,
            direct_transfers: !monitor.is_over_tcp,
            atomics: atomics(),
            writes_in_order: false,
            signals_follow_writes: false,
            atomics_in_order: false,
            // What UCX emulates names its target by address alone.
            checks_keys: offload.transfers && offload.atomics && !transports.has_tcp,
            max_transfer: MAX_TRANSFER,
            max_pieces: 1,
            max_request: MAX_REQUEST,
        };
        let name = format!("ucx ({}, {})", api.release(), describe(offload));
        let contact = monitor.contact.clone();
        let engine = Engine::new(worker, modes(offload), monitor)?;
        let fabric = Arc::new(Serial::new(job, name, capabilities, engine)?);
        // Before 1.14, `ucp_request_send_state_ff` asserts that no request for a wireup is pending.
        let minor =
            api.release().strip_prefix("1.").and_then(|it| it.split('.').next()?.parse().ok());
        let must_connect_early = minor.is_some_and(|minor: u32| minor < 14);
        Ok(Opened { fabric, address, contact, protocol: "UCX".into(), must_connect_early })
    })
}

/// UCX chooses among its devices for each peer, so they count as one.
pub(super) fn list_devices(_settings: &Settings) -> Result<Vec<Device>> {
    let ports = rdma_ports();
    let transports = transports(env::var("UCX_TLS").ok(), !ports.is_empty());
    with_library(&ports, |api| {
        let loopback = transports.has_tcp.then(|| "lo".into());
        let state = open_context(api, &ports, &transports, ports.iter().chain(&loopback), 1)
            .and_then(|context| measure(&context, &ports, Secret::default()))
            .map(|offload| format!("UCX {}, {}", api.release(), describe(offload)));
        let tcp = transports.has_tcp.then_some("tcp");
        let name = Vec::from_iter(ports.iter().map(String::as_str).chain(tcp)).join(", ");
        Ok(vec![Device { name, state }])
    })
}

/// The value for `UCX_TLS`.
#[derive(Debug, PartialEq)]
struct Transports {
    list: String,
    has_tcp: bool,
}

/// Leaves out TCP, which checks no keys, where there is a NIC and the `user`'s list does not name it.
fn transports(user: Option<String>, has_nic: bool) -> Transports {
    let list = user.unwrap_or_else(|| "all".into());
    let names = |wanted| {
        list.split(',').any(|name| name.trim_start_matches('\\').split(':').next() == Some(wanted))
    };
    match (has_nic, list.starts_with('^')) {
        (false, _) => Transports { list, has_tcp: true },
        (true, true) => Transports { list: list + ",tcp", has_tcp: false },
        (true, false) if names("all") => Transports { list: "^tcp".into(), has_tcp: false },
        (true, false) => Transports { has_tcp: names("tcp"), list },
    }
}

/// The interface for TCP, which listens on every one that it is given.
fn interface(job: &Job) -> Result<Interface> {
    let (named, mut all) =
        (env::var("UCX_NET_DEVICES").unwrap_or_default(), interfaces::ranked(job)?);
    all.sort_by_key(|it| !named.split(',').any(|name| name == it.name));
    all.into_iter()
        .next()
        .ok_or_else(|| error!(Other, "no network interface is up beyond loopback"))
}

/// Probes are answered only where TCP is in use anyway. A NIC reports a lost peer itself.
fn monitor(ports: &[String], tcp: Option<&Interface>) -> Result<Monitor> {
    let address = tcp.map_or(ports.join(","), |it| format!("{} ({})", it.ip, it.name));
    let mut monitor = Monitor::new(address, "UCX_NET_DEVICES");
    if let Some(interface) = tcp {
        let range = env::var("UCX_TCP_PORT_RANGE").ok().and_then(|range| {
            let (low, high) = range.split_once('-')?;
            Some(low.parse().ok()?..=high.parse().ok()?)
        });
        monitor.is_over_tcp = true;
        monitor.listen(interface.ip, range)?;
    }
    Ok(monitor)
}

fn open_context<'a>(
    api: &'static Api,
    ports: &[String],
    transports: &Transports,
    devices: impl Iterator<Item = &'a String>,
    ranks: usize,
) -> Result<Arc<Context>> {
    let mut settings = vec![
        ("NET_DEVICES", Vec::from_iter(devices.cloned()).join(",")),
        // Neighbours have our own shared memory, and windows are in host memory.
        ("SHM_DEVICES", String::new()),
        ("SELF_DEVICES", String::new()),
        ("ACC_DEVICES", String::new()),
    ];
    settings.retain(|(name, _)| env::var_os(format!("UCX_{name}")).is_none());
    settings.push(("TLS", transports.list.clone()));
    Context::open(api, &settings, ranks, !ports.is_empty())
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

fn modes(offload: Offload) -> Modes {
    // Without the error mode that endpoints lack, UCX never cancels a transfer that it emulates.
    Modes {
        pins_buffers: false,
        flushes: true,
        tears_words: !offload.transfers,
        keeps_buffers: true,
    }
}

fn atomics() -> AtomicSet {
    (AtomicOp::ALL.into_iter().filter(|&op| worker::operation(op).is_some()))
        .fold(AtomicSet::NONE, |set, op| set.with(op, 4).with(op, 8))
}

/// Runs `work` with the library loaded, and with the settings of its transports. Those are
/// variables, because releases disagree on their names in `ucp_config_modify`.
fn with_library<T>(ports: &[String], work: impl FnOnce(&'static Api) -> Result<T>) -> Result<T> {
    let is_soft_roce = ports.iter().any(|port| port.starts_with("rxe"));
    set_defaults(&[
        // On Soft-RoCE this check drops every datagram to an IPv4 address.
        ("UCX_UD_VERBS_ETH_DGID_CHECK", if is_soft_roce { "n" } else { "y" }),
        // Soft-RoCE takes the default of 7 to mean for ever, and so never reports a dead peer.
        ("UCX_RC_RETRY_COUNT", if is_soft_roce { "6" } else { "7" }),
        // An emulated put is acknowledged for each segment, which is 8 KiB by default.
        ("UCX_TCP_TX_SEG_SIZE", "64K"),
        // Otherwise connecting to a silent machine blocks the caller for two minutes.
        ("UCX_TCP_CONN_NB", "y"),
        // The interface that was chosen may be a bridge.
        ("UCX_TCP_BRIDGE_ENABLE", "y"),
    ]);
    let api = Api::get()?;
    preserving_signals(|| work(api))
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

#[test]
fn a_nic_excludes_tcp_unless_the_user_names_it() {
    for (user, list, has_tcp) in [
        (None, "^tcp", false),
        (Some("all"), "^tcp", false),
        (Some("^ud,sm"), "^ud,sm,tcp", false),
        (Some("rc,ud"), "rc,ud", false),
        (Some("rc,tcp:aux"), "rc,tcp:aux", true),
    ] {
        assert_eq!(
            transports(user.map(Into::into), true),
            Transports { list: list.into(), has_tcp }
        );
    }
}

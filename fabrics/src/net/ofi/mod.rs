//! The libfabric backend.

mod domain;
mod endpoint;
mod provider;
mod sys;

use std::env;
use std::sync::Arc;

use farside_core::settings::AtomicsChoice;
use farside_core::{Error, Result, Settings, ensure, error};

use super::interfaces::{self, Interface};
use super::liveness::Monitor;
use super::serial::{Engine, Modes, Serial};
use super::{Device, Need, Opened, verbs};
use crate::contract::{AtomicOp, AtomicSet, Capabilities};
use crate::library::{preserving_signals, set_defaults};
use crate::{Job, Secret};
use domain::Domain;
use endpoint::{Endpoint, MAX_PIECES};
use provider::Provider;
use sys::Api;

/// The most that the kernel's sockets and every NIC take at once.
const MAX_TRANSFER: usize = 1 << 30;

/// Starts the best provider that suits the job and works.
pub(super) fn open(job: &Job, need: Need) -> Result<Opened> {
    with_library(job.size, |api| {
        let offers = provider::offers(api, job.settings.atomics == AtomicsChoice::Nic)?;
        let mut providers = Provider::ranked(&offers);
        providers.retain(|it| it.suits(job.is_on_one_machine()));
        providers.retain(|it| it.is_default() || env::var_os("FI_PROVIDER").is_some());
        providers.retain(|it| need == Need::Any || it.is_hardware());
        let interfaces = if providers.is_empty() { Vec::new() } else { interfaces::ranked(job)? };
        providers.sort_by_key(|provider| {
            let place = interfaces.iter().position(|it| Some(it.ip) == provider.ip);
            provider.socket_rank().map(|rank| (rank, place.unwrap_or(usize::MAX)))
        });
        let mut first_refusal = None;
        for provider in &providers {
            let monitor = monitor(provider, interfaces.first())?;
            let contact = monitor.contact.clone();
            match start(api, provider, job.secret, monitor) {
                Ok((engine, capabilities)) => {
                    let address = engine.driver.address()?;
                    let fabric =
                        Serial::new(job, format!("ofi ({provider})"), capabilities, engine)?;
                    let Provider { name, address_format, .. } = provider;
                    let protocol = format!("{name} with address format {address_format}");
                    return Ok(Opened {
                        fabric: Arc::new(fabric),
                        address,
                        contact,
                        protocol,
                        must_connect_early: provider.drops_crossed_connections(),
                    });
                }
                Err(why) => {
                    first_refusal
                        .get_or_insert(Error::new(why.class(), format!("{provider}: {why}")));
                }
            }
        }
        Err(first_refusal.unwrap_or_else(|| no_provider(api)))
    })
}

/// Probes go to a TCP provider's own address, and otherwise to the machine's `best` interface.
fn monitor(provider: &Provider, best: Option<&Interface>) -> Result<Monitor> {
    let device = &provider.domain;
    let address = provider.ip.map_or(device.clone(), |ip| format!("{ip} ({device})"));
    let mut monitor = Monitor::new(address, provider.device_setting());
    monitor.is_over_tcp = provider.uses_sockets();
    let port = |end| env::var(format!("FI_TCP_PORT_{end}_RANGE")).ok()?.parse().ok();
    if let Some(ip) = if monitor.is_over_tcp { provider.ip } else { best.map(|it| it.ip) } {
        monitor.listen(ip, port("LOW").zip(port("HIGH")).map(|(low, high)| low..=high))?;
    }
    Ok(monitor)
}

/// Tries each provider on each of its devices.
pub(super) fn list_devices(_settings: &Settings) -> Result<Vec<Device>> {
    with_library(1, |api| {
        let offers = provider::offers(api, false)?;
        let mut devices: Vec<Device> = Vec::new();
        for provider in Provider::ranked(&offers) {
            let name = provider.to_string();
            if devices.iter().all(|device| device.name != name) {
                devices.push(Device { name, state: describe(api, &provider) });
            }
        }
        if devices.is_empty() { Err(no_provider(api)) } else { Ok(devices) }
    })
}

fn describe(api: &Api, provider: &Provider) -> Result<String> {
    // Opening only the domain listens on nothing.
    open_domain(api, provider)?;
    let kind = match () {
        () if provider.is_hardware() => "transfers and atomics in hardware",
        () if provider.is_loopback() => "software, for jobs on one machine",
        () if provider.uses_sockets() => "software",
        () => "atomics in software",
    };
    Ok(format!("libfabric {}, {kind}", api.release()))
}

/// Runs `work` with the library loaded, and with settings for which it has no call.
fn with_library<T>(ranks: usize, work: impl FnOnce(&'static Api) -> Result<T>) -> Result<T> {
    let universe = ranks.clamp(16, 1024).to_string();
    set_defaults(&[
        // `ofi_rxm` sizes its completion queue for this many peers, and small devices refuse 1,024.
        ("FI_UNIVERSE_SIZE", &*universe),
        // A cache hooks the allocator, and keeps a revoked key working.
        ("FI_MR_CACHE_MONITOR", "disabled"),
        ("FI_MR_CACHE_MAX_COUNT", "0"),
        // Microseconds between looks for new connections; by default each waits up to 10 ms.
        ("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "500"),
        // Receives that it prepares: thousands by default, at 16 KiB each.
        ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
        ("FI_OFI_RXM_RX_SIZE", "128"),
        // Milliseconds for which its thread spins after every event.
        ("FI_SOCKETS_PE_WAITTIME", "0"),
        // It leaves part of a header unread until the rest comes, and that part can keep a small
        // receive buffer full for ever.
        ("FI_SOCKETS_MAX_BUF_SZ", "4194304"),
        // Neighbours have our own shared memory, and `efa` has no descriptor to sleep on with its.
        ("FI_EFA_ENABLE_SHM_TRANSFER", "0"),
    ]);
    for setting in ["IFACE", "PORT_LOW_RANGE", "PORT_HIGH_RANGE"] {
        if let Ok(value) = env::var(format!("FI_TCP_{setting}")) {
            set_defaults(&[(&format!("FI_NET_{setting}"), &value)]);
        }
    }
    let api = Api::get()?;
    if verbs::has_shared_receive_queues() {
        // Otherwise, if a message is unread as `verbs;ofi_rxm` closes a connection, it posts a
        // receive on what it has just freed.
        set_defaults(&[("FI_OFI_RXM_USE_SRX", "1")]);
    }
    preserving_signals(|| work(api))
}

fn start(
    api: &Api,
    provider: &Provider,
    secret: Secret,
    monitor: Monitor,
) -> Result<(Engine<Endpoint>, Capabilities)> {
    let (domain, atomics) = open_domain(api, provider)?;
    let modes = Modes {
        pins_buffers: domain.pins_buffers,
        flushes: false,
        tears_words: provider.has_atomics && !provider.nic_writes(),
        // TCP retransmits for a quarter of an hour. A NIC gives up, and fails the transfer.
        keeps_buffers: provider.uses_sockets(),
    };
    // SAFETY: an offer has all its attributes.
    let (longest, pieces) = unsafe {
        let info = provider.info.as_ref();
        ((*info.ep_attr).max_msg_size, (*info.tx_attr).iov_limit)
    };
    ensure!(longest >= provider.longest_message(), Other, "its messages hold only {longest} bytes");
    let capabilities = Capabilities {
        hardware: provider.is_hardware(),
        direct_transfers: !provider.uses_sockets(),
        atomics,
        // Asking for order would forbid adaptive routing, and `ofi_rxm` has none beside atomics.
        writes_in_order: false,
        signals_follow_writes: false,
        atomics_in_order: false,
        checks_keys: true,
        max_transfer: longest.min(MAX_TRANSFER),
        max_pieces: if modes.pins_buffers { 1 } else { pieces.clamp(1, MAX_PIECES) },
        max_request: provider.longest_message() - size_of::<Secret>(),
    };
    Ok((Engine::new(Endpoint::open(domain, provider, secret)?, modes, monitor)?, capabilities))
}

/// Opens a provider, unless it cannot keep the contract.
fn open_domain(api: &Api, provider: &Provider) -> Result<(Arc<Domain>, AtomicSet)> {
    ensure!(
        provider.completes_remotely(),
        Other,
        "it completes atomics before the target can see them; name another provider in FI_PROVIDER"
    );
    let domain = Domain::open(api, provider)?;
    if !provider.has_atomics {
        return Ok((domain, AtomicSet::NONE));
    }
    let (atomics, needed) = (domain.atomics(), AtomicSet::BASIC.with(AtomicOp::Swap, 8));
    ensure!(
        atomics.intersect(needed) == needed,
        Other,
        "it lacks 8-byte atomics; name another provider in FI_PROVIDER"
    );
    Ok((domain, atomics))
}

fn no_provider(api: &Api) -> Error {
    let advice = match env::var("FI_PROVIDER") {
        Ok(names) => format!("FI_PROVIDER={names} limits the choice, so change or unset it"),
        Err(_) => "check that a network interface is up".into(),
    };
    error!(
        Other,
        "libfabric {} has no provider with RMA and atomics that reaches the job's machines; {advice}",
        api.release()
    )
}

//! What we ask of a provider, and which one to take.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::net::IpAddr;
use std::ptr::NonNull;

use farside_core::{Result, error};

use super::sys::*;
use crate::net::interfaces::ip_of;
use crate::net::serial::MESSAGE;

/// Providers whose NIC executes atomics as well as puts and gets. The others emulate them.
const HARDWARE: [&str; 1] = ["cxi"];
/// Providers whose puts are always written by the target's NIC.
const NIC_WRITES: [&str; 2] = ["cxi", "verbs;ofi_rxm"];
/// Providers that take buffers with no descriptor, but then map each in the kernel, for writing too.
const MAPS_EACH_BUFFER: [&str; 1] = ["cxi"];
/// Providers whose descriptor signals only while a thread is inside `fi_wait`.
const SILENT_DESCRIPTOR: [&str; 2] = ["psm2", "psm3"];
/// Providers that only `FI_PROVIDER` chooses. `sockets` can stall for ever when a receive buffer fills.
/// `psm3` offers itself on any interface, and then runs over TCP with no descriptor to sleep on.
const NO_DEFAULT: [&str; 2] = ["sockets", "psm3"];
/// Providers that never leave the machine, and would let pretend nodes share memory.
const SHARED_MEMORY: [&str; 2] = ["shm", "sm2"];
/// Providers over the kernel's sockets, best first. `net` is what replaced `tcp` in 1.18, and took its name.
const OVER_SOCKETS: [&str; 4] = ["net", "tcp", "sockets", "udp"];

/// Asks for every provider that can carry the contract. Unless the fabric `needs_atomics`, that includes
/// `tcp` on its own, which has none and is faster than under `ofi_rxm`.
pub(super) fn offers(api: &'static Api, needs_atomics: bool) -> Result<Vec<Offers>> {
    let name = api.plain_tcp().filter(|_| !needs_atomics);
    let plain = name.map(|name| ask(api, FI_MSG | FI_RMA, Some(name)));
    plain.into_iter().chain([ask(api, FI_MSG | FI_RMA | FI_ATOMIC, None)]).collect()
}

fn ask(api: &'static Api, caps: u32, name: Option<&CStr>) -> Result<Offers> {
    let mut transmit = fi_tx_attr { op_flags: FI_DELIVERY_COMPLETE.into(), ..Default::default() };
    let mut receive = fi_rx_attr::default();
    let mut endpoint = fi_ep_attr { type_: FI_EP_RDM, ..Default::default() };
    let mut domain = fi_domain_attr {
        threading: FI_THREAD_DOMAIN,
        resource_mgmt: FI_RM_ENABLED,
        mr_mode: (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT)
            as i32,
        ..Default::default()
    };
    let prov_name = name.map_or(std::ptr::null_mut(), |name| name.as_ptr().cast_mut());
    let mut fabric = fi_fabric_attr { prov_name, ..Default::default() };
    let hints = fi_info {
        caps: caps.into(),
        mode: FI_CONTEXT | FI_CONTEXT2,
        tx_attr: &mut transmit,
        rx_attr: &mut receive,
        ep_attr: &mut endpoint,
        domain_attr: &mut domain,
        fabric_attr: &mut fabric,
        ..Default::default()
    };
    // SAFETY: the hints point to the locals above.
    unsafe { api.offers(&hints) }.map_err(|code| error!(Other, "fi_getinfo failed: {code}"))
}

/// One provider on one of its devices.
pub(super) struct Provider<'a> {
    pub info: NonNull<fi_info>,
    /// Such as `tcp;ofi_rxm`.
    pub name: String,
    /// The device or interface.
    pub domain: String,
    pub address_format: u32,
    pub ip: Option<IpAddr>,
    pub has_atomics: bool,
    list: PhantomData<&'a Offers>,
}

impl<'a> Provider<'a> {
    /// Every offer, best first: NICs in libfabric's own order, then sockets.
    pub(super) fn ranked(offers: &'a [Offers]) -> Vec<Self> {
        // SAFETY: the entries live for `'a`.
        let mut all: Vec<_> =
            offers.iter().flat_map(Offers::iter).map(|info| unsafe { Self::read(info) }).collect();
        // Sockets without an address of their own would listen on every interface.
        all.retain(|it| {
            !SHARED_MEMORY.contains(&&*it.name) && (it.ip.is_some() || !it.uses_sockets())
        });
        all.retain(|it| it.has_atomics || it.is_tcp() && !it.name.contains(';'));
        all.retain(|it| it.name != "net;ofi_rxm");
        all.sort_by_key(|it| {
            (!it.is_hardware(), it.socket_rank(), it.ip.is_some_and(|ip| ip.is_ipv6()))
        });
        all
    }

    unsafe fn read(info: NonNull<fi_info>) -> Self {
        // SAFETY: an offer has all its attributes, and a source address in its own format or none.
        unsafe {
            let offer = info.as_ref();
            let is_ip = matches!(offer.addr_format, FI_SOCKADDR_IN | FI_SOCKADDR_IN6);
            let ip = is_ip.then(|| ip_of(offer.src_addr.cast())).flatten();
            Self {
                info,
                name: text((*offer.fabric_attr).prov_name),
                domain: text((*offer.domain_attr).name),
                address_format: offer.addr_format,
                ip,
                has_atomics: offer.caps & u64::from(FI_ATOMIC) != 0,
                list: PhantomData,
            }
        }
    }

    pub(super) fn is_hardware(&self) -> bool {
        HARDWARE.contains(&&*self.name)
    }

    pub(super) fn nic_writes(&self) -> bool {
        NIC_WRITES.contains(&&*self.name)
    }

    /// Whether it is worth registering local buffers even if it does not demand that.
    pub(super) fn maps_each_buffer(&self) -> bool {
        MAPS_EACH_BUFFER.contains(&&*self.name)
    }

    pub(super) fn has_silent_descriptor(&self) -> bool {
        SILENT_DESCRIPTOR.contains(&&*self.name)
    }

    /// Whether `fi_trywait` does nothing, and so leaves the descriptor readable for ever.
    pub(super) fn ignores_trywait(&self) -> bool {
        self.name == "net"
    }

    /// Whether it may close the connection that it has kept, when two ranks connect to each other at once.
    pub(super) fn drops_crossed_connections(&self) -> bool {
        self.name == "net"
    }

    /// Whether it may be chosen when `FI_PROVIDER` is not set.
    pub(super) fn is_default(&self) -> bool {
        !NO_DEFAULT.iter().any(|name| self.name.split(';').next() == Some(name))
    }

    /// Over TCP each message costs system calls at both ends, so longer ones pay.
    pub(super) fn longest_message(&self) -> usize {
        if self.is_tcp() { 64 << 10 } else { MESSAGE }
    }

    fn is_tcp(&self) -> bool {
        matches!(self.name.split(';').next(), Some("tcp" | "net"))
    }

    /// Whether it keeps the promise of `FI_DELIVERY_COMPLETE`, which all of them make.
    pub(super) fn completes_remotely(&self) -> bool {
        !self.name.ends_with(";ofi_rxd")
    }

    pub(super) fn uses_sockets(&self) -> bool {
        self.socket_rank().is_some()
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.ip.is_some_and(|ip| ip.is_loopback())
    }

    /// Sockets listen on loopback exactly when the job is on one machine.
    pub(super) fn suits(&self, one_machine: bool) -> bool {
        match one_machine {
            true => self.is_loopback() || !self.uses_sockets(),
            false => !self.is_loopback(),
        }
    }

    /// The variable that chooses its device.
    pub(super) fn device_setting(&self) -> &'static str {
        match self.name.split(';').next() {
            Some("tcp" | "net") => "FI_TCP_IFACE",
            Some("sockets") => "FI_SOCKETS_IFACE",
            Some("verbs") => "FI_VERBS_IFACE",
            Some("efa") => "FI_EFA_IFACE",
            Some("cxi") => "FI_CXI_DEVICE_NAME",
            _ => "FI_PROVIDER",
        }
    }

    /// Its place among the providers over sockets.
    pub(super) fn socket_rank(&self) -> Option<usize> {
        let core = self.name.split(';').next()?;
        OVER_SOCKETS.iter().position(|&name| name == core)
    }
}

impl std::fmt::Display for Provider<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}", self.name, self.domain)
    }
}

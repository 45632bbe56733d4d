//! Finding ports, choosing the GID and the partition of each, and routing from it.

use std::cmp::Reverse;
use std::fs;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use bytemuck::{Pod, Zeroable};
use farside_core::{Result, Settings, ensure, error};

use super::sys::{self, Context, Listed, ibv_ah_attr, ibv_device_attr, ibv_port_attr};
use crate::net::Device;

const SOFT_ROCE: u32 = 0xff_ffff;
/// The bit of a partition key that lets its holder talk to members that lack it.
const FULL_MEMBER: u16 = 0x8000;
/// DSCP 26 with ECN, which switches for RoCE v2 are commonly set up not to drop.
const LOSSLESS_CLASS: u8 = 106;

/// An active port that can carry reliable connections.
pub(super) struct Port {
    /// Such as `mlx5_0:1`.
    pub name: String,
    pub context: Context,
    pub device: ibv_device_attr,
    pub number: u8,
    pub attr: ibv_port_attr,
    /// The device's folder in sysfs.
    pub sysfs: PathBuf,
    /// The index of the partition's key in the port's table.
    pub partition_index: u16,
    partition: u16,
    gid: Gid,
    service_level: u8,
    traffic_class: u8,
}

/// Where a rank's port is, and what connections to it must respect.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Address {
    gid: [u8; 16],
    /// The queue pair that takes handshakes.
    pub handshake_qp: u32,
    /// The key and the address of a byte that a flush reads.
    pub flush_key: u32,
    pub flush_address: [u8; 8],
    lid: u16,
    pub mtu: u8,
    /// How many reads and atomics may be outstanding on a connection.
    pub reads: u8,
}

#[derive(Clone, Copy, Debug)]
struct Gid {
    index: u8,
    value: Ipv6Addr,
    roce_v2: bool,
}

impl Gid {
    /// Greater for a RoCE GID that is likelier to reach other machines.
    fn reach(&self) -> impl Ord + use<> {
        let ipv4 = self.value.to_ipv4_mapped();
        let link_local = ipv4.map_or(self.value.is_unicast_link_local(), |it| it.is_link_local());
        (self.roce_v2, !link_local, ipv4.is_some(), Reverse(self.index))
    }
}

/// The ports that the settings allow, in the order of their names. There is at least one.
pub(super) fn usable(settings: &Settings) -> Result<Vec<Port>> {
    let (mut usable, mut reasons) = (Vec::new(), Vec::new());
    for (name, port) in examine_all(settings)? {
        match port {
            Ok(port) => usable.push(port),
            Err(why) => reasons.push(format!("{name}: {why}")),
        }
    }
    ensure!(!usable.is_empty(), Other, "no RDMA port is usable ({})", reasons.join("; "));
    Ok(usable)
}

pub(in crate::net) fn list_devices(settings: &Settings) -> Result<Vec<Device>> {
    let describe = |(name, port): (String, Result<Port>)| Device {
        name,
        state: port.map(|port| port.summary()),
    };
    Ok(examine_all(settings)?.into_iter().map(describe).collect())
}

/// Whether there are RDMA devices, and all have shared receive queues.
pub(in crate::net) fn has_shared_receive_queues() -> bool {
    let devices = sys::devices(|_| true).unwrap_or_default();
    let has =
        |it: &Listed| it.context.as_ref().is_ok_and(|it| it.query().is_ok_and(|it| it.max_srq > 0));
    !devices.is_empty() && devices.iter().all(has)
}

fn examine_all(settings: &Settings) -> Result<Vec<(String, Result<Port>)>> {
    let wanted = settings.verbs_device.as_deref();
    let mut devices = sys::devices(|name| wanted.is_none_or(|wanted| wanted == name))?;
    if devices.is_empty() {
        let names: Vec<_> = sys::devices(|_| true)?.into_iter().map(|it| it.name).collect();
        ensure!(
            !names.is_empty(),
            Other,
            "this machine shows no RDMA device; load its driver and the ib_uverbs module, install \
             its provider (ibverbs-providers), and give a container /dev/infiniband"
        );
        let (wanted, names) = (wanted.unwrap_or_default(), names.join(", "));
        return Err(error!(Other, "FARSIDE_VERBS_DEVICE is {wanted}, but the devices are {names}"));
    }
    // So that like machines break ties alike.
    devices.sort_by(|a, b| a.name.cmp(&b.name));
    let mut ports = Vec::new();
    for listed in &devices {
        match examine_device(listed) {
            Err(why) => ports.push((listed.name.clone(), Err(why))),
            Ok((context, device)) => {
                let numbers = settings.verbs_port.map_or(1..=device.phys_port_cnt, |it| it..=it);
                ports.extend(numbers.map(|number| {
                    let port = Port::examine(listed, context, device, number, settings);
                    (format!("{}:{number}", listed.name), port)
                }));
            }
        }
    }
    Ok(ports)
}

fn examine_device(listed: &Listed) -> Result<(&Context, ibv_device_attr)> {
    let context = listed.context.as_ref().map_err(|cause| {
        error!(Other, "cannot open it: {cause}; check your access to /dev/infiniband")
    })?;
    let device = context.query().map_err(|cause| error!(Other, "cannot query it: {cause}"))?;
    ensure!(
        listed.transport == sys::IBV_TRANSPORT_IB && device.max_srq > 0,
        Other,
        "it is not InfiniBand or RoCE with shared receive queues; use FARSIDE_FABRIC=ofi"
    );
    Ok((context, device))
}

impl Port {
    fn examine(
        listed: &Listed,
        context: &Context,
        device: ibv_device_attr,
        number: u8,
        settings: &Settings,
    ) -> Result<Self> {
        let count = device.phys_port_cnt;
        ensure!(
            (1..=count).contains(&number),
            Other,
            "FARSIDE_VERBS_PORT is {number}, but the ports are 1 to {count}"
        );
        let attr = (context.query_port(number))
            .map_err(|cause| error!(Other, "cannot query the port: {cause}"))?;
        ensure!(
            attr.state > sys::IBV_PORT_DOWN,
            Other,
            "the port is down; check its cable and bring its interface up"
        );
        ensure!(
            attr.state >= sys::IBV_PORT_ACTIVE,
            Other,
            "the port is not active; check that a subnet manager is running"
        );

        let types = listed.sysfs.join(format!("ports/{number}/gid_attrs/types"));
        let gid_at = |index: u8| {
            let value = Ipv6Addr::from(context.query_gid(number, index).ok()?);
            // An unused entry has no interface identifier, though it may have a subnet prefix.
            (value.to_bits() as u64 != 0).then(|| {
                let kind = fs::read_to_string(types.join(index.to_string())).unwrap_or_default();
                Gid { index, value, roce_v2: kind.trim() == "RoCE v2" }
            })
        };
        let gid = match settings.verbs_gid_index {
            Some(index) => gid_at(index).ok_or_else(|| {
                error!(Other, "FARSIDE_VERBS_GID_INDEX is {index}, but the port has no GID there")
            })?,
            None => (0..=u8::MAX)
                .take(if is_roce(&attr) { attr.gid_tbl_len as usize } else { 1 })
                .filter_map(gid_at)
                .max_by_key(Gid::reach)
                .ok_or_else(|| error!(Other, "the port has no GID; give it an IP address"))?,
        };
        let keys =
            (0..attr.pkey_tbl_len).map(|index| context.query_partition(number, index).unwrap_or(0));
        let (partition_index, partition) = match is_roce(&attr) {
            true => (0, !FULL_MEMBER),
            false => choose_partition(keys, settings.verbs_partition)?,
        };
        let service_level = settings.verbs_service_level;
        ensure!(
            service_level < 16,
            Other,
            "FARSIDE_VERBS_SERVICE_LEVEL is {service_level}, but the levels are 0 to 15"
        );
        let own_class = || {
            let text =
                fs::read_to_string(listed.sysfs.join(format!("tc/{number}/traffic_class"))).ok()?;
            text.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok())
        };
        let usual_class = || if gid.roce_v2 { own_class().unwrap_or(LOSSLESS_CLASS) } else { 0 };
        Ok(Self {
            name: format!("{}:{number}", listed.name),
            context: context.clone(),
            device,
            number,
            attr,
            sysfs: listed.sysfs.clone(),
            partition_index,
            partition,
            gid,
            service_level,
            traffic_class: settings.verbs_traffic_class.unwrap_or_else(usual_class),
        })
    }

    /// Greater for a port that is likely to be faster.
    pub(super) fn merit(&self) -> impl Ord + use<> {
        (!self.is_soft_roce(), self.megabits_per_second(), !self.is_roce())
    }

    fn is_roce(&self) -> bool {
        is_roce(&self.attr)
    }

    /// The kind of network, and the partition. Ports that differ in either cannot talk.
    pub(super) fn link(&self) -> String {
        match (self.is_roce(), self.gid.roce_v2, self.gid.value.to_ipv4_mapped()) {
            (false, ..) => format!("InfiniBand partition {:#x}", self.partition),
            (true, false, _) => "RoCE v1".into(),
            (true, true, Some(_)) => "RoCE v2 over IPv4".into(),
            (true, true, None) => "RoCE v2 over IPv6".into(),
        }
    }

    pub(super) fn has_atomics(&self) -> bool {
        self.device.atomic_cap != sys::IBV_ATOMIC_NONE
    }

    pub(super) fn is_soft_roce(&self) -> bool {
        self.device.vendor_id == SOFT_ROCE
    }

    /// Whether writes on one connection reach memory in order, and before they are acknowledged.
    /// Soft-RoCE copies each packet and then answers. A card promises neither: adaptive routing
    /// reorders placement, an acknowledged write may still be crossing PCIe, and
    /// `ibv_query_qp_data_in_order` speaks only of the bytes within one work request.
    pub(super) fn places_writes_at_once(&self) -> bool {
        self.is_soft_roce()
    }

    /// The port and its address, for people.
    pub(super) fn label(&self) -> String {
        match self.is_roce() {
            true => format!("{} ({})", self.gid.value.to_canonical(), self.name),
            false => format!("LID {} ({})", self.attr.lid, self.name),
        }
    }

    pub(super) fn address(&self, handshake_qp: u32, flush_key: u32, flush_address: u64) -> Address {
        let flush_address = flush_address.to_ne_bytes();
        let reads = self.device.max_qp_rd_atom.min(self.device.max_qp_init_rd_atom).min(16) as u8;
        let (gid, mtu) = (self.gid.value.octets(), self.attr.active_mtu as u8);
        Address { gid, handshake_qp, flush_key, flush_address, lid: self.attr.lid, mtu, reads }
    }

    pub(super) fn route_to(&self, peer: &Address) -> ibv_ah_attr {
        let same_subnet = peer.gid[..8] == self.gid.value.octets()[..8];
        let demands_header = u32::from(self.attr.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0;
        let mut route = ibv_ah_attr {
            dlid: peer.lid,
            sl: self.service_level,
            port_num: self.number,
            ..Default::default()
        };
        if self.is_roce() || demands_header || !same_subnet {
            route.is_global = 1;
            route.grh.dgid.raw = peer.gid;
            route.grh.sgid_index = self.gid.index;
            route.grh.hop_limit = 64;
            route.grh.traffic_class = self.traffic_class;
        }
        route
    }

    fn megabits_per_second(&self) -> u32 {
        // Each field has one bit set, in the order in which the standard added the values.
        const LANES: [u32; 5] = [1, 4, 8, 12, 2];
        const LANE_SPEEDS: [u32; 8] = [2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000];
        let decode =
            |table: &[u32], bit: u8| *table.get(bit.trailing_zeros() as usize).unwrap_or(&0);
        decode(&LANES, self.attr.active_width) * decode(&LANE_SPEEDS, self.attr.active_speed)
    }

    pub(super) fn summary(&self) -> String {
        let Gid { index, value, .. } = self.gid;
        format!(
            "{}, {} Gb/s, MTU {}, GID {index} ({}), service level {}, traffic class {}, {}",
            self.link(),
            f64::from(self.megabits_per_second()) / 1000.0,
            128 << self.attr.active_mtu,
            value.to_canonical(),
            self.service_level,
            self.traffic_class,
            if self.has_atomics() { "8-byte atomics" } else { "no atomics" },
        )
    }
}

fn is_roce(attr: &ibv_port_attr) -> bool {
    u32::from(attr.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
}

/// The index and the partition of the first of `keys` that is `wanted`, a full member's if possible.
fn choose_partition(keys: impl Iterator<Item = u16>, wanted: Option<u16>) -> Result<(u16, u16)> {
    let mut limited = None;
    for (index, key) in (0..).zip(keys) {
        let partition = key & !FULL_MEMBER;
        if partition != 0 && wanted.is_none_or(|wanted| wanted & !FULL_MEMBER == partition) {
            if key & FULL_MEMBER != 0 {
                return Ok((index, partition));
            }
            limited.get_or_insert((index, partition));
        }
    }
    limited.ok_or_else(|| match wanted {
        Some(key) => {
            error!(Other, "FARSIDE_VERBS_PARTITION is {key:#x}, but the port is no member of it")
        }
        None => error!(Other, "the port is in no partition; check the subnet manager's"),
    })
}

#[test]
fn the_default_partition_is_the_first_with_full_membership() {
    let choose = |keys: &[u16], wanted| choose_partition(keys.iter().copied(), wanted).ok();
    let keys = [0x7fff, 0x8000, 0x0002, 0x8005, 0x8002];
    assert_eq!(choose(&keys, None), Some((3, 5)));
    assert_eq!(choose(&keys[..3], None), Some((0, 0x7fff)));
    assert_eq!([2, 0x8002].map(|key| choose(&keys, Some(key))), [Some((4, 2)); 2]);
    assert_eq!([choose(&keys, Some(3)), choose(&[0, 0x8000], None)], [None; 2]);
}

#[test]
fn the_default_gid_is_the_first_routable_one_of_roce_v2() {
    let table =
        ["fe80::1", "::ffff:169.254.0.1", "2001:db8::1", "::ffff:10.0.0.1", "::ffff:10.0.1.1"];
    // As on mlx5, each address has an entry for either version.
    let gid = |index: u8| Gid {
        index,
        value: table[usize::from(index / 2)].parse().unwrap(),
        roce_v2: index % 2 == 1,
    };
    let best = |entries| (0..entries).map(gid).max_by_key(Gid::reach).unwrap().index;
    assert_eq!([1, 2, 6, 10].map(best), [0, 1, 5, 7]);
}

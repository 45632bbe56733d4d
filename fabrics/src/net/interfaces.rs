//! Choosing the IP interface through which this machine reaches the job's others.

use std::ffi::CStr;
use std::io::ErrorKind::ConnectionRefused;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{iter, ptr, thread};

use farside_core::Result;

use super::liveness::start_connecting;
use crate::Job;

const KEY: &str = "interfaces";
/// The port of the discard service. Whether it accepts or refuses, the machine was reached.
const DISCARD: u16 = 9;
/// How long to wait for that. A firewall may drop the attempt, and then the routes alone decide.
const TIMEOUT: Duration = Duration::from_secs(1);

/// One address of an interface that is up.
#[derive(Clone)]
pub(super) struct Interface {
    pub name: String,
    pub ip: IpAddr,
}

/// Has the first rank of each node publish its addresses for [`ranked`]. Collective.
pub(super) fn publish(job: &Job) -> Result<()> {
    if job.is_on_one_machine() {
        return Ok(());
    }
    if job.leaders().contains(job.rank) {
        let addresses = String::from_iter(local().iter().map(|it| format!("{} ", it.ip)));
        job.launcher.put(KEY, (addresses + ".").as_bytes())?;
    }
    job.launcher.fence()
}

/// The interfaces that the job may use, best first. A job on one machine gets loopback alone.
pub(super) fn ranked(job: &Job) -> Result<Vec<Interface>> {
    if job.is_on_one_machine() {
        return Ok(vec![Interface { name: "lo".into(), ip: Ipv4Addr::LOCALHOST.into() }]);
    }
    let mut ours = local();
    if ours.len() > 1
        && let Some(best) = best_towards(&of_another_machine(job, &ours)?, &ours)
    {
        ours[..=best].rotate_right(1);
    }
    Ok(ours)
}

/// Where other jobs can best reach this rank.
pub(crate) fn port_address(job: &Job) -> Result<IpAddr> {
    Ok(ranked(job)?.first().map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip))
}

/// The addresses of the next machine, less those that this one has too, as docker0's usually is.
fn of_another_machine(job: &Job, ours: &[Interface]) -> Result<Vec<IpAddr>> {
    // FARSIDE_RANKS_PER_NODE may put several nodes on this machine.
    for step in 1..job.node_count().min(job.ranks_on_machine + 1) {
        let leader = job.leaders().job_rank((job.node_of(job.rank) + step) % job.node_count());
        let published = job.launcher.get(leader, KEY)?;
        let text = String::from_utf8_lossy(&published);
        let addresses = text.split(' ').filter_map(|word| word.parse().ok());
        let theirs = Vec::from_iter(addresses.filter(|&ip| ours.iter().all(|it| it.ip != ip)));
        if !theirs.is_empty() {
            return Ok(theirs);
        }
    }
    Ok(Vec::new())
}

/// The first of `ours` through which one of `theirs` answers, or else the first with a route to one.
fn best_towards(theirs: &[IpAddr], ours: &[Interface]) -> Option<usize> {
    let attempt = |&ip: &IpAddr| {
        let target = SocketAddr::new(ip, DISCARD);
        // Connecting a datagram socket only looks up the route.
        let any = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { IpAddr::V6(0.into()) };
        let route = UdpSocket::bind((any, 0)).ok()?;
        let source = route.connect(target).and_then(|()| route.local_addr()).ok()?.ip();
        Some((ours.iter().position(|it| it.ip == source)?, start_connecting(target).ok()?))
    };
    let mut attempts = Vec::from_iter(theirs.iter().filter_map(attempt));
    let routed = attempts.iter().map(|(index, _)| *index).min()?;
    let (start, mut best) = (Instant::now(), usize::MAX);
    while !attempts.is_empty() && start.elapsed() < TIMEOUT {
        thread::sleep(Duration::from_millis(1));
        attempts.retain(|(index, stream)| {
            let failure = stream.take_error().ok().flatten().map(|cause| cause.kind());
            if failure == Some(ConnectionRefused) || stream.peer_addr().is_ok() {
                best = best.min(*index);
            }
            failure.is_none() && *index < best
        });
    }
    Some(if best < ours.len() { best } else { routed })
}

/// This machine's addresses beyond loopback and link-local IPv6. Bridges come last, since most lead
/// only to containers, and IPv4 comes before IPv6.
fn local() -> Vec<Interface> {
    const UP: u32 = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
    let mut list = ptr::null_mut();
    // SAFETY: the entries, their names and their addresses, each of the type that its family names,
    // live until the list is freed.
    let mut found = unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Vec::new();
        }
        let read = |entry: &libc::ifaddrs| {
            let ip = ip_of(entry.ifa_addr).filter(|_| entry.ifa_flags & UP == UP)?;
            Some(Interface { name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into(), ip })
        };
        let entries = iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let found = Vec::from_iter(entries.filter_map(read));
        libc::freeifaddrs(list);
        found
    };
    let is_link_local = |ip| matches!(ip, IpAddr::V6(ip) if Ipv6Addr::is_unicast_link_local(&ip));
    found.retain(|it| !it.ip.is_loopback() && !is_link_local(it.ip));
    let is_bridge = |name| Path::new(&format!("/sys/class/net/{name}/bridge")).exists();
    found.sort_by_cached_key(|it| (is_bridge(it.name.clone()), it.ip.is_ipv6()));
    found
}

/// The IP address in a socket address, if it has one.
///
/// # Safety
/// `address` is null, or points to the structure that its family names, at any alignment.
pub(super) unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: as the caller vouches. Every such structure begins with its family.
    unsafe {
        let family = (!address.is_null()).then(|| address.cast::<u16>().read_unaligned())?;
        match family.into() {
            libc::AF_INET => {
                let ip = address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                Some(ip.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

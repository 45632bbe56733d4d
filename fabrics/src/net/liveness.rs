//! Telling a peer that cannot be reached from one that is only slow, or stopped in a debugger.
//!
//! The network libraries cannot: they retry for ever, or for a quarter of an hour. So each rank
//! listens on a TCP port, and a rank that hears nothing from a peer connects to it. That is a
//! *probe*. The peer's kernel completes the connection even if the process is stopped, and refuses
//! it if the process has ended. A peer that runs accepts it, writes one byte and closes it. Nothing
//! is ever read from a probe's sender.
//!
//! A *keepalive* is an empty operation on the fabric itself. It gives a rank that only waits for a
//! reply something that fails if the connection has broken.

use std::fmt;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use farside_core::{Error, ErrorClass, Rank, Result, error};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit};

/// How often peers are looked at, and probes answered.
pub(super) const TICK: Duration = Duration::from_millis(250);
/// The silence before a probe, the pause between two, and the time that one has for its answer.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(4);
/// For how long a fault must last. A link may come back.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The same for a peer that has ended. Ranks close their fabrics at slightly different times.
pub(super) const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// What a rank publishes so that peers can probe it and name it in errors.
#[derive(Clone, Default)]
pub struct Contact {
    probe: Option<SocketAddr>,
    /// Its address on the fabric, for people.
    name: String,
}

impl Contact {
    /// Reads what `Display` wrote.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (probe, name) = text.split_once(' ')?;
        Some(Self { probe: probe.parse().ok(), name: name.into() })
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.probe.map(|it| it.to_string()).unwrap_or_default(), self.name)
    }
}

/// One rank's clock for [`Liveness`], and its answers to probes.
pub(super) struct Monitor {
    pub contact: Contact,
    /// The fabric's traffic takes the same path as probes, so it fails when they do.
    pub is_over_tcp: bool,
    /// That of the errors for lost peers.
    pub class: ErrorClass,
    /// The variable that chooses another network.
    setting: &'static str,
    listener: Option<TcpListener>,
    /// Holds a descriptor, to give up when a probe could not be accepted otherwise.
    reserve: Option<TcpListener>,
    last_tick: Instant,
}

impl Monitor {
    /// A monitor for the rank at `address` that answers no probes yet.
    pub(super) fn new(address: impl fmt::Display, setting: &'static str) -> Self {
        let name =
            format!("{address} of host {}", rustix::system::uname().nodename().to_string_lossy());
        let (contact, last_tick) = (Contact { probe: None, name }, Instant::now());
        Self {
            contact,
            is_over_tcp: false,
            class: ErrorClass::ProcAborted,
            setting,
            listener: None,
            reserve: None,
            last_tick,
        }
    }

    /// Answers probes at `ip`, on one of the `ports` that a firewall leaves open if one is free.
    pub(super) fn listen(&mut self, ip: IpAddr, ports: Option<RangeInclusive<u16>>) -> Result<()> {
        let ports = ports.into_iter().flatten().rev().chain([0]);
        let addresses = Vec::from_iter(ports.map(|port| SocketAddr::new(ip, port)));
        let listen = |listener: TcpListener| {
            // The longest queue: while this rank is stopped, each peer leaves one probe in it.
            net::listen(&listener, i32::MAX)?;
            listener.set_nonblocking(true)?;
            self.contact.probe = Some(listener.local_addr()?);
            (self.reserve, self.listener) = (Some(listener.try_clone()?), Some(listener));
            Ok(())
        };
        (TcpListener::bind(&*addresses).and_then(listen))
            .map_err(|cause| error!(Other, "cannot listen on {ip}: {cause}"))
    }

    /// Once in a [`TICK`], answers probes and returns the time to give [`Liveness::tick`].
    #[inline]
    pub(super) fn tick(&mut self) -> Option<Duration> {
        let elapsed = Some(self.last_tick.elapsed()).filter(|&elapsed| elapsed >= TICK)?;
        self.last_tick = Instant::now();
        self.answer_probes();
        // Time in which this rank was itself stopped is not held against its peers.
        Some(elapsed.min(4 * TICK))
    }

    fn answer_probes(&mut self) {
        let Some(listener) = &self.listener else { return };
        for _ in 0..libc::SOMAXCONN {
            match listener.accept() {
                Ok((probe, _)) => {
                    let is_out_of_descriptors = u8::from(self.reserve.is_none());
                    // The prober may have given up.
                    _ = net::send(probe, &[is_out_of_descriptors], SendFlags::NOSIGNAL);
                }
                Err(cause) if is_lack_of_descriptors(&cause) && self.reserve.take().is_some() => {}
                Err(_) => break,
            }
        }
        self.reserve = self.reserve.take().or_else(|| listener.try_clone().ok());
    }

    /// The error for a lost `peer`, with both addresses and the cure.
    #[cold]
    pub(super) fn explain(
        &self,
        peer: Rank,
        theirs: &Contact,
        was_connected: bool,
        why: impl fmt::Display,
    ) -> Error {
        let limit = getrlimit(Resource::Nofile).current.filter(|_| self.is_over_tcp);
        let descriptors = limit.map(|limit| {
            format!(
                ". Each peer takes a file descriptor, so raise `ulimit -n` if {limit} is too few"
            )
        });
        let what = if was_connected { "lost the connection to" } else { "cannot connect to" };
        let message = format!(
            "{what} rank {peer} at {} from {}: {why}. If that rank is alive, check the link, the \
             route and any firewall, or choose a network that both are on with {}{}",
            theirs.name,
            self.contact.name,
            self.setting,
            descriptors.unwrap_or_default(),
        );
        Error::lost(self.class, peer, message)
    }
}

/// What a rank is waiting for from a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaited {
    /// No operation, though perhaps a reply to one.
    Nothing,
    /// An operation, which may take any time.
    Completion,
    /// A connection, which a peer that runs makes promptly.
    Connection,
}

/// What the latest probe found.
#[derive(Clone, Copy, Default)]
enum Status {
    #[default]
    Unknown,
    Running,
    /// It runs, but it or this process can open no more files.
    OutOfDescriptors,
    /// Its kernel answers, but the process does not.
    Stopped,
    Ended,
    Unreachable(Errno),
}

/// What is known of one peer since it was last heard from.
#[derive(Default)]
pub(super) struct Liveness {
    /// Set whenever an operation completes that the peer took part in.
    pub was_heard: bool,
    status: Status,
    probe: Option<TcpStream>,
    /// Since the latest probe began or ended.
    probe_age: Duration,
    keepalive_age: Duration,
    fault_age: Duration,
}

impl Liveness {
    /// Lets `elapsed` pass, probing the peer if given its `contact`. Says whether a keepalive is
    /// due, or why the peer is lost.
    pub(super) fn tick(
        &mut self,
        monitor: &Monitor,
        elapsed: Duration,
        contact: Option<&Contact>,
        awaited: Awaited,
    ) -> Result<bool, String> {
        if self.was_heard {
            *self = Self::default();
        }
        self.probe_age += elapsed;
        match contact.and_then(|contact| contact.probe) {
            Some(address) => self.advance_probe(address, PROBE_INTERVAL),
            None => (self.status, self.probe) = (Status::Unknown, None),
        }
        match self.fault(monitor.is_over_tcp, awaited) {
            Some((timeout, why)) if self.fault_age >= timeout => return Err(why),
            Some(_) => self.fault_age += elapsed,
            None => self.fault_age = Duration::ZERO,
        }
        self.keepalive_age += elapsed;
        let is_due = self.keepalive_age >= KEEPALIVE_INTERVAL;
        if is_due {
            self.keepalive_age = Duration::ZERO;
        }
        Ok(is_due)
    }

    /// What is wrong, if anything, and for how long to bear it.
    fn fault(&self, is_over_tcp: bool, awaited: Awaited) -> Option<(Duration, String)> {
        let is_waiting = awaited != Awaited::Nothing;
        match self.status {
            Status::Stopped => None,
            Status::Ended if is_over_tcp => {
                let why = "it has ended, or a firewall rejects connections to it";
                Some((if is_waiting { EXIT_TIMEOUT } else { TIMEOUT }, why.into()))
            }
            Status::Unreachable(cause) if is_over_tcp => Some((TIMEOUT, cause.to_string())),
            Status::OutOfDescriptors if is_over_tcp && is_waiting => {
                Some((TIMEOUT, "one of the two has run out of file descriptors".into()))
            }
            _ if awaited == Awaited::Connection => {
                Some((TIMEOUT, format!("no connection was made in {TIMEOUT:?}")))
            }
            _ => None,
        }
    }

    /// `pause` is the time from the end of one probe to the next.
    fn advance_probe(&mut self, address: SocketAddr, pause: Duration) {
        let (is_late, mut answer) = (self.probe_age >= PROBE_INTERVAL, [0]);
        let outcome = match &mut self.probe {
            None if self.probe_age < pause => return,
            None => start_connecting(address).map(|probe| self.probe = Some(probe)),
            Some(probe) => match probe.read(&mut answer) {
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => Err(cause),
                Err(_) if !is_late => return,
                // The probe stays open, and TCP's own keepalive ends it if the link goes.
                Err(_) if probe.peer_addr().is_ok() => return self.status = Status::Stopped,
                Err(_) => Err(Errno::TIMEDOUT.into()),
                Ok(_) => {
                    self.status =
                        [Status::Running, Status::OutOfDescriptors][usize::from(answer[0] == 1)];
                    self.probe = None;
                    Ok(())
                }
            },
        };
        self.probe_age = Duration::ZERO;
        if let Err(cause) = outcome {
            self.probe = None;
            self.status = match Errno::from_io_error(&cause).unwrap_or(Errno::IO) {
                Errno::CONNREFUSED => Status::Ended,
                _ if is_lack_of_descriptors(&cause) => Status::OutOfDescriptors,
                cause => Status::Unreachable(cause),
            };
        }
    }
}

/// Probes of one peer for their own sake, to find out whether it lives.
pub(crate) struct Probe {
    address: SocketAddr,
    liveness: Liveness,
}

/// What a [`Probe`] has shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Nothing yet.
    Open,
    /// Its kernel has taken the connection, and it has not answered.
    Silent,
    Alive,
    /// Its kernel refuses the connection, or its machine has been silent for long.
    Gone,
}

impl Probe {
    /// `None` if the peer answers no probes.
    pub(crate) fn new(contact: &Contact) -> Option<Self> {
        Some(Self { address: contact.probe?, liveness: Liveness::default() })
    }

    /// Lets `elapsed` pass.
    pub(crate) fn advance(&mut self, elapsed: Duration) -> Verdict {
        let liveness = &mut self.liveness;
        liveness.probe_age += elapsed;
        liveness.advance_probe(self.address, Duration::ZERO);
        let is_unreachable = matches!(liveness.status, Status::Unreachable(_));
        liveness.fault_age =
            if is_unreachable { liveness.fault_age + elapsed } else { Duration::ZERO };
        match liveness.status {
            Status::Ended => Verdict::Gone,
            _ if liveness.fault_age >= TIMEOUT => Verdict::Gone,
            Status::Running => Verdict::Alive,
            Status::Stopped => Verdict::Silent,
            _ => Verdict::Open,
        }
    }
}

/// Whether this process could open `count` more files.
pub(super) fn has_descriptors(count: usize) -> bool {
    (0..count).map(|_| eventfd(0, EventfdFlags::CLOEXEC)).collect::<Result<Vec<_>, _>>().is_ok()
}

fn is_lack_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Begins a connection without waiting. Once made, it fails within 5 s of the other machine's silence.
pub(crate) fn start_connecting(to: SocketAddr) -> io::Result<TcpStream> {
    let family = if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(2))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(1))?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    match net::connect(&socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(cause) => Err(cause.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    /// Waits ten simulated minutes for a connection, with a call of `peer_runs` at each tick.
    /// Returns when and why the peer was lost.
    fn await_connection(contact: &Contact, mut peer_runs: impl FnMut()) -> Option<(u64, String)> {
        let (monitor, mut liveness) = (Monitor::new("", ""), Liveness::default());
        (0..600).find_map(|second| {
            peer_runs();
            let lost = liveness.tick(&monitor, 4 * TICK, Some(contact), Awaited::Connection);
            Some((second, lost.err()?))
        })
    }

    #[test]
    fn only_a_stopped_peer_may_take_long_to_connect() {
        let mut peer = Monitor::new("", "");
        peer.listen(Ipv4Addr::LOCALHOST.into(), None).unwrap();
        let contact = Contact::parse(&peer.contact.to_string()).unwrap();
        assert_eq!(await_connection(&contact, || ()), None);
        let timed_out = Some((15, "no connection was made in 15s".into()));
        assert_eq!(await_connection(&contact, || peer.answer_probes()), timed_out);
        assert_eq!(await_connection(&Contact::default(), || ()), timed_out);
    }
}
